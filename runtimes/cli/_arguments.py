"""Where argparse needs a hand."""

from __future__ import annotations

import argparse
from typing import Any


def add_optional_positional(parser: argparse.ArgumentParser, name: str, **options: Any) -> None:
    """Add a last positional that may be left out, and may follow options.

    With `nargs="?"`, older Pythons take it as absent when an option parts it from the one before.
    """
    parser.add_argument(name, **options).required = False
