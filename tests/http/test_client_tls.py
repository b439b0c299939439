"""TLS and proxies."""

import select
import socket
import ssl

import pytest

from sansio import ConnectionClosed, LocalProtocolError
from sansio.http import CertificateError, ConnectError, ConnectTimeout
from sansio.http._url import choose_proxy, parse_url, proxies_from
from tests.http.scripted import (
    CLOSE,
    Authority,
    Scripted,
    new_client,
    no_proxies,  # noqa: F401
    whole,
)

AUTHORITY = Authority()


async def test_https_with_an_authority_of_ones_own(rt):
    with Scripted(whole(b"1"), [whole(b"2"), CLOSE], whole(b"3"), tls=AUTHORITY.server()) as server:
        async with new_client(rt, tls=AUTHORITY.client()) as client:
            assert [(await rt(client.fetch(server.url))).body for _ in "12"] == [b"1", b"2"]
            await rt.until(lambda: not server.open)
            assert (await rt(client.fetch(server.url, json=1))).body == b"3"
    assert server.connections == 2


@pytest.mark.parametrize(("name", "trusted"), [("127.0.0.1", False), ("other.invalid", True)])
async def test_a_bad_certificate_is_refused_and_not_retried(rt, name, trusted):
    with Scripted(whole(), tls=AUTHORITY.server(name)) as server:
        async with new_client(rt, tls=AUTHORITY.client() if trusted else None) as client:
            with pytest.raises(CertificateError, match="certificate"):
                await rt.collect(client.events(server.url, wait_for_server=True))
    assert (server.connections, server.requests) == (1, [])


async def test_a_client_certificate(rt):
    demanding, identified = AUTHORITY.server(), AUTHORITY.client()
    demanding.verify_mode = ssl.CERT_REQUIRED
    AUTHORITY.ca.configure_trust(demanding)
    AUTHORITY.ca.issue_cert("me.invalid").configure_cert(identified)
    with Scripted(whole(b"in"), tls=demanding) as server:
        async with new_client(rt, tls=identified) as client:
            assert (await rt(client.fetch(server.url))).body == b"in"
        async with new_client(rt, tls=AUTHORITY.client()) as client:
            with pytest.raises((ConnectionClosed, ConnectError)):
                await rt(client.fetch(server.url))


async def test_the_connect_timeout_covers_the_handshake(rt):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        async with new_client(rt, tls=AUTHORITY.client(), connect_timeout=0.1) as client:
            with pytest.raises(ConnectTimeout, match=r"connect_timeout is 0\.1 s"):
                await rt(client.fetch(f"https://127.0.0.1:{mute.getsockname()[1]}"))


async def test_http_proxy_and_no_proxy(rt, monkeypatch):
    with Scripted(whole(b"proxy")) as proxy, Scripted(whole(b"direct")) as server:
        monkeypatch.setenv("HTTP_PROXY", f"me:pw@127.0.0.1:{proxy.port}")
        monkeypatch.setenv("NO_PROXY", "example.invalid, 127.0.0.0/8")
        async with new_client(rt) as client:
            assert (await rt(client.fetch("http://far.invalid/a?b"))).body == b"proxy"
            assert (await rt(client.fetch(server.url))).body == b"direct"
    assert proxy.requests[0].target == "http://far.invalid/a?b"
    assert proxy.header("proxy-authorization") == ["Basic bWU6cHc="]
    assert server.header("proxy-authorization") == [None]


async def test_https_proxy_tunnels(rt, monkeypatch):
    def tunnel(request):
        with socket.create_connection(("127.0.0.1", server.port)) as far:
            yield b"HTTP/1.1 200 Connection established\r\n\r\n"
            ends = {far: request.socket, request.socket: far}
            while data := (source := select.select(ends, [], [])[0][0]).recv(65536):
                ends[source].sendall(data)
        yield CLOSE

    with (
        Scripted(whole(b"far"), tls=AUTHORITY.server("far.invalid")) as server,
        Scripted(whole(b"who?", 407), tunnel) as proxy,
    ):
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@127.0.0.1:{proxy.port}")
        async with new_client(rt, tls=AUTHORITY.client()) as client:
            with pytest.raises(ConnectError, match=r"through the proxy .* HTTP 407"):
                await rt(client.fetch("https://far.invalid/"))
            for _ in range(2):
                assert (await rt(client.fetch("https://u:p@far.invalid/x"))).body == b"far"
    assert [(r.method, r.target) for r in proxy.requests] == [("CONNECT", "far.invalid:443")] * 2
    assert proxy.header("proxy-authorization") == ["Basic bWU6cHc="] * 2
    assert proxy.header("authorization") == server.header("proxy-authorization") == [None] * 2


@pytest.mark.parametrize(
    ("entry", "url", "exempt"),
    [
        ("*", "http://a.test", True),
        ("a.test", "http://b.A.test", True),
        (".a.test", "http://a.test", True),
        ("*.a.test", "http://b.a.test", True),
        ("a.test", "http://bada.test", False),
        ("a.test:81", "http://a.test:81", True),
        ("a.test:81", "http://a.test", False),
        ("0.1", "http://127.0.0.1", False),
        ("::1", "http://[::1]:8", True),
        ("[::1]:8", "http://[::1]:8", True),
        (",", "http://a.test", False),
    ],
)
def test_no_proxy_entries(entry, url, exempt):
    assert (choose_proxy(parse_url(url), {"http": "p.test:1", "no": entry}) is None) == exempt


def test_proxy_variables():
    assert proxies_from({"http_proxy": "a", "HTTP_PROXY": "b"})["http"] == "a"
    assert proxies_from({"HTTP_PROXY": "b", "REQUEST_METHOD": "GET"})["http"] == ""
    with pytest.raises(LocalProtocolError, match="SOCKS") as caught:
        choose_proxy(parse_url("http://a.test"), {"http": "socks5://me:hush@p.test"})
    assert "hush" not in str(caught.value)
