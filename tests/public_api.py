"""Lists the public surface: names, signatures, members, command flags and HTTP routes.

`python -m tests.public_api` rewrites `public_api.txt`, which `test_public_api.py` checks.
Annotations are left out, since each Python version prints them in its own way.
"""

import argparse
import enum
import importlib
import inspect
import re
from pathlib import Path

import attrs

from sansio._public import defined_in

ROOT = Path(__file__).parent.parent
SNAPSHOT = Path(__file__).with_suffix(".txt")
PROTOCOLS = ["enter", "aenter", "iter", "aiter", "call", "getitem", "len", "await"]
CONSTANTS = {"METHOD", "METHOD_0_3", "ROUTE", "code", "reason"}
# The library makes these, so their constructors are not public.
HANDED_OUT = {"AgentContext", "ChildProcess", "ClientStream", "Context", "Listener", "PeerServer"}
HANDED_OUT |= {"PromptStream", "ResponseStream", "Session", "Subscription", "TaskContext"}
HANDED_OUT |= {"Exchange", "Job", "TaskStream", "Turn"}


def modules():
    """Return each module with no underscore before a part of its name, but for the commands."""
    names = []
    for package, folder in [("sansio", "sansio"), ("sansio.runtimes", "runtimes")]:
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            parts = parts[:-1] if parts[-1] == "__init__" else parts
            if not any(part.startswith("_") for part in parts) and "cli" not in parts[:-1]:
                names.append(".".join([package, *parts]))
    names.sort(key=lambda name: (name.startswith("sansio.runtimes"), name))
    return [importlib.import_module(name) for name in names]


def ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "sansio"


def handed_out(cls):
    return cls.__name__ in HANDED_OUT or defined_in(cls).endswith(".http._server")


def show(value):
    if value is attrs.NOTHING or isinstance(value, attrs.Factory):
        return "..."
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(show, value))) + "}"
    if inspect.isroutine(value) or inspect.isclass(value):
        return value.__name__
    if attrs.has(type(value)):
        fields = attrs.fields(type(value))
        changed = [f for f in fields if f.init and getattr(value, f.name) != f.default]
        changed = [f for f in changed if not isinstance(f.default, attrs.Factory)]
        arguments = ", ".join(f"{f.alias}={show(getattr(value, f.name))}" for f in changed)
        return f"{type(value).__name__}({arguments})"
    text = repr(value)
    return "..." if " at 0x" in text or len(text) > 100 else text


def parameters(function):
    """Return the parameters as text. `**options: Unpack[Options]` is written out."""
    shown, starred = [], False
    given = inspect.signature(function).parameters.values()
    given = [p for p in given if p.name not in ("self", "cls")]
    for p in given:
        unpacked = re.fullmatch(r"Unpack\[([\w.]+)\]", str(p.annotation))
        if (p.kind is p.KEYWORD_ONLY or unpacked) and not starred:
            shown.append("*")
        starred = starred or p.kind in (p.VAR_POSITIONAL, p.KEYWORD_ONLY)
        if unpacked:
            options = eval(unpacked[1], inspect.unwrap(function).__globals__)
            shown += [f"{name}=..." for name in sorted(options.__annotations__)]
        else:
            stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
            shown.append(stars + p.name + ("" if p.default is p.empty else f"={show(p.default)}"))
    if positional := sum(p.kind is p.POSITIONAL_ONLY for p in given):
        shown.insert(positional, "/")
    return f"({', '.join(shown)})"


def routine(name, function):
    where = function.__code__.co_filename if inspect.isfunction(function) else ""
    # A blocking face wraps a coroutine function, and a context manager a generator.
    inner = inspect.unwrap(function) if "contextlib" in where else function
    awaited = inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)
    return f"{'async ' * awaited}def {name}{parameters(function)}"


def members(cls, public):
    """Return the lines for what a class has, but for what it has from a public base."""
    told = {base for parent in cls.__mro__[1:] if parent in public for base in parent.__mro__}
    found = {}
    for owner in reversed([c for c in cls.__mro__ if ours(c) and c not in told]):
        namespace = vars(owner)
        names = list(inspect.get_annotations(owner))
        if inspect.isfunction(namespace.get("__init__")) and not attrs.has(owner):
            source = inspect.getsource(owner.__init__)
            names += re.findall(r"self\.(\w+)(?=(?:, self\.\w+)*(?::.*)? = )", source)
        found |= {name: f".{name}" for name in names}
        for name, value in namespace.items():
            if name.startswith("_"):
                continue
            if isinstance(value, classmethod | staticmethod):
                found[name] = "class " + routine(name, value.__func__)
            elif inspect.isfunction(value):
                found[name] = routine(name, value)
            elif isinstance(value, enum.Enum):
                found[name] = f".{name} = {value.value!r}"
            elif name in CONSTANTS and isinstance(value, str | int):
                found[name] = f".{name} = {value!r}"
            else:
                found[name] = f".{name}"
    fields = attrs.fields_dict(cls) if attrs.has(cls) else {}
    names = [n for n in sorted(found) if n[0] != "_" and not (n in fields and fields[n].init)]
    attributes = [found[name] for name in names if found[name].startswith(".")]
    attributes += [
        f"__{name}__"
        for name in PROTOCOLS
        if any(f"__{name}__" in vars(c) for c in cls.__mro__ if ours(c) and c not in told)
    ]
    methods = [found[name] for name in names if not found[name].startswith(".")]
    return [", ".join(attributes)] * bool(attributes) + methods


