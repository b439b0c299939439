"""A griffe extension that documents faces and bound functions as the functions that they wrap.

To a reader of the source, `prompt = blocks(common.Session.prompt)` is an attribute. So the
reference takes each public name's parameters and docstring from the running library.
"""

import importlib
import inspect
from types import FunctionType

import griffe


class Faces(griffe.Extension):
    def on_package(self, *, pkg, **_):
        if pkg.name == "sansio":
            visit(pkg["runtimes"])


def visit(holder):
    for name, member in list(holder.members.items()):
        if member.is_alias or name == "cli":
            continue
        if member.is_module or member.is_class:
            visit(member)
        live = None if member.is_module else find(member)
        if inspect.isfunction(live) and member.is_attribute:
            holder.set_member(name, member := griffe.Function(name, lineno=member.lineno))
            describe(member, live)
        elif inspect.isfunction(live) and hasattr(live, "__signature__"):
            describe(member, live)
        elif member.is_attribute and str(member.value).startswith("Shown["):
            member.annotation, member.value = member.value.function.slice, None
        documented = isinstance(live, type | property | FunctionType) and live.__doc__
        if documented and not member.docstring:
            member.docstring = griffe.Docstring(
                live.__doc__, parent=member, parser="google", parser_options={"warnings": False}
            )


def find(member):
    """Return the running object, or None if it has none, as an instance's attribute has not."""
    try:
        live = importlib.import_module(member.module.path)
        for name in member.path.removeprefix(member.module.path + ".").split("."):
            live = getattr(live, name)
    except (ImportError, AssertionError, AttributeError):  # Or its module is only for Windows.
        return None
    return live


def describe(function, live):
    signature = inspect.signature(live)
    function.parameters = griffe.Parameters(
        *(
            griffe.Parameter(
                each.name,
                annotation=None if each.annotation is each.empty else str(each.annotation),
                kind=griffe.ParameterKind(each.kind.description),
                default=None if each.default is each.empty else repr(each.default),
            )
            for each in signature.parameters.values()
        )
    )
    if signature.return_annotation is not signature.empty:
        function.returns = str(signature.return_annotation)
    if live.__code__.co_flags & inspect.CO_COROUTINE:
        function.labels.add("async")
