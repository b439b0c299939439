"""URLs, and the choice of a proxy for one."""

from __future__ import annotations

import binascii
import ipaddress
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes, urlsplit

from .._errors import LocalProtocolError

PROXY_KEYS = ("http", "https", "all", "no")

_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[a-z0-9_.-]+|[0-9a-f:.]+(%[\w.-]+)?")
_UNQUOTED = "%/?:@!$&'()*+,;=[]"


class URL(NamedTuple):
    """An http or https URL, ready for the wire. `str` leaves out the parts that hold secrets."""

    scheme: str
    host: str
    port: int
    target: str
    basic: str | None  # The user and password, as the value of an Authorization header.

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.address.removesuffix(f":{_PORTS[self.scheme]}")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def __repr__(self) -> str:
        return self.origin + self.target.partition("?")[0]


@lru_cache(maxsize=64)
def parse_url(text: str) -> URL:
    """Raise LocalProtocolError for what is no such URL, without quoting it."""
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise LocalProtocolError("the URL has a control character in it")
    try:
        parts = urlsplit(text.strip())
        port = parts.port
        host = parts.hostname or ""
        if not host.isascii():
            host = host.encode("idna").decode("ascii")
        target = quote(parts.path or "/", _UNQUOTED, errors="surrogateescape")
        if parts.query:
            target += "?" + quote(parts.query, _UNQUOTED, errors="surrogateescape")
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    except ValueError:
        raise LocalProtocolError("the URL has a malformed host, port or character") from None
    if parts.scheme not in _PORTS:
        raise LocalProtocolError("the URL must start with http:// or https://")
    labels = host.removesuffix(".").split(".")
    if not _HOST.fullmatch(host) or not all(0 < len(label) < 64 for label in labels):
        raise LocalProtocolError("the URL has no valid host")
    basic = None
    if parts.username or parts.password:
        basic = "Basic " + binascii.b2a_base64(login, newline=False).decode()
    return URL(parts.scheme, host, _PORTS[parts.scheme] if port is None else port, target, basic)


def join_url(base: str, url: str) -> str:
    """Put a URL that has no scheme below the base's path, and keep the queries of both."""
    if re.match(r"\s*[A-Za-z][A-Za-z0-9+.-]*://", url):
        return url
    root, _, shared = base.partition("?")
    path, _, own = url.partition("#")[0].partition("?")
    query = "&".join(filter(None, (shared, own)))
    return (f"{root.rstrip('/')}/{path.lstrip('/')}" if path else root) + (query and f"?{query}")


def proxies_from(environ: Mapping[str, str]) -> dict[str, str]:
    """Read the proxy variables. As in curl, the lower-case spelling wins."""
    proxies = {}
    for key in PROXY_KEYS:
        name = f"{key}_proxy"
        # Under CGI, HTTP_PROXY is whatever a visitor sent as a Proxy header (CVE-2016-5385).
        forged = key == "http" and "REQUEST_METHOD" in environ
        proxies[key] = environ.get(name, "" if forged else environ.get(name.upper(), ""))
    if not re.match(r"http://|[^/]*/?$", proxies["all"].strip(), re.I):
        del proxies["all"]  # Mostly SOCKS, set for the sake of other programs.
    return proxies


def choose_proxy(url: URL, proxies: Mapping[str, str]) -> URL | None:
    key = url.scheme if proxies.get(url.scheme, "").strip() else "all"
    text = proxies.get(key, "").strip()
    exceptions = proxies.get("no", "").lower().replace(",", " ").split()
    if not text or any(_exempts(entry, url) for entry in exceptions):
        return None
    try:
        proxy = parse_url(text if "://" in text else f"http://{text}")
    except LocalProtocolError:
        proxy = None
    if proxy is None or proxy.scheme != "http":
        raise LocalProtocolError(
            f"the proxy for {url.scheme} ({key.upper()}_PROXY) must be http://HOST:PORT; "
            "SOCKS and TLS to a proxy are not supported"
        )
    return proxy


def _exempts(entry: str, url: URL) -> bool:
    """Match one entry of NO_PROXY: `*`, or a domain, address or network, perhaps with a port."""
    if entry == "*":
        return True
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]+)", entry):
        if with_port[2] != str(url.port):
            return False
        entry = with_port[1]
    entry = entry.strip("[]")
    try:
        address = ipaddress.ip_address(url.host)
    except ValueError:
        return f".{url.host.rstrip('.')}".endswith(f".{entry.strip('*.')}")
    try:
        return address in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return False