def describe(name, value, public):
    if inspect.isroutine(value):
        return [routine(name, value)]
    if not (inspect.isclass(value) and ours(value)):
        plain = isinstance(value, str | int | float) or attrs.has(type(value))
        return [f"{name} = {show(value)}" if plain and name != "ACCELERATED" else name]
    if any(base.__module__.endswith("_speedups") for base in value.__bases__):
        value = value.__bases__[-1]  # The pure decoder behind its C twin.
    made = inspect.isfunction(value.__init__) and ours(value.__init__)
    made = made and not handed_out(value) and not issubclass(value, enum.Enum)
    bases = [c for c in value.__mro__[1:] if c in public or c.__module__ == "builtins"][:-1]
    bases = [c.__name__ for c in bases if not any(c in b.__mro__[1:] for b in bases)]
    head = f"class {name}{parameters(value.__init__) if made else ''}"
    head += f": {', '.join(bases)}" if bases else ""
    return [head, *(f"    {line}" for line in members(value, public))]


def names():
    """Return the lines for each public module. A name met before points to its first home."""
    exports = {m.__name__: {n: getattr(m, n) for n in sorted(m.__all__)} for m in modules()}
    public = {v for values in exports.values() for v in values.values() if inspect.isclass(v)}
    homes, sections = {}, {}
    for module, values in exports.items():
        lines = sections[module] = []
        for name, value in values.items():
            here = f"{module}.{name}"
            shared = inspect.isclass(value) or inspect.isroutine(value)
            home = homes.setdefault(value, here) if shared else here
            lines += describe(name, value, public) if home == here else [f"{name} is {home}"]
    return sections


def flag(action):
    text = "/".join(action.option_strings) or action.metavar or action.dest
    if action.choices:
        text += " {" + ",".join(action.choices) + "}"
    elif action.option_strings and action.nargs != 0:
        text += f" {action.metavar or action.dest.upper()}"
    if action.nargs != 0 and action.default not in (None, "", [], argparse.SUPPRESS):
        text += f" (default {action.default})"
    if not action.option_strings and action.nargs:
        text += f" ({action.nargs})"
    return text + " (required)" * bool(action.option_strings and action.required)


def flags(parser, words):
    if hasattr(parser, "load"):
        parser.load()
    actions = [a for a in parser._actions if not isinstance(a, argparse._HelpAction)]
    groups = [a for a in actions if isinstance(a, argparse._SubParsersAction)]
    if not groups or len(actions) > 1:
        yield words
        yield from (f"    {flag(action)}" for action in actions if action not in groups)
    for group in groups:
        for name, command in sorted(group.choices.items()):
            yield from flags(command, f"{words} {name}")


def commands():
    from sansio.runtimes import cli

    for name in sorted(cli._COMMANDS):
        parser = argparse.ArgumentParser()
        importlib.import_module(f"{cli.__name__}.{name}").add_arguments(parser)
        yield from flags(parser, f"sansio {name}")


def routes():
    from sansio.a2a import _dialect, _operations
    from sansio.a2a.server import _endpoint
    from sansio.acp import _http
    from sansio.runtimes.apps import peer

    yield from (f"a2a GET {path}" for path in [*_endpoint._CARDS, "/healthz"])
    yield "a2a POST /"
    for version in "1.0", "0.3":
        for kind in _operations.OPERATIONS:
            yield f"a2a {version} {' '.join(_dialect.route_of(kind, version))}"
    yield f"acp POST {_http.ROUTE}"
    yield from (f"peer {verb} {path}" for path, (verb, _) in peer._OPERATIONS.items())


def render():
    sections = names() | {"commands": commands(), "routes": routes()}
    return "\n".join(
        f"== {title}\n" + "".join(f"{line}\n" for line in lines)
        for title, lines in sections.items()
    )


if __name__ == "__main__":
    SNAPSHOT.write_text(render(), "utf-8")
