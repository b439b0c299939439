"""The peer server: an HTTP endpoint through which an agent looks into this process, and drives it.

Whoever has the token can run any code here. The denylist and the timeout guard against
accidents, and are no security boundary.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from sansio.http.server import Limits, RequestRejected, ServerRequest, ServerResponse

from ..blocking import TrafficLog, http
from ..common.http import Guard
from ._deadline import Interrupted, Job
from ._denylist import DENYLIST
from ._inspect import Refused, class_names, describe_error, evaluate, run_tests
from ._peer_tools import custom_tools

__all__ = ["DENYLIST", "PeerServer", "eca_tools", "serve"]

DEFAULT_PORT = 8086

_LIMITS = Limits(max_body_size=8 * 1024 * 1024, max_connections=64)
_MAX_JOBS = 16
_MAX_TEXT = 1024 * 1024
_MAX_CLASSES = 500
_OPERATIONS = {
    "/describe": ("GET", "this description"),
    "/classes": ("GET", "the loaded classes whose name holds ?q=, one to a line"),
    "/eval": ("POST", "run the body as Python source; gives the repr of its last expression"),
    "/test": ("POST", "run the unittest module, class or method that the body names"),
}

FilePath = str | os.PathLike[str]


def serve(
    *,
    port: int = DEFAULT_PORT,
    token_file: FilePath | None = None,
    namespace: dict[str, Any] | None = None,
    denylist: Iterable[str] = DENYLIST,
    timeout: float = 5,
    host: str = "127.0.0.1",
    log: TrafficLog | None = None,
) -> PeerServer:
    """Start the server in background threads. Use it in a `with` block, or call its `close`.

    A new token goes into `token_file`, by default `~/.sansio/peer-PORT.token`. Source runs with
    `namespace` as its globals. `denylist` holds dotted names, which may have wildcards.
    """
    if not Guard.is_loopback(host):
        raise ValueError(f"the peer server binds loopback only, and {host!r} is not")
    if not 0 < timeout < math.inf:
        raise ValueError(f"the timeout must be a number of seconds above 0, not {timeout!r}")
    if isinstance(denylist, str):
        raise TypeError("denylist is a list of names, such as [*DENYLIST, 'shutil.rmtree']")
    application = _Application({} if namespace is None else namespace, tuple(denylist), timeout)
    with contextlib.ExitStack() as stack:
        # The order of closing is the reverse: a handler that waits for a job must be let go first.
        server = stack.enter_context(
            http.serve(application, host=host, port=port, limits=_LIMITS, log=log)
        )
        stack.callback(application.stop)
        path = token_file or _default_token_file(server.address[1])
        path = stack.enter_context(application.guard.token_file(path))
        return PeerServer(server.url, server.address, path, stack.pop_all())


def eca_tools(
    *, port: int = DEFAULT_PORT, token_file: FilePath | None = None, host: str = "127.0.0.1"
) -> dict[str, Any]:
    """Return ECA's configuration for tools that reach a peer server, with an approval rule."""
    if not Guard.is_loopback(host) or not 0 < port < 65536:
        raise ValueError("the tools need the loopback address and the port that the server has")
    path = Path(token_file or _default_token_file(port)).expanduser().absolute()
    return custom_tools(f"http://{f'[{host}]' if ':' in host else host}:{port}", path)


def _default_token_file(port: int) -> Path:
    return Path.home() / ".sansio" / f"peer-{port}.token"


