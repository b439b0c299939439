"""A griffe extension for what a reader of the source cannot see, taken from the running library.

To such a reader, `prompt = blocks(common.Session.prompt)` is an attribute, and an attrs class has
no constructor.
"""

import importlib
import inspect
import re
import runpy
from pathlib import Path
from types import FunctionType

import attrs
import griffe

handed_out = runpy.run_path(str(Path(__file__).parents[1] / "tests/public_api.py"))["handed_out"]


class Faces(griffe.Extension):
    def on_package(self, *, pkg, **_):
        if pkg.name != "sansio":
            return
        found = [(member, find(member)) for member in walk(pkg)]
        fields = []
        for member, live in found:
            if inspect.isfunction(live) and member.is_attribute:
                function = griffe.Function(member.name, lineno=member.lineno)
                member.parent.set_member(member.name, member := function)
                describe(member, live)
            elif inspect.isfunction(live) and hasattr(live, "__signature__"):
                describe(member, live)
            elif inspect.isfunction(live) and member.is_function:
                show_numbers(member, live)
            elif member.is_class and attrs.has(live):
                fields += add_constructor(member, live)
            elif member.is_attribute:
                tidy(member)
            documented = isinstance(live, type | property | FunctionType) and live.__doc__
            if documented and not member.docstring and member.name != "__init__":
                options = {"parser": "google", "parser_options": {"warnings": False}}
                member.docstring = griffe.Docstring(live.__doc__, parent=member, **options)
        for member, live in found:
            if member.is_class and live and handed_out(live):  # Users never call its constructor.
                member.set_member("__init__", griffe.Function("__init__"))
            elif member.is_attribute and member.parent.is_class and is_explained_by_class(member):
                fields.append(member)
        for field in fields:  # The constructor or the class says all that there is to say of these.
            field.parent.members.pop(field.name, None)


def walk(holder):
    for name, member in holder.members.items():
        if not (member.is_alias or name == "cli"):
            yield from [] if member.is_module else [member]
            yield from walk(member) if member.is_module or member.is_class else []


def find(member):
    """Return the running object, or None if it has none, as an instance's attribute has not."""
    try:
        live = importlib.import_module(member.module.path)
        for name in member.path.removeprefix(member.module.path + ".").split("."):
            live = getattr(live, name)
    except (ImportError, AssertionError, AttributeError):  # Or its module is only for Windows.
        return None
    return live


def parameters(function, annotations):
    for each in inspect.signature(function).parameters.values():
        written = each.annotation if isinstance(each.annotation, str) else None
        default = None if each.default is each.empty else repr(each.default)
        yield griffe.Parameter(
            each.name,
            annotation=annotations.get(each.name, written),
            kind=griffe.ParameterKind(each.kind.description),
            default="..." if default and ("<" in default or default == "NOTHING") else default,
        )


def describe(function, live):
    function.parameters = griffe.Parameters(*parameters(live, {}))
    if isinstance(returns := inspect.signature(live).return_annotation, str):
        function.returns = returns
    if inspect.iscoroutinefunction(live) and live.__code__.co_flags & inspect.CO_COROUTINE:
        function.labels.add("async")


def show_numbers(function, live):
    """Show a default such as `MAX_SIZE`, which a reader cannot look up, as its number."""
    for name, each in inspect.signature(live).parameters.items():
        if type(each.default) in (int, float) and name in function.parameters:
            function.parameters[name].default = repr(each.default)


def add_constructor(cls, live):
    """Return the fields that have no docstring of their own."""
    if "__init__" in cls.members:
        return []
    known = cls.all_members
    fields = [known[each.name] for each in attrs.fields(live) if each.name in known]
    fields = [field.final_target if field.is_alias else field for field in fields]
    annotations = {field.name: field.annotation for field in fields}
    given = griffe.Parameters(*parameters(live.__init__, annotations))
    cls.set_member("__init__", griffe.Function("__init__", parameters=given))
    return [field for field in fields if not field.docstring]


def is_explained_by_class(attribute):
    about = attribute.parent.docstring.value if attribute.parent.docstring else ""
    named = re.search(rf"`{attribute.name}`|^ +{attribute.name}:", about, re.MULTILINE)
    return named and not attribute.docstring


def tidy(attribute):
    if str(attribute.value).startswith("Shown["):
        attribute.annotation = attribute.value.function.slice
    computed = "(" in str(attribute.value) and attribute.annotation
    if computed or ("instance-attribute" in attribute.labels and not attribute.name.isupper()):
        attribute.value = None
    attribute.labels.clear()
