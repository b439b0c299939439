"""The options of every command that drives an ACP agent, and the client that they describe."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from typing import Any

from sansio import acp

from ..blocking.acp import Client, LocalFiles, LocalTerminals, Session, asking_variables
from ._acp_mcp import add_mcp_arguments, mcp_servers
from ._acp_options import add_name_arguments, add_setting_arguments, launch_of, seconds
from ._http import add_http_arguments, http_headers, refuse_http_arguments, tls_context
from ._output import UsageError, note
from ._traffic import add_traffic_arguments


def add_agent_arguments(parser: argparse.ArgumentParser) -> None:
    """Add all that `AgentChoice` reads. The first is the positional AGENT, which is optional."""
    add_name_arguments(parser)
    add = parser.add_argument
    add("--url", help="reach the agent at an http://, https://, ws:// or wss:// URL")
    add("--auth", metavar="METHOD", help="authenticate first, by one of the agent's methods")
    add("--cwd", default=".", metavar="DIR", help="the session's working directory")
    add("--session", metavar="ID", help="continue this session")
    add_setting_arguments(parser)
    add("--files", choices=("read", "write"), help="let the agent use the files under --cwd")
    add("--terminals", action="store_true", help="let the agent run commands through us")
    add_mcp_arguments(parser)
    add(
        "--startup-timeout",
        type=seconds,
        metavar="SECONDS",
        help="how long the agent may take to answer initialize (30, or 300 if it is downloaded)",
    )
    add_http_arguments(parser)
    add_traffic_arguments(parser)


class AgentChoice:
    """The agent that the arguments name, and the settings of its sessions.

    Make it before taking over the terminal, since it may ask for leave to download the agent.
    With `ask`, a known agent is made to ask before it acts, and `warn` is told if it may not.
    A choice that is added to `settings` holds in every session that is opened after it.
    """

    def __init__(
        self, args: argparse.Namespace, *, ask: bool = True, warn: Callable[[str], object] = note
    ) -> None:
        self._args, self.warn, self._warned = args, warn, ""
        self._mcp_servers = mcp_servers(args)
        self.launch = launch = launch_of(args)
        self._options: dict[str, Any] = {"info": acp.Implementation("sansio", "1.0.0")}
        if launch.url:
            self._options |= {"headers": http_headers(args), "tls": tls_context(args)}
        else:
            refuse_http_arguments(args)
            if not os.path.isdir(args.cwd):
                raise UsageError(f"--cwd {args.cwd} is not a directory")
            try:
                asking = asking_variables(args.cwd, launch.env) if ask else {}
            except ValueError as error:
                raise UsageError(str(error)) from None
            self._options["env"] = {**launch.env, **asking}
        self.settings = acp.SessionSettings(launch.choices, ask=ask, environment_set=not launch.url)

    def client(
        self, *, on_terminal_output: Callable[[str, str], object] | None = None, **options: Any
    ) -> Client:
        """Return a client that is not yet open. `options` are those of `Client`."""
        args, launch = self._args, self.launch
        if limit := args.startup_timeout or (launch.downloads and 300):
            options["startup_timeout"] = limit
        booleans = acp.ConfigOptionCapabilities(boolean=acp.Supported())
        session = acp.ClientSessionCapabilities(config_options=booleans)
        return Client(
            launch.url or launch.command,
            files=LocalFiles(read_only=args.files == "read") if args.files else None,
            terminals=LocalTerminals(on_output=on_terminal_output) if args.terminals else None,
            **{"capabilities": acp.ClientCapabilities(session=session), **self._options, **options},
        )

    def log_in(self, client: Client, timeout: float | None = None) -> None:
        """Authenticate, if the arguments or the profile name a method. Do it once for a client."""
        if method := self._args.auth or self.launch.auth:
            client.call(acp.AuthenticateRequest(method), timeout=timeout)

    def open_session(
        self, client: Client, session_id: str | None, *, replay: bool = False
    ) -> Session:
        """Create a session or continue one, and apply the settings, or raise `acp.SettingError`.

        With `replay`, an agent that can load the session does, so `take_updates` has its history.
        """
        cwd, able = self._args.cwd, client.agent.agent_capabilities
        options: Any = {"mcp_servers": self._mcp_servers, "meta": self.settings.meta(client.agent)}
        if session_id is None:
            session = client.new_session(cwd, **options)
        elif able.session_capabilities.resume and not (replay and able.load_session):
            session = client.resume_session(session_id, cwd, **options)
        else:
            session = client.load_session(session_id, cwd, **options)
        session.configure(self.settings)
        is_folder = None if self.launch.url else os.path.isdir
        warning = self.settings.warning(client.agent, session.state, is_folder)
        if warning and warning != self._warned:
            self._warned = warning
            self.warn(f"warning: {warning}")
        return session
