"""Run many seeds of the simulations, and say how often each thing happened."""

import argparse
import sys
import time
import traceback
from collections import Counter

from . import PROTOCOLS, simulate


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("protocols", nargs="*", help=f"default: all of {', '.join(PROTOCOLS)}")
    parser.add_argument("--seeds", type=int, default=20_000, help="for each (default: 20000)")
    parser.add_argument("--first", type=int, default=0, help="the first seed (default: 0)")
    args = parser.parse_args()
    if unknown := set(args.protocols) - set(PROTOCOLS):
        parser.error(f"no such protocol: {', '.join(unknown)}; choose from {', '.join(PROTOCOLS)}")
    broken = False
    for protocol in args.protocols or PROTOCOLS:
        tally, failed, began = Counter(), [], time.process_time()
        for seed in range(args.first, args.first + args.seeds):
            try:
                tally += simulate(protocol, seed).tally
            except Exception:
                if not failed:
                    traceback.print_exc()
                    sys.unraisablehook = lambda _: None  # A failed run leaves its tasks behind.
                failed.append(seed)
        spent = time.process_time() - began
        verdict = f"{len(failed)} FAILED, the first being {failed[:10]}" if failed else "all passed"
        print(f"{protocol}: {args.seeds} seeds in {spent:.0f} s of CPU, {verdict}")
        print("  " + ", ".join(f"{what} {count}" for what, count in sorted(tally.items())))
        sys.stdout.flush()
        broken = broken or bool(failed)
    return int(broken)


if __name__ == "__main__":
    sys.exit(main())
