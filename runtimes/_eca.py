"""The part of an ECA client that never waits, and so serves both runtimes."""

from __future__ import annotations

import contextlib
import errno
import os
import typing
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from sansio import LocalProtocolError, ProtocolError, eca
from sansio._framing import MAX_SIZE
from sansio.eca._session import Session, SessionEvent
from sansio.jsonrpc import RPCError
from sansio.jsonrpc._dispatch import Handlers, Problem

from ._child import Stderr
from ._command import Text, arguments
from ._peer import Callback, Inline, Later, timeout_error
from ._steps import Steps
from ._turns import BaseTurnPeer, BaseTurnStream, TurnQueue

if TYPE_CHECKING:
    from ._os.traffic import TrafficLog

_HOW_TO_GET_IT = (
    "Download ECA from https://github.com/editor-code-assistant/eca/releases/latest and put it "
    "on PATH, or set SANSIO_ECA to its path"
)


class Link(BaseTurnPeer):
    """Joins a session to a runtime's peer, and queues each turn's updates for its reader."""

    def __init__(self, transport: Any, client: BaseClient[Any]) -> None:
        self.session = Session(self, client.state)
        self.readers: dict[int, TurnQueue] = {}
        self._on_update = client._on_update
        self._aside: eca.Update | None = None
        updates = dict.fromkeys(typing.get_args(eca.Update), Inline(self._receive))
        handlers: dict[Any, Any] = {**client._handlers, **updates}
        super().__init__(transport, handlers=handlers, **client._peer_options)

    def start_call(self, request: Any, params: Any, callback: Callback) -> int:
        return self._start(request, params, lambda _: callback)

    def post(self, notification: Any, params: Any = None) -> None:
        self._post(notification, params)

    def emit(self, event: SessionEvent) -> None:
        size = self._charge()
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
            self._changed.notify_all()

    def asking(
        self, start: Callable[..., int], timeout: float | None, late: Callable[[], Exception]
    ) -> Steps[Any]:
        """Make one of the session's calls, given the function that takes its callback."""
        call, call_id = TurnQueue(), None
        try:
            if (yield from self._expect(self._can_call, timeout)):
                call_id = start(call.end)
                yield from self._expect(lambda: call.ended, timeout)
        finally:
            if call_id is not None and not call.ended:
                self._abandon(call_id)
        if call.error or not call.ended:
            raise call.error or late()
        return call.result

    def _receive(self, update: eca.Update, _: object) -> Later | None:
        self.session.receive(update)
        aside, self._aside = self._aside, None
        return self._later(self._on_update, aside) if aside and self._on_update else None

    def _later(self, handler: Callable[..., Any], *args: Any) -> Later:
        return Later(handler, *args)

    def _stop(self) -> None:
        if not self._stopped:
            super()._stop()
            self.session.close(self._connection._closed_error)


class BasePromptStream(BaseTurnStream[eca.ContentReceived, eca.TurnResult]):
    _peer: Link

    def __init__(self, link: Link, prompt: eca.Prompt) -> None:
        super().__init__(link)
        self._prompt = prompt

    def _starting(self) -> Steps[None]:
        link = self._peer
        yield from link._expect(link._can_call)
        self._number = link.session.prompt(self._prompt)
        link.readers[self._number] = self._queue

    def _leave(self, unread: list[eca.ContentReceived]) -> None:
        self._peer.readers.pop(self._number, None)  # What it has not read is in the transcript.
        self._peer.session.cancel(self._number)


T = TypeVar("T", bound=BasePromptStream)


