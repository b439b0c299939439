"""The ACP client, for threads."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

from sansio import acp
from sansio.jsonrpc import NotificationReceived, Request

from ...common._binding import parameters_of
from ...common.acp import _client as common
from ...common.acp import _session as sessions
from .. import _process  # noqa: F401  Loading it gives `transport` its face.
from .._face import Closes, Face, Items, Shown, blocks, plain, runtime_for, show

if TYPE_CHECKING:
    from concurrent.futures import Future

    from sansio.acp._base import Meta


R = TypeVar("R")


class ClientContext(common.ClientContextBase):
    __doc__ = common.ClientContext.__doc__

    @property
    def peer(self) -> Client:
        """The client that got the message, on which the handler may make calls of its own."""
        return show(self._client)  # type: ignore[no-any-return]

    def sleep(self, seconds: float) -> None:
        self._rt.run(self._sleep(seconds))  # type: ignore[attr-defined]

    sleep.__doc__ = common.ClientContext.sleep.__doc__


class PromptStream(Items[R], of=sessions.PromptStream):
    result = Shown["acp.PromptResponse"]()
    answer = plain(sessions.PromptStream.answer)


class Subscription(Items[NotificationReceived], of=common.Subscription):
    pass


class Session(Face, of=sessions.Session):
    id = Shown[str]()
    state = Shown["acp.SessionState"]()
    response = Shown["acp.NewSessionResponse | acp.LoadSessionResponse | None"]()
    prompt = blocks(sessions.Session.prompt)
    prompt_text = blocks(sessions.Session.prompt_text)
    cancel = blocks(sessions.Session.cancel)
    take_updates = blocks(sessions.Session.take_updates)
    configure = blocks(sessions.Session.configure)
    set_mode = blocks(sessions.Session.set_mode)
    set_config_option = blocks(sessions.Session.set_config_option)
    close = blocks(sessions.Session.aclose)

    if TYPE_CHECKING:

        @overload
        def stream(
            self,
            prompt: acp.Prompt,
            *,
            permissions: Literal[False] = False,
            timeout: float | None = None,
            meta: Meta = None,
        ) -> PromptStream[acp.SessionUpdate]: ...
        @overload
        def stream(
            self,
            prompt: acp.Prompt,
            *,
            permissions: bool,
            timeout: float | None = None,
            meta: Meta = None,
        ) -> PromptStream[sessions.TurnItem]: ...
        def stream(self, prompt: acp.Prompt, **options: Any) -> PromptStream[Any]: ...
    else:
        stream = plain(sessions.Session.stream, PromptStream)

    def submit(
        self, prompt: acp.Prompt, *, timeout: float | None = None, meta: Meta = None
    ) -> Future[acp.PromptResponse]:
        """Start a turn as `prompt` does, and return a future for its response.

        Cancelling the future cancels the turn. Its callbacks run on the client's executor, or
        else on a thread of the client's.
        """
        from .._futures import in_background

        with self._rt.lock:
            stream = self._inner.stream(prompt, timeout=timeout, meta=meta)
            stream._cancels = self._inner._cancels  # A cancel may come before its thread runs.
            future: Any = in_background(self._rt, stream._response)
            stop_waiting = future.withdraw
            future.withdraw = lambda: (stream._close(), stop_waiting())  # At once, for the next.
            return future  # type: ignore[no-any-return]


class _ThreadClient(common.Client):
    _context = ClientContext


class Client(Closes, of=common.Client):
    @parameters_of(common.Client[ClientContext])
    def __init__(self, agent: Any, **options: Any) -> None:
        rt = runtime_for(agent, options.get("executor"))
        with rt.lock:
            self._wrap(_ThreadClient(rt, agent, **options))

    agent = Shown["acp.InitializeResponse"]()
    transport = Shown[Any]()
    closed = Shown[bool]()
    close = blocks(common.Client.aclose)
    authenticate = blocks(common.Client.authenticate)
    logout = blocks(common.Client.logout)
    new_session = blocks(common.Client.new_session, Session)
    load_session = blocks(common.Client.load_session, Session)
    resume_session = blocks(common.Client.resume_session, Session)
    list_sessions = blocks(common.Client.list_sessions)
    delete_session = blocks(common.Client.delete_session)
    session = plain(common.Client.session, Session)
    notify = blocks(common.Client.notify)
    subscribe = plain(common.Client.subscribe, Subscription)

    def open(self) -> Self:
        return self.__enter__()

    @overload
    def call(self, request: Request[R], /, *, timeout: float | None = None) -> R: ...
    @overload
    def call(self, method: str, /, params: Any = None, *, timeout: float | None = None) -> Any: ...
    def call(self, request: Any, /, params: Any = None, *, timeout: float | None = None) -> Any:
        return self._run(self._inner.call(request, params, timeout=timeout))

    open.__doc__, call.__doc__ = common.Client.open.__doc__, common.Client.call.__doc__
