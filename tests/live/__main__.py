"""Install the real agents, and run the live tests where there is no network but loopback.

    python -m tests.live [--install NAME,...] [PYTEST ARGUMENTS]
    python -m tests.live --shell          # To try the agents by hand.

Real agents phone home, so nothing here starts one outside the sandbox. It needs Linux on x86-64,
`unshare`, `ip` and `micromamba`. The agents go into `.cache/live`, or into $SANSIO_LIVE_CACHE.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from . import agents, model

ROOT = Path(__file__).parents[2]


def enter_sandbox():
    """Run this command again in a new network namespace, with none of the user's variables."""
    env = {
        "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
        "TERM": os.environ.get("TERM", "dumb"),
        "LANG": "C.UTF-8",
        "SANSIO_LIVE": "1",
        "SANSIO_LIVE_CACHE": str(agents.CACHE),
    }
    env |= {name: os.environ[name] for name in ["SANSIO_RECORD"] if name in os.environ}
    user = ["--map-root-user"] if os.geteuid() else []
    inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, "-m", __package__]
    return subprocess.call(["unshare", "--net", *user, *inside, *sys.argv[1:]], env=env, cwd=ROOT)


def shell(home):
    """A shell in an empty folder, in which each agent is a command of its name."""
    for folder in ("bin", "work"):
        (home / folder).mkdir()
    with model.serve() as url:
        env = {**os.environ, "HOME": str(home)}
        for name in filter(agents.is_installed, agents.NPM):
            argv, variables = agents.prepare(name, home, url)
            env |= variables
            (home / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
            (home / "bin" / name).chmod(0o755)
        env["PATH"] = f"{home / 'bin'}:{env['PATH']}"
        print("Agents:", *os.listdir(home / "bin"), "\n\n" + model.__doc__, flush=True)
        return subprocess.call(["bash", "--norc"], env=env, cwd=home / "work")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--install", metavar="NAME,...", help="install only these, or '' for none")
    parser.add_argument("--shell", action="store_true", help="open a shell instead of testing")
    args, rest = parser.parse_known_args()
    if "SANSIO_LIVE" not in os.environ:
        names = [*agents.NPM, *agents.PYPI] if args.install is None else args.install.split(",")
        for name in filter(None, names):
            agents.install(name)
        return enter_sandbox()
    agents.require_sandbox()
    with tempfile.TemporaryDirectory() as home:
        if args.shell:
            return shell(Path(home))
        paths = [] if any(each.startswith("tests/") for each in rest) else ["tests/live"]
        command = [sys.executable, "-m", "pytest", "-n0", "--timeout=300", *paths, *rest]
        return subprocess.call(command, env={**os.environ, "HOME": home})


sys.exit(main())
