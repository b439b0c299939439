"""One connection to an ECA server, and the turns that are read from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from sansio import eca
from sansio.eca._session import NOTIFICATIONS, Session, SessionEvent
from sansio.jsonrpc import Connection, Dispatcher, Job

from .._waits import until
from ..jsonrpc._crew import Handling
from ..jsonrpc._driver import Callback
from ..jsonrpc._turns import TurnDriver, TurnQueue, TurnStream

if TYPE_CHECKING:
    from ..._os.traffic import TrafficLog
    from ..transports import Stream

# Any answer to a login is hidden during its own turn. One this long is hidden afterwards too,
# wherever the server repeats it. To do that for "y" or "1" would blank out much of the log.
_SHORTEST_SECRET = 6


class ECADriver(TurnDriver):
    """Is the wire of a `Session`, and queues each turn's updates for its reader."""

    def __init__(
        self,
        transport: Stream,
        state: eca.State,
        context: Callable[[Job], Handling],
        *,
        handlers: Mapping[Any, Callable[..., Any]],
        on_update: Callable[[eca.Update], object] | None,
        max_size: int,
        log: TrafficLog | None,
        **options: Any,
    ) -> None:
        self.session = Session(self, state)
        self.readers: dict[int, TurnQueue] = {}
        self._state, self._context, self._log = state, context, log
        self._on_update = on_update
        self._aside: eca.Update | None = None
        # The session listens to some methods that are no update, and which a user may want too.
        self._also = {getattr(key, "METHOD", key): (key, each) for key, each in handlers.items()}
        self._receive = self.session.receive
        framing = None if transport._messages else "content-length"
        connection = Connection(framing, lenient=True, max_size=max_size)  # type: ignore[arg-type]
        routes = {**handlers, **dict.fromkeys(NOTIFICATIONS, self._receive)}
        dispatcher = Dispatcher(connection, routes)
        super().__init__(
            transport, dispatcher, self._take_job, framing="content-length", log=log, **options
        )

    def _take_job(self, job: Job) -> Any:
        handler, arguments = job.handler, [job.params]
        if handler is self._receive:
            handler(job.params)
            aside, self._aside = self._aside, None
            if aside and self._on_update:
                return self.crew.employ(Handling(job), self._on_update, aside)
            if job.method not in self._also:
                return self.dispatcher.finish(job)
            key, handler = self._also[job.method]
            raw = job.params.to_json()
            arguments = [key.from_json(raw) if hasattr(key, "from_json") else raw]
        context = self._context(job)
        return self.crew.employ(context, handler, *arguments, context)

    def start_call(self, request: Any, params: Any, callback: Callback) -> int:
        if self._log and self.tap and isinstance(request, eca.Prompt):
            chat = self._state._chat(request.chat_id or "")
            self.tap._hide_text(chat.id, chat.logging_in)
            if chat.logging_in and len(text := request.message.strip()) >= _SHORTEST_SECRET:
                self._log.mask(text)
        return self.start(request, params, callback)

    def emit(self, event: SessionEvent) -> None:
        size = self.charge()
        if self.tap and isinstance(event, eca.TurnEnded) and event.result.status != "cancelled":
            self.tap._hide_text(event.result.chat_id, False)
        if isinstance(event, eca.UpdateReceived):
            if event.turn is None:
                self._aside = event.update
            elif queue := self.readers.get(event.turn):
                queue.put(event.update, size)
        elif queue := self.readers.pop(event.turn, None):
            if isinstance(event, eca.TurnEnded):
                queue.end(event.result, None)
            else:
                queue.end(None, event.error)
            self.changed.notify_all()

    def start_timer(self, timer: eca.Timer) -> None:
        self.rt.start(self._time, timer)

    async def _time(self, timer: eca.Timer) -> None:
        def over() -> bool:
            return timer not in self.session.timers

        while not await until(self.rt, self.changed, over, timer.seconds):
            # While reading is held up, the awaited message may have been sent long ago.
            if not (self.held or self.dispatcher._head):
                self.session.expire(timer)

    async def wait_for_call(self, start: Callable[[Callback], int], timeout: float) -> bool:
        """Make one of the session's own calls. Return False if the time ran out."""
        call = TurnQueue()
        self.has_room(calling=True)
        start(call.end)
        await self.wait_for(lambda: call.ended, timeout)
        if call.error:
            raise call.error
        return call.ended

    def stop(self, reason: str = "", error: BaseException | None = None) -> None:
        if not self.stopped:
            super().stop(reason, error)
            self.session.close(self.connection._closed_error)


class PromptStream(TurnStream[eca.ContentReceived, eca.TurnResult]):
    """A turn's content, in order, after which `result` says how it ended.

    The turn starts when the stream is entered or read. Leaving its `with` block early cancels
    the turn, and so does dropping it. Reading raises `RPCError` if the server refuses the prompt,
    and `ConnectionClosed` if it dies, after all that came before.
    """

    _driver: ECADriver

    def __init__(self, driver: ECADriver, prompt: eca.Prompt, timeout: float | None) -> None:
        super().__init__(driver, timeout)
        self._prompt = prompt

    async def _start(self, timeout: float | None) -> None:
        driver = self._driver
        if not await driver.prepare_call(timeout):
            raise TimeoutError("the server did not take the prompt in time")
        self._number = driver.session.prompt(self._prompt)
        driver.readers[self._number] = self._queue

    def _leave(self, unread: list[eca.ContentReceived]) -> None:
        self._driver.readers.pop(self._number, None)  # What it has not read is in the transcript.
        self._driver.session.cancel(self._number)
