"""An ACP agent behind HTTP, for integration tests.

With `pytest_plugins = ["sansio.runtimes.testing.acp"]`, the fixture `acp_emulator` is a running
`Emulator`.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from sansio import RemoteProtocolError, acp
from sansio.acp._errors import not_found
from sansio.acp._http import ROUTE
from sansio.acp._router import JSON, NDJSON, Reply, Router, line, stage_of
from sansio.http.server import ServerRequest, ServerResponse, StreamResponse
from sansio.ndjson import NDJSONDecoder

from ..blocking import Stream, memory_pair, spawn
from ..blocking.acp import Agent, AgentContext, Turn
from ..blocking.http import Guard, ResponseStream, Server, serve
from ..common.acp._handlers import LOGGER

if TYPE_CHECKING:
    from .._os.traffic import TrafficLog
    from ..blocking.acp import Bridge
    from ..common.acp._agent import Servable

__all__ = ["Emulator"]

# A prompt that fails within this time gets its error as JSON. After it, the stream is opened.
_REFUSAL_SECONDS = 0.25


class Emulator:
    """Serves an agent at `url`, in background threads, from the start of its `with` block.

    It is for integration tests, in async and plain code alike. `update_delay` and the two hooks are
    also attributes, which a test may set at any time.

    Args:
        agent: An `Agent` or a `Bridge` of either runtime, or a command. The default agent sends a
            plan and then echoes the prompt.
        host: The address to bind.
        port: The port to bind. By default it is a free one.
        update_delay: Seconds to pause after each update. A cancel ends the pause.
        on_request_body: Gets each request's bytes, before they are parsed.
        on_update: Called as `on_update(stage, session_id)` after each line of a turn. The stage is
            "plan", "chunk", another update's kind, or at the end the stop reason. The stream waits
            for it, so a test can cancel at an exact point.
        runtime: Where an async agent runs: "asyncio" or "trio".
        max_body_size: The most bytes in a request.
        guard: Checks each request, as for a token. Without one, an agent of your own is served only
            on loopback, and refuses requests from web pages.
        log: Records the HTTP traffic.
    """

    def __init__(
        self,
        agent: Agent | Bridge | Servable | Sequence[str] | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        update_delay: float = 0,
        on_request_body: Callable[[bytes], object] | None = None,
        on_update: Callable[[str, str], object] | None = None,
        runtime: str = "asyncio",
        max_body_size: int = 10 * 1024 * 1024,
        guard: Guard | None = None,
        log: TrafficLog | None = None,
    ) -> None:
        # Any web page can POST to loopback, and a real agent may run commands.
        self._guard = guard or (None if agent is None else Guard(auth=False, hosts=[host]))
        self.update_delay = update_delay
        self.on_request_body = on_request_body
        self.on_update = on_update
        self._agent, self._runtime, self._max_body_size = agent, runtime, max_body_size
        self._serve = partial(serve, self._answer, host=host, port=port, log=log)
        self._router = Router()
        self._changed = threading.Condition()
        self._stack = contextlib.ExitStack()
        self._server: Server | None = None

    @property
    def url(self) -> str:
        """The URL to give to a `Client`, or to POST to. It ends in /v1/acp.

        This raises `RuntimeError` before the `with` block has been entered.
        """
        if self._server is None:
            raise RuntimeError("the emulator is not running; use it in a with block")
        return self._server.url + ROUTE

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            agent = _default_agent() if self._agent is None else self._agent
            self._link: Stream
            if isinstance(agent, Sequence):
                self._link = spawn(agent, stderr="inherit")
            else:
                self._link, far = memory_pair()
                _in_thread(stack, _host, agent, far, self._runtime)
            _in_thread(stack, self._read)
            stack.callback(self._link.close)
            self._server = stack.enter_context(self._serve())
            stack.callback(self._end, "the emulator was closed")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def _end(self, reason: str) -> None:
        with self._changed:
            self._router.receive_eof(reason)
            self._changed.notify_all()

    def _read(self) -> None:
        decoder, router = NDJSONDecoder(), self._router
        try:
            while data := self._link.receive():
                with self._changed:
                    if sum(map(router.receive_line, decoder.receive_data(data))):
                        LOGGER.warning("dropping updates that no prompt's stream has come for")
                    self._changed.notify_all()
                    answers = router.data_to_send()
                self._tell_agent(answers)
                with self._changed:
                    self._changed.wait_for(lambda: router.wants_input)
            cause = self._link._run(self._link._inner._cause())
            self._end(str(cause or "the agent has stopped"))
        except (OSError, RemoteProtocolError) as error:
            self._end(str(error))

    def _tell_agent(self, data: bytes) -> None:
        if data:
            with contextlib.suppress(OSError):  # The reader fails the open requests.
                self._link.send(data)

    def _answer(self, request: ServerRequest) -> ServerResponse | StreamResponse:
        if (request.method, request.path) != ("POST", ROUTE):
            return ServerResponse.text(f"not found; POST to {ROUTE}\n", status=404)
        if self._guard:
            self._guard.check(request)
        if len(request.body) > self._max_body_size:
            reason = f"read body: it is over the limit of {self._max_body_size} bytes\n"
            return ServerResponse.text(reason, status=400)
        if self.on_request_body:
            self.on_request_body(request.body)
        with self._changed:
            data, reply = self._router.receive_post(request.body)
            self._changed.notify_all()
        self._tell_agent(data)
        if isinstance(reply, ServerResponse):
            return reply
        with self._changed:
            patience = _REFUSAL_SECONDS if reply.method == "session/prompt" else None
            self._changed.wait_for(lambda: reply.messages, patience)
            if reply.is_single:
                self._router.close(reply)
                return ServerResponse(line(reply.pop()), headers=JSON)

        def produce(stream: ResponseStream) -> None:
            stream.on_close(leave)
            self._produce(reply, stream)

        # It runs once, and also if the client is gone before the producer could start.
        leave = weakref.finalize(produce, self._leave, reply)
        return StreamResponse.ndjson(produce, headers=NDJSON)

    def _produce(self, reply: Reply, stream: ResponseStream) -> None:
        is_turn = reply.method == "session/prompt"
        while True:
            with self._changed:
                self._changed.wait_for(lambda: reply.messages or stream.closed)
                if stream.closed:
                    return
                message, cancelled = reply.pop(), reply.cancelled
                self._changed.notify_all()
            is_last = "method" not in message
            if cancelled and self._agent is None:  # As if it had been working all this time.
                if not is_last:
                    continue
                stopped = acp.AgentMessageChunk(acp.TextContent("stopped"))
                params = acp.SessionNotification(reply.session_id, stopped).to_json()
                stream.send(line({"method": "session/update", "params": params}))
            stream.send(line(message))
            if is_turn and (stage := stage_of(message)):
                if self.on_update:
                    self.on_update(stage, reply.session_id)
                if self.update_delay and not is_last:
                    with self._changed:
                        self._changed.wait_for(
                            lambda: reply.cancelled or stream.closed, self.update_delay
                        )
            if is_last:
                return

    def _leave(self, reply: Reply) -> None:
        with self._changed:
            self._router.close(reply)
            data = self._router.data_to_send()
            self._changed.notify_all()
        self._tell_agent(data)


def _in_thread(stack: contextlib.ExitStack, function: Callable[..., None], *args: Any) -> None:
    thread = threading.Thread(target=function, args=args, name="sansio emulator", daemon=True)
    thread.start()
    stack.callback(thread.join, 15)


def _host(agent: Any, transport: Stream, runtime: str) -> None:
    with transport:
        if not inspect.iscoroutinefunction(agent.serve):
            agent.serve(transport)
            return
        import anyio.to_thread

        run: Any = partial(anyio.to_thread.run_sync, abandon_on_cancel=True)
        in_threads = types.SimpleNamespace(
            receive=partial(run, transport.receive),
            send=partial(run, transport.send),
            aclose=partial(run, transport.close),
        )
        anyio.run(agent.serve, in_threads, backend=runtime)


def _default_agent() -> Agent:
    numbers, known = itertools.count(1), set[str]()

    def prompt(turn: Turn) -> None:
        turn.plan([acp.PlanEntry("Echo the prompt", "low", "in_progress")])
        turn.say(turn.text)

    def load_session(request: acp.LoadSessionRequest, context: AgentContext) -> None:
        if request.session_id not in known:
            raise not_found("session", request.session_id)

    prompts = acp.PromptCapabilities(image=True, embedded_context=True)
    return Agent(
        prompt,
        authenticate=lambda *_: None,
        new_session=lambda _, context: known.add(context.session.id),
        load_session=load_session,
        new_session_id=lambda: f"sess_ref_{next(numbers)}",
        capabilities=acp.AgentCapabilities(prompt_capabilities=prompts),
        info=acp.Implementation("sansio-acp-emulator", "1.0.0", "ACP emulator"),
    )


if "pytest" in sys.modules:  # The command must run without it.
    import pytest

    @pytest.fixture
    def acp_emulator() -> Iterator[Emulator]:
        """A running emulator with the default agent."""
        with Emulator() as emulator:
            yield emulator
