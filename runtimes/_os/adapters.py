"""What an ACP adapter gets from the system: its child's environment, and files."""

from __future__ import annotations

import contextlib
import glob
import os
import stat
from collections.abc import Mapping
from fnmatch import fnmatchcase

from sansio import acp

from .command import environment

# What programs need in order to run at all. No credential is among them.
_BASELINE = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TEMP", "TMP", "XDG_*"),
    *("LANG", "LANGUAGE", "LC_*", "TZ"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("SYSTEMROOT", "COMSPEC", "PATHEXT", "USERPROFILE", "APPDATA", "LOCALAPPDATA"),
    *("SYSTEMDRIVE", "WINDIR", "PROGRAMFILES*", "PROGRAMDATA", "PROCESSOR_ARCHITECTURE"),
    *("HOMEDRIVE", "HOMEPATH", "USERNAME"),
)


def child_environment(
    adapter: acp.Adapter | None, env: Mapping[str, str | None] | None, inherit: bool
) -> dict[str, str]:
    """The baseline, the adapter's defaults, its own values, and the caller's. Later ones win."""
    wanted = (*_BASELINE, *(adapter.pass_env if adapter else ()))
    layers: dict[str, str | None] = {
        name: value
        for name, value in os.environ.items()
        if inherit or any(fnmatchcase(name, pattern) for pattern in wanted)
    }
    layers["TERM"] = "dumb"
    if os.name == "nt":  # Adapters speak UTF-8, and there Python's pipes by default do not.
        layers["PYTHONIOENCODING"] = "utf-8"
    for layer in (*((adapter.default_env, adapter.env) if adapter else ()), env or {}):
        environment(layer, False)  # A bad value is an error even where a later one hides it.
        layers.update(layer)
    return environment(layers, False)


def read_files(order: acp.ReadFiles) -> list[acp.File]:
    found, files = [], []
    with contextlib.suppress(ValueError):  # No path holds a NUL.
        for path in glob.iglob(order.pattern, include_hidden=True):
            with contextlib.suppress(OSError):
                if stat.S_ISREG((status := os.stat(path)).st_mode) and os.access(path, os.R_OK):
                    found.append((status.st_mtime, path, status.st_size))
    for modified, path, size in sorted(found, reverse=True)[order.skip :][: order.count]:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            files.append(acp.File(path, modified, size, file.read(min(size, order.max_bytes))))
    return files
