"""Runs one application under any host, in the background, for tests that are plain clients."""

import contextlib
import socket
import threading
import time

import anyio
import anyio.from_thread
import h11

from sansio.http.server import StreamResponse
from tests.harness import PATIENCE, RUNTIMES, Runtime

MOUNTED = ["uvicorn", "hypercorn", "flask"]
_RUNTIME_OF = {"uvicorn": "asyncio", "hypercorn": "trio", "flask": "blocking"}


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


class Client:
    """A socket that sends any bytes, and reads replies with h11."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE)
        self.send = self.socket.sendall
        self.close = self.socket.close
        self._parser = h11.Connection(h11.CLIENT)

    def event(self):
        while (event := self._parser.next_event()) is h11.NEED_DATA:
            self._parser.receive_data(self.socket.recv(1 << 20))
        return event

    def head(self, method="GET"):
        """Return the next reply's status and its headers, whose names are in lower case."""
        rest, _ = self._parser.trailing_data
        self._parser = h11.Connection(h11.CLIENT)
        self._parser.send(h11.Request(method=method, target="/", headers=[("host", "x")]))
        if rest:
            self._parser.receive_data(rest)
        event = self.event()
        return event.status_code, {name.decode(): value.decode() for name, value in event.headers}

    def body(self):
        """Read to the clean end of the body, or raise h11.RemoteProtocolError."""
        parts = []
        while isinstance(event := self.event(), h11.Data):
            parts.append(event.data)
        assert isinstance(event, h11.EndOfMessage)
        return b"".join(parts)

    def read(self, size):
        data = b""
        while len(data) < size:
            data += self.event().data
        return data

    def reply(self, method="GET"):
        return self.head(method)[0], self.body()

    def is_closed(self):
        return self.socket.recv(1) == b""


class Host:
    """The built-in server on a runtime, or a third party's with the application mounted."""

    def __init__(self, name):
        self.name = name
        self.rt = Runtime(_RUNTIME_OF.get(name, name))
        self.prefix = "/api" if name in MOUNTED else ""
        self._server = contextlib.ExitStack()
        self._clients = []

    def start(self, app, **options):
        """Serve an `async def` that passes the library's calls through `await host.rt(...)`."""
        start = getattr(self, f"_{self.name}", self._anyio)
        self.port = start(self.rt.handler(app), options)
        self.url = f"{'https' if 'tls' in options else 'http'}://127.0.0.1:{self.port}{self.prefix}"

    def stream(self, producer, kind="sse", keep_alive=15, **options):
        """Serve an application that answers every request with this stream."""

        async def app(request):
            return getattr(StreamResponse, kind)(self.rt.handler(producer), keep_alive=keep_alive)

        self.start(app, **options)

    def connect(self):
        self._clients.append(Client(self.port))
        return self._clients[-1]

    def request(self, method="GET", path="/", fields="", client=None):
        client = client or self.connect()
        head = f"{method} {self.prefix}{path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{fields}\r\n"
        client.send(head.encode())
        return client

    async def wait(self, event):
        """Wait in an application for a `threading.Event`."""
        await self.rt.until(event.is_set)

    def stop(self):
        self._server.close()

    def close(self):
        for client in self._clients:
            client.close()
        self.stop()

    def _portal(self):
        return self._server.enter_context(anyio.from_thread.start_blocking_portal(self.rt.name))

    def _anyio(self, app, options):
        manager = self._portal().wrap_async_context_manager(self._http.serve(app, **options))
        self.server = self._server.enter_context(manager)
        return self.server.address[1]

    def _blocking(self, app, options):
        self.server = self._server.enter_context(self._http.serve(app, **options))
        return self.server.address[1]

    @property
    def _http(self):
        return self.rt.module("http")

    def _uvicorn(self, app, options):
        import fastapi
        import uvicorn

        site, mounted = fastapi.FastAPI(), self._http.ASGIApp(app, **options)
        site.mount(self.prefix, mounted)
        server = uvicorn.Server(uvicorn.Config(site, log_config=None, ws="none"))
        listener = self._server.enter_context(socket.create_server(("127.0.0.1", 0)))
        portal = self._portal()
        self._server.callback(portal.start_task_soon(server.serve, [listener]).result)
        self._server.callback(setattr, server, "should_exit", True)
        self._server.callback(portal.call, mounted.end_streams)
        until(lambda: server.started)
        return listener.getsockname()[1]

    def _hypercorn(self, app, options):
        import hypercorn.trio

        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        config = hypercorn.Config.from_mapping(
            bind=f"fd://{listener.detach()}", root_path=self.prefix, graceful_timeout=0.1
        )
        config.errorlog = None
        portal = self._portal()
        stop = portal.call(anyio.Event)
        mounted = self._http.ASGIApp(app, **options)
        running = portal.start_task_soon(
            lambda: hypercorn.trio.serve(mounted, config, shutdown_trigger=stop.wait, mode="asgi")
        )
        self._server.callback(running.result)
        self._server.callback(portal.call, stop.set)
        return port

    def _flask(self, app, options):
        import flask
        from werkzeug.middleware.dispatcher import DispatcherMiddleware
        from werkzeug.serving import make_server

        site, mounted = flask.Flask(__name__), self._http.WSGIApp(app, **options)
        site.wsgi_app = DispatcherMiddleware(site.wsgi_app, {self.prefix: mounted})
        server = make_server("127.0.0.1", 0, site, threaded=True)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        self._server.callback(thread.join)
        self._server.callback(server.shutdown)
        self._server.callback(mounted.end_streams)
        return server.server_port


HOSTS = RUNTIMES + MOUNTED
