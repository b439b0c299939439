"""Named A2A agents, from the user's TOML file."""

from __future__ import annotations

import netrc
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sansio import LocalProtocolError
from sansio.a2a import APIKey, Basic, Bearer, ClientCredentials, Credentials, DownloadPolicy, Secret
from sansio.a2a.flows import AgentOptions
from sansio.http import Backoff, Headers, Request

from .._os.card_cache import DiskCardCache
from .._os.command import locate, split
from ._config import ProfileError, check, config_path, mistake, wanted

_COMMAND_TIMEOUT = 120  # It may be asking for a passphrase.
_BACKOFF: dict[str, Any] = {"initial": float, "maximum": float, "jitter": float, "max_tries": int}
_KEYS: dict[str, Any] = {
    "url": str,
    "card_url": str,
    "use_card": bool,
    "card_keys": str,
    "card_ttl": float,
    "binding": {"jsonrpc", "rest"},
    "version": {"1.0", "0.3"},
    "headers": dict,
    "extensions": list,
    "trusted_origins": list,
    "idle_timeout": float,
    "double_base64": bool,
    "auth": {
        "type": {"bearer", "basic", "api-key", "oauth2"},
        "env": str,
        "netrc": bool,
        "command": (list, str),
        "username": str,
        "client_id": str,
        "token_url": str,
        "scopes": list,
        "params": dict,
        "name": str,
        "location": {"header", "query", "cookie"},
    },
    "reconnect": (_BACKOFF | {"growth": {"exponential", "linear"}}, bool),
    "download": {"hosts": list, "max_size": int},
}
# The keys of `auth` that go with only one of its types.
_OWNERS = {"username": "basic", "name": "api-key", "location": "api-key"}
_OWNERS |= dict.fromkeys(("client_id", "token_url", "scopes", "params"), "oauth2")


class Profile:
    """A checked profile. Its secret is looked for only by `credentials`."""

    def __init__(self, name: str, table: Any) -> None:
        self._key = f"profiles.{name}"
        check(self._key, table, _KEYS)
        if "url" not in table:
            raise self._mistake("url", "it is missing")
        self.url: str = table["url"]
        self._auth: dict[str, Any] = table.get("auth", {})
        options = {k: v for k, v in table.items() if k in AgentOptions.__annotations__}
        if "card_keys" in table:
            options["card_keys"] = config_path().parent / os.path.expanduser(table["card_keys"])
        for key in ("url", "card_url"):
            with self._reading(key):
                Request(table.get(key, self.url))
        with self._reading("trusted_origins"):
            for origin in table.get("trusted_origins", ()):
                Request(origin)
        for header, value in table.get("headers", {}).items():
            with self._reading(f"headers.{header.partition(':')[0]}"):
                Headers({header: value})
        with self._reading("extensions"):
            Headers({"A2A-Extensions": "".join(table.get("extensions", ()))})
        if table.get("idle_timeout") == 0:
            raise self._mistake("idle_timeout", "expected a number above 0")
        if (reconnect := options.pop("reconnect", True)) is not True:
            options["reconnect"] = None if reconnect is False else Backoff(**reconnect)
        if "download" in table:
            with self._reading("download.hosts"):
                options["downloads"] = DownloadPolicy(**{"hosts": ()} | table["download"])
        if "card_ttl" in table:
            options["cache"] = DiskCardCache(ttl=table["card_ttl"])
        self.options: Any = options
        self._source = self._check_auth() if "auth" in table else ""

    def _mistake(self, key: str, problem: object) -> ProfileError:
        return mistake(f"{self._key}.{key}", problem)

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        try:
            yield
        except (LocalProtocolError, ValueError) as error:
            raise self._mistake(key, error) from None

    def _check_auth(self) -> str:
        auth = self._auth
        sources = [source for source in ("env", "netrc", "command") if auth.get(source)]
        if len(sources) != 1:
            raise self._mistake("auth", "expected exactly one of env, netrc and command")
        if "type" not in auth:
            raise self._mistake("auth.type", f"it is missing; use {wanted(_KEYS['auth']['type'])}")
        needed = {"client_id", "token_url"} | (set() if auth.get("netrc") else {"username"})
        for key, owner in _OWNERS.items():
            if key in auth and auth["type"] != owner:
                raise self._mistake(f"auth.{key}", f'it goes only with type = "{owner}"')
            if key not in auth and auth["type"] == owner and key in needed:
                raise self._mistake(f"auth.{key}", "it is missing")
        if "name" in auth and auth.get("location", "header") == "header":
            with self._reading("auth.name"):
                Headers({auth["name"]: ""})
        return sources[0]

    def describe_auth(self) -> str:
        source = f"${self._auth['env']}" if self._source == "env" else self._source
        return source and f"{self._auth['type']} from {source}"

    def credentials(self) -> Credentials | None:
        if not self._source:
            return None
        auth, username = self._auth, self._auth.get("username", "")
        secret: Secret
        if self._source == "netrc":
            with self._reading("auth.token_url"):
                login, secret = self._from_netrc()
            username = username or login
        elif self._source == "command":
            secret = self._from_command()
        elif not (secret := os.environ.get(auth["env"], "")):
            raise self._mistake("auth.env", f"the variable {auth['env']} is not set")
        if auth["type"] == "basic":
            with self._reading("auth.username"):
                return Basic(username, secret, cache=True)
        if isinstance(secret, str) and len(secret.strip().splitlines()) != 1:
            raise self._mistake(f"auth.{self._source}", "the secret is not one line of text")
        if auth["type"] == "oauth2":
            options = {key: auth[key] for key in ("token_url", "scopes", "params") if key in auth}
            with self._reading("auth.token_url"):
                return ClientCredentials(auth["client_id"], secret, **options)
        if auth["type"] == "bearer":
            return Bearer(secret, cache=True)
        location = auth.get("location", "header")
        return APIKey(secret, name=auth.get("name"), location=location, cache=True)

    def _from_netrc(self) -> tuple[str, str]:
        host = Request(self._auth.get("token_url", self.url)).host
        try:
            # Its "default" entry is not used: that would go to any agent at all.
            entry = netrc.netrc(os.environ.get("NETRC")).hosts.get(host)
        except OSError as error:
            problem = f"cannot read {error.filename}: {error.strerror}"
        except netrc.NetrcParseError as error:
            where = f" at line {error.lineno}" if error.lineno else ", or others may read it"
            problem = f"the .netrc file is malformed{where}"
        else:
            if entry and entry[2]:
                return entry[0], entry[2]
            problem = f"the .netrc file has no password for machine {host}"
        raise self._mistake("auth.netrc", problem)

    def _from_command(self) -> Callable[[], str]:
        argv = self._auth["command"]
        if isinstance(argv, str):
            with self._reading("auth.command"):
                argv = split(argv) or [argv]
        program = os.path.expanduser(argv[0])

        def run() -> str:
            try:
                done = subprocess.run(
                    locate([program, *argv[1:]], None, os.environ),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    timeout=_COMMAND_TIMEOUT,
                )
            except OSError as error:
                problem = f"cannot run {program}: {error.strerror}"
            except subprocess.TimeoutExpired:
                problem = f"{program} took over {_COMMAND_TIMEOUT} s"
            else:
                lines = done.stdout.strip().splitlines()
                if lines and not done.returncode:
                    return os.fsdecode(lines[0])
                ended = f"exited with status {done.returncode}"
                problem = f"{program} {ended if done.returncode else 'printed nothing'}"
            raise self._mistake("auth.command", problem)

        return run
