"""The client proper: it turns a flow's effects into steps on transports.

The pool, proxies, tunnels and timeouts are decided here, and a runtime only carries out the steps.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any, NamedTuple, Protocol, TypeVar

from .._errors import ConnectionClosed, LocalProtocolError, RemoteProtocolError
from ._body import MAX_HEAD
from ._effects import Close, Emit, Flow, Now, Open, Random, Read, Resolve, Sleep
from ._exchange import Exchange, wire_headers
from ._headers import Headers
from ._messages import CertificateError, ConnectError, ConnectTimeout, Request, Response, through
from ._requests import public_fields
from ._steps import (
    Clock,
    Connect,
    Disconnect,
    Lookup,
    Pause,
    Probe,
    Receive,
    Relay,
    Send,
    StartTLS,
    Steps,
    Wait,
)
from ._url import URL, choose_proxy, parse_url

# Node and uvicorn close an idle connection after 5 s. A POST that crossed such a close could
# not be sent again, so the pool lets go first.
_KEEP_ALIVE = 4.0
_POOL_SIZE = 16
_LAST_CHUNK = 0.25  # Seconds by which the end of a body may follow its "[DONE]".
_SEND_SIZE = 256 * 1024  # The idle timeout applies to each piece of a large body.

_T = TypeVar("_T")
_Route = tuple[str, tuple[str, ...], object]  # An origin, its pinned addresses, and a `place`.


class Tap(Protocol):
    """The traffic log's view of one exchange."""

    def sent(self, data: bytes) -> None: ...
    def received(self, data: bytes) -> None: ...
    def response(self, status: int, headers: Headers) -> None: ...
    def close(self, reason: str = "") -> None: ...


class _Idle(NamedTuple):
    route: _Route
    since: float
    unfinished: Exchange | None = None  # Its caller left at "[DONE]", ahead of the body's end.


class Shared(NamedTuple):
    """What the flows of one client have in common."""

    proxies: Mapping[str, str]
    connect_timeout: float
    idle_timeout: float
    tap: Callable[[str, str, Headers], Tap] | None
    # Idle transports, oldest first. Whoever pops one has it, and that is atomic, so threads
    # need no lock.
    pool: dict[Any, _Idle]
    max_header_size: int = MAX_HEAD
    headers: Headers = Headers()
    origin: str | None = None  # The only one that `headers` are for.


class _Deadline(NamedTuple):
    when: float
    total_timeout: float


class _Overdue(Exception):
    """A total timeout has run out. Not an OSError, so nothing takes it for a network fault."""


class _Call:
    """An exchange in progress. It has no transport once the last byte has arrived."""

    exchange: Exchange
    route: _Route

    def __init__(self, request: Request, timeout: float, deadline: _Deadline) -> None:
        self.request = request
        self.timeout = timeout
        self.deadline = deadline
        self.tap: Tap | None = None
        self.transport: Any = None
        self.response: Response | None = None

    def relay(self, decode: Callable[[bytes], Sequence[Any]], data: bytes) -> Sequence[Any] | None:
        if not (body := self.exchange.relay(data)):
            return body
        if self.tap:
            self.tap.received(body)
        return decode(body)


