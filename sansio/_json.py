"""Strict JSON (RFC 8259), with the same results on the standard library and on msgspec.

msgspec only ever speeds up a success. Whatever it refuses goes to the standard library,
which has the last word, and which keeps lone surrogate escapes.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from itertools import accumulate
from math import isfinite
from typing import Any, NoReturn

MAX_DEPTH = 256

_fast_loads: Callable[[bytes], Any] | None
_fast_dumps: Callable[[Any], bytes] | None
try:
    import msgspec.json
except ImportError:
    _fast_loads = _fast_dumps = None
else:
    _fast_loads, _fast_dumps = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'[{]}"')
_SCALARS = frozenset({str, int, bool, type(None)})


class JSONError(ValueError):
    """The text is not JSON, or the value cannot be written as JSON."""


def _refuse_constant(name: str) -> NoReturn:
    raise JSONError(f"{name} is not a JSON value")


def _finite(text: str) -> float:
    value = float(text)
    if not isfinite(value):
        raise JSONError(f"the number {text[:40]} is too large for a float")
    return value


_decode = json.JSONDecoder(parse_constant=_refuse_constant, parse_float=_finite).decode
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def _too_deep(max_depth: int) -> JSONError:
    return JSONError(f"JSON is nested deeper than the limit of {max_depth} levels (max_depth)")


def _depth(data: bytes) -> int:
    """Measure nesting before parsing, so that no parser's stack is put to the test."""
    if 92 in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = data.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    steps = b"".join(structure.split(b'"')[::2])
    return max(accumulate(memoryview(steps).cast("b")), default=0)


def loads(data: bytes | str, max_depth: int = MAX_DEPTH) -> Any:
    """Parse one JSON text in UTF-8, or raise `JSONError`."""
    if isinstance(data, str):
        data = data.encode("utf-8", "surrogatepass")
    if (
        len(data) > max_depth
        and data.count(91) + data.count(123) > max_depth
        and _depth(data) > max_depth
    ):
        raise _too_deep(max_depth)
    if _fast_loads is not None:
        try:
            return _fast_loads(data)
        except (ValueError, RecursionError, msgspec.MsgspecError):
            pass
    try:
        return _decode(data.decode())
    except UnicodeDecodeError as error:
        raise JSONError(f"the text is not UTF-8 at byte {error.start}") from None
    except RecursionError:
        raise JSONError("JSON is nested deeper than Python's recursion limit allows") from None
    except ValueError as error:
        raise JSONError(str(error)) from None


def _check(value: Any, room: int, max_depth: int) -> None:
    """Refuse what either encoder would quietly turn into something else."""
    if isinstance(value, dict):
        if not room:
            raise _too_deep(max_depth)
        for key, item in value.items():
            if type(key) is not str and not isinstance(key, str):
                raise JSONError(f"a JSON object's keys are strings, not {type(key).__name__}")
            if type(item) not in _SCALARS:
                _check(item, room - 1, max_depth)
    elif isinstance(value, (list, tuple)):
        if not room:
            raise _too_deep(max_depth)
        for item in value:
            if type(item) not in _SCALARS:
                _check(item, room - 1, max_depth)
    elif isinstance(value, float):
        if not isfinite(value):
            raise JSONError(f"{value} is not a JSON value")
    elif value is not None and not isinstance(value, (str, int)):
        raise JSONError(f"a value of type {type(value).__name__} is not JSON")


def dumps(value: Any, max_depth: int = MAX_DEPTH) -> bytes:
    """Write compact JSON in UTF-8, on one line, or raise `JSONError`. Tuples become arrays."""
    try:
        if type(value) not in _SCALARS:
            _check(value, max_depth, max_depth)
        if _fast_dumps is not None:
            try:
                return _fast_dumps(value)
            except (ValueError, TypeError, OverflowError, msgspec.MsgspecError):
                pass
        # Only a lone surrogate fails to encode, and its Python escape is its JSON escape.
        return _encode(value).encode("utf-8", "backslashreplace")
    except RecursionError:
        raise JSONError("JSON is nested deeper than Python's recursion limit allows") from None
    except ValueError as error:
        raise JSONError(str(error)) from None