class BaseClient(Generic[T]):
    _stream_class: ClassVar[Any]

    def __init__(
        self,
        command: Sequence[Text] | None = None,
        *,
        args: Sequence[Text] = (),
        workspace: Text | Sequence[Text] = ".",
        cwd: Text | None = None,
        env: Mapping[str, str | None] | None = None,
        inherit_env: bool = True,
        stderr: Stderr = "keep",
        initialization_options: Mapping[str, Any] | None = None,
        capabilities: Mapping[str, Any] | None = None,
        send_process_id: bool = True,
        handlers: Handlers | None = None,
        on_update: Callable[[eca.Update], object] | None = None,
        on_problem: Callable[[Problem], object] | None = None,
        state: eca.State | None = None,
        log: TrafficLog | None = None,
        max_size: int = MAX_SIZE,
        max_buffered_bytes: int = MAX_SIZE,
        startup_timeout: float = 30,
        close_timeout: float = 5,
    ) -> None:
        if command is None:
            program = (env or {}).get("SANSIO_ECA") or os.environ.get("SANSIO_ECA") or "eca"
            command = [os.path.expanduser(program), "server"]
        if isinstance(args, str):
            raise TypeError("args is a list of arguments, such as ['--log-level', 'debug']")
        self.state = state or eca.State()
        self.chat_id = str(uuid.uuid4())
        self._argv = [*arguments(command), *args]
        half = close_timeout / 2  # One for `shutdown`, and one for the process.
        self._spawn_options: dict[str, Any] = {
            "cwd": cwd,
            "env": env,
            "inherit_env": inherit_env,
            "stderr": stderr,
            "close_timeout": half,
        }
        self._peer_options: dict[str, Any] = {
            "framing": "content-length",
            "lenient": True,
            "on_problem": on_problem,
            "log": log,
            "max_size": max_size,
            "max_buffered_bytes": max_buffered_bytes,
            "close_timeout": half,
        }
        self._initialize = eca.Initialize(
            workspace_folders=_folders(workspace),
            capabilities={"codeAssistant": {"chat": True, **(capabilities or {})}},
            process_id=os.getpid() if send_process_id else None,
            initialization_options=initialization_options,
        )
        self._handlers = handlers or {}
        self._on_update = on_update
        self._startup_timeout, self._shutdown_timeout = startup_timeout, half
        self._child: Any = None
        self._link: Any = None

    @property
    def closed(self) -> bool:
        """Whether no server runs: before `open`, after closing, or after the server's death."""
        return self._link is None or self._link.closed

    @property
    def pid(self) -> int | None:
        """The latest server's process id."""
        return self._child.pid if self._child else None

    @property
    def stderr(self) -> str:
        """The latest server's log: the last 64 KiB of its stderr."""
        return self._child.stderr if self._child else ""

    @property
    def chat(self) -> eca.Chat:
        """The state of the chat `chat_id`, which methods use unless they are given another."""
        with self._link._lock if self._link else contextlib.nullcontext():
            return self.state._chat(self.chat_id)

    def new_chat(self) -> str:
        """Set `chat_id` to a new id, and return it."""
        self.chat_id = str(uuid.uuid4())
        return self.chat_id

    def stream(
        self,
        message: str,
        *,
        contexts: Sequence[eca.ChatContext] = (),
        chat_id: str | None = None,
        model: str | None = None,
        agent: str | None = None,
        variant: str | None = None,
        trust: bool | None = None,
    ) -> T:
        """Iterate over a turn. A turn that runs in the chat is cancelled first.

        With `trust`, the server runs tools without asking, from now on in this chat.
        """
        prompt = eca.Prompt(
            message,
            chat_id=self.chat_id if chat_id is None else chat_id,
            contexts=contexts,
            model=model,
            agent=agent,
            variant=variant,
            trust=trust,
        )
        stream: T = self._stream_class(self._started, prompt)
        return stream

    @property
    def _started(self) -> Any:
        if self._link is None:
            raise LocalProtocolError("the client has not started; enter it, or call open()")
        return self._link

    @contextlib.contextmanager
    def _session(self) -> Iterator[Session]:
        link = self._started
        with link._lock:
            yield link.session

    @contextlib.contextmanager
    def _spawning(self) -> Iterator[None]:
        if not self.closed:
            raise LocalProtocolError("the server is running already; restart() replaces it")
        try:
            yield
        except FileNotFoundError as error:
            raise FileNotFoundError(error.errno, f"{error.strerror}. {_HOW_TO_GET_IT}") from None

    def _initializing(self) -> Steps[Any]:
        start = partial(self._link.session.initialize, self._initialize)
        return Link.asking(self._link, start, self._startup_timeout, self._slow_start)

    def _asking(self, request: Any, params: Any, timeout: float | None) -> Steps[Any]:
        link: Link = self._started
        start = partial(link.session.call, request, params)
        return link.asking(start, timeout, partial(timeout_error, request, timeout))

    def _notifying(self, notification: Any, params: Any) -> Steps[None]:
        yield from self._link._expect(self._link._has_room)
        self._link.post(notification, params)

    def _parting(self, link: Link) -> Steps[None]:
        # A server that is dead, slow or unwilling is ended all the same.
        with contextlib.suppress(OSError, RPCError, ProtocolError):
            yield from link.asking(link.session.shutdown, self._shutdown_timeout, TimeoutError)

    def _slow_start(self) -> TimeoutError:
        tail = self.stderr.strip()[-2000:]
        return TimeoutError(
            f"{self._argv[0]!r} did not answer 'initialize' within {self._startup_timeout} s "
            "(startup_timeout)" + (f"; its stderr ends:\n{tail}" if tail else "")
        )


def _folders(workspace: Text | Sequence[Text]) -> list[eca.WorkspaceFolder]:
    folders = []
    for folder in [workspace] if isinstance(workspace, str | os.PathLike) else workspace:
        path = Path(os.path.abspath(folder))
        if not path.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, f"there is no workspace folder {str(path)!r}")
        folders.append(eca.WorkspaceFolder(path.as_uri(), path.name or str(path)))
    return folders
