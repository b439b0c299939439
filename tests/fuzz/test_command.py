"""`sansio fuzz`, as a user runs it on code of their own."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

needs_atheris = pytest.mark.skipif(not find_spec("atheris"), reason="needs the fuzz extra")
HARNESS = "from parser_of_mine.frames import parse\n\ndef target(data):\n    parse(data)\n"


@pytest.fixture
def fuzz(tmp_path):
    def run(*arguments, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        command = [sys.executable, "-P", "-m", "sansio.runtimes.cli", "fuzz", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@needs_atheris
@pytest.mark.parametrize(
    "guard",
    [
        r"data[:4] == b'\x89QX\x07'",
        r"data.startswith(b'\x89QX\x07')",
        "int.from_bytes(data[:4], 'little') == 0x07585189",
        "len(data) > 3 and data[0] == 137 and data[1] == 81 and data[2] == 88 and data[3] == 7",
    ],
)
def test_a_fault_behind_four_magic_bytes_is_found_saved_and_replayed(fuzz, tmp_path, guard):
    (tmp_path / "parser_of_mine").mkdir()
    (tmp_path / "parser_of_mine/__init__.py").touch()
    source = f"def parse(data):\n    if {guard}:\n        raise KeyError('planted')\n"
    (tmp_path / "parser_of_mine/frames.py").write_text(source)
    found = fuzz("harness:target", "--seconds", "30", harness=HARNESS)
    assert found.returncode == 1 and "KeyError: 'planted'" in found.stderr
    [saved] = tmp_path.glob("crash-*")
    assert saved.read_bytes().startswith(b"\x89QX\x07")
    again = fuzz(*found.stdout.splitlines()[-1].split()[2:])
    assert again.returncode == 1 and "KeyError: 'planted'" in again.stderr
    (tmp_path / "parser_of_mine/frames.py").write_text("def parse(data): pass\n")
    assert fuzz("harness:target", "--replay", saved.name).returncode == 0


@needs_atheris
@pytest.mark.parametrize("fault", ["sys.exit(0)", "os.abort()", "time.sleep(60)"])
def test_an_exit_a_crash_and_a_hang_are_failures_and_seeds_are_tried(fuzz, tmp_path, fault):
    (tmp_path / "seed").write_bytes(b"only the seed has this checksum")
    source = "import os, sys, time, zlib\ndef f(data):\n"
    source += f"    if str(zlib.crc32(data)) == str(zlib.crc32(open('seed', 'rb').read())): {fault}"
    assert fuzz("mine:f", "--timeout", "2", "seed", mine=source).returncode == 1
    assert [p.read_bytes() for p in tmp_path.glob("crash-*")] == [(tmp_path / "seed").read_bytes()]


@needs_atheris
@pytest.mark.posix("SIGTERM")
def test_sigterm_ends_the_search_too(tmp_path):
    source = "import os, time\ndef f(data):\n    print(os.getpid(), flush=True)\n    time.sleep(60)"
    (tmp_path / "mine.py").write_text(source)
    command = [sys.executable, "-P", "-m", "sansio.runtimes.cli", "fuzz", "mine:f", "--timeout=99"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as parent:
        worker = int(next(line for line in parent.stderr if line.strip().isdigit()))
        parent.terminate()
    assert parent.returncode == 143
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


@needs_atheris
@pytest.mark.parametrize("decoder", ["sse", "ndjson", "content-length"])
def test_a_shipped_decoder_is_searched_and_nothing_is_left_behind(fuzz, tmp_path, decoder):
    done = fuzz(decoder, "--seconds", "1")
    assert (done.returncode, done.stderr) == (0, "")
    assert int(done.stdout.split()[-2]) > 50 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mine.py"], "neither MODULE:FUNCTION"),
        (["absent:f"], "No module named 'absent'"),
        (["mine:absent"], "no attribute 'absent'"),
        (["mine:waits"], "does not run its body"),
        (["mine:two"], "function of one argument"),
        (["mine:number"], "function of one argument"),
        (["sse", "--replay", "absent"], "cannot read absent"),
        (["sse", "--seconds", "0"], "at least 1"),
    ],
)
def test_a_mistake_is_told_apart_from_a_finding(fuzz, arguments, message):
    done = fuzz(*arguments, mine="async def waits(data): ...\ndef two(a, b): ...\nnumber = 1")
    assert done.returncode == 2 and message in done.stderr
