"""Finding the dialect and the operation of a request that a server has received."""

from __future__ import annotations

import functools
import re

from . import _operations as ops
from ._card import JSONRPC
from ._dialect import DIALECTS, Dialect, route_of
from ._operations import Operation
from ._reading import JSON

_RPC, _OLD_RPC, _REST, _OLD_REST = DIALECTS
_MIXED = Dialect("0.3", JSONRPC, mixed=True)
_SAME_PARAMS = (ops.GetTask, ops.CancelTask, ops.SubscribeToTask, ops.ListTasks)
_METHODS = {kind.METHOD: (_RPC, kind) for kind in ops.OPERATIONS}
_METHODS |= {kind.METHOD_0_3: (_OLD_RPC, kind) for kind in ops.OPERATIONS}


def match_method(
    method: str, call: JSON | None = None, version: str = ""
) -> tuple[Dialect, type[Operation]] | None:
    """Return the dialect and the operation's class for a JSON-RPC method, or None if unknown.

    Call the dialect's `decode_request` next. Some callers send 0.3's method names with 1.0's
    bodies. Given the whole `call`, and the `version` in its header, this returns a dialect that
    such a caller can read.
    """
    found = _METHODS.get(method)
    if found is None or call is None or found[0].version == "1.0":
        return found
    dialect, kind = found
    match call.get("params"):
        case {"message": {"role": "ROLE_USER" | 1}}:
            dialect = _RPC
        case {"message": {"parts": list(parts)} as message}:
            if not any(isinstance(each, dict) and "kind" in each for each in (message, *parts)):
                dialect = _MIXED
        case _ if kind in _SAME_PARAMS and version.startswith("1."):
            dialect = _RPC
        case _ if kind is ops.GetTask and call.get("id", "") is None:  # As fasta2a's is.
            dialect = _MIXED
    return dialect, kind


def match_route(method: str, path: str) -> tuple[Dialect, type[Operation], dict[str, str]] | None:
    """Return the dialect, the operation's class and the path's parameters for an HTTP+JSON request.

    `path` must be percent-decoded. The result is None if no route fits. Add the parameters to
    those of the body or the query, and pass them to the dialect's `decode_request`.
    """
    for verb, pattern, dialect, kind in _routes():
        # The specs' prose has POST for subscribing, and their protos have GET.
        fits = method in ("GET", "POST") if kind is ops.SubscribeToTask else method == verb
        if fits and (found := pattern.fullmatch(path)):
            return dialect, kind, {key: value for key, value in found.groupdict().items() if value}
    return None


@functools.cache
def _routes() -> list[tuple[str, re.Pattern[str], Dialect, type[Operation]]]:
    routes = []
    for dialect, prefix in ((_OLD_REST, ""), (_REST, ""), (_REST, "/{tenant}")):
        for kind in ops.OPERATIONS:
            verb, path = route_of(kind, dialect.version)
            pattern = re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", prefix + path)
            routes.append((verb, re.compile(pattern), dialect, kind))
    return routes
