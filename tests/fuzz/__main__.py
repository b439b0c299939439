"""Fuzz the parsers with `sansio fuzz`, then check each target for leaks on the inputs kept."""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from . import MODULES, load
from .support import check_leaks

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache" / "fuzz"
SANITIZED = CACHE / "_speedups.so"


def build_sanitized():
    """Compile the C file, and return the environment in which it loads."""
    if not shutil.which("clang"):
        sys.exit("the sanitized build needs clang; install it, or pass --no-sanitizers")
    flags = "-c -fPIC -g -O1 -fno-omit-frame-pointer -fno-sanitize-recover=all"
    flags += " -fsanitize=address,undefined,fuzzer-no-link"
    include = ["-isystem", sysconfig.get_path("include")]
    source, compiled = ROOT / "sansio" / "_speedups.c", SANITIZED.with_suffix(".o")
    subprocess.run(["clang", *flags.split(), *include, source, "-o", compiled], check=True)
    # Linked apart, without clang's own sanitizer libraries: atheris brings them.
    subprocess.run(["clang", "-shared", compiled, "-o", SANITIZED], check=True)
    return {
        "LD_PRELOAD": str(Path(find_spec("atheris").origin).parents[1] / "asan_with_fuzzer.so"),
        "PYTHONMALLOC": "malloc",  # Python's own allocator would hide objects from ASan.
        "SANSIO_PURE_PYTHON": "0",
        "SANSIO_SANITIZED": str(SANITIZED),
        # Python frees little at exit, so leaks are left to check_leaks.
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


def fuzz(name, seconds, sanitize, replay):
    """Run `sansio fuzz` on one target. Return whether all is well."""
    target, corpus = load(name), CACHE / name
    corpus.mkdir(parents=True, exist_ok=True)
    environment = os.environ | (build_sanitized() if sanitize and target.has_c else {})
    # This package comes first, since it puts the sanitized build in place.
    main = "import sys, tests.fuzz, sansio.runtimes.cli as cli; sys.exit(cli.main())"
    command = [sys.executable, "-c", main, "fuzz", f"{__package__}.runnable:{name}"]
    command += ["--seconds", str(seconds), "--timeout", "30", "--instrument", "h11"]
    command += ["--replay", replay.resolve()] if replay else ["--corpus", corpus, "--output", CACHE]
    if subprocess.run(command, cwd=ROOT, env=environment).returncode:
        return False
    try:
        check_leaks(target, [path.read_bytes() for path in sorted(corpus.iterdir())])
    except AssertionError as leak:
        print(f"A leak: {leak}", file=sys.stderr)
        return False
    return True


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"default: all of {', '.join(MODULES)}")
    parser.add_argument("--seconds", type=int, default=300, help="for each target (default: 300)")
    parser.add_argument("--no-sanitizers", action="store_true", help="use the installed C build")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one target on one input")
    args = parser.parse_args()
    if unknown := set(args.targets) - set(MODULES):
        parser.error(f"no such target: {', '.join(unknown)}; choose from {', '.join(MODULES)}")
    if args.seconds < 1:
        parser.error("--seconds must be at least 1")
    if args.replay and (len(args.targets) != 1 or not args.replay.is_file()):
        parser.error("--replay needs one target and a file")
    if not find_spec("atheris"):
        sys.exit('fuzzing needs atheris: pip install -e ".[dev,fuzz]"')
    failed = []
    for name in args.targets or MODULES:
        print(f"== {name}", flush=True)
        if not fuzz(name, args.seconds, not args.no_sanitizers, args.replay):
            failed.append(name)
    return f"Findings in: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
