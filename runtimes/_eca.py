"""The part of an ECA client that never waits, and so serves both runtimes."""

from __future__ import annotations

import contextlib
import errno
import os
import typing
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from sansio import LocalProtocolError, RemoteProtocolError, eca
from sansio._framing import MAX_SIZE
from sansio.eca._session import Session, SessionEvent
from sansio.jsonrpc._dispatch import Handlers, Problem

from ._child import Stderr
from ._command import Text, arguments
from ._peer import BasePeer, Callback, Inline, Later

if TYPE_CHECKING:
    from ._traffic import TrafficLog

_HOW_TO_GET_IT = (
    "Download ECA from https://github.com/editor-code-assistant/eca/releases/latest and put it "
    "on PATH, or set SANSIO_ECA to its path"
)
_HIGH_WATER = 1024 * 1024  # Unread characters in a turn, past which reading pauses.


class BaseTurn:
    def __init__(self, link: Link, number: int) -> None:
        self._link, self._number = link, number
        self._updates: deque[tuple[eca.ContentReceived, int]] = deque()
        self._size = 0
        self._wanted = True
        self._outcome: eca.TurnResult | Exception | None = None

    @property
    def result(self) -> eca.TurnResult:
        """How the turn ended. Iterate to its end first."""
        if self._outcome is None:
            raise LocalProtocolError("the turn has not ended; iterate over it first")
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def _ready(self) -> bool:
        return bool(self._updates) or self._outcome is not None

    def _take(self) -> eca.ContentReceived | None:
        """The next update, None at the end, or the turn's error. Call it when `_ready`."""
        if not self._updates:
            if isinstance(self._outcome, Exception):
                raise self._outcome
            return None
        update, size = self._updates.popleft()
        self._size -= size
        if self._size <= _HIGH_WATER < self._size + size:
            self._link._resume()
        return update

    def _stop(self) -> None:
        with self._link._lock:
            self._link.session.stop(self._number)

    def _leave(self) -> None:
        with self._link._lock:
            self._stop()
            self._wanted, self._size = False, 0
            self._updates.clear()
            self._link._resume()


class Link(BasePeer):
    """Joins a session to a runtime's `Peer`, and queues each turn's updates for its reader.

    Reading pauses while a turn is far behind, but not while someone waits for a call or for
    another turn, which may be that turn's own reader. The turn then has a hard limit.
    """

    _lock: Any = contextlib.nullcontext()  # The blocking peer has a real one.

    def __init__(self, transport: Any, client: BaseClient[Any]) -> None:
        self.session = Session(self, client.state)
        self.turns: dict[int, BaseTurn] = {}
        self._on_update = client._on_update
        self._max_unread = 2 * max(client._peer_options["max_size"], _HIGH_WATER)
        self._aside: eca.Update | None = None
        self._waiters = 0
        updates = dict.fromkeys(typing.get_args(eca.Update), Inline(self._receive))
        handlers: dict[Any, Any] = {**client._handlers, **updates}
        super().__init__(transport, handlers=handlers, **client._peer_options)
        self._hold = self._is_behind

    def start_call(self, request: Any, params: Any, callback: Callback) -> int:
        return self._start(request, params, lambda _: callback)

    def begin(
        self, start: Callable[..., int], args: Any, expect: Callable[[int], Callback]
    ) -> None:
        """Start one of the session's calls, for the peer's `_exchange`."""
        callback: Callback
        call_id = start(*args, lambda result, error: callback(result, error))
        callback = expect(call_id)

    def post(self, notification: Any, params: Any = None) -> None:
        self._post(notification, params)

    def emit(self, event: SessionEvent) -> None:
        if not isinstance(event, eca.UpdateReceived):
            turn = self.turns.pop(event.turn)
            outcome = event.result if isinstance(event, eca.TurnEnded) else event.error
            turn._outcome = turn._outcome or outcome
            self._resume()
        elif event.turn is None:
            self._aside = event.update
        elif isinstance(event.update, eca.ContentReceived):
            self._queue(self.turns[event.turn], event.update)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        with self._lock:
            self._waiters += 1
            self._resume()
        try:
            yield
        finally:
            with self._lock:
                self._waiters -= 1

    def _is_behind(self) -> bool:
        return not self._waiters and any(t._size > _HIGH_WATER for t in self.turns.values())

    def _queue(self, turn: BaseTurn, update: eca.ContentReceived) -> None:
        if not turn._wanted:
            return
        if turn._size > self._max_unread:
            turn._wanted = False
            turn._outcome = RemoteProtocolError(
                f"the turn was stopped, since over {self._max_unread} characters of it (twice "
                "max_size) piled up unread while the client waited for something else"
            )
            turn._stop()
            return
        content = update.content
        size = 256 + len(getattr(content, "text", None) or str(content.to_json()))
        turn._updates.append((update, size))
        turn._size += size

    def _receive(self, update: eca.Update, _: object) -> Later | None:
        self.session.receive(update)
        aside, self._aside = self._aside, None
        return Later(self._report_update, aside) if aside and self._on_update else None

    def _report_update(self, update: eca.Update) -> Any:
        assert self._on_update
        return self._on_update(update)

    def _stop(self) -> None:
        if not self._stopped:
            super()._stop()
            self.session.close(self._connection._closed_error)