class Session:
    """One run of a flow. The runtime adds each new transport to `transports`, and at the end,
    however that comes, calls `abandon` and closes those that are left."""

    def __init__(self, shared: Shared) -> None:
        self.transports: set[Any] = set()
        self.response: Response | None = None
        self.place: object = None  # Only runs in the same place share a transport.
        self._shared = shared
        self._calls: list[_Call] = []
        self._deadline = _Deadline(inf, inf)

    def run(self, flow: Flow[_T], total_timeout: float) -> Steps[_T]:
        resume: Callable[[Any], Any] = flow.send
        outcome: Any = None
        try:
            self._deadline = _Deadline((yield Clock()) + total_timeout, total_timeout)
            while True:
                try:
                    effect = resume(outcome)
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]
                try:
                    if type(effect) is Read:
                        outcome = yield from self._read(effect)
                    elif isinstance(effect, (Emit, Now, Random)):
                        outcome = yield effect
                    else:
                        outcome = yield from self._perform(effect)
                    resume = flow.send
                except _Overdue as overdue:
                    message, deadline = overdue.args
                    if deadline is self._deadline:  # The flow gets no chance to try again.
                        raise TimeoutError(message) from None
                    resume, outcome = flow.throw, TimeoutError(message)
                except Exception as error:
                    resume, outcome = flow.throw, error
        finally:
            flow.close()

    def abandon(self, reason: str, now: float) -> None:
        while self._calls:
            call = self._calls.pop()
            if call.tap:
                call.tap.close(reason)
            pool = self._shared.pool
            unread = call.response and call.transport is not None and call.exchange.reusable
            if unread and call.exchange.said_done and not reason and len(pool) < _POOL_SIZE:
                self.transports.discard(call.transport)
                pool[call.transport] = _Idle(call.route, now, call.exchange)

    def _perform(self, effect: object) -> Steps[Any]:
        match effect:
            case Open(request, addresses):
                return (yield from self._open(request, tuple(addresses)))
            case Close(response):
                return (yield from self._end(self._find(response)))
            case Sleep(seconds):
                return (yield from self._wait(Pause(seconds), self._deadline, self._subject()))
            case Resolve(host):
                step = Lookup(host, self._shared.connect_timeout)
                try:
                    return (yield from self._wait(step, self._deadline, f"looking up {host}"))
                except (OSError, UnicodeError) as error:
                    raise ConnectError(f"cannot look up {host}: {_cause(error)}") from error
        raise LocalProtocolError(
            f"a flow yielded a {type(effect).__name__}, which is not an effect; "
            "use `yield from` to run another flow"
        )

    def _subject(self) -> object:
        return self.response.request if self.response else "waiting to try again"

    def _wait(self, step: Wait, deadline: _Deadline, subject: object) -> Steps[Any]:
        if deadline.when == inf or (left := deadline.when - (yield Clock())) > step.timeout:
            return (yield step)
        try:
            if left > 0:
                result = yield step._replace(timeout=left)
                if not isinstance(step, Pause):
                    return result
        except TimeoutError:
            pass
        message = f"{subject} took over {deadline.total_timeout:g} s (total_timeout)"
        raise _Overdue(message, deadline)

    def _find(self, response: Response) -> _Call | None:
        for call in self._calls:
            if call.response is response:
                return call
        return None

    def _open(self, request: Request, addresses: tuple[str, ...]) -> Steps[Response]:
        shared = self._shared
        url = parse_url(request.url)
        proxy = None if addresses else choose_proxy(url, shared.proxies)
        if shared.headers:
            trusted = not request.anonymous and shared.origin in (None, url.origin)
            defaults = shared.headers if trusted else public_fields(shared.headers)
            request = request.replace(headers=defaults | request.headers)
        if proxy:
            request = through(request, proxy.address)
        forwarder = proxy if url.scheme == "http" else None
        headers = wire_headers(request, forwarder)
        now, total = (yield Clock()), request.total_timeout or inf
        deadline = min(self._deadline, _Deadline(now + total, total))
        call = _Call(request, request.idle_timeout or shared.idle_timeout, deadline)
        call.route = url.origin, addresses, self.place
        call.tap = tap = shared.tap and shared.tap(request.method, request.url, headers)
        self._calls.append(call)
        try:
            if tap and request.body:
                tap.sent(request.body)
            call.transport = pooled = yield from self._take(call.route, now)
            while True:
                target = request.url if forwarder else url.target
                call.exchange = Exchange(request, target, headers, self._shared.max_header_size)
                if pooled is None:
                    yield from self._connect(call, url, proxy)
                try:
                    response = yield from self._ask(call)
                    break
                except ConnectionClosed:
                    # RFC 9112 §9.3.1: the server may have closed it as the request set out.
                    if pooled is None or call.exchange.answered or not request.idempotent:
                        raise
                    yield from self._disconnect(pooled)
                    pooled = call.transport = None
        except Exception as error:
            yield from self._end(call, _cause(error))
            raise
        if tap:
            tap.response(response.status, response.headers)
        self.response = call.response = response
        if call.exchange.done:
            yield from self._release(call)
        return response

    def _take(self, route: _Route, now: float) -> Steps[Any]:
        pool = self._shared.pool
        for transport, idle in pool.copy().items():
            if now >= idle.since + _KEEP_ALIVE and pool.pop(transport, None) is not None:
                yield Disconnect(transport)
        for transport, idle in reversed(pool.copy().items()):
            if idle.route == route and (taken := pool.pop(transport, None)):
                self.transports.add(transport)
                if (yield from _finished(transport, taken)) and not (yield Probe(transport)):
                    return transport
                yield from self._disconnect(transport)
        return None

    def _release(self, call: _Call) -> Steps[None]:
        transport, call.transport = call.transport, None
        if not call.exchange.reusable:
            yield from self._disconnect(transport)
            return
        pool = self._shared.pool
        idle = _Idle(call.route, (yield Clock()))
        self.transports.discard(transport)
        pool[transport] = idle
        for oldest in list(pool)[:-_POOL_SIZE]:
            if pool.pop(oldest, None) is not None:
                yield Disconnect(oldest)

    def _disconnect(self, transport: Any) -> Steps[None]:
        self.transports.discard(transport)
        yield Disconnect(transport)

    def _connect(self, call: _Call, url: URL, proxy: URL | None) -> Steps[None]:
        timeout = self._shared.connect_timeout
        hop = proxy or url
        tls_name = hop.host if hop.scheme == "https" else None
        where = url.address + (f" through the proxy {proxy.address}" if proxy else "")
        try:
            step: Wait = Connect(hop.host, hop.port, tls_name, call.route[1], call.request, timeout)
            call.transport = yield from self._wait(step, call.deadline, call.request)
            if proxy and url.scheme == "https":
                yield from self._tunnel(call, url, proxy)
                step = StartTLS(call.transport, url.host, timeout)
                secured = yield from self._wait(step, call.deadline, call.request)
                self.transports.discard(call.transport)
                call.transport = secured
        except TimeoutError as error:
            raise ConnectTimeout(
                f"cannot connect to {where}: timed out (connect_timeout is {timeout:g} s)"
            ) from error
        except OSError as error:
            kind = CertificateError if isinstance(error, ValueError) else ConnectError
            prefix = f"cannot connect to {where}: "  # A shipped transport has said that already.
            raise kind(prefix + _cause(error).rpartition(prefix)[2]) from error

    def _tunnel(self, outer: _Call, url: URL, proxy: URL) -> Steps[None]:
        headers = Headers({"Host": url.address})
        if proxy.basic:
            headers |= {"Proxy-Authorization": proxy.basic}
        request = Request(proxy.origin, method="CONNECT", headers=headers)
        call = _Call(request, self._shared.connect_timeout, outer.deadline)
        call.transport, call.exchange = outer.transport, Exchange(request, url.address, headers)
        response = yield from self._ask(call)
        if response.status >= 300:
            raise ConnectionRefusedError(f"the proxy answered with HTTP {response.status}")

    def _ask(self, call: _Call) -> Steps[Response]:
        exchange = call.exchange
        for start in range(0, len(exchange.outgoing), _SEND_SIZE):
            send = Send(call.transport, exchange.outgoing[start : start + _SEND_SIZE], call.timeout)
            try:
                yield from self._wait(send, call.deadline, call.request)
            except TimeoutError as error:
                raise _failure(call.request, call.timeout, error) from error
            except OSError:
                exchange.reusable = False
                break  # The server may have said why it hung up, as with a 413.
        receive = Receive(call.transport, call.timeout)
        while True:
            try:
                data = yield from self._wait(receive, call.deadline, call.request)
            except OSError as error:
                raise _failure(call.request, call.timeout, error) from error
            if not data:
                raise ConnectionClosed(f"the connection closed before {call.request} was answered")
            if response := exchange.receive_head(data):
                return response

    def _read(self, read: Read) -> Steps[bytes]:
        if (call := self._find(read.response)) is None:
            raise LocalProtocolError(f"the reply to {read.response.request} is closed")
        exchange = call.exchange
        timeout = call.timeout if read.timeout is None else min(read.timeout, call.timeout)
        try:
            while (data := exchange.read()) is None:
                try:
                    # A deadline needs a look at the clock before each read.
                    if read.relay and call.deadline.when == inf:
                        yield Relay(call.transport, partial(call.relay, read.relay), timeout)
                    else:
                        step = Receive(call.transport, timeout)
                        _feed(exchange, (yield from self._wait(step, call.deadline, call.request)))
                except OSError as error:
                    raise _failure(call.request, timeout, error) from error
                if exchange.done:
                    yield from self._release(call)
        except Exception as error:
            yield from self._end(call, _cause(error))
            raise
        if not data:
            yield from self._end(call)
        elif call.tap:
            call.tap.received(data)
        return data

    def _end(self, call: _Call | None, reason: str = "") -> Steps[None]:
        if call is not None:
            self._calls.remove(call)
            if call.tap:
                call.tap.close(reason)
            if call.transport is not None:
                yield from self._disconnect(call.transport)


