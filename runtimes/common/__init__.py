"""Everything that waits, written once. Each class and function takes a `Runtime` first.

Use these names with a runtime of your own. `aio` and `blocking` have them bound to theirs.
"""

__all__: list[str] = []
