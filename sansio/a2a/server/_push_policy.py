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
    """Where push notifications may go, and how hard to try.

    Public addresses are allowed, unless `public` is False, and so are the host names, addresses
    and networks in `allow`. A webhook that is plainly not allowed is refused when it is
    registered; with `accept_refused` it is stored, and never called. `timeout` is for one try.

    A failed push is tried again as `backoff` says, and then skipped for the newest. That one, a
    task's last word so far, is tried for `give_up_after` seconds, at most ten minutes apart.
    """

    allow: tuple[str, ...] = attrs.field(default=(), converter=_entries)
    public: bool = True
    accept_refused: bool = False
    backoff: Backoff = attrs.field(factory=Backoff)
    timeout: float = attrs.field(default=15.0, validator=attrs.validators.gt(0))
    give_up_after: float = attrs.field(default=86_400.0, validator=attrs.validators.ge(0))

    def allows(self, url: str, addresses: Iterable[str] | None = None) -> bool:
        """Judge a URL by itself or, given what its host resolved to, by all of those too.

        With `public=False` a name is not even looked up unless it is in `allow`.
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