class PeerServer:
    """A running peer server, which `serve` returns. Use it in a `with` block, or call `close`.

    It listens at `url`, and a client sends the text of `token_file` as its bearer token.
    """

    def __init__(
        self, url: str, address: tuple[str, int], token_file: Path, stack: contextlib.ExitStack
    ) -> None:
        self.url = url
        self.address = address
        self.token_file = token_file
        self._stack = stack

    def close(self) -> None:
        """Remove the token file, interrupt the source that is running, and stop listening."""
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Application:
    def __init__(
        self, namespace: dict[str, Any], denylist: tuple[str, ...], timeout: float
    ) -> None:
        namespace.setdefault("__name__", "__main__")  # Dataclasses need a module that exists.
        self.guard = Guard()
        self._namespace, self._denylist, self._timeout = namespace, denylist, timeout
        self._lock = threading.Lock()
        self._jobs: list[Job[ServerResponse]] = []
        self._stopped = False

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        for job in self._jobs:
            if job is not threading.current_thread():
                job.stop()

    def __call__(self, request: ServerRequest) -> ServerResponse:
        self.guard.check(request)
        if request.path not in _OPERATIONS:
            raise RequestRejected(404, f"the operations are {', '.join(_OPERATIONS)}")
        method = _OPERATIONS[request.path][0]
        if request.method != method:
            raise RequestRejected(405, f"{request.path} takes {method}", headers={"Allow": method})
        if request.path == "/describe":
            return ServerResponse.json(self._describe())
        if request.path == "/classes":
            return _classes(request.params.get("q", "").strip())
        if request.path == "/eval":
            return self._run(
                lambda: _text(evaluate(request.body, self._namespace, self._denylist), 200), _text
            )
        name = _test_name(request)
        return self._run(
            lambda: _json(run_tests(name, self._namespace, self._denylist), 200),
            lambda error, status: _json({"name": name, "ok": False, "error": error}, status),
        )

    def _describe(self) -> dict[str, Any]:
        return {
            "server": "sansio-peer",
            # The arguments are left out, since they may hold secrets.
            "process": {
                "pid": os.getpid(),
                "program": sys.argv[0] if sys.argv else "",
                "executable": sys.executable,
                "python": platform.python_version(),
                "platform": sys.platform,
                "cwd": os.getcwd(),
            },
            "operations": [
                {"method": method, "path": path, "description": description}
                for path, (method, description) in _OPERATIONS.items()
            ],
            "sandbox": {
                "denylist": list(self._denylist),
                "timeout_seconds": self._timeout,
                "note": "These guard against accidents, and are no security boundary. "
                "A long C call escapes the timeout.",
            },
        }

    def _run(
        self, work: Callable[[], ServerResponse], fail: Callable[[str, int], ServerResponse]
    ) -> ServerResponse:
        def attempt() -> ServerResponse:
            try:
                return work()
            except Interrupted:
                raise
            except Refused as refusal:
                return fail(str(refusal), refusal.status)
            except BaseException as error:
                return fail(describe_error(error), 500)

        job = Job(attempt)
        with self._lock:
            if self._stopped:
                return fail("the server is stopping", 503)
            self._jobs = [other for other in self._jobs if other.is_alive()]
            if len(self._jobs) >= _MAX_JOBS:
                return fail(f"{_MAX_JOBS} calls are still running, which is the limit", 503)
            job.start()
            self._jobs.append(job)
        job.wait(self._timeout)
        if response := job.result:
            return response
        if self._stopped:
            return fail("the server is stopping", 503)
        fate = "it was stopped" if job.stop() else "it still runs, probably in a C call"
        return fail(f"TimeoutError: timed out after {self._timeout:g} s (timeout); {fate}", 500)


def _text(text: str, status: int) -> ServerResponse:
    if len(text) > _MAX_TEXT:
        text = f"{text[:_MAX_TEXT]}\n... and {len(text) - _MAX_TEXT} more characters"
    return ServerResponse.text(text, status=status)


def _json(report: dict[str, Any], status: int) -> ServerResponse:
    body = json.dumps(report, indent=1).encode()  # A traceback may hold a lone surrogate.
    return ServerResponse(body, status=status, headers={"Content-Type": "application/json"})


def _classes(query: str) -> ServerResponse:
    names = class_names(query)
    if len(names) > _MAX_CLASSES:
        names[_MAX_CLASSES:] = [f"... and {len(names) - _MAX_CLASSES} more; narrow the query"]
    return ServerResponse.text("".join(name + "\n" for name in names))


def _test_name(request: ServerRequest) -> str:
    """The name is the body, or a member of the query or of a JSON body."""
    body = request.body.decode("utf-8-sig", "replace").strip()
    members = request.json() if body.startswith("{") else {"name": body}
    for source in (request.params, members):
        for key in ("name", "class", "module"):
            if isinstance(name := source.get(key), str) and name.strip():
                return name.strip()
    raise RequestRejected(400, "name a unittest module, class or method, in the body or as ?name=")