T = TypeVar("T", bound=BaseTurn)


class BaseClient(Generic[T]):
    _turn_class: ClassVar[Any]

    def __init__(
        self,
        command: Sequence[Text] | None = None,
        *,
        args: Sequence[Text] = (),
        workspace: Text | Sequence[Text] = ".",
        cwd: Text | None = None,
        env: Mapping[str, str | None] | None = None,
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
        start_timeout: float = 30,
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
        self._spawn_options: dict[str, Any] = {"cwd": cwd, "env": env, "stderr": stderr}
        self._spawn_options["close_timeout"] = close_timeout / 2
        self._peer_options: dict[str, Any] = {"framing": "content-length", "lenient": True}
        self._peer_options |= {"on_problem": on_problem, "log": log, "max_size": max_size}
        self._peer_options["close_timeout"] = close_timeout / 2
        self._initialize = eca.Initialize(
            workspace_folders=_folders(workspace),
            capabilities={"codeAssistant": {"chat": True, **(capabilities or {})}},
            process_id=os.getpid() if send_process_id else None,
            initialization_options=initialization_options,
        )
        self._handlers = handlers or {}
        self._on_update = on_update
        self._start_timeout, self._shutdown_timeout = start_timeout, close_timeout / 2
        self._child: Any = None
        self._link: Any = None

    @property
    def closed(self) -> bool:
        """Whether no server runs: before `start`, after closing, or after the server's death."""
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

    def prompt(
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
        """Send a prompt, and return its turn. A turn that runs in the chat is stopped first.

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
        with self._session() as session:
            number = session.prompt(prompt)
            turn: T = self._turn_class(self._link, number)
            self._link.turns[number] = turn
        return turn

    @property
    def _started(self) -> Any:
        if self._link is None:
            raise LocalProtocolError("the client has not started; enter it, or call start()")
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

    def _slow_start(self) -> TimeoutError:
        tail = self.stderr.strip()[-2000:]
        return TimeoutError(
            f"{self._argv[0]!r} did not answer 'initialize' within {self._start_timeout} s "
            "(start_timeout)" + (f"; its stderr ends:\n{tail}" if tail else "")
        )


def _folders(workspace: Text | Sequence[Text]) -> list[eca.WorkspaceFolder]:
    folders = []
    for folder in [workspace] if isinstance(workspace, str | os.PathLike) else workspace:
        path = Path(os.path.abspath(folder))
        if not path.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, f"there is no workspace folder {str(path)!r}")
        folders.append(eca.WorkspaceFolder(path.as_uri(), path.name or str(path)))
    return folders
