"""The methods for the client's files and terminals."""

from __future__ import annotations

from ..jsonrpc import Request
from ..jsonrpc._deferred import frozen
from ._base import Base, Few, Maybe
from ._sessions import EmptyResponse, EnvVariable


@frozen
class ReadTextFileResponse(Base):
    """The text of the file, or of the lines that were asked for."""

    content: str


@frozen
class ReadTextFileRequest(Base, Request[ReadTextFileResponse]):
    """At most `limit` lines, from `line` on. The first line is 1."""

    METHOD = "fs/read_text_file"
    session_id: str
    path: str
    line: int | None = None
    limit: int | None = None


@frozen
class WriteTextFileRequest(Base, Request[EmptyResponse]):
    """Asks the client to create or replace the text file at an absolute path."""

    METHOD = "fs/write_text_file"
    session_id: str
    path: str
    content: str


@frozen
class CreateTerminalResponse(Base):
    """The id of the terminal in which the command has started."""

    terminal_id: str


@frozen
class CreateTerminalRequest(Base, Request[CreateTerminalResponse]):
    """Asks the client to start a command. The agent must release its terminal later."""

    METHOD = "terminal/create"
    session_id: str
    command: str
    args: Few[str] = ()
    env: Few[EnvVariable] = ()
    cwd: str | None = None
    output_byte_limit: int | None = None


@frozen
class TerminalExitStatus(Base):
    """How a command ended: with an exit code, or by a signal."""

    exit_code: Maybe[int] = None
    signal: Maybe[str] = None


@frozen
class TerminalOutputResponse(Base):
    """If `truncated`, the oldest output is missing."""

    output: str
    truncated: bool
    exit_status: Maybe[TerminalExitStatus] = None


@frozen
class _AboutTerminal(Base):
    session_id: str
    terminal_id: str


class TerminalOutputRequest(_AboutTerminal, Request[TerminalOutputResponse]):
    """Asks for a command's output so far, without waiting for its end."""

    __slots__ = ()
    METHOD = "terminal/output"


class WaitForTerminalExitRequest(_AboutTerminal, Request[TerminalExitStatus]):
    """Asks the client to answer once a command has ended."""

    __slots__ = ()
    METHOD = "terminal/wait_for_exit"


class KillTerminalRequest(_AboutTerminal, Request[EmptyResponse]):
    """Asks the client to end a command. Its output can still be read."""

    __slots__ = ()
    METHOD = "terminal/kill"


class ReleaseTerminalRequest(_AboutTerminal, Request[EmptyResponse]):
    """Asks the client to end a command, and to forget its terminal."""

    __slots__ = ()
    METHOD = "terminal/release"
