"""An editor made of the official ACP client, and a way to see which children are left."""

import asyncio
import contextlib
import os
import sys
import time
from pathlib import Path

import acp as sdk
import pytest
from acp import schema
from acp.connection import StreamDirection

from tests.acp.support import SANSIO, is_running

HERE = Path(__file__).parent
BRIDGE = [*SANSIO, "bridge"]
TEXT = ' héllo  over\r\nthe \u2028wire 🙂\t\\n"\n\n'

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, sh and signals")


class Children:
    """Runs a command beside a grandchild that ignores SIGTERM, and knows both their pids."""

    def __init__(self, folder):
        self._file = folder / "pids"
        self._file.touch()

    def wrap(self, *argv):
        script = '(trap "" TERM; exec sleep 100) <&- >&- 2>&- & echo $$ $! >> "$0"; exec "$@"'
        return ["sh", "-c", script, *map(str, (self._file, *argv))]

    @property
    def pids(self):
        return [int(pid) for pid in self._file.read_text().split()]

    def left(self):
        """Those that still run, once the signals that they were sent have had time to land."""
        assert self.pids
        deadline = time.monotonic() + 5
        while (alive := list(filter(is_running, self.pids))) and time.monotonic() < deadline:
            time.sleep(0.01)
        return alive


class Editor:
    """`updates` has the JSON of each update since the last prompt began, in wire order."""

    def __init__(self):
        self.updates, self.questions = [], []
        self.choice = "allow_once"  # The kind to pick; None leaves the question open.
        self.changed = asyncio.Event()

    def watch(self, event):
        if event.direction is StreamDirection.INCOMING and "params" in event.message:
            if update := event.message["params"].get("update"):
                schema.SessionNotification.model_validate(event.message["params"])
                self.updates.append(update)
            self.changed.set()

    async def session_update(self, **_):
        pass

    async def request_permission(self, options, tool_call, **_):
        self.questions.append(tool_call)
        self.changed.set()
        if self.choice is None:
            await self.cancelled.wait()
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome())
        [option] = [each for each in options if each.kind == self.choice]
        outcome = schema.AllowedOutcome(option_id=option.option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    def of(self, kind):
        return [each for each in self.updates if each["sessionUpdate"] == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(each["content"].get("text", "") for each in self.of(kind))

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                self.changed.clear()
                await self.changed.wait()

    async def new_session(self, cwd, **options):
        response = await self.agent.new_session(cwd=str(cwd), **{"mcp_servers": [], **options})
        self.session_id = response.session_id
        return response

    def start(self, *prompt):
        self.updates, self.questions, self.cancelled = [], [], asyncio.Event()
        blocks = [
            schema.TextContentBlock(text=each) if isinstance(each, str) else each for each in prompt
        ]
        return asyncio.create_task(self.agent.prompt(session_id=self.session_id, prompt=blocks))

    async def ask(self, *prompt):
        """Return the turn's text and its stop reason."""
        response = await self.start(*prompt)
        return self.text(), response.stop_reason

    async def cancel(self):
        await self.agent.cancel(session_id=self.session_id)
        self.cancelled.set()


@contextlib.asynccontextmanager
async def editor_of(*arguments):
    """Start `sansio bridge ARGUMENTS`, and initialize it."""
    editor = Editor()
    async with sdk.spawn_agent_process(
        editor,
        *BRIDGE,
        *map(str, arguments),
        env=os.environ,
        transport_kwargs={"stderr": None, "shutdown_timeout": 30},
        observers=[editor.watch],
    ) as (editor.agent, editor.process):
        editor.hello = await editor.agent.initialize(protocol_version=1)
        yield editor
