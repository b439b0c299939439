"""The host that serves a remote A2A agent as a local ACP agent, on asyncio or trio."""

from __future__ import annotations

import logging

import anyio
import anyio.abc

from sansio import ProtocolError, a2a, acp
from sansio.bridges.a2a_to_acp import SessionTranslator
from sansio.http import HTTPError

from ..aio import TrafficLog, Transport
from ..aio.a2a import Client, TaskStream
from ..aio.acp import Agent, AgentContext, Turn

__all__ = ["serve"]

_logger = logging.getLogger("sansio.bridges")

_FAULTS = (a2a.A2AError, HTTPError, ProtocolError, OSError)
_CANCEL_SECONDS = 2  # How long a turn, or the bridge's end, waits for a cancel to cross.
_NAMING_SECONDS = 60  # How long a cancel waits for the agent to name the task.


async def serve(
    client: Client,
    *,
    transport: Transport | None = None,
    max_sessions: int = 1024,
    log: TrafficLog | None = None,
) -> None:
    """Be an ACP agent that passes each prompt on to the A2A agent behind `client`.

    This serves one ACP client until it leaves, on `transport` or else on standard input and output.
    The tasks that still run or wait are then cancelled, since nobody could reach them again. `log`
    records the ACP side.
    """
    failure = None
    async with anyio.create_task_group() as tasks:
        host = _Host(client, tasks)
        agent = Agent(
            host.prompt,
            close_session=host.close_session,
            capabilities=SessionTranslator.CAPABILITIES,
            info=acp.Implementation("sansio-a2a-to-acp", "1.0.0"),
            max_sessions=max_sessions,
            log=log,
        )
        try:
            await agent.serve(transport)
        except Exception as error:  # Kept apart, or it would come out in a group.
            failure = error
        finally:
            host.close()
    if failure:
        raise failure


class _Sending:
    """One message's stream. It can outlast its turn, since a cancel needs the task's id."""

    def __init__(self, stream: TaskStream | None, task_id: str) -> None:
        self.stream, self.task_id = stream, task_id
        self.opened, self.left, self.done = anyio.Event(), anyio.Event(), anyio.Event()
        self.error: Exception | None = None
        self.settled = False
        self.naming = anyio.CancelScope()
        self.scope = anyio.CancelScope(shield=True)

    def leave(self) -> None:
        self.left.set()
        self.naming.deadline = anyio.current_time() + (0 if self.task_id else _NAMING_SECONDS)


class _Host:
    def __init__(self, client: Client, tasks: anyio.abc.TaskGroup) -> None:
        self._client, self._tasks = client, tasks
        self._sessions: dict[str, SessionTranslator] = {}
        self._sendings: set[_Sending] = set()

    async def prompt(self, turn: Turn) -> acp.PromptResponse:
        session = self._sessions.setdefault(turn.session.id, SessionTranslator())
        message = session.begin(turn.request)
        stream = self._client.stream(message)
        sending = self._start(_Sending(stream, message.task_id), session)
        try:
            await sending.opened.wait()
            if sending.error:
                raise sending.error
            async for event in stream:
                for update in session.receive(event):
                    await turn.update(update)
            sending.settled = True
        except _FAULTS as error:
            sending.settled = sending.error is not None  # A question that was not answered stays.
            raise session.fail(error) from None
        finally:
            if not sending.settled:
                session.waiting_task_id = ""
            sending.leave()
            with anyio.move_on_after(_CANCEL_SECONDS, shield=True):
                await sending.done.wait()
        return acp.PromptResponse(session.finish(), meta=session.meta)

    async def close_session(self, request: acp.CloseSessionRequest, _: AgentContext) -> None:
        self._forget(request.session_id)

    def close(self) -> None:
        for session_id in list(self._sessions):
            self._forget(session_id)
        for sending in self._sendings:
            sending.left.set()
            sending.scope.deadline = anyio.current_time() + _CANCEL_SECONDS

    def _forget(self, session_id: str) -> None:
        session = self._sessions.pop(session_id, None)
        if session and session.waiting_task_id:
            self._start(_Sending(None, session.waiting_task_id), session)

    def _start(self, sending: _Sending, session: SessionTranslator) -> _Sending:
        self._sendings.add(sending)
        self._tasks.start_soon(self._keep, sending, session)
        return sending

    async def _keep(self, sending: _Sending, session: SessionTranslator) -> None:
        """Hold the stream open for the turn, and cancel the task if the turn leaves it early."""
        with sending.scope:
            if stream := sending.stream:
                try:
                    with sending.naming:
                        async with stream:
                            sending.task_id = stream.task_id or sending.task_id
                            session.context_id = session.context_id or stream.context_id
                            sending.opened.set()
                            await sending.left.wait()
                except Exception as error:
                    sending.error = error
                    sending.opened.set()
                    await sending.left.wait()
            if sending.task_id and not sending.settled:
                try:
                    await self._client.cancel_task(sending.task_id)
                except a2a.TaskNotCancelableError:
                    pass  # It ended by itself meanwhile.
                except Exception as error:
                    _logger.warning("the task %.80r was not cancelled: %s", sending.task_id, error)
        never_named = sending.naming.cancelled_caught and not sending.task_id
        if sending.scope.cancelled_caught or never_named:
            _logger.warning("the agent did not answer in time, so a task may still be running")
        self._sendings.remove(sending)
        sending.done.set()
