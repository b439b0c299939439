"""Run a case under its memory cap: `python -m tests.limits NAME [MIB]`."""

import faulthandler
import gc
import inspect
import json
import os
import re
import sys
import tempfile
import threading
from pathlib import Path

import anyio

from benchmarks.soak.gauges import use_one_arena
from tests.harness import Runtime

from . import agents, apps, core, http, peers  # noqa: F401  They add the cases.
from .support import CASES, MIB


def status(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def main(name, mib=None):
    import resource

    function, budget, runtimes = CASES[name]
    faulthandler.enable()
    faulthandler.dump_traceback_later(100, exit=True)
    # Or each thread gets an arena of its own, whose free pages count against the cap.
    use_one_arena()
    threading.stack_size(256 * 1024)  # Stacks count against the cap.
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    resident, cap = status("VmRSS"), status("VmData") + int(mib or budget) * MIB
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    if inspect.iscoroutinefunction(function):
        for runtime in map(Runtime, runtimes):
            print(runtime.name, file=sys.stderr)
            runtime.run(function, runtime)
            gc.collect()  # A closed connection has cycles, which the next must not pay for.
    else:
        function()
    print(f"{name} took {(status('VmHWM') - resident) // MIB} of {budget} MiB")


def serve():
    """Fork for each line of input, and answer with the status and the output."""
    for backend in "asyncio", "trio":
        anyio.run(anyio.sleep, 0, backend=backend)  # Imported once, for all the forks.
    for line in sys.stdin:
        with tempfile.TemporaryFile("w+") as output:
            if not (pid := os.fork()):
                for descriptor in 1, 2:
                    os.dup2(output.fileno(), descriptor)
                return main(*line.split())
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            output.seek(0)
            print(json.dumps([status, output.read()]), flush=True)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else serve()
