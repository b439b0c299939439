"""The client proper: it turns a flow's effects into steps on transports.

The pool, proxies, tunnels and timeouts are decided here, and a runtime only carries out the steps.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any, NamedTuple, Protocol, TypeVar

from .._errors import ConnectionClosed, LocalProtocolError
from ._effects import Close, Emit, Flow, Now, Open, Random, Read, Resolve, Sleep
from ._exchange import Exchange, wire_headers
from ._head import MAX_HEAD
from ._headers import Headers
from ._messages import CertificateError, ConnectError, ConnectTimeout, Request, Response, through
from ._pool import Idle, Pool
from ._requests import public_fields
from ._steps import (
    Clock,
    Connect,
    Disconnect,
    Lookup,
    Pause,
    Receive,
    Relay,
    Send,
    StartTLS,
    Steps,
    Wait,
)
from ._url import URL, choose_proxy, parse_url

_SEND_SIZE = 256 * 1024  # The idle timeout applies to each piece of a large body.

_T = TypeVar("_T")


class Tap(Protocol):
    """The traffic log's view of one exchange."""

    def sent(self, data: bytes) -> None: ...
    def received(self, data: bytes) -> None: ...
    def response(self, status: int, headers: Headers) -> None: ...
    def close(self, reason: str = "") -> None: ...


class Shared(NamedTuple):
    """What the flows of one client have in common."""

    proxies: Mapping[str, str]
    connect_timeout: float
    idle_timeout: float
    tap: Callable[[str, str, Headers], Tap] | None
    pool: Pool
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

    def __init__(self, request: Request, timeout: float, deadline: _Deadline) -> None:
        self.request = request
        self.timeout = timeout
        self.deadline = deadline
        self.route: object = None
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
    """One run of a flow.

    The runtime carries out the steps of `run`, and adds each new transport to `transports`. At the
    end, however that comes, it calls `abandon` and closes the transports that are left.
    """

    def __init__(self, shared: Shared) -> None:
        self.transports: set[Any] = set()
        self.response: Response | None = None
        self.place: object = None  # The event loop, since a transport works only on its own.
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
            unread = call.response and call.transport is not None and call.exchange.reusable
            if unread and call.exchange.said_done and not reason:
                self.transports.discard(call.transport)
                idle = Idle(call.route, now, call.exchange)
                self.transports.update(self._shared.pool.put(call.transport, idle))

    def _perform(self, effect: object) -> Steps[Any]:
        match effect:
            case Open(request, addresses):
                return (yield from self._open(request, tuple(addresses)))
            case Close(response):
                return (yield from self._end(self._find(response)))
            case Sleep(seconds):
                subject = self.response.request if self.response else "waiting to try again"
                return (yield from self._wait(Pause(seconds), self._deadline, subject))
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
        return next((call for call in self._calls if call.response is response), None)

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
            call.transport = pooled = yield from shared.pool.take(call.route, now, self.transports)
            while True:
                target = request.url if forwarder else url.target
                call.exchange = Exchange(request, target, headers, shared.max_header_size)
                if pooled is None:
                    yield from self._connect(call, url, proxy, addresses)
                try:
                    response = yield from self._ask(call)
                    break
                except ConnectionClosed:
                    # RFC 9112 §9.3.1: the server may have closed it as the request set out.
                    if pooled is None or call.exchange.answered or not request.idempotent:
                        raise
                    yield Disconnect(pooled)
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

    def _release(self, call: _Call) -> Steps[None]:
        spent, call.transport = [call.transport], None
        if call.exchange.reusable:
            idle = Idle(call.route, (yield Clock()))
            self.transports.difference_update(spent)
            spent = self._shared.pool.put(spent[0], idle)
        for transport in spent:
            yield Disconnect(transport)

    def _connect(
        self, call: _Call, url: URL, proxy: URL | None, addresses: tuple[str, ...]
    ) -> Steps[None]:
        timeout, hop, began = self._shared.connect_timeout, proxy or url, (yield Clock())
        where = url.address + (f" through the proxy {proxy.address}" if proxy else "")
        try:
            step: Wait = Connect(hop.host, hop.port, addresses, call.request, timeout)
            call.transport = plain = yield from self._wait(step, call.deadline, call.request)
            if url.scheme == "https":
                if proxy:
                    yield from self._tunnel(call, url, proxy)
                step = StartTLS(plain, url.host, max(0, began + timeout - (yield Clock())))
                call.transport = yield from self._wait(step, call.deadline, call.request)
                if call.transport is not plain:
                    self.transports.discard(plain)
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
                        exchange.receive((yield from self._wait(step, call.deadline, call.request)))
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
                yield Disconnect(call.transport)


def _cause(error: Exception) -> str:
    return error.args[0] if isinstance(error, _Overdue) else str(error) or type(error).__name__


def _failure(request: Request, timeout: float, error: OSError) -> OSError:
    if isinstance(error, ConnectError):  # Another library's client connects as it sends.
        return error
    if isinstance(error, TimeoutError) and timeout < inf:
        return TimeoutError(f"{request} was silent for {timeout:g} s (idle_timeout)")
    return ConnectionClosed(f"the connection for {request} was lost: {_cause(error)}")
