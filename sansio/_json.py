"""Strict JSON (RFC 8259), with the same results on the standard library and on msgspec.

msgspec and the C code only handle the inputs that succeed. Whatever they refuse is tried again
here with the standard library, which decides the error, and which keeps lone surrogate escapes.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from itertools import accumulate
from math import isfinite
from typing import Any, NoReturn

from ._errors import JSONError as JSONError
from ._framing import ACCELERATED, BOM, c_docstring

# Both parsers, and the pure walks of values and models, spend about one of Python's 1,000 frames
# on a level. This leaves the other half to the program.
MAX_DEPTH = 512

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'[{]}"')
_SCALARS = frozenset({str, int, bool, type(None)})

_chosen = False  # The parser is chosen at the first call, since msgspec is slow to import.
_fast_loads: Callable[[bytes], Any] | None = None
_fast_dumps: Callable[[Any], bytes] | None = None

# The base class of models, and the function that gives a model's JSON, once they are imported.
models: dict[type, Callable[[Any], Any]] = {}


def choose_parser(*, fast: bool = True) -> None:
    """Use msgspec from now on if it is installed, or with `fast=False` the standard library."""
    global _chosen, _fast_loads, _fast_dumps
    parse, write = _msgspec() if fast else (None, None)
    if ACCELERATED:
        _speedups.use_json(parse, _scan, write)
    _fast_loads, _fast_dumps, _chosen = parse, write, True


@functools.cache
def _msgspec() -> tuple[Any, Any]:
    try:
        from msgspec.json import Decoder, Encoder
    except ImportError:
        return None, None
    return Decoder().decode, Encoder().encode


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
    """Measure the nesting before parsing, so that a deep text cannot overflow a parser's stack."""
    if 92 in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = data.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    steps = b"".join(structure.split(b'"')[::2])
    return max(accumulate(memoryview(steps).cast("b")), default=0)


def loads(data: bytes | bytearray | memoryview | str, /, max_depth: int = MAX_DEPTH) -> Any:
    """Parse one JSON text, given as a string or as UTF-8, into dicts, lists and scalars.

    Raises `JSONError` for anything that RFC 8259 does not allow, such as `NaN`, for a number too
    large for a float, and for nesting deeper than `max_depth`. Integers stay exact. The parser is
    msgspec if the `fast` extra is installed, else the standard library's, with the same results.
    """
    if isinstance(data, str):
        data = data.encode("utf-8", "surrogatepass")
    elif type(data) is not bytes:
        data = memoryview(data).tobytes()
    if (
        len(data) > max_depth
        and data.count(91) + data.count(123) > max_depth
        and _depth(data) > max_depth
    ):
        raise _too_deep(max_depth)
    if not _chosen:
        choose_parser()
    if _fast_loads is not None:
        try:
            return _fast_loads(data)
        except Exception:  # Its classes differ from one version to the next.
            pass
    try:
        return _decode(data.decode())
    except UnicodeDecodeError as error:
        raise JSONError(f"the text is not UTF-8 at byte {error.start}") from None
    except RecursionError:
        raise JSONError("JSON is nested deeper than Python's recursion limit allows") from None
    except ValueError as error:
        marked = data.startswith(BOM)
        raise JSONError(
            "the text starts with a byte order mark" if marked else str(error)
        ) from None


def _check(value: Any, room: int, max_depth: int) -> Any:
    """Refuse what either encoder would quietly turn into something else.

    Returns the value, or if it holds models, a copy that has their JSON in their place.
    """
    result = value
    if isinstance(value, dict):
        if room <= 0:
            raise _too_deep(max_depth)
        for key, item in value.items():
            if type(key) is not str and not isinstance(key, str):
                raise JSONError(f"a JSON object's keys are strings, not {type(key).__name__}")
            if type(item) in _SCALARS or (plain := _check(item, room - 1, max_depth)) is item:
                continue
            result = dict(value) if result is value else result
            result[key] = plain
    elif isinstance(value, (list, tuple)):
        if room <= 0:
            raise _too_deep(max_depth)
        for index, item in enumerate(value):
            if type(item) in _SCALARS or (plain := _check(item, room - 1, max_depth)) is item:
                continue
            result = list(value) if result is value else result
            result[index] = plain
    elif isinstance(value, float):
        if not isfinite(value):
            raise JSONError(f"{value} is not a JSON value")
    elif value is not None and not isinstance(value, (str, int)):
        for base, unstructure in models.items():
            if isinstance(value, base):
                return _check(unstructure(value), room, max_depth)
        raise JSONError(f"a value of type {type(value).__name__} is not JSON")
    return result


def dumps(value: Any, /, max_depth: int = MAX_DEPTH) -> bytes:
    """Write a value as compact JSON in UTF-8, on one line.

    Tuples become arrays, and a typed message (`sansio.jsonrpc.Model`) becomes its JSON form.
    Raises `JSONError` for what JSON cannot hold, such as `NaN`, bytes or a key that is not a
    string, and for nesting deeper than `max_depth`, which includes a value that contains itself.
    """
    if not _chosen:
        choose_parser()
    try:
        if type(value) not in _SCALARS:
            value = _check(value, max_depth, max_depth)
        if _fast_dumps is not None:
            try:
                return _fast_dumps(value)
            except Exception:
                pass
        # Only a lone surrogate fails to encode, and its Python escape is its JSON escape.
        return _encode(value).encode("utf-8", "backslashreplace")
    except RecursionError:
        raise JSONError("JSON is nested deeper than Python's recursion limit allows") from None
    except ValueError as error:
        raise JSONError(str(error)) from None


pure_loads, pure_dumps = loads, dumps
if ACCELERATED:
    from . import _speedups

    _strict = json.JSONDecoder(parse_constant=_refuse_constant, parse_float=_speedups.finite_float)
    _scan = _strict.scan_once  # type: ignore[attr-defined]
    _REST = f"/, max_depth={MAX_DEPTH}"
    loads = _speedups.make_loads(loads, c_docstring(loads, f"data, {_REST}"), MAX_DEPTH)
    dumps = _speedups.make_dumps(dumps, c_docstring(dumps, f"value, {_REST}"), MAX_DEPTH)
