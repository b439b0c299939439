"""The bridge that runs an adapter's child and serves it as an agent, for both runtimes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack

import attrs

from sansio import ConnectionClosed, LocalProtocolError, RemoteProtocolError, acp
from sansio.acp._adapter import Environment
from sansio.acp._link import Child, Failure, Limit, Link, Order, Orders
from sansio.jsonrpc import ErrorCode, Request, RPCError

from ._acp_agent import AgentPeer, BaseAgent, BaseAgentContext, ServingOptions
from ._acp_peer import LOGGER
from ._command import Text, environment
from ._steps import Steps, until

P = TypeVar("P", bound="BridgePeer")

# What programs need in order to run at all. No credential is among them.
_BASELINE = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TEMP", "TMP", "LANG", "LANGUAGE", "TZ"}
    | {"SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"}
    | {"SYSTEMROOT", "COMSPEC", "PATHEXT", "USERPROFILE", "APPDATA", "LOCALAPPDATA"}
)
_MAX_CALLS = 1024


def child_environment(
    adapter: acp.Adapter | None, env: Environment | None, inherit: bool
) -> dict[str, str]:
    """The baseline, the adapter's defaults, its own values, and the caller's. Later ones win."""
    layers: dict[str, str | None] = {
        name: value
        for name, value in os.environ.items()
        if inherit or name in _BASELINE or name.startswith(("LC_", "XDG_"))
    }
    layers["TERM"] = "dumb"
    for layer in (*((adapter.default_env, adapter.env) if adapter else ()), env or {}):
        environment(layer, False)  # A bad value is an error even where a later one hides it.
        layers.update(layer)
    return environment(layers, False)


class BridgeOptions(ServingOptions, total=False):
    methods: Iterable[type[Request[Any]]]
    env: Environment | None
    inherit_env: bool
    startup_timeout: float
    cancel_timeout: float


class BaseBridge(BaseAgent[P]):
    def __init__(
        self,
        adapter: Callable[[acp.AgentSession], acp.Adapter],
        /,
        **options: Unpack[BridgeOptions],
    ) -> None:
        rest: dict[str, Any] = dict(options)
        self._settings = _Settings(
            adapter,
            **{name: rest.pop(name) for name in attrs.fields_dict(_Settings) if name in rest},
        )
        rest.setdefault("max_sessions", 1024)
        child_environment(None, self._settings.env, False)
        passed = [kind.METHOD for kind in rest.pop("methods", ())]
        if others := set(passed) - {"session/set_mode", "session/set_config_option"}:
            raise ValueError(f"a bridge cannot pass {min(others)} on to its adapters")
        # The peer takes these methods on itself, so they only have to be listed.
        super().__init__(bool, handlers=dict.fromkeys(["session/close", *passed], bool), **rest)


@attrs.frozen
class _Settings:
    make_adapter: Callable[[acp.AgentSession], acp.Adapter]
    env: Environment | None = None
    inherit_env: bool = False
    startup_timeout: float = 30
    cancel_timeout: float = 5


class BridgePeer(AgentPeer):
    _spawn: Callable[..., Any]

    def __init__(self, *args: Any, settings: _Settings, **options: Any) -> None:
        self._settings = settings
        self._runners: dict[acp.AgentSession, _Runner] = {}
        self._processes: set[Any] = set()
        self._unclean: Exception | None = None
        super().__init__(*args, **options)

    def _take_on(self, context: BaseAgentContext) -> None:
        method = context.method
        if method == "initialize" or (method == "session/prompt" and context.cancelled):
            self._settle(context, None)
            return
        if method == "session/new":
            adapter = self._settings.make_adapter(context.session)
            self._runners[context.session] = _Runner(self, adapter, context.session)
        self._defer(context)
        if method == "session/close":
            self._detach(self._closing_session(context))
        else:
            self._runners[context.session].receive(context)

    def _closing_session(self, context: BaseAgentContext) -> Steps[None]:
        runner = self._runners.get(context.session)
        failure = (yield from runner.closing()) if runner else None
        self._settle(context, failure and RPCError(ErrorCode.INTERNAL_ERROR, str(failure)))

    def _cleaning_up(self) -> Steps[None]:
        """End every child, all at once. Raise if one would not end."""
        try:
            for runner in list(self._runners.values()):
                self._detach(runner.closing())  # type: ignore[arg-type]
            yield from until(lambda: not self._runners)
        finally:  # A client that loses patience sends a signal, which must leave nothing running.
            for runner in self._runners.values():
                runner._doom()  # Its child may be starting, and so not be listed yet.
            for process in self._processes:
                process.kill()
        if self._unclean:
            raise self._unclean


class _Runner:
    """Carries out the orders of one session's `Link`, and moves its child's bytes."""

    def __init__(self, peer: BridgePeer, adapter: acp.Adapter, session: acp.AgentSession) -> None:
        self._peer, self._session = peer, session
        self._link = Link(adapter, peer._settings.startup_timeout, peer._settings.cancel_timeout)
        self._contexts: dict[int, BaseAgentContext] = {}  # By the identity of the request.
        self._calls: set[int] = set()
        self._unclean: Exception | None = None

    def receive(self, context: BaseAgentContext) -> None:
        request, link = context._job.params, self._link
        self._contexts[id(request)] = context
        context._interrupt = lambda: self._run(link.cancel(request, at_once=self._peer._stopped))
        self._run(link.receive_request(request))

    def closing(self) -> Steps[Exception | None]:
        link = self._link
        self._run(link.close())
        if not (yield from until(lambda: not link.child, self._peer._close_timeout / 2)):
            self._doom()
            yield from until(lambda: not link.child)
        self._run(link.fail("the session was closed"))
        self._peer._runners.pop(self._session, None)
        return self._unclean

    # The orders

    def _run(self, orders: Orders) -> None:
        try:
            order = next(orders)
            while True:
                try:
                    self._obey(order)
                except Exception as error:
                    order = orders.throw(error)
                else:
                    order = next(orders)
        except StopIteration:
            pass
        if not self._link.busy:
            self._peer._flush()
            self._peer._changed.notify_all()

    def _obey(self, order: Order) -> None:
        peer, link = self._peer, self._link
        if isinstance(order, acp.Answer):
            context = self._contexts.pop(id(order.request))
            context._interrupt = None
            peer._settle(context, order.outcome)
            if peer._machine.sessions.get(self._session.id) is not self._session:
                peer._detach(self.closing())  # type: ignore[arg-type]
        elif isinstance(order, acp.Spawn):
            env = child_environment(link.adapter, peer._settings.env, peer._settings.inherit_env)
            link.child = Child()
            peer._detach(self._owning(link.child, order, env))
        elif isinstance(order, Limit):
            peer._detach(self._limiting(order.request, order.seconds))
        elif isinstance(order, Failure):
            LOGGER.error("the adapter failed", exc_info=order.error)
        elif isinstance(order, Request):
            self._call(order)
        else:
            peer._queue_update(self._session, order)

    def _call(self, request: Request[Any]) -> None:
        def settle(call_id: int, result: Any, error: Exception | None) -> None:
            self._calls.discard(call_id)
            self._run(self._link.receive_response(request, error or result))

        try:
            self._peer._machine.send(request)
            self._calls.add(self._peer._start(request, None, lambda its: partial(settle, its)))
        except (LocalProtocolError, ConnectionClosed) as error:
            self._run(self._link.receive_response(request, error))

    def _limiting(self, request: Any, seconds: float) -> Steps[None]:
        if not (yield from until(lambda: id(request) not in self._contexts, seconds)):
            reason = (
                f"the child did not settle {request.METHOD} within {seconds:g} s, and was ended"
            )
            LOGGER.warning("%s", reason)
            child = self._link.child
            self._doom(reason)
            yield from until(lambda: not child or self._link.child is not child)
            self._run(self._link.fail(reason, [request]))

    # The child

    def _doom(self, reason: str = "") -> None:
        self._link.doom(reason)
        self._peer._changed.notify_all()

    def _owning(self, child: Child, spawn: acp.Spawn, env: dict[str, str]) -> Steps[None]:
        peer = self._peer
        try:
            process = yield partial(
                peer._spawn,
                spawn.argv,
                cwd=spawn.cwd or self._session.cwd,
                env=env,
                inherit_env=False,
                stderr="inherit",
                close_timeout=peer._close_timeout / 5,
            )
        except (OSError, ValueError, TypeError) as error:
            cause = ConnectionClosed(getattr(error, "strerror", None) or str(error))
        else:
            peer._processes.add(process)
            peer._detach(self._reading(child, process))
            peer._detach(self._writing(child, process))
            yield from until(lambda: child.doomed or child.drained)
            child.drained = True
            peer._changed.notify_all()
            process.terminate()  # Whatever it left running goes with it.
            try:
                yield peer._closing_of(process)
            except OSError as error:
                self._unclean = peer._unclean = error
            peer._processes.remove(process)
            cause = yield process._cause
        for call_id in self._calls:
            peer._abandon(call_id)
        self._calls.clear()
        self._run(self._link.receive_exit(cause))

    def _has_room(self) -> bool:
        peer = self._peer
        roomy = peer._connection._unsent + peer._writing <= peer._max_unsent
        return roomy and len(self._calls) < _MAX_CALLS

    def _reading(self, child: Child, process: Any) -> Steps[None]:
        try:
            while (data := (yield process.receive)) and not child.doomed:
                self._run(self._link.receive_data(data))
                yield from until(lambda: child.drained or self._has_room())
        except OSError:
            pass  # Its exit says more.
        yield process.wait
        child.drained = True

    def _writing(self, child: Child, process: Any) -> Steps[None]:
        while (yield from until(lambda: child.writes or child.drained)) and not child.drained:
            data = child.take()
            try:
                yield process.send_eof if data is None else partial(process.send, data)
            except OSError:
                return  # A child need not read its input, and its exit says the rest.


@attrs.frozen
class Captured:
    """What a helper command printed. `stderr` is the end of that stream, unless it was merged."""

    output: bytes
    returncode: int
    stderr: str = ""


class CaptureOptions(TypedDict, total=False):
    adapter: acp.Adapter | None
    cwd: Text | None
    env: Environment | None
    inherit_env: bool
    merge_stderr: bool


class Capture:
    """The bounds of one helper command."""

    def __init__(
        self, argv: Sequence[Text], timeout: float, max_bytes: int, options: CaptureOptions
    ) -> None:
        if unknown := options.keys() - CaptureOptions.__optional_keys__:
            raise TypeError(f"capture() has no option {min(unknown)!r}")
        if not 0 < timeout < 1e9 or max_bytes < 0:
            raise ValueError("timeout must be finite and above 0, and max_bytes not negative")
        inherit = options.get("inherit_env", False)
        self.spawn_options: dict[str, Any] = {
            "cwd": options.get("cwd"),
            "env": child_environment(options.get("adapter"), options.get("env"), inherit),
            "inherit_env": False,
            "stderr": "stdout" if options.get("merge_stderr", True) else "keep",
        }
        self._argv, self._timeout, self._max_bytes = argv, timeout, max_bytes
        self.output = bytearray()

    def add(self, data: bytes) -> None:
        self.output += data
        if len(self.output) > self._max_bytes:
            raise RemoteProtocolError(
                f"{self._argv[0]!r} printed over the limit of {self._max_bytes} bytes (max_bytes)",
                completed=[bytes(self.output[: self._max_bytes])],
            )

    def timed_out(self) -> TimeoutError:
        return TimeoutError(
            f"{self._argv[0]!r} did not finish within {self._timeout:g} s (timeout)"
        )
