"""The process in which libFuzzer runs. Its arguments are the target, the packages and the flags.

It is run as a script, so that nothing of this library is imported before atheris can instrument it.
"""

import os
import pkgutil
import random
import sys

import atheris  # type: ignore[import-not-found,import-untyped,unused-ignore]


def main(name: str, packages: str, *flags: str) -> None:
    sys.path.insert(0, os.getcwd())
    # The search runs inside this block too, since a target may import at its first call.
    with atheris.instrument_imports(include=packages.split(","), enable_loader_override=False):
        target = pkgutil.resolve_name(name)
        function, mutate = getattr(target, "function", target), getattr(target, "mutate", None)

        def run(data: bytes) -> None:
            try:
                function(data)
            except SystemExit as error:
                raise RuntimeError("the target tried to end the program") from error

        def change(data: bytes, max_size: int, seed: int) -> object:
            if seed % 4 == 0 or mutate is None:
                return atheris.Mutate(data, max_size)
            return mutate(data, random.Random(seed))[:max_size]

        # libFuzzer stops at once if it sees no branch at all, as with a target written in C.
        options = {"custom_mutator": change} if mutate else {}
        atheris.Setup([sys.argv[0], *flags], atheris.instrument_func(run), **options)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
