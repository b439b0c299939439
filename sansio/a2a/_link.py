"""HTTP to an agent: who gets the credentials, redirects, and what an error reply means."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _json
from .._errors import RemoteProtocolError
from ..http import HTTPError, Request, Response, flows
from ..http._requests import _redirect
from ..http.flows import Close, Flow
from . import _error_codec
from ._card import AgentCard
from ._credentials import Credentials, without_secret
from ._errors import A2AError, AuthenticationError, InvalidResponseError, PermissionDeniedError

if TYPE_CHECKING:
    from ._options import RemoteSettings

_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
SHOULD_RETRY = "X-Should-Retry"  # "false" on a 401 that came from the agent's own code.


class AgentLink:
    """Credentials and the user's headers are added hop by hop, and only for a trusted origin.

    So neither a card nor a redirect can lead them anywhere else. Nor can either lead from https
    to plain http, except to an origin that the user has named.
    """

    def __init__(self, settings: RemoteSettings) -> None:
        url = settings.url
        self.home = Request(url, headers=settings.headers)  # A login in the URL becomes a header.
        self.settings = settings
        self.card: AgentCard | None = None  # It may say where an API key goes.
        self._trusted = {Request(each).origin for each in (url, *settings.trusted_origins)}
        self._secret = ""  # The last one sent, which an error must not quote.

    def open(
        self, request: Request, vet: Callable[[Request], object] | None = None
    ) -> Flow[Response]:
        """Return the last response, whatever its status. `vet` sees each request, and may raise."""
        for _ in range(_MAX_REDIRECTS + 1):
            if vet is not None:
                vet(request)
            response = yield from self._hop(request)
            if response.status not in _REDIRECTS or "location" not in response.headers:
                return response
            yield Close(response)
            moved = _redirect(Response(request, response.status, response.headers))
            if moved.method != request.method:
                raise InvalidResponseError(
                    f"{request} was redirected with HTTP {response.status} to {moved}",
                    hint="That would drop the request's body; use the new URL.",
                )
            protocol = [field for field in request.headers if "a2a-" in field[0].lower()]
            request = moved.replace(headers=moved.headers | protocol)
        raise InvalidResponseError(f"There were more than {_MAX_REDIRECTS} redirects, to {request}")

    def is_downgrade(self, request: Request) -> bool:
        """Whether the request would go in the clear, although the user gave an https URL."""
        secure = self.home.url.startswith("https:")
        return secure and request.url.startswith("http:") and request.origin not in self._trusted

    def _hop(self, request: Request) -> Flow[Response]:
        if self.is_downgrade(request):
            raise InvalidResponseError(
                f"{self.home.origin} leads to {request.origin}, which is not encrypted",
                hint="Nothing was sent there; to allow it, add it to the trusted origins.",
            )
        trusted = request.origin in self._trusted
        if not trusted:  # A shared HTTP client may have credentials of its own.
            request = request.replace(anonymous=True)
        elif self.home.headers or request.anonymous:
            request = request.replace(headers=request.headers | self.home.headers, anonymous=False)
        credentials = self.settings.credentials if trusted else None
        secret = (yield from credentials._secret(self.hide)) if credentials else ""
        response = yield from self._send(request, credentials, secret)
        if credentials and response.status == 401:
            # Unless it says otherwise, a 401 means that nothing was done: a message may go again.
            fresh = yield from credentials._secret(self.hide, secret)
            if fresh != secret and response.headers.get(SHOULD_RETRY) != "false":
                yield Close(response)
                response = yield from self._send(request, credentials, fresh)
        return response

    def _send(self, request: Request, login: Credentials | None, secret: str) -> Flow[Response]:
        if secret.strip() != self._secret and len(secret) > 3:
            self._secret = secret.strip()
            self.hide(self._secret)
        signed = login._apply(request, secret, self.card) if login else request
        return flows.follow(signed, max_redirects=0)

    def hide(self, secret: str) -> None:
        # To hide a shorter one would blank out common text.
        if self.settings.on_secret is not None and len(secret) > 3:
            self.settings.on_secret(secret)

    def check(self, response: Response) -> Flow[None]:
        """Raise the A2AError that a status other than 2xx stands for."""
        try:
            yield from flows.check(response)
        except HTTPError as refusal:
            try:
                body = _json.loads(refusal.body)
            except ValueError:
                plain = response.media_type in ("", "text/plain")  # Not HTML, or half of JSON.
                body = refusal.body.decode(errors="replace") if plain else ""
            error = _error_codec.read(body, response.status)
            route = response.request.via and f" through the proxy {response.request.via}"
            error.message = f"{error.message.rstrip('.')} (HTTP {response.status}{route})"
            error.retry_after, error._refusal = refusal.retry_after, refusal
            raise self.annotate(error, response) from None

    def annotate(self, error: A2AError, response: Response) -> A2AError:
        """Add what the reply's head says, and make the agent's words safe to show."""
        request = response.request
        error.message = without_secret(error.message, self._secret, request)
        error.args, error.status = (error.message,), response.status
        error.www_authenticate = challenge = response.headers.get("www-authenticate")
        if isinstance(error, AuthenticationError | PermissionDeniedError):
            has_login = self.settings.credentials or self.home.headers
            if has_login and request.origin not in self._trusted:
                error.hint = (
                    f"The credentials for {self.home.origin} were not sent to {request.origin}; "
                    "if it should have them, add it to the trusted origins."
                )
            elif challenge:
                challenge = without_secret(challenge, self._secret, request)
                error.hint += f" WWW-Authenticate: {challenge}"
        elif error.retry_after is not None:
            error.hint += f" The server asks for a wait of {error.retry_after:.0f} s."
        return error

    def parse(self, response: Response) -> Any:
        """Read a whole body as JSON, whatever type it claims to be. An empty one is None."""
        try:
            return response.json() if response.body.strip() else None
        except RemoteProtocolError as error:
            raise self.annotate(InvalidResponseError(str(error)), response) from None
