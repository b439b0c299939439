"""The built-in HTTP server on threads: one for each connection, and one for each producer."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from sansio import ConnectionClosed
from sansio.http.server import Limits, ServerRequest, StreamResponse
from sansio.http.server._conversation import LINGER, Conversation

from ... import _http_server as shared
from ..._http_server import AnyResponse, logger
from .._sockets import Listener, listen_tcp
from .._transport import Stream
from ._server_stream import ResponseStream, finite, join_all, overran

if TYPE_CHECKING:
    import ssl

    from ..._os.traffic import Tap, TrafficLog

Application = Callable[[ServerRequest], AnyResponse]


def call_application(app: Application, request: ServerRequest) -> AnyResponse:
    try:
        return shared.checked(app(request))
    except Exception as error:
        return shared.failure_response(request, error)


def serve(
    app: Application,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    tls: ssl.SSLContext | None = None,
    limits: Limits | None = None,
    log: TrafficLog | None = None,
) -> Server:
    """Start to serve `app` in background threads. Port 0 picks a free one.

    Use the result in a `with` block, or call its `close`.
    """
    return Server(app, listen_tcp(host, port, tls=tls), tls is not None, limits or Limits(), log)


class Server:
    """A running server, from `serve`. `address` is its host and port, and `url` spells them."""

    def __init__(
        self,
        app: Application,
        listener: Listener,
        tls: bool,
        limits: Limits,
        log: TrafficLog | None,
    ) -> None:
        self.address: tuple[str, int] = listener.address
        self.url = shared.server_url(self.address, tls=tls)
        self._app, self._listener, self._limits, self._log = app, listener, limits, log
        self._scheme = "https" if tls else "http"
        self._context = contextvars.copy_context()  # Each request gets a copy.
        self._lock = threading.Lock()
        self._served: set[_Connection] = set()
        self._refused: set[_Connection] = set()
        self._stopping = False
        self._acceptor = threading.Thread(target=self._accept, name="sansio-http", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        """Stop listening, cut open streams off, and wait for their producers to clean up.

        Handlers that are running get `Limits.close_timeout` to reply. If any of them or any
        producer still runs after that, its connection is closed and this raises `TimeoutError`.
        """
        with self._lock:
            first, self._stopping = not self._stopping, True
            connections = self._served | self._refused
        self._listener.close()
        self._acceptor.join()
        if not first:
            return
        for connection in connections:
            connection.stop()
        others = [each for each in connections if threading.current_thread() not in each.threads]
        budget = self._limits.close_timeout
        join_all([each.threads[0] for each in others], budget)
        for connection in others:
            connection.transport.close()
        # Those that were only waiting for a client end now.
        if running := join_all([each.threads[0] for each in others], 0.5):
            raise overran(running, budget)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            self.close()
        except TimeoutError as error:
            if kind is None:
                raise
            logger.warning("%s", error)  # The exception that is on its way out matters more.

    def _accept(self) -> None:
        while True:
            try:
                self._admit(self._listener.accept())
            except ConnectionClosed:
                return

    def _admit(self, transport: Stream) -> None:
        with self._lock:
            full = len(self._served) >= self._limits.max_connections
            if self._stopping or (full and len(self._refused) >= shared.MAX_REFUSED):
                transport.close()
                return
            connection = _Connection(self, transport, not full)
            try:
                connection.threads[0].start()
            except RuntimeError as error:
                logger.warning("a connection was closed unanswered: %s", error)
                transport.close()
            else:
                (self._refused if full else self._served).add(connection)


class _Connection:
    """While a producer runs, this connection's own thread goes on reading.

    That is how it notices a disconnect. The producer's thread writes the stream's end, so the
    read that is then in progress becomes the first read of the next request.
    """

    def __init__(self, server: Server, transport: Stream, admitted: bool) -> None:
        self.transport = transport
        self.threads = [threading.Thread(target=self._run, name="sansio-http-client", daemon=True)]
        self._server = server
        self._machine = Conversation(
            now=time.monotonic(),
            limits=server._limits,
            scheme=server._scheme,
            peer=transport._peer_name,
            admitted=admitted,
        )
        self._lock = threading.Lock()  # Guards the machine against a producer's end, and `stop`.
        self._stream: ResponseStream | None = None

    def stop(self) -> None:
        with self._lock:
            self._machine.close_after_reply()
            stream, busy = self._stream, self._machine.busy
        if stream:
            stream._end(shared.SHUTTING_DOWN)
        if not busy:
            self.transport.close()

    def _run(self) -> None:
        machine, server = self._machine, self._server
        try:
            while machine.goes_on(server._stopping):
                server._context.copy().run(self._exchange)
            if machine.lingers(server._stopping):
                self.transport.send_eof()
                deadline = time.monotonic() + LINGER
                while (left := deadline - time.monotonic()) > 0:
                    if not self.transport.receive(timeout=left):
                        break
        except OSError:
            pass  # The client left, stopped reading, or failed its TLS handshake.
        except Exception:
            logger.exception("a connection failed")
        finally:
            self.transport.close()
            with server._lock:
                server._served.discard(self)
                server._refused.discard(self)

    def _exchange(self) -> None:
        machine, server = self._machine, self._server
        self._read()
        with self._lock:
            if not machine.begin(server._stopping):
                return
        tap = shared.log_request(server._log, machine.request) if server._log else None
        reason = shared.UNSENT
        try:
            response: AnyResponse | None = machine.rejection
            if response is None:
                assert machine.request is not None
                response = call_application(server._app, machine.request)
            if tap:
                shared.log_response(tap, response, head_only=shared.is_head(machine.request))
            stream = machine.answer(response, time.time())
            self._flush()
            if stream:
                reason = self._produce(stream, tap)
            else:
                reason = ""
                with self._lock:
                    machine.finish(time.monotonic())
        finally:
            if tap:
                tap.close(reason)

    def _read(self) -> None:
        machine = self._machine
        while machine.awaits_input(time.monotonic()):
            self._flush()
            try:
                data = self.transport.receive(
                    timeout=finite(machine.next_deadline() - time.monotonic())
                )
            except TimeoutError:
                continue
            if data:
                machine.receive_data(data)
            else:
                machine.receive_eof()

    def _flush(self) -> None:
        data = self._machine.data_to_send()
        timeout = finite(self._machine.send_timeout)
        for start in range(0, len(data), shared.SLICE):
            self.transport.send(data[start : start + shared.SLICE], timeout=timeout)

    def _write(self, data: bytes) -> None:
        self._machine.send_chunk(data)
        self._flush()

    def _produce(self, response: StreamResponse, tap: Tap | None) -> str:
        stream = ResponseStream(response, self._write, tap)

        def cut() -> None:
            if stream._reason:
                self.transport.close()  # This wakes the reader, and a send that is blocked.

        def finish(reason: str) -> None:
            if tap:
                tap.close(reason)
            if not reason:
                self._end_stream()

        stream.on_close(cut)
        with self._lock:
            self._stream = stream
        if self._server._stopping:
            stream._end(shared.SHUTTING_DOWN)
        self.threads[1:] = [stream._start(finish)]
        try:
            self._watch(stream)
        finally:
            stream._end(shared.DISCONNECTED)
            self.threads[1].join()
            self._stream = None
        return stream._reason or ""

    def _end_stream(self) -> None:
        machine = self._machine
        with self._lock:
            machine.end_stream()
        try:
            self._flush()
            with self._lock:
                machine.finish(time.monotonic())
            if machine.closed and machine.should_linger:
                self.transport.send_eof()
            elif machine.closed or self._server._stopping:
                self.transport.close()
        except OSError:
            self.transport.close()

    def _watch(self, stream: ResponseStream) -> None:
        machine, idle_timeout = self._machine, self._server._limits.idle_timeout
        while machine.streaming and not stream._reason:
            wait = min(stream._keep_alive(), idle_timeout)
            try:
                data = self.transport.receive(timeout=finite(wait))
            except TimeoutError:
                continue
            except OSError:
                return
            if not data:
                return
            with self._lock:
                machine.receive_data(data)
