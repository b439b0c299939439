"""Finding an ACP agent by its name: in the user's profiles, or else in the registry."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import stat
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sansio import acp
from sansio.http import HTTPError

from .._os.folders import user_folder
from ..blocking.http import Client, Guard
from ._acp_options import Launch
from ._acp_registry import read_registry, this_platform
from ._config import ProfileError, check, config_path, mistake, read_profiles
from ._output import CommandError, UsageError, harmless, note

_KEYS = {
    "command": list,
    "url": str,
    "env": dict,
    "auth": str,
    "mode": str,
    "model": str,
    "config": dict,
}
_MAX_ARCHIVE_BYTES = 1024**3


def look_up(name: str, registry: str | None, agreed: bool) -> Launch:
    """Return how to start an agent. Unless `agreed`, the user is asked before a download."""
    try:
        profiles = read_profiles("agents")
        if name in profiles:
            return _of_profile(f"agents.{name}", profiles[name])
    except ProfileError as error:
        raise UsageError(str(error)) from None
    agents = read_registry(registry or acp.REGISTRY_URL, f"no profile is called {name!r}; ")
    found = agents.search(name)
    if not found or found[0].id != name:
        similar = ", ".join([*profiles, *(each.id for each in found[:5])])
        raise UsageError(
            f"no agent is called {name!r}, in the registry or as [agents.NAME] in {config_path()}"
            + (similar and f"; there are: {similar}")
            + "".join(f"\nskipped {reason}" for reason in agents.skipped[:5])
        )
    try:
        return _of_registry(found[0], agreed)
    except LookupError as error:
        raise CommandError(str(error)) from None


def _of_profile(key: str, table: Any) -> Launch:
    check(key, table, _KEYS)
    if bool(table.get("command")) == bool(table.get("url")):
        raise mistake(key, "expected exactly one of command and url")
    command = table.get("command", [])
    return Launch(
        command=[*map(os.path.expanduser, command[:1]), *command[1:]],
        url=table.get("url", ""),
        env=table.get("env", {}),
        auth=table.get("auth", ""),
        choices=table.get("config", {}) | {k: table[k] for k in ("mode", "model") if k in table},
    )


def _of_registry(agent: acp.RegistryAgent, agreed: bool) -> Launch:
    """A folder in the cache records the leave to use this very entry, and holds its binary."""
    ways, platform = agent.distribution, this_platform()
    key = hashlib.sha256(repr((ways.to_json(), agent.version, platform)).encode()).hexdigest()[:24]
    folder = user_folder("XDG_CACHE_HOME", "LOCALAPPDATA", ".cache") / "agents" / key
    binary = None if ways.npx or ways.uvx else (ways.binary or {}).get(platform)
    command = agent.command(platform=platform, unpacked=folder if binary else None)
    if not folder.exists():
        settings = [f"{name}={value}" for name, value in command.env.items()]
        source = f"from {binary.archive}" if binary else f"by {command.argv[0]}"
        source += ", with no checksum to check" if binary and not binary.sha256 else ""
        line = shlex.join([*settings, *command.argv])
        what = f"{agent.id} {agent.version} is to be downloaded {source}, and run as: {line}"
        note(what) if agreed else _ask(what)
        folder.parent.mkdir(parents=True, exist_ok=True)
        if binary:
            _install(binary, folder, Path(command.argv[0]).relative_to(folder))
        folder.mkdir(exist_ok=True)
    return Launch(command=command.argv, env=command.env, downloads=not binary)


def _ask(what: str) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise UsageError(f"{what}\nThere is no terminal to ask on; add --yes to allow it")
    print(harmless(f"{what}\nGo ahead? [y/N] "), end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandError("nothing was downloaded")


def _install(binary: acp.BinaryDistribution, folder: Path, program: Path) -> None:
    where = urlsplit(binary.archive)
    if not (binary.sha256 or where.scheme == "https" or Guard.is_loopback(where.hostname or "")):
        raise CommandError(f"{binary.archive} has neither https nor a checksum to vouch for it")
    try:
        with Client() as client:
            data = client.fetch(binary.archive, max_size=_MAX_ARCHIVE_BYTES).body
        if binary.sha256 and hashlib.sha256(data).hexdigest() != binary.sha256.lower():
            raise CommandError(f"{binary.archive} does not have the registry's checksum")
        # Beside its place, and then moved there, so that half an agent is never run.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            archive, unpacked = Path(scratch, "archive"), Path(scratch, "unpacked")
            archive.write_bytes(data)
            if where.path.endswith(".zip"):
                _unzip(archive, unpacked)
            elif tarfile.is_tarfile(archive):
                shutil.unpack_archive(archive, unpacked, "tar", filter="data")
            else:  # It is the program itself.
                (unpacked / program).parent.mkdir(parents=True)
                archive.rename(unpacked / program)
            (unpacked / program).chmod(0o755)
            unpacked.rename(folder)
    except (HTTPError, OSError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise CommandError(f"cannot install {binary.archive}: {error}") from None


def _unzip(archive: Path, folder: Path) -> None:
    """`zipfile` drops the files' modes, without which an agent cannot run its helper programs."""
    with zipfile.ZipFile(archive) as members:
        for member in members.infolist():
            path = members.extract(member, folder)
            if member.external_attr >> 16 & stat.S_IXUSR:
                os.chmod(path, 0o755)
