"""Fuzz the parsers with atheris, then check each target for leaks on the inputs it has kept."""

import argparse
import os
import random
import re
import resource
import shutil
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

from . import MODULES, load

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
        # Python frees little at exit, so leaks are left to check_leaks.
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


def work(name, flags):
    """Be the process that libFuzzer runs in, and ends."""
    import atheris

    sanitized = None
    if "asan_with_fuzzer" in os.environ.get("LD_PRELOAD", ""):
        spec = spec_from_file_location("sansio._speedups", SANITIZED)
        sys.modules[spec.name] = sanitized = module_from_spec(spec)
    with atheris.instrument_imports(include=["sansio", "h11"], enable_loader_override=False):
        target = load(name)
        for data in [] if target.has_c else target.seeds():  # Some modules load at first use.
            with suppress(Exception):  # libFuzzer meets it again, and saves the input.
                target.run(data)
    from sansio.sse import SSEDecoder

    from .support import KNOBS

    assert not sanitized or issubclass(SSEDecoder, sanitized.SSEDecoder)

    def mutate(data, max_size, seed):
        if seed % 4 == 0:
            return atheris.Mutate(data, max_size)
        rng = random.Random(seed)
        knobs = rng.randbytes(KNOBS) if seed % 32 == 1 else data[:KNOBS]
        return (knobs + target.mutate(data[KNOBS:], rng))[:max_size]

    mutator = {"custom_mutator": mutate} if target.mutate else {}
    atheris.Setup([sys.argv[0], *flags], lambda data: target.run(data), **mutator)
    atheris.Fuzz()


def fuzz(name, seconds, sanitize, replay):
    """Return the target's row of the table, or None after a finding."""
    from .support import check_leaks

    target, corpus, log = load(name), CACHE / name, CACHE / f"{name}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(data)
    words = CACHE / f"{name}.words"
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in (b"\n", *target.words))
    words.write_text("".join(f'"{word}"\n' for word in escaped))
    sanitize = sanitize and target.has_c
    environment = os.environ | (build_sanitized() if sanitize else {})
    command = [sys.executable, "-m", __package__, "--work", name]
    if replay:
        sys.exit(subprocess.run([*command, replay.resolve()], cwd=ROOT, env=environment).returncode)
    command += [
        *(f"-max_total_time={seconds}", f"-max_len={target.max_size}", f"-dict={words}"),
        *(f"-artifact_prefix={CACHE}/{name}-", "-timeout=30", "-len_control=20", corpus),
    ]
    began, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    with log.open("wb") as out:
        worker = subprocess.run(command, cwd=ROOT, env=environment, stdout=out, stderr=out)
    wall, after = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    text = log.read_text(errors="replace")
    if worker.returncode:
        print(re.split(r"(?m)^#\d+\t.*\n", text)[-1], file=sys.stderr)
        return None
    inputs = [path.read_bytes() for path in sorted(corpus.iterdir())]
    try:
        check_leaks(target, inputs)
    except AssertionError as leak:
        log.write_text(f"{text}\nA leak: {leak}\n")
        print(f"A leak: {leak}", file=sys.stderr)
        return None
    runs, edges = re.search(r"#(\d+)\tDONE +cov: (\d+)", text).groups()
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{wall:.0f} | {cpu:.0f} | {int(runs):,} | {edges} | {'yes' if sanitize else 'no'}"


def main():
    if sys.argv[1:2] == ["--work"]:
        return work(sys.argv[2], sys.argv[3:])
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
        sys.exit('fuzzing needs atheris: pip install -e ".[fuzz]"')
    if not args.replay:
        print("| Target | Wall s | CPU s | Executions | Edges | Sanitized |\n" + "|---" * 6 + "|")
    found = False
    for name in args.targets or MODULES:
        sys.stdout.flush()
        row = fuzz(name, args.seconds, not args.no_sanitizers, args.replay)
        print(f"| {name} | {row or f'FINDING: see .cache/fuzz/{name}.log'} |")
        found = found or not row
    return int(found)


if __name__ == "__main__":
    sys.exit(main())
