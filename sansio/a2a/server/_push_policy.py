"""Which webhooks a server may call."""

from __future__ import annotations

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import attrs

from ..._errors import LocalProtocolError
from ...http import Backoff
from ...http._url import parse_url

# What `is_global` gets wrong in one version of Python or another.
_SPECIAL = [ip_network(net) for net in ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20")]
_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_NAME = re.compile(r"([a-z0-9_-]+\.)*[a-z0-9_-]+")
_NUMERIC = re.compile(r"(.*\.)?([0-9]+|0x[0-9a-f]*)")  # A resolver reads "127.1" as an address.


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        inner = IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else address.sixtofour
        if inner is not None:
            return _is_public(inner)
        if address not in _UNICAST:
            return False
    special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not special


def _is_name(entry: str) -> bool:
    return bool(_NAME.fullmatch(entry)) and not _NUMERIC.fullmatch(entry)


def _entries(given: str | Iterable[str]) -> tuple[str, ...]:
    entries = [given] if isinstance(given, str) else given
    names = [entry.lower().removesuffix(".") for entry in entries]
    try:
        return tuple(n if _is_name(n) else str(ip_network(n, strict=False)) for n in names)
    except ValueError as error:
        raise ValueError(f"allow takes host names, addresses and networks: {error}") from None


@attrs.frozen(kw_only=True)
class PushPolicy:
    """Where push notifications may go, and how hard to try. Pass it to `AgentApp` as `push`.

    Callers choose their webhooks' URLs, so by default only public addresses are called.

    Args:
        allow: More host names, addresses and networks that may be called.
        public: Whether public addresses may be called. If not, only those in `allow` may.
        accept_refused: Store a webhook that is plainly not allowed, and never call it. By default
            it is refused when it is registered.
        backoff: When a failed push is tried again. After the last try, the server skips to the
            task's newest event, and sends the whole task.
        timeout: The seconds that one try may take.
        give_up_after: For how many seconds that newest push is tried, at most ten minutes apart.
    """

    allow: tuple[str, ...] = attrs.field(default=(), converter=_entries)
    public: bool = True
    accept_refused: bool = False
    backoff: Backoff = attrs.field(factory=Backoff)
    timeout: float = attrs.field(default=15.0, validator=attrs.validators.gt(0))
    give_up_after: float = attrs.field(default=86_400.0, validator=attrs.validators.ge(0))

    def allows(self, url: str, addresses: Iterable[str] | None = None) -> bool:
        """Return whether a webhook at this URL may be called.

        If you give the `addresses` that its host resolved to, all of them must be allowed too.
        With `public=False`, a name that is not in `allow` is refused whatever it resolves to.
        """
        try:
            host = parse_url(url).host.removesuffix(".")
        except LocalProtocolError:
            return False
        if _address(host) is not None:
            return self._allows_address(host)
        if host in self.allow:
            return True
        if host == "localhost" or host.endswith(".localhost"):
            plausible = self._allows_address("127.0.0.1") or self._allows_address("::1")
        else:
            plausible = self.public and _is_name(host)
        return plausible and all(map(self._allows_address, addresses or ()))

    def _allows_address(self, text: str) -> bool:
        if (address := _address(text)) is None:
            return False
        networks = (ip_network(entry) for entry in self.allow if not _is_name(entry))
        return (self.public and _is_public(address)) or any(address in net for net in networks)
