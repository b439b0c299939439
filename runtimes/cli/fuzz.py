"""`sansio fuzz`: search for bytes that make a function raise, crash or hang."""

from __future__ import annotations

import argparse
import faulthandler
import hashlib
import importlib.util
import inspect
import pkgutil
import re
import shlex
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from ..testing import FuzzTarget
from . import _fuzz_hints
from ._capture import DECODERS
from ._output import CommandError, UsageError, note, write_text
from ._serving import unwinding_signals

# The lines that libFuzzer and atheris print when all is well.
_ROUTINE = re.compile(
    r'INFO: |#\d+\t|Dictionary: |Done \d+ runs|#{6} |".*" # Uses: |MS: |artifact_prefix='
    r'|WARNING: Failed to find function "__sanitizer'
)
_TOTALS = re.compile(r"#(\d+)\tDONE +(?:cov: (\d+))?")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s TARGET [options] [SEED_FILE ...]"
    parser.add_argument(
        "target",
        metavar="TARGET",
        help=f"MODULE:FUNCTION, which takes bytes; or one of {', '.join(DECODERS)}",
    )
    # With nargs="*", older Pythons take the seeds as absent when an option comes before them.
    parser.add_argument(
        "seeds",
        nargs="+",
        type=Path,
        default=[],
        metavar="SEED_FILE",
        help="a valid input to start from, or a folder of them",
    ).required = False
    add = parser.add_argument
    add("--seconds", type=int, default=60, metavar="N", help="how long to search (default: 60)")
    add(
        "--timeout",
        type=int,
        default=10,
        metavar="SECONDS",
        help="an input that takes longer counts as a failure (default: 10)",
    )
    add("--replay", type=Path, metavar="FILE", help="call the target once with this file's bytes")
    add("--corpus", type=Path, metavar="DIR", help="keep useful inputs here, for the next search")
    add("--output", type=Path, metavar="DIR", help="save a failing input here (default: .)")
    add(
        "--instrument",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="follow the branches of this package too; may be repeated",
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    if min(args.seconds, args.timeout) < 1:
        raise UsageError("--seconds and --timeout must be at least 1")
    name = args.target
    if (decoder := name.replace("_", "-")) in DECODERS:
        name = f"{__package__}._fuzz_decoders:{decoder.replace('-', '_')}"
    sys.path.insert(0, str(Path.cwd()))  # As `python -m` does.
    loaded = set(sys.modules)
    target = _load(name)
    if args.replay:
        return _replay(target, _read(args.replay), args.timeout)
    if not importlib.util.find_spec("atheris"):
        raise UsageError("fuzzing needs atheris: pip install 'sansio[fuzz]'")
    module = sys.modules[name.partition(":")[0]]
    packages = _fuzz_hints.packages(module, loaded) | set(args.instrument)
    words = target.words or _fuzz_hints.words(module, packages)
    with unwinding_signals(), tempfile.TemporaryDirectory(prefix="sansio-fuzz-") as temporary:
        folder = Path(temporary)
        escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in (b"\n", *words) if word)
        (folder / "words").write_text("".join(f'"{word}"\n' for word in escaped), "ascii")
        corpus, output = args.corpus or folder / "corpus", args.output or Path()
        for each in corpus, output, folder / "seeds":
            each.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate([*target.seeds, *map(_read, _files(args.seeds))]):
            (folder / "seeds" / str(number)).write_bytes(seed)
        flags = [
            f"-max_total_time={args.seconds}",
            f"-timeout={args.timeout}",
            f"-max_len={target.max_size or 0}",
            "-len_control=20",
            f"-dict={folder / 'words'}",
            f"-exact_artifact_path={folder / 'failure'}",
            f"-report_slow_units={args.timeout + 1}",  # It would save a slow input as a failure.
        ]
        status, totals = _search(name, packages, [*flags, corpus.resolve(), folder / "seeds"])
        if (folder / "failure").exists():
            return _save(args.target, (folder / "failure").read_bytes(), output)
    if status or not totals:
        raise CommandError(f"the fuzzer stopped with status {status}, and saved no input")
    write_text(f"No failure in {int(totals[1]):,} runs, which took {totals[2] or 0} branches.\n")
    return 0


def _load(name: str) -> FuzzTarget:
    if not re.fullmatch(r"[\w.]+:[\w.]+", name):
        raise UsageError(f"{name!r} is neither MODULE:FUNCTION nor one of {', '.join(DECODERS)}")
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:
        raise UsageError(f"cannot load {name}: {type(error).__name__}: {error}") from None
    target = found if isinstance(found, FuzzTarget) else FuzzTarget(found)
    lazy = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if any(test(target.function) for test in lazy):
        raise UsageError(f"a call to {name} does not run its body; wrap it in a plain function")
    try:
        inspect.signature(target.function).bind(b"")
    except TypeError as error:
        raise UsageError(f"{name} must be a function of one argument: {error}") from None
    except ValueError:
        pass  # It is written in C, and has no signature.
    return target


def _files(paths: list[Path]) -> list[Path]:
    groups = (filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path] for path in paths)
    return [file for group in groups for file in group]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _search(
    name: str, packages: set[str], flags: list[str | Path]
) -> tuple[int, re.Match[str] | None]:
    """Run libFuzzer in a child, since it ends its process. Return the status and the totals."""
    script = Path(__file__).with_name("_fuzz_worker.py")
    command = [sys.executable, "-P", script, name, ",".join(packages), *flags]
    totals = None
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as worker:
        assert worker.stdout
        try:
            for line in worker.stdout:
                totals = _TOTALS.search(line) or totals
                if not _ROUTINE.match(line):
                    note(line.rstrip("\n"))
        except BaseException:
            worker.kill()
            raise
    return worker.returncode, totals


def _save(name: str, data: bytes, output: Path) -> int:
    path = output / f"crash-{hashlib.sha256(data).hexdigest()[:16]}"
    path.write_bytes(data)
    replay = shlex.join(["sansio", "fuzz", name, "--replay", str(path)])
    write_text(f"The failing input is saved as {path}. To see it fail again:\n  {replay}\n")
    return 1


def _replay(target: FuzzTarget, data: bytes, timeout: int) -> int:
    faulthandler.dump_traceback_later(timeout, exit=True)
    try:
        target.function(data)
    except (Exception, SystemExit):
        note(traceback.format_exc().rstrip())
        return 1
    finally:
        faulthandler.cancel_dump_traceback_later()
    write_text("No failure.\n")
    return 0
