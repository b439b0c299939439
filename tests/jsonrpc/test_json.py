import collections
import datetime
import decimal
import enum
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sansio import _json
from sansio._json import JSONError, dumps, loads


@pytest.fixture(params=["msgspec", "stdlib"])
def backend(request, monkeypatch):
    assert _json._fast_loads and _json._fast_dumps
    if request.param == "stdlib":
        without_msgspec(monkeypatch)


def without_msgspec(monkeypatch):
    monkeypatch.setattr(_json, "_fast_loads", None)
    monkeypatch.setattr(_json, "_fast_dumps", None)


def outcomes(function):
    """What `function` gives on each back end. repr() tells 1 from 1.0 and 0.0 from -0.0."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for _ in range(2):
            try:
                yield repr(function())
            except JSONError as error:
                yield f"refused: {error}"
            without_msgspec(monkeypatch)


texts = st.text(st.characters() | st.sampled_from('\udc00"\\[{\n'))
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=12,
)
tokens = st.sampled_from(
    [*'[]{},:"\\ -+.eE019\t\0\x7f', "true", "NaN", "\\u", "d800", "dc00", "é", "1e308", "9" * 20]
)


@given(values)
def test_writing_then_reading_is_the_identity(value):
    assert set(outcomes(lambda: loads(dumps(value)))) == {repr(value)}
    assert 10 not in dumps(value)


@given(
    st.lists(tokens, max_size=8).map("".join)
    | st.from_regex(r"-?\d+(\.\d+)?(e-?\d+)?", fullmatch=True)
)
def test_the_back_ends_agree_on_any_text(text):
    assert len(set(outcomes(lambda: loads(text)))) == 1


@given(values)
def test_depth_is_measured_exactly(value):
    def depth(value):
        if not isinstance(value, list | dict):
            return 0
        items = value.values() if isinstance(value, dict) else value
        return 1 + max(map(depth, items), default=0)

    assert _json._depth(json.dumps(value).encode()) == depth(value)


@pytest.mark.parametrize(
    "number",
    [2**63, -(2**63) - 1, 2**64, 19933688932870350000, 2 * 10**19 + 1, 10**4299],
    ids=lambda number: str(number)[:24],
)
def test_integers_are_exact(backend, number):
    assert dumps([number]) == b"[%d]" % number
    assert repr(loads(b"[%d]" % number)) == repr([number])


def test_a_lone_surrogate_escape_is_kept(backend):
    assert dumps(loads(rb'{"\udc00":"a\ud800\u00e9"}')) == rb'{"\udc00":"a\ud800' + 'é"}'.encode()


@pytest.mark.parametrize(
    "text",
    [
        b"NaN",
        b"[-Infinity]",
        b"1e309",
        b"9" * 400 + b".0",
        b"1" * 4301,
        b'"\xed\xa0\x80"',
        b"\xef\xbb\xbf1",
        b"",
        b"01",
        b"[1,]",
    ],
    ids=lambda text: repr(text[:12]),
)
def test_text_that_is_refused(backend, text):
    with pytest.raises(JSONError):
        loads(text)


@pytest.mark.parametrize(
    "value",
    [
        math.nan,
        -math.inf,
        b"",
        bytearray(),
        {1},
        datetime.date.min,
        decimal.Decimal(1),
        {1: 2},
        {None: 2},
        10**4300,
        enum.Enum("E", "A").A,
        object(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_that_are_refused(backend, value):
    with pytest.raises(JSONError):
        dumps({"key": [value]})


def test_subclasses_of_json_types_are_written_as_their_base(backend):
    class Text(str):
        pass

    value = collections.OrderedDict(
        a=(Text("t"), enum.IntEnum("I", "A").A, enum.StrEnum("S", "B").B)
    )
    assert dumps(value) == b'{"a":["t",1,"b"]}'


def test_the_depth_limit_is_the_same_both_ways(backend):
    deepest = loads(b"[" * 256 + b"]" * 256)
    assert dumps(deepest) == b"[" * 256 + b"]" * 256
    loop = []
    loop.append(loop)
    for attempt in (
        lambda: loads(b"[" * 257 + b"]" * 257),
        lambda: loads(b'{"a":' * 1_000_000),
        lambda: dumps([deepest]),
        lambda: dumps(loop),
    ):
        with pytest.raises(JSONError, match="limit of 256 levels"):
            attempt()
