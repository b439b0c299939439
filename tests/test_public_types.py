"""What users see of the public classes: their paths, their type hints and their errors' base."""

import contextlib
import enum
import inspect
import pickle
import re
import sys
import typing

import attrs

import sansio
from sansio._public import defined_in, publish
from tests import public_api

EXPORTS = {f"{m.__name__}.{n}": getattr(m, n) for m in public_api.modules() for n in m.__all__}
CLASSES = {k: v for k, v in EXPORTS.items() if isinstance(v, type) and public_api.ours(v)}


def test_each_class_shows_a_public_path_and_is_pickled_by_it():
    wrong = [k for k, c in CLASSES.items() if CLASSES.get(f"{c.__module__}.{c.__name__}") is not c]
    assert not wrong, "end the module with `publish(globals())`, and export a class by its own name"
    assert all(pickle.loads(pickle.dumps(cls)) is cls for cls in CLASSES.values())


def test_getsource_gives_a_classs_own_text_or_none():
    for cls in CLASSES.values():
        with contextlib.suppress(OSError):
            assert re.search(rf"^class {cls.__name__}\b", inspect.getsource(cls), re.MULTILINE)
            assert defined_in(cls) == cls.__module__
    assert "def receive_eof" in inspect.getsource(sansio.sse.SSEDecoder)


def test_a_published_class_forgets_its_line_in_the_private_module():
    cls = enum.Enum("Colour", {"__firstlineno__": 7, "RED": 1}, module="sansio._paint")
    assert vars(cls)["__firstlineno__"] == 7
    publish({"__name__": "sansio", "__all__": ["Colour"], "Colour": cls})
    assert cls.__module__ == "sansio" and "__firstlineno__" not in vars(cls)


def test_help_shows_the_whole_docstring_on_the_c_path():
    assert "RemoteProtocolError" in sansio.sse.SSEDecoder.receive_data.__doc__
    assert "data" in inspect.signature(sansio.sse.SSEDecoder().receive_data).parameters


def test_values_survive_pickling():
    from sansio import a2a, acp

    for value in sansio.Noise(b"x"), acp.TextContent("x"), a2a.Part(text="x"), a2a.Role.USER:
        assert pickle.loads(pickle.dumps(value)) == value


def test_a_values_type_hints_can_be_read():
    for cls in CLASSES.values():
        if attrs.has(cls) or issubclass(cls, tuple):
            assert set(typing.get_type_hints(cls)) >= set(vars(cls).get("__annotations__", ()))
    assert typing.get_type_hints(sansio.a2a.Task)["status"] is sansio.a2a.TaskStatus


def test_the_errors_share_one_base():
    errors = {k: c for k, c in CLASSES.items() if issubclass(c, Exception)}
    assert len(errors) > 30
    assert not [name for name, cls in errors.items() if not issubclass(cls, sansio.SansioError)]


def signatures():
    """Yield the path of each public function, method and constructor, and what it annotates."""
    for path, value in EXPORTS.items():
        if inspect.isfunction(value):
            yield path, value
    for path, cls in CLASSES.items():
        for name in dir(cls):
            member = inspect.getattr_static(cls, name, None)
            member = getattr(member, "fget", None) or getattr(member, "__func__", member)
            made_by_users = name == "__init__" and not public_api.handed_out(cls)
            if inspect.isfunction(member) and (made_by_users or not name.startswith("_")):
                if attrs.has(cls) and name == "__init__":
                    yield path, cls
                elif public_api.ours(member):
                    yield f"{path}.{name}", member


def hints(value):
    if isinstance(value, type):
        yield from (hint for name, hint in typing.get_type_hints(value).items() if name[0] != "_")
        return
    value = inspect.unwrap(value)
    for name, hint in value.__annotations__.items():
        if not name.startswith("_") and name not in ("self", "face"):
            yield evaluated(hint, value.__globals__) if isinstance(hint, str) else hint


def evaluated(source, namespace):
    try:
        return eval(source, namespace)
    except NameError:  # It names what is imported only for type checkers.
        return None


def parts(hint):
    yield hint
    if typing.get_origin(hint) is typing.Unpack:  # Its members are the options, named one by one.
        [options] = typing.get_args(hint)
        options = (typing.get_origin(options) or options).__annotations__.values()
        arguments = [
            evaluated(each.__forward_arg__, vars(sys.modules[each.__forward_module__]))
            if isinstance(each, typing.ForwardRef)
            else each
            for each in options
        ]
    elif typing.get_origin(hint) is typing.Annotated:
        arguments = typing.get_args(hint)[:1]
    else:
        arguments = hint if isinstance(hint, list) else typing.get_args(hint)
    for argument in arguments:
        yield from parts(argument)


def test_signatures_name_only_exported_types():
    exported, hidden = set(CLASSES.values()), {}
    for path, value in signatures():
        for hint in (part for each in hints(value) for part in parts(each)):
            kind = typing.get_origin(hint) or hint
            unexported = isinstance(kind, type) and public_api.ours(kind) and kind not in exported
            if unexported and typing.Protocol not in kind.__bases__:  # Nobody has to name those.
                hidden.setdefault(f"{defined_in(kind)}.{kind.__name__}", path)
    assert not hidden, "\n".join(f"{kind}, in {path}" for kind, path in hidden.items())
