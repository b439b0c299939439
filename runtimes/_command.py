"""For the classes that do not take a `Runtime` yet."""

from ._os.command import Text, arguments, environment

__all__ = ["Text", "arguments", "environment"]
