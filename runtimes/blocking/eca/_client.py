"""The ECA client, for threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from sansio import eca
from sansio.jsonrpc import Request

from ...common import eca as common
from ...common._binding import parameters_of
from ...common._waits import check_callback
from .._face import Closes, Items, Shown, blocks, plain, runtime_for
from .._jsonrpc import Context

if TYPE_CHECKING:
    from concurrent.futures import Future

R = TypeVar("R")


class PromptStream(Items[eca.ContentReceived], of=common.PromptStream):
    result = Shown[eca.TurnResult]()


class _ThreadClient(common.Client[Context]):
    _context = Context


class Client(Closes, of=common.Client):
    @parameters_of(common.Client[Context])
    def __init__(self, command: Any = None, **options: Any) -> None:
        rt = runtime_for(command, options.get("executor"))
        self._wrap(_ThreadClient(rt, command, **options))

    state = Shown[eca.State]()
    chat = Shown[eca.Chat]()
    closed = Shown[bool]()
    pid = Shown[int | None]()
    stderr = Shown[str]()
    new_chat = plain(common.Client.new_chat)
    restart = blocks(common.Client.restart)
    close = blocks(common.Client.aclose)
    stream = plain(common.Client.stream, PromptStream)
    prompt = blocks(common.Client.prompt)
    approve = blocks(common.Client.approve)
    reject = blocks(common.Client.reject)
    cancel = blocks(common.Client.cancel)
    select = blocks(common.Client.select)
    query_context = blocks(common.Client.query_context)
    query_commands = blocks(common.Client.query_commands)
    notify = blocks(common.Client.notify)

    @property
    def chat_id(self) -> str:
        """The chat that methods use unless they are given another."""
        return self._inner.chat_id  # type: ignore[no-any-return]

    @chat_id.setter
    def chat_id(self, chat_id: str) -> None:
        self._inner.chat_id = chat_id

    def open(self) -> Self:
        """Start the server, and initialize it. Entering the client calls this."""
        return self.__enter__()

    @overload
    def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    def call(self, method: str, /, params: Any = None, *, timeout: float | None = None) -> Any: ...
    def call(self, request: Any, /, params: Any = None, *, timeout: float | None = None) -> Any:
        return self._run(self._inner.call(request, params, timeout=timeout))

    call.__doc__ = common.Client.call.__doc__

    def submit(
        self,
        message: str,
        *,
        on_update: Callable[[eca.ContentReceived], object] | None = None,
        **options: Unpack[common.TurnOptions],
    ) -> Future[eca.TurnResult]:
        """Start a turn as `prompt` does, and return a future for its result.

        Cancelling the future cancels the turn. `on_update` and the future's callbacks run on the
        executor, or else on a thread of the client's.
        """
        from .._futures import in_background

        check_callback(self._rt, "on_update", on_update)
        turn = self._run(self._inner.stream(message, **options).__aenter__())
        return in_background(self._rt, self._inner._follow, turn, on_update)
