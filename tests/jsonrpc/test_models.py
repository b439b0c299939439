from __future__ import annotations

import copy
import dataclasses
import enum
import inspect
import pickle
import subprocess
import sys
from collections.abc import Mapping
from typing import Annotated, Any, Generic, Literal, TypedDict, TypeVar
from unittest import mock

import attrs
import pytest

import sansio
from sansio.jsonrpc import ABSENT, Absent, Model, Unknown, ValidationError, Wire
from sansio.jsonrpc._deferred import frozen
from sansio.jsonrpc._model import pure_unstructure
from sansio.jsonrpc._structure import general_reader

T = TypeVar("T")


@attrs.frozen
class Text(Model):
    TAG = ("type", "text")
    text: str


@attrs.frozen
class Link(Model):
    TAG = ("type", "link")
    uri: str
    size: int | None = None


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


@attrs.frozen(kw_only=True)
class Note(Model):
    note_id: str
    blocks: tuple[Text | Link | Unknown, ...] = ()
    closed: Text | Link | None = None
    title: str | Absent | None = ABSENT
    done: bool = False
    weight: float | None = None
    level: Literal["low", "high", 1] | None = None
    kind: Literal["known"] | str | None = None
    counts: Mapping[str, int] | None = None
    parent: Note | None = None
    colour: Colour | None = None
    point: Point | None = None
    from_: str | None = None
    meta: Annotated[Mapping[str, Any] | None, Wire("_meta")] = None
    tags: Annotated[tuple[str, ...], Wire(skip_invalid_items=True, omit_default=True)] = ()
    used: Annotated[int, Wire(default_on_error=True, omit_default=True)] = 0
    age: int | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.ge(0))
    )


def test_unknown_members_and_variants_survive_a_round_trip():
    data = {
        "noteId": "n",
        "blocks": [{"type": "text", "text": "a", "new": [1]}, {"type": "film", "reel": 2}],
        "done": True,
        "from": "me",
        "colour": "red",
        "point": {"x": 1},
        "_meta": {"k": None},
        "extra": {"deep": {}},
    }
    note = Note.from_json(data)
    assert note.blocks == (Text("a", extra={"new": [1]}), Unknown(extra=data["blocks"][1]))
    assert (note.colour, note.point, note.from_) == (Colour.RED, Point(1), "me")
    assert note.to_json() == data
    assert pickle.loads(pickle.dumps(note)) == note


def test_absent_and_null_stay_apart():
    absent, null = Note.from_json({"noteId": ""}), Note.from_json({"noteId": "", "title": None})
    assert (absent.title, null.title) == (ABSENT, None)
    assert "title" not in absent.to_json()
    assert null.to_json()["title"] is None


def test_named_slips_are_tolerated():
    note = Note.from_json({"noteId": "", "tags": ["a", 1, "b"], "used": "x", "done": None})
    assert (note.tags, note.used, note.done) == (("a", "b"), 0, False)


def test_numbers_keep_their_value():
    note = Note.from_json({"noteId": "", "weight": 2**70 + 1, "age": 2.0, "kind": "new"})
    assert (note.weight, repr(note.age), note.kind) == (2**70 + 1, "2", "new")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"noteId": None}, "$.noteId: expected a string, got null"),
        ({"done": "false"}, "$.done: expected a boolean, got a string"),
        ({"age": 1.9}, "$.age: expected an integer, got a number"),
        ({"age": True}, "$.age: expected an integer, got a boolean"),
        ({"age": -1}, "$: 'age' must be >= 0"),
        ({"level": True}, "$.level: expected one of 'low', 'high', 1, got True"),
        ({"level": []}, "$.level: expected one of"),
        ({"blocks": "ab"}, "$.blocks: expected an array, got a string"),
        ({"blocks": [7]}, "$.blocks[0]: expected an object, got an integer"),
        ({"blocks": [{"type": "text"}]}, "$.blocks[0].text: it is missing"),
        ({"blocks": [{"text": ""}]}, "$.blocks[0].type: it is missing"),
        ({"blocks": [{"type": []}]}, "$.blocks[0].type: expected one of 'text', 'link'"),
        ({"closed": {"type": "film"}}, "$.closed.type: expected one of 'text', 'link'"),
        ({"counts": {"a\x1b": "1"}}, "$.counts['a\\x1b']: expected an integer"),
        ({"parent": {"noteId": 1}}, "$.parent.noteId: expected a string"),
        ({"colour": "blue"}, "$.colour: not a valid Colour"),
        ({"point": {}}, "$.point.x: it is missing"),
        ({"point": {"x": 1, "y": 2}}, "$.point.y: Point has no such field"),
    ],
)
def test_a_fault_is_named_with_its_path(members, message):
    with pytest.raises(ValidationError) as caught:
        Note.from_json({"noteId": "n", **members})
    assert str(caught.value).startswith(message)


def test_the_shared_empty_extra_cannot_be_filled():
    with pytest.raises(TypeError, match="frozen"):
        Text("a").extra["key"] = 1


