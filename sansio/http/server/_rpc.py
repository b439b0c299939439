"""One POST of JSON-RPC as a server sees it: what it holds, and what may go back in its reply."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ... import _json
from ...jsonrpc import ErrorCode, RPCError
from ...jsonrpc._dialects import Cancellation
from .._frames import SSE_TYPE
from .._rpc import ids_of_calls, members, response_to
from ._messages import ServerRequest

_ID_TYPES = (int, float, str)


class Posted:
    """Stands between one POST and the connection that handles it.

    The client answers a handler's request in a later POST, and all that ties that to this one is
    the request's id. So each id is replaced by one from `new_id`, which nobody can guess.
    """

    def __init__(self, request: ServerRequest, cancellation: Cancellation | None) -> None:
        self._cancellation = cancellation
        self.body = request.body.removeprefix(b"\xef\xbb\xbf").strip() or b" "
        try:
            message = _json.loads(self.body)
        except ValueError:
            message = None  # The connection says what is wrong with it.
        parts = members(message)
        self.call_ids = ids_of_calls(message)
        self.answers = [m for m in parts if "method" not in m and {"result", "error"} & m.keys()]
        if len(self.answers) < len(parts):
            self.answers = []
        self.cancels = [(its_id, m) for m in parts if (its_id := self._cancelled(m)) is not None]
        self.asked: dict[str, int] = {}  # The connection's id for each one that the client got.
        accepted = re.split(r"[,;\s]+", request.headers.get("accept", "*/*").lower())
        self.expects_stream = SSE_TYPE in accepted and bool(self.call_ids)
        self._streams = self.expects_stream or (bool(self.call_ids) and "*/*" in accepted)

    def outgoing(self, data: bytes, new_id: Callable[[], str]) -> tuple[bytes, bool, list[bytes]]:
        """Take a message of the connection's.

        Return what of it the client is to get, whether that is the last, and the answers that
        the connection is to get at once, to requests that have no way to the client.
        """
        parts = members(message := _json.loads(data))
        if not any("method" in part for part in parts):
            return data, True, []
        if not self._streams:
            error = RPCError(ErrorCode.INTERNAL_ERROR, "this POST has no stream for a request")
            return b"", False, [response_to(each, error) for each in ids_of_calls(message)]
        changed = False
        for part in parts:
            if "id" in part:
                token = new_id()
                self.asked[token], part["id"], changed = part["id"], token, True
            elif self._cancellation and (its_id := self._cancelled(part)) is not None:
                names = [token for token, own in self.asked.items() if own == its_id]
                part["params"][self._cancellation.key], changed = next(iter(names), None), True
        return _json.dumps(message) if changed else data, False, []

    def answer(self, message: dict[str, Any]) -> bytes | None:
        """Return the client's answer as the connection knows it, unless it has had one."""
        own = self.asked.pop(message["id"], None)
        return None if own is None else _json.dumps({**message, "id": own})

    def _cancelled(self, message: dict[str, Any]) -> Any:
        cancellation, params = self._cancellation, message.get("params")
        if cancellation and message.get("method") == cancellation.method and type(params) is dict:
            return its_id if type(its_id := params.get(cancellation.key)) in _ID_TYPES else None
        return None
