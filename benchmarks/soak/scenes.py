"""The soak's exchanges. Each checks what it gets, and raises if that is wrong."""

from __future__ import annotations

import contextlib
import os
import random
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from sansio import ConnectionClosed, a2a, acp
from sansio.http import Backoff

from ..runtime import Runtime
from .servers import piece

VICTIM = [sys.executable, "-I", "-S", str(Path(__file__).with_name("victim.py"))]
# Count and size. The second is more than the library's queues and a socket's first buffers hold.
FEW, MANY = (30, 200), (200, 16_000)
QUICK = Backoff(initial=0.001, maximum=0.01, max_tries=100)


def check(got: object, wanted: object) -> None:
    if got != wanted:
        raise AssertionError(f"expected {wanted!r:.200}, but got {got!r:.200}")


def check_text(texts: list[str], count: int, size: int, *, whole: bool = True) -> None:
    got, wanted = "".join(texts), "".join([piece(number, size) for number in range(count)])
    check(got, wanted if whole else wanted[: len(got)])


def soon() -> float:
    """A moment for an interruption, which may fall in any step of an exchange."""
    return 10 ** random.uniform(-4, -1.3)


class Scenes:
    """Each public coroutine is a scene. They run side by side."""

    def __init__(self, rt: Runtime, ports: dict[str, int]) -> None:
        self.rt, self.ports = rt, ports

    @classmethod
    def repeats(cls) -> dict[str, int]:
        """How often each scene is played in a round. The costly ones are played once."""
        names = [
            name for name in vars(cls) if name.startswith(("rpc", "http", "acp", "a2a", "all"))
        ]
        return {name: 1 if "slow" in name or "killed" in name else 8 for name in names}

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[Scenes]:
        """Open the clients that last for the whole run, where a leak per call would show."""
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            self._lasting_peer = await enter(self._peer())
            self._lasting_acp = await enter(self._acp())
            # One for each kind of scene, so that chance does not decide how many idle in a pool.
            kinds = "churn", "cancel", "slow"
            self._lasting_http = {kind: await enter(self._http()) for kind in kinds}
            self._lasting_a2a = {kind: self._a2a(await enter(self._http())) for kind in kinds}
            self._lasting_session = await self.rt(self._lasting_acp.new_session())
            yield self

    def _url(self, server: str, count: int | None = None, size: int = 0) -> str:
        path = "" if count is None else f"/events?count={count}&size={size}"
        return f"http://127.0.0.1:{self.ports[server]}{path}"

    @contextlib.asynccontextmanager
    async def _peer(self, **handlers: Any) -> AsyncIterator[Any]:
        rt, handlers = self.rt, {"echo": lambda params, _: params, **handlers}
        transport = await rt(rt.api.connect_tcp("127.0.0.1", self.ports["rpc"]))
        async with rt.enter(rt.api.Peer(transport, handlers=handlers, cancellation="lsp")) as peer:
            yield peer

    @contextlib.asynccontextmanager
    async def _acp(self) -> AsyncIterator[Any]:
        rt = self.rt
        transport = await rt(rt.api.connect_tcp("127.0.0.1", self.ports["acp"]))
        async with rt.enter(rt.module(".acp").Client(transport)) as client:
            yield client

    def _http(self) -> Any:
        return self.rt.enter(self.rt.module(".http").Client(proxies={}))

    def _a2a(self, http: Any, server: str = "a2a", **options: Any) -> Any:
        return self.rt.module(".a2a").Client(self._url(server), http=http, **options)

    async def _read(self, stream: Any, *, slowly: bool = False) -> list[Any]:
        items = []
        async with self.rt.enter(stream):
            async for item in self.rt.iterate(stream):
                if slowly and len(items) % 50 == 0:
                    await self.rt.sleep(0.05)
                items.append(item)
        return items

    async def rpc_churn(self) -> None:
        async with self._peer() as fresh:
            for peer in fresh, self._lasting_peer:
                value = [random.random()]
                check(await self.rt(peer.call("call back", value)), value)
                check(await self.rt(peer.call_batch([("echo", value)] * 3)), [value] * 3)

    async def rpc_cancel(self) -> None:
        rt, peer = self.rt, self._lasting_peer
        with contextlib.suppress(TimeoutError):
            check(await rt(peer.call("hang", timeout=soon())), "a timeout")
        future = peer.submit("hang") if rt.blocking else None
        with rt.interrupted(soon(), bool):
            check(future.cancel() if future else await peer.call("hang"), True)
        check(await rt(peer.call("echo", [1])), [1])

    async def rpc_slow_reader(self) -> None:
        rt, texts = self.rt, []

        async def take(params: Any, _: Any) -> None:
            if len(texts) % 50 == 0:
                await rt.sleep(0.05)
            texts.append(params[0])

        async with self._peer(piece=rt.handler(take)) as peer:
            check(await rt(peer.call("flood", MANY)), MANY[0])
        check_text(texts, *MANY)

    async def rpc_killed_child(self) -> None:
        rt, seen, halves = self.rt, [], []

        def take(params: Any, _: Any) -> None:
            seen.append(params)
            if len(seen) == 3:
                os.kill(child.pid, signal.SIGKILL)

        child = await rt(rt.api.spawn(VICTIM))
        try:
            async with rt.enter(
                rt.api.Peer(child, fallback=take, on_problem=halves.append)
            ) as peer:
                check(await rt(peer.call("work")), "no result")
        except ConnectionClosed as error:
            check(
                (error.returncode, error.stderr, len(seen), len(halves)), (-9, "last words", 3, 1)
            )

    async def http_churn(self) -> None:
        async with self._http() as fresh:
            for client in fresh, self._lasting_http["churn"]:
                value = [random.random()]
                reply = await self.rt(client.fetch(self._url("http") + "/echo", json=value))
                check(reply.json(), value)
                events = await self._read(client.events(self._url("http", *FEW), reconnect=None))
                check_text([event.data for event in events], *FEW)

    async def http_cancel(self) -> None:
        rt, texts = self.rt, []
        stream = self._lasting_http["cancel"].events(self._url("http", *FEW) + "&hang=1")
        with rt.interrupted(soon(), lambda: stream.close()):
            async with rt.enter(stream):
                async for event in rt.iterate(stream):
                    texts.append(event.data)
        check_text(texts, *FEW, whole=False)

    async def http_cut(self) -> None:
        async with self._http() as client:
            events = await self._read(client.events(self._url("cut http", *FEW), reconnect=QUICK))
        check_text([event.data for event in events], *FEW)

    async def http_slow_reader(self) -> None:
        stream = self._lasting_http["slow"].events(self._url("http", *MANY), reconnect=None)
        check_text([event.data for event in await self._read(stream, slowly=True)], *MANY)

    async def acp_churn(self) -> None:
        rt = self.rt
        async with self._acp() as fresh:
            for client in fresh, self._lasting_acp:
                session, texts = await rt(client.new_session()), []
                turn = session.stream("{} {} ask".format(*FEW), permissions=True)
                async for item in rt.iterate(turn):
                    if isinstance(item, acp.RequestPermissionRequest):
                        await rt(turn.answer(item, True))
                    elif isinstance(item, acp.AgentMessageChunk):
                        texts.append(item.text)
                check_text(texts, *FEW)
                check(turn.result.stop_reason, "end_turn")
                await rt.close(session)

    async def acp_cancel(self) -> None:
        rt, session, texts = self.rt, self._lasting_session, []
        async with rt.enter(session.stream("{} {} hang".format(*FEW))) as turn:
            async for update in rt.iterate(turn):
                texts.append(update.text)
                if len(texts) == 1:
                    await rt(session.cancel())
        check_text(texts, *FEW, whole=False)
        check(turn.result.stop_reason, "cancelled")
        session = await rt(self._lasting_acp.new_session())
        with contextlib.suppress(TimeoutError), rt.interrupted(soon(), bool):
            await self._read(session.stream("{} {} hang".format(*FEW), timeout=soon()))
            check("an end", "an interruption")
        await rt.close(session)

    async def acp_slow_reader(self) -> None:
        session = await self.rt(self._lasting_acp.new_session())
        updates = await self._read(session.stream("{} {}".format(*MANY)), slowly=True)
        check_text([update.text for update in updates], *MANY)
        await self.rt.close(session)

    async def acp_killed_child(self) -> None:
        rt, seen, halves = self.rt, 0, []
        try:
            async with rt.enter(
                rt.module(".acp").Client(VICTIM, on_problem=halves.append)
            ) as client:
                async for _ in rt.iterate((await rt(client.new_session())).stream("work")):
                    if (seen := seen + 1) == 3:
                        os.kill(client.transport.pid, signal.SIGKILL)
            check("an end", "a death")
        except ConnectionClosed as error:
            check((error.returncode, error.stderr, seen, len(halves)), (-9, "last words", 3, 1))

    async def a2a_churn(self) -> None:
        rt = self.rt
        async with self._http() as http:
            dialect = random.choice(["JSONRPC", "HTTP+JSON"]), random.choice(["1.0", "0.3"])
            fresh = self._a2a(http, binding=dialect[0], version=dialect[1])
            for client in fresh, self._lasting_a2a["churn"]:
                task = await rt(client.send("0 0 ask"))
                check(task.state, a2a.TaskState.INPUT_REQUIRED)
                stream = client.stream("{} {}".format(*FEW), task_id=task.id)
                check_text([event.text for event in await self._read(stream)], *FEW)
                check(stream.state, a2a.TaskState.COMPLETED)

    async def a2a_cancel(self) -> None:
        rt, client = self.rt, self._lasting_a2a["cancel"]
        task = await rt(client.send("{} {} hang".format(*FEW), wait=False))
        stream = client.subscribe(task.id)
        with rt.interrupted(soon(), lambda: stream.close()):
            await self._read(stream)
        check((await rt(client.cancel_task(task.id))).state, a2a.TaskState.CANCELED)

    async def a2a_cut(self) -> None:
        async with self._http() as http:
            client = self._a2a(http, "cut a2a", reconnect=QUICK)
            events = await self._read(client.stream("{} {}".format(*FEW)))
        check_text([event.text for event in events], *FEW)

    async def a2a_slow_reader(self) -> None:
        stream = self._lasting_a2a["slow"].stream("{} {}".format(*MANY))
        check_text([event.text for event in await self._read(stream, slowly=True)], *MANY)

    async def all_killed_client(self) -> None:
        """A client dies in the middle of a stream from each server."""
        rt, ports = self.rt, [str(self.ports[name]) for name in ("rpc", "http", "acp", "a2a")]
        async with rt.enter(rt.api.spawn([*VICTIM, *ports])) as child:
            check(await rt(child.receive()) or child.stderr, b"ready")
            await rt.sleep(soon())
            child.kill()
            check(await rt(child.wait()), -9)
