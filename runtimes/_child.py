"""For the classes that do not take a `Runtime` yet."""

from ._os.child import Stderr as Stderr
