from __future__ import annotations

import dataclasses
import enum
import pickle
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import attrs
import pytest

from sansio.jsonrpc import ABSENT, Absent, Model, Unknown, ValidationError, Wire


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
        ({"point": {}}, "$.point: not a valid Point"),
    ],
)
def test_a_fault_is_named_with_its_path(members, message):
    with pytest.raises(ValidationError) as caught:
        Note.from_json({"noteId": "n", **members})
    assert str(caught.value).startswith(message)


def test_the_shared_empty_extra_cannot_be_filled():
    with pytest.raises(TypeError, match="frozen"):
        Text("a").extra["key"] = 1