@dataclasses.dataclass
class Item:
    insert_text: str | None = None
    more_items: list[Item] = dataclasses.field(default_factory=list)


@attrs.define
class Box(Generic[T]):
    best_one: T


class Shelf(TypedDict):
    top: Item


@attrs.frozen
class Page(Model, Generic[T]):
    next_items: tuple[T, ...]


@attrs.frozen
class Completion(Model):
    boxed_item: Box[Item]
    page: Page[Box[int]]
    shelf: Shelf
    either: Point | Item


def test_nested_classes_of_any_kind_have_the_wire_names():
    item, wire = Item("print"), {"insertText": "print", "moreItems": []}
    data = {
        "boxedItem": {"bestOne": wire},
        "page": {"nextItems": [{"bestOne": 1}], "new": 2},
        "shelf": {"top": wire},
        "either": wire,
    }
    model = Completion(Box(item), Page((Box(1),), extra={"new": 2}), {"top": item}, item)
    assert Completion.from_json(data) == general_reader(Completion)(data) == model
    assert model.to_json() == pure_unstructure(model) == sansio.loads(sansio.dumps(model)) == data


def test_a_model_is_written_wherever_it_stands_in_a_value():
    value = {"a": [Text("t"), 1], "b": Link("u", extra={"uri": "lost", "x": None})}
    wire = b'{"a":[{"type":"text","text":"t"},1],"b":{"type":"link","uri":"u","x":null}}'
    assert sansio.dumps(value) == sansio._json.pure_dumps(value) == wire
    assert value["a"][0] == Text("t")
    for model in Link("u", float("nan")), Text(b"bytes"), Note(note_id="", meta={1: 2}):
        with pytest.raises(sansio.JSONError):
            sansio.dumps(model)


@attrs.frozen
class Range(Model):
    parent: Range | None = None


def test_models_manage_the_default_depth_on_both_paths():
    wire = b'{"parent":' * 511 + b"{}" + b"}" * 511
    assert sansio.dumps(Range.from_json(sansio.loads(wire))) == wire
    assert sansio._json.pure_dumps(general_reader(Range)(sansio._json.pure_loads(wire))) == wire


@attrs.frozen
class Made(Model):
    first: int
    _hidden: list[int] = attrs.field(factory=list)
    last: tuple[int, ...] = attrs.field(default=[], converter=tuple, kw_only=True)


def test_a_constructor_behaves_as_attrs_wrote_it():
    def by_attrs(*args, **kwargs):
        Made.__init__(made := object.__new__(Made), *args, **kwargs)
        return made

    def outcome(make, args, kwargs):
        try:
            return make(*args, **kwargs)
        except TypeError as error:
            return str(error)

    for args in (), (1,), (1, [2]), (1, [2], [3]):
        for kwargs in {}, {"first": 5}, {"hidden": [6]}, {"last": [7]}, {"last": 8}, {"no": 9}:
            assert outcome(Made, args, kwargs) == outcome(by_attrs, args, kwargs)
    assert Made(1)._hidden is not Made(1)._hidden


def test_a_constructor_that_does_more_is_run():
    class Own(Text):
        def __init__(self, text):
            super().__init__(text.upper())

    @attrs.frozen
    class After(Text):
        def __attrs_post_init__(self):
            object.__setattr__(self, "text", self.text.upper())

    for cls in Own, After:
        assert cls("a").text == cls.from_json({"text": "a"}).text == "A"
    assert Text("a").text == "a"
    with mock.patch.object(Text, "__init__", side_effect=KeyError), pytest.raises(KeyError):
        Text("a")
    assert Text("a").text == "a"


def test_a_deferred_class_is_an_attrs_class_from_any_first_use():
    def classes(decorator):
        @decorator(kw_only=True)
        class Base(Model):
            meta: int = attrs.field(default=0, repr=False)

        @decorator
        class Child(Base):
            name: str
            size: int = 1

        class Tagged(Child):
            __slots__ = ()

        return Tagged

    for use in (
        lambda cls: repr(cls("a", meta=2)),
        lambda cls: [field.name for field in attrs.fields(cls)],
        lambda cls: cls.__match_args__,
        lambda cls: cls.from_json({"name": "a", "x": 1}).to_json(),
        lambda cls: (cls("a") == cls("a"), cls("a") != cls("b"), len({cls("a"), cls("a")})),
        lambda cls: copy.deepcopy(attrs.evolve(cls("a"), size=3)).size,
        lambda cls: hasattr(cls("a"), "__dict__"),
        lambda cls: str(inspect.signature(cls)),
    ):
        assert use(classes(frozen)) == use(classes(attrs.frozen))


def test_cattrs_is_not_loaded_until_something_does_not_fit():
    code = """if True:
        import sys
        from sansio import a2a, acp
        update = {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "t", "kind": 7}
        acp.SessionNotification.from_json({"sessionId": "s", "update": update}).to_json()
        a2a.Task.from_json({"id": "1", "kind": "task", "status": {"state": "working"}}).to_json()
        print("cattrs" in sys.modules)"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True)
        == f"{not sansio.ACCELERATED}\n"
    )
