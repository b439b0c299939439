"""The check for a decoder, and the description of a fuzz target."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import attrs

from sansio import Decoder, RemoteProtocolError


@attrs.frozen
class FuzzTarget:
    """A function for `sansio fuzz`, with what helps the search to reach its depths.

    `sansio fuzz` takes a plain function too. Wrap it in this class when random bytes seldom get
    past its first check.

    Args:
        function: Takes the input, and raises an exception if it shows a fault.
        seeds: Valid inputs, from which the search starts.
        words: Keywords of the format, which the search inserts whole.
        mutate: Returns a changed copy of an input, drawing on the random generator that it is
            given. It makes three changes in four, and the fuzzer makes the rest.
        max_size: The length of the longest input to try. By default it is that of the longest
            seed, or 4,096 bytes if that is more.
    """

    function: Callable[[bytes], object]
    seeds: Sequence[bytes] = attrs.field(default=(), kw_only=True)
    words: Sequence[bytes] = attrs.field(default=(), kw_only=True)
    mutate: Callable[[bytes, random.Random], bytes] | None = attrs.field(default=None, kw_only=True)
    max_size: int | None = attrs.field(default=None, kw_only=True)


def check_decoder(
    make_decoder: Callable[[], Decoder[Any]], data: bytes, *, max_splits: int = 256
) -> None:
    """Check that a decoder keeps the contract of `sansio.Decoder` on one stream, valid or not.

    However `data` is cut into chunks, the decoder must give equal items, and either fail every
    time or never. It fails by raising `RemoteProtocolError`, with the items that the failing call
    had finished in `completed`. After that, every call must raise the error again.

    Args:
        make_decoder: Returns a new decoder. A class will do.
        data: The whole stream.
        max_splits: The stream is fed whole, byte by byte, with empty chunks, and cut in two at
            each place. If there are more places than this, so many are picked at random. A small
            number makes a fuzzer much faster.

    Raises:
        AssertionError: The decoder broke a rule. The message names it, and shows the chunks.
    """
    whole = _decode(make_decoder(), [data])
    for chunks in _splits(data, max_splits):
        if (split := _decode(make_decoder(), chunks)) != whole:
            raise AssertionError(
                f"any split gives the same result: {data!r:.300} gave {_told(*whole)}, "
                f"but {chunks!r:.300} gave {_told(*split)}"
            )


def _splits(data: bytes, most: int) -> Iterator[list[bytes]]:
    rng, places = random.Random(len(data)), range(1, len(data))
    yield [data[at : at + 1] for at in range(len(data))]
    for at in places if len(places) <= most else rng.sample(places, most):
        yield [data[:at], data[at:]]
    cuts = sorted(2 * rng.choices(range(len(data) + 1), k=4))  # A repeat makes an empty chunk.
    yield [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]


def _decode(decoder: Decoder[Any], chunks: list[bytes]) -> tuple[list[Any], type | None]:
    """Return all the items, and the kind of error that ended the stream, if one did."""
    items: list[Any] = []
    try:
        for chunk in chunks:
            items += decoder.receive_data(chunk)
        items += decoder.receive_eof()
    except RemoteProtocolError as error:
        items += error.completed
        _check_final(decoder, chunks)
        return items, type(error)
    except Exception as error:
        raise AssertionError(
            f"bad input raises RemoteProtocolError: {chunks!r:.300} raised {error!r:.300}"
        ) from error
    return items, None


def _check_final(decoder: Decoder[Any], chunks: list[bytes]) -> None:
    later: Iterable[bytes | None] = [b"", *chunks[:2], b"\n", None]
    for chunk in later:
        try:
            result = decoder.receive_eof() if chunk is None else decoder.receive_data(chunk)
            outcome = f"returned {result!r:.300}"
        except RemoteProtocolError as error:
            if not error.completed:
                continue
            outcome = f"gave more items with its error: {error.completed!r:.300}"
        except Exception as error:
            outcome = f"raised {error!r:.300}"
        call = "receive_eof()" if chunk is None else f"receive_data({chunk!r:.100})"
        raise AssertionError(f"errors are final: {chunks!r:.300} failed, but then {call} {outcome}")


def _told(items: list[Any], error: type | None) -> str:
    return f"{items!r:.300}" + (f" and {error.__name__}" if error else "")
