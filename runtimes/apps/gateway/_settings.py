"""The gateway's settings, each of which has an environment variable."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import Any, Self

import attrs

from sansio import LocalProtocolError
from sansio.http import Request


def _variable(name: str) -> str:
    return f"A2A_{name.upper()}"


def _between(least: float, most: float = inf) -> Any:
    def check(_: object, field: attrs.Attribute[float], value: float) -> None:
        if not least <= value <= most:
            wanted = f"at least {least}" if most == inf else f"from {least} to {most}"
            raise ValueError(f"{_variable(field.name)} must be {wanted}, not {value}")

    return check


def _url(_: object, field: attrs.Attribute[Any], url: str | None) -> None:
    try:
        if url is not None and (Request(url).headers or "?" in url or "#" in url):
            raise LocalProtocolError("the URL must have no user, query or fragment")
    except LocalProtocolError as error:
        raise ValueError(f"{_variable(field.name)} is not valid: {error}") from None


@attrs.frozen(kw_only=True)
class Settings:
    """The gateway's settings, to pass to `serve`. A value that is not valid raises `ValueError`.

    Each has an environment variable, which is its name in capitals after `A2A_`.

    Args:
        host: The address to bind.
        port: The port to bind. 0 picks a free one.
        public_url: The address that the card gives. By default it is the one that the caller used.
        compass_api_base_url: Where the API behind the gateway is.
        provider: Who runs the gateway, as its card says.
        provider_url: The provider's address. By default it is the gateway's own.
        token_cache_ttl_seconds: The life of a token whose login states none.
        token_cache_refresh_skew_seconds: How long before its expiry a token is replaced.
        token_cache_max_entries: How many users' tokens are kept.
    """

    host: str = "127.0.0.1"
    port: int = attrs.field(default=8000, validator=_between(0, 65535))
    public_url: str | None = attrs.field(default=None, validator=_url)
    compass_api_base_url: str = attrs.field(default="http://127.0.0.1:8000/api/v1", validator=_url)
    provider: str = "Compass"
    provider_url: str | None = attrs.field(default=None, validator=_url)
    token_cache_ttl_seconds: float = attrs.field(default=900.0, validator=_between(0))
    token_cache_refresh_skew_seconds: float = attrs.field(default=60.0, validator=_between(0))
    token_cache_max_entries: int = attrs.field(default=256, validator=_between(1))

    @classmethod
    def from_environ(cls, environ: Mapping[str, str]) -> Self:
        """Return the settings in `A2A_HOST`, `A2A_PORT` and so on, as from `os.environ`.

        A variable that is empty counts as not set. One that is not valid raises `ValueError`.
        """
        values = {}
        for field in attrs.fields(cls):
            if text := environ.get(_variable(field.name), "").strip():
                convert = str if field.default is None else type(field.default)
                try:
                    values[field.name] = convert(text)
                except ValueError:
                    wanted = "a whole number" if convert is int else "a number"
                    message = f"{_variable(field.name)} must be {wanted}, not {text!r}"
                    raise ValueError(message) from None
        return cls(**values)  # type: ignore[arg-type]
