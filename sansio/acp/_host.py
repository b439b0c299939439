"""The methods for the client's files and terminals."""

from __future__ import annotations

from ..jsonrpc import Request
from ..jsonrpc._deferred import frozen
from ._base import Base, Few, Maybe
from ._sessions import EmptyResponse, EnvVariable


@frozen
class ReadTextFileResponse(Base):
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
    METHOD = "fs/write_text_file"
    session_id: str
    path: str
    content: str


@frozen
class CreateTerminalResponse(Base):
    terminal_id: str


@frozen
class CreateTerminalRequest(Base, Request[CreateTerminalResponse]):
    METHOD = "terminal/create"
    session_id: str
    command: str
    args: Few[str] = ()
    env: Few[EnvVariable] = ()
    cwd: str | None = None
    output_byte_limit: int | None = None


@frozen
class TerminalExitStatus(Base):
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
    __slots__ = ()
    METHOD = "terminal/output"


class WaitForTerminalExitRequest(_AboutTerminal, Request[TerminalExitStatus]):
    __slots__ = ()
    METHOD = "terminal/wait_for_exit"


class KillTerminalRequest(_AboutTerminal, Request[EmptyResponse]):
    __slots__ = ()
    METHOD = "terminal/kill"


class ReleaseTerminalRequest(_AboutTerminal, Request[EmptyResponse]):
    __slots__ = ()
    METHOD = "terminal/release"
