"""The methods for the client's files and terminals."""

from __future__ import annotations

from ..jsonrpc import Request
from ..jsonrpc._deferred import frozen
from ._base import Base, Few, Maybe
from ._sessions import EmptyResponse, EnvVariable


@frozen
class ReadTextFileResponse(Base):
    """The client's answer to a `ReadTextFileRequest`, with the lines that were asked for."""

    content: str


@frozen
class ReadTextFileRequest(Base, Request[ReadTextFileResponse]):
    """An agent's request for a text file as the client has it, unsaved changes included.

    `path` is absolute. The client returns at most `limit` lines, from `line` on. The first line is
    number 1.
    """

    METHOD = "fs/read_text_file"
    session_id: str
    path: str
    line: int | None = None
    limit: int | None = None


@frozen
class WriteTextFileRequest(Base, Request[EmptyResponse]):
    """An agent's request that the client create or replace a text file.

    `path` is absolute, and `content` is the whole new text. It needs the capability
    `fs.write_text_file`.
    """

    METHOD = "fs/write_text_file"
    session_id: str
    path: str
    content: str


@frozen
class CreateTerminalResponse(Base):
    """The client's answer to a `CreateTerminalRequest`, sent once the command has started.

    The agent names `terminal_id` in its later requests about the command.
    """

    terminal_id: str


@frozen
class CreateTerminalRequest(Base, Request[CreateTerminalResponse]):
    """An agent's request that the client start a command, without waiting for its end.

    The client keeps the last `output_byte_limit` bytes of the output. The agent must send a
    `ReleaseTerminalRequest` when it is done. `run_command` on a turn does all of this.
    """

    METHOD = "terminal/create"
    session_id: str
    command: str
    args: Few[str] = ()
    env: Few[EnvVariable] = ()
    cwd: str | None = None
    output_byte_limit: int | None = None


@frozen
class TerminalExitStatus(Base):
    """How a command ended, as the client reports it.

    It has either an `exit_code`, or in `signal` the name of the signal that ended it, such as
    "SIGKILL".
    """

    exit_code: Maybe[int] = None
    signal: Maybe[str] = None


@frozen
class TerminalOutputResponse(Base):
    """The client's answer to a `TerminalOutputRequest`: all the output so far.

    If `truncated` is true, the oldest output was dropped to fit the limit. `exit_status` is None
    while the command still runs.
    """

    output: str
    truncated: bool
    exit_status: Maybe[TerminalExitStatus] = None


@frozen
class _AboutTerminal(Base):
    session_id: str
    terminal_id: str


class TerminalOutputRequest(_AboutTerminal, Request[TerminalOutputResponse]):
    """An agent's request for a command's output so far. It does not wait for the end."""

    __slots__ = ()
    METHOD = "terminal/output"


class WaitForTerminalExitRequest(_AboutTerminal, Request[TerminalExitStatus]):
    """An agent's request that the client answers only once a command has ended.

    The answer is the exit status. For the output, send a `TerminalOutputRequest` afterwards.
    """

    __slots__ = ()
    METHOD = "terminal/wait_for_exit"


class KillTerminalRequest(_AboutTerminal, Request[EmptyResponse]):
    """An agent's request that the client end a command, as after a timeout.

    The terminal stays, so its output can still be read, and it must still be released.
    """

    __slots__ = ()
    METHOD = "terminal/kill"


class ReleaseTerminalRequest(_AboutTerminal, Request[EmptyResponse]):
    """An agent's request that the client forget a terminal.

    A command that still runs is ended. The terminal's id is not valid afterwards.
    """

    __slots__ = ()
    METHOD = "terminal/release"
