"""Which web pages may call a server."""

from __future__ import annotations

from collections.abc import Iterable

from ..._errors import LocalProtocolError
from .._url import parse_url
from ._messages import RequestRejected, ServerRequest, ServerResponse


def _origin(text: str) -> str | None:
    """Return an origin in one spelling, or None if the text is not an origin."""
    scheme, _, rest = text.removesuffix("/").partition("://")
    if not rest or any(char in rest for char in "/?#@* "):
        return None
    if scheme.lower() not in ("http", "https"):  # Such as a browser extension's.
        return f"{scheme}://{rest}".lower()
    try:
        return parse_url(text).origin
    except LocalProtocolError:
        return None


class Origins:
    """A browser names the page behind a request in `Origin`, and other clients send none.

    The request's own `Host` does not count as allowed: a page can point its name at any address.
    `exposed` lists the headers that pages may read, and `option` is how the user allows a page.
    """

    def __init__(
        self, public_url: str | None, cors: Iterable[str], exposed: str = "", option: str = ""
    ) -> None:
        self._exposed, self._option = exposed, option
        self._allowed = {parse_url(public_url).origin} if public_url else set()
        for given in [cors] if isinstance(cors, str) else cors:
            if (origin := _origin(given)) is None:
                raise ValueError(f"{given!r} is not an origin, such as https://app.example")
            self._allowed.add(origin)

    def admit(self, request: ServerRequest) -> dict[str, str]:
        """Return the headers that let a request's page read its reply, or raise a 403."""
        if (origin := request.headers.get("origin")) is None:
            return {}
        if _origin(origin) not in self._allowed:
            reason = f"pages of {origin[:200]!r} may not call this server; see {self._option}"
            raise RequestRejected(403, reason)
        return {
            "Access-Control-Allow-Origin": origin,
            "Access-Control-Allow-Credentials": "true",
            "Access-Control-Expose-Headers": self._exposed,
        }


def preflight(request: ServerRequest) -> ServerResponse | None:
    """Return the answer to a browser that asks whether it may make a request."""
    if request.method != "OPTIONS" or "access-control-request-method" not in request.headers:
        return None
    headers = {
        "Access-Control-Allow-Methods": "GET, POST, DELETE",
        "Access-Control-Allow-Headers": request.headers.get("access-control-request-headers", ""),
        "Access-Control-Max-Age": "600",
    }
    return ServerResponse(status=204, headers=headers)
