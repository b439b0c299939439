"""A server that answers with the exact bytes that a test gives it, from threads of its own."""

import contextlib
import select
import socket
import ssl
import threading
import types

import h11
import pytest
import trustme

SSE = "text/event-stream"
CLOSE = object()  # In a reply: close the connection.
HANG = object()  # In a reply: wait for the client to leave.


def head(status=200, kind=SSE, chunked=True, **headers):
    fields = {name.replace("_", "-"): value for name, value in headers.items()}
    fields |= {"Content-Type": kind} if kind else {}
    fields |= {"Transfer-Encoding": "chunked"} if chunked else {}
    lines = [f"HTTP/1.1 {status} Reason", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def whole(body=b"", status=200, kind="application/json", **headers):
    return head(status, kind, chunked=False, Content_Length=len(body), **headers) + body


def streamed(*pieces, kind=SSE, **headers):
    return head(200, kind, **headers) + b"".join(map(chunk, [*pieces, b""]))


NO_CONTENT = head(204, None, chunked=False)


class Scripted:
    """Answers each request with the next reply, and with the last once they have run out.

    A reply is bytes to send, CLOSE, HANG, an event to wait for, an iterable of replies, or a
    function from the request to a reply.
    """

    def __init__(self, *replies, tls=None):
        self.requests = []
        self.connections = 0
        self.open = set()
        self._replies = list(replies)
        self._tls = tls
        self._threads = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._stop, self._stopped = socket.socketpair()
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self):
        self._start(self._accept)
        return self

    def __exit__(self, *exc_info):
        self._stop.close()
        self._threads[0].join()
        for sock in list(self.open):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join(10)
        self._listener.close()
        self._stopped.close()

    def _start(self, target, *args):
        self._threads.append(threading.Thread(target=target, args=args, daemon=True))
        self._threads[-1].start()

    def _accept(self):
        while self._stopped not in select.select([self._listener, self._stopped], [], [])[0]:
            sock, _ = self._listener.accept()
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                sock = self._tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
            self.connections += 1
            self.open.add(sock)
            self._start(self._serve, sock)

    def _serve(self, sock):
        with sock, contextlib.suppress(OSError, EOFError, h11.RemoteProtocolError):
            while True:
                self.requests.append(request := _read_request(sock))
                reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
                _play(reply, request)
        self.open.discard(sock)

    def header(self, name):
        """That header of each request so far."""
        return [request.headers.get(name) for request in self.requests]


def _read_request(sock):
    parser = h11.Connection(h11.SERVER)
    request = types.SimpleNamespace(body=b"", socket=sock)
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            parser.receive_data(sock.recv(1 << 20))
        elif isinstance(event, h11.Request):
            request.method, request.target = event.method.decode(), event.target.decode()
            request.headers = {k.decode(): v.decode("latin-1") for k, v in event.headers}
        elif isinstance(event, h11.Data):
            request.body += event.data
        else:
            raise EOFError
    return request


def _play(reply, request):
    if isinstance(reply, bytes):
        request.socket.sendall(reply)
    elif reply is CLOSE or reply is HANG:
        if reply is HANG:
            request.socket.recv(1)
        raise EOFError
    elif isinstance(reply, threading.Event):
        reply.wait(30)
    elif callable(reply):
        _play(reply(request), request)
    else:
        for part in reply:
            _play(part, request)


def unused_url():
    """A socket that is bound but does not listen, and its URL, at which connections are refused."""
    sock = socket.socket()
    sock.bind(("127.0.0.1", 0))
    return sock, f"http://127.0.0.1:{sock.getsockname()[1]}"


class Authority:
    def __init__(self):
        self.ca = trustme.CA()

    def server(self, name="127.0.0.1"):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.ca.issue_cert(name).configure_cert(context)
        return context

    def client(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.ca.configure_trust(context)
        return context


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def new_client(rt, **options):
    return rt.enter(rt.module("http").Client(**options))
