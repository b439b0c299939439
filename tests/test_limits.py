"""Each documented limit, just below it and just past it, in a process whose memory is capped.

The cases are in tests/limits/. They use the default value unless a comment says why not.
`python -m tests.limits NAME` runs one, and prints its peak memory.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

if sys.platform != "linux":
    pytest.skip("the cap needs Linux", allow_module_level=True)

from tests.limits.__main__ import CASES


@pytest.fixture(scope="module")
def run():
    """Run a case in a fork of one process, which spares each the imports."""

    def run(*args):
        print(*args, file=parent.stdin, flush=True)
        return json.loads(parent.stdout.readline())

    command, pipe = [sys.executable, "-m", "tests.limits"], subprocess.PIPE
    root = Path(__file__).parents[1]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=root) as parent:
        yield run


@pytest.mark.parametrize("name", CASES)
def test_limit(run, name):
    status, output = run(name)
    assert status == 0, output


def test_the_cap_holds(run):
    status, output = run("frame_size", 50)
    assert status == 1
    assert "MemoryError" in output