def _feed(exchange: Exchange, data: bytes) -> None:
    if data:
        exchange.receive_data(data)
    else:
        exchange.receive_eof()


def _finished(transport: Any, idle: _Idle) -> Steps[bool]:
    """Read to the end of the reply that was left on a connection, if nothing else is in it."""
    if (exchange := idle.unfinished) is None:
        return True
    try:
        while (rest := exchange.read()) != b"":
            left = idle.since + _LAST_CHUNK - (yield Clock())
            if rest is not None:
                if rest.strip():
                    return False
            elif left > 0 or (yield Probe(transport)):
                _feed(exchange, (yield Receive(transport, max(left, _LAST_CHUNK / 10))))
            else:
                return False
    except (OSError, RemoteProtocolError):
        return False
    return exchange.reusable


def _cause(error: Exception) -> str:
    return error.args[0] if isinstance(error, _Overdue) else str(error) or type(error).__name__


def _failure(request: Request, timeout: float, error: OSError) -> OSError:
    if isinstance(error, ConnectError):  # Another library's client connects as it sends.
        return error
    if isinstance(error, TimeoutError) and timeout < inf:
        return TimeoutError(f"{request} was silent for {timeout:g} s (idle_timeout)")
    return ConnectionClosed(f"the connection for {request} was lost: {_cause(error)}")
