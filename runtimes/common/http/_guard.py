"""Keeps other users and web pages away from a local HTTP application that can run code."""

from __future__ import annotations

import contextlib
import hmac
import ipaddress
import os
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from sansio.http.server import RequestRejected, ServerRequest

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::[0-9]*)?")


class Guard:
    """Keeps other users and web pages away from an application that can run code.

    Call `check` with each request. It refuses one that has an `Origin`, one whose `Host` is neither
    loopback nor among `hosts`, and one that lacks `Authorization: Bearer` with `token`. That is
    random; hand it to callers, as by `token_file`. With `auth=False` there is no token, and then
    any host but loopback raises `ValueError`.
    """

    def __init__(self, *, auth: bool = True, hosts: Iterable[str] = ()) -> None:
        # Hexadecimal, so that it never starts with a dash or needs quoting.
        self.token = secrets.token_hex(32) if auth else None
        self._hosts = {host.lower().strip("[]") for host in hosts}
        if not auth and (others := [each for each in self._hosts if not self.is_loopback(each)]):
            raise ValueError(f"without a token only loopback is served, not {min(others)!r}")

    @staticmethod
    def is_loopback(host: str) -> bool:
        """Return whether `host` is a loopback address or "localhost". No other name counts, since
        its owner decides what it resolves to.
        """
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host.lower() == "localhost"

    def check(self, request: ServerRequest, *, public: bool = False) -> None:
        """Raise `RequestRejected` unless the request may go on: with 403 for its Origin or Host,
        and with 401 for its token. A `public` request needs no token.
        """
        headers = request.headers
        if headers.get("origin") is not None:
            raise RequestRejected(403, "a request with an Origin, as from a web page, is refused")
        # A page that has rebound its name to this address sends no Origin, but that name.
        match = _HOST.fullmatch(headers.get("host", "").lower())
        host = (match[1] or match[2]) if match else ""
        if not (self.is_loopback(host) or host in self._hosts):
            raise RequestRejected(403, "the Host header does not name this server")
        if self.token is None or public:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode(), self.token.encode())
        if scheme.lower() != "bearer" or not matches:
            raise RequestRejected(
                401,
                "send 'Authorization: Bearer TOKEN', with the token in this server's token file",
                headers={"WWW-Authenticate": "Bearer"},
            )

    @contextlib.contextmanager
    def token_file(self, path: str | os.PathLike[str]) -> Iterator[Path]:
        """Keep the token in a file of mode 600 for the block.

        Enter it after binding, or a start that fails would replace a running server's token.
        """
        assert self.token is not None
        target = Path(path).expanduser().absolute()
        try:
            _write_private(target, self.token)
        except OSError as error:
            message = f"cannot write the token file {str(target)!r}: {error.strerror or error}"
            raise type(error)(message) from None
        try:
            yield target
        finally:
            with contextlib.suppress(FileNotFoundError):
                if target.read_bytes() == self.token.encode():  # Else it is a later server's.
                    target.unlink()


def _write_private(path: Path, text: str) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise OSError("it is not a regular file")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A new file, since whoever has the old one open could read it whatever its new mode.
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".token-")
    try:
        with open(descriptor, "w", encoding="ascii") as file:
            file.write(text)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
