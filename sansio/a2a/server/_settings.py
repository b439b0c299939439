"""What an operator decides about how an agent is served."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import attrs

from ..._errors import LocalProtocolError
from ...http._url import parse_url


def _public_url(url: str | None) -> str | None:
    if url is None:
        return None
    try:
        parsed = parse_url(url)
    except LocalProtocolError as error:
        raise ValueError(f"the public URL is not valid: {error}") from None
    if parsed.basic or "?" in url or "#" in url:
        raise ValueError("the public URL cannot have a password, a query or a fragment")
    return (parsed.origin + parsed.target).rstrip("/")


def _versions(versions: Iterable[str]) -> list[str]:
    given = set(versions)
    if not given or not given <= {"1.0", "0.3"}:
        raise ValueError('versions is a list of "1.0", "0.3" or both')
    return sorted(given, reverse=True)


@attrs.frozen(kw_only=True)
class Settings:
    """`AgentApp` describes these options."""

    public_url: str | None = attrs.field(default=None, converter=_public_url)
    versions: list[str] = attrs.field(default=("1.0", "0.3"), converter=_versions)
    deduplicate: bool = False
    open_list: bool = False
    double_base64: bool | None = None
    sign_card: Callable[[dict[str, Any]], dict[str, Any]] | None = None

    def __attrs_post_init__(self) -> None:
        if self.sign_card and not self.public_url:
            raise ValueError("signing the card needs public_url, or any Host would get signed")
