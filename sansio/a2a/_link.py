"""HTTP to an agent: who gets the credentials, redirects, and what an error reply means."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .. import _json
from .._errors import RemoteProtocolError
from .._masking import Masker
from ..http import Headers, HTTPError, Request, Response, flows
from ..http._headers import HeadersLike
from ..http._messages import quoted
from ..http._requests import _redirect
from ..http.flows import Close, Flow
from . import _error_codec
from ._card import AgentCard
from ._credentials import Credentials
from ._errors import A2AError, AuthenticationError, InvalidResponseError, PermissionDeniedError

_MAX_REDIRECTS = 10
SHOULD_RETRY = "X-Should-Retry"  # "false" on a 401 that came from the agent's own code.


class Link:
    """Credentials and the caller's headers are added hop by hop, and only for a trusted origin.

    So neither a card nor a redirect can lead them anywhere else. Nor can either lead from https
    to plain http, except to an origin that the user has named.
    """

    def __init__(
        self,
        url: str,
        credentials: Credentials | None,
        headers: HeadersLike,
        trusted_origins: Iterable[str],
        on_secret: Callable[[str], object] | None,
    ) -> None:
        if not isinstance(credentials, Credentials | None):
            raise TypeError("credentials must be a Bearer, Basic, APIKey or ClientCredentials")
        home = Request(url, headers=headers)  # A login in the URL becomes a header.
        self.url = home.url
        self.card: AgentCard | None = None
        self.verify: Callable[[Any], Any] | None = None  # Gives the signed part of a card's JSON.
        self._origin = home.origin
        self._trusted = {home.origin, *(Request(other).origin for other in trusted_origins)}
        self._headers = home.headers
        self._credentials = credentials
        self._on_secret = on_secret
        self._secret = ""

    def open(
        self, request: Request, *, vet: Callable[[Request], object] | None = None
    ) -> Flow[Response]:
        """Return the last response, whatever its status. `vet` sees each request, and may raise."""
        for _ in range(_MAX_REDIRECTS + 1):
            if vet is not None:
                vet(request)
            response = yield from self._hop(request)
            if (
                response.status not in (301, 302, 303, 307, 308)
                or "location" not in response.headers
            ):
                return response
            yield Close(response)
            moved = _redirect(Response(request, response.status, response.headers))
            if moved.method != request.method:
                raise InvalidResponseError(
                    f"{request} was redirected with HTTP {response.status} to {moved}",
                    hint="That would drop the request's body; use the new URL.",
                )
            protocol = [field for field in request.headers if "a2a-" in field[0].lower()]
            request = moved.replace(headers=moved.headers | protocol, anonymous=False)
        raise InvalidResponseError(f"There were more than {_MAX_REDIRECTS} redirects, to {request}")

    def is_downgrade(self, request: Request) -> bool:
        """Whether the request would go in the clear, although the user gave an https URL."""
        secure = self._origin.startswith("https:")
        return secure and request.origin.startswith("http:") and request.origin not in self._trusted

    def _hop(self, request: Request) -> Flow[Response]:
        if self.is_downgrade(request):
            raise InvalidResponseError(
                f"{self._origin} leads to {request.origin}, which is not encrypted",
                hint="Nothing was sent there; to allow it, add it to the trusted origins.",
            )
        trusted = request.origin in self._trusted
        if not trusted:  # A shared HTTP client may have credentials of its own.
            request = request.replace(anonymous=True)
        elif self._headers:
            request = request.replace(headers=request.headers | self._headers)
        if request.anonymous == trusted:  # The HTTP client's own credentials keep the same rule.
            request = request.replace(anonymous=not trusted)
        if not trusted or (credentials := self._credentials) is None:
            return (yield from _once(request))
        secret = yield from credentials._secret(self.hide)
        response = yield from _once(self._signed(request, credentials, secret))
        if response.status != 401:
            return response
        # Unless it says otherwise, a 401 means that nothing was done: even a message may go again.
        fresh = yield from credentials._secret(self.hide, secret)
        if fresh != secret and response.headers.get(SHOULD_RETRY) != "false":
            yield Close(response)
            response = yield from _once(self._signed(request, credentials, fresh))
        return response

    def _signed(self, request: Request, credentials: Credentials, secret: str) -> Request:
        if secret != self._secret and len(secret) > 3:  # Less would blank out common text.
            self._secret = secret
            self.hide(secret.strip())
        return credentials._apply(request, secret, self.card)

    def trusted_part(self, card: Any) -> Any:
        """Return a card's JSON or, given keys, as much as is signed. Else raise CardError."""
        return card if self.verify is None else self.verify(card)

    def hide(self, secret: str) -> None:
        if self._on_secret is not None and len(secret) > 3:
            self._on_secret(secret)

    def check(self, response: Response) -> Flow[None]:
        """Raise the A2AError that a status other than 2xx stands for."""
        try:
            yield from flows.check(response)
        except HTTPError as refusal:
            body: Any
            try:
                body = _json.loads(refusal.body)
            except ValueError:
                plain = response.media_type in ("", "text/plain")  # Not HTML, or half of JSON.
                body = refusal.body.decode(errors="replace") if plain else ""
            error = _error_codec.read(body, response.status)
            via = response.request.via
            route = f" through the proxy {via}" if via else ""
            error.message = f"{error.message.rstrip('.')} (HTTP {response.status}{route})"
            error.retry_after, error._refusal = refusal.retry_after, refusal
            raise self.annotate(error, response) from None

    def annotate(self, error: A2AError, response: Response) -> A2AError:
        """Add what the reply's head says, and make the agent's words safe to show."""
        request, masker = response.request, Masker()
        masker.add(self._secret.strip())
        error.message = quoted(masker.text(error.message), request)
        error.args = (error.message,)
        error.status = response.status
        error.www_authenticate = response.headers.get("www-authenticate")
        if isinstance(error, AuthenticationError | PermissionDeniedError):
            if request.origin not in self._trusted and (self._credentials or self._headers):
                error.hint = (
                    f"The credentials for {self._origin} were not sent to {request.origin}; "
                    "if it should have them, add it to the trusted origins."
                )
            elif error.www_authenticate:
                challenge = quoted(masker.text(error.www_authenticate), request)
                error.hint += f" WWW-Authenticate: {challenge}"
        elif error.retry_after is not None:
            error.hint += f" The server asks for a wait of {error.retry_after:.0f} s."
        return error

    def json(self, response: Response, max_size: int) -> Flow[Any]:
        """Read a whole body as JSON, whatever type it claims to be. An empty one is None."""
        return self.parse((yield from flows.read_body(response, max_size=max_size)))

    def parse(self, response: Response) -> Any:
        try:
            return response.json() if response.body.strip() else None
        except RemoteProtocolError as error:
            raise self.annotate(InvalidResponseError(str(error)), response) from None


def _once(request: Request) -> Flow[Response]:
    return flows.follow(request, max_redirects=0)


def listed(headers: Headers, *names: str) -> tuple[str, ...]:
    """Return the items of comma-separated header fields, each once."""
    items = ",".join(headers.get(name, "") for name in names).split(",")
    return tuple(dict.fromkeys(filter(None, map(str.strip, items))))
