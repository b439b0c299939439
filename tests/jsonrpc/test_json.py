import collections
import datetime
import decimal
import enum
import inspect
import json
import math
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sansio
from sansio import JSONError, _json, dumps, loads
from sansio.sse import Event


@pytest.fixture(params=["msgspec", "stdlib"])
def backend(request):
    _json.choose_parser()
    assert _json._fast_loads and _json._fast_dumps
    _json.choose_parser(fast=request.param == "msgspec")
    yield
    _json.choose_parser()


def outcomes(function):
    """What `function` gives on each back end and path. repr() tells 1 from 1.0, 0.0 from -0.0."""
    for fast in (False, True):
        _json.choose_parser(fast=fast)
        for path in (loads, dumps), (_json.pure_loads, _json.pure_dumps):
            try:
                yield repr(function(*path))
            except JSONError as error:
                yield f"refused: {error}"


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
    assert set(outcomes(lambda loads, dumps: loads(dumps(value)))) == {repr(value)}
    assert 10 not in dumps(value)


@given(
    st.lists(tokens, max_size=8).map("".join)
    | st.from_regex(r"-?\d+(\.\d+)?(e-?\d+)?", fullmatch=True)
)
def test_the_back_ends_agree_on_any_text(text):
    assert len(set(outcomes(lambda loads, _: loads(text)))) == 1


@given(values)
def test_depth_is_measured_exactly(value):
    def depth(value):
        if not isinstance(value, list | dict):
            return 0
        items = value.values() if isinstance(value, dict) else value
        return 1 + max(map(depth, items), default=0)

    levels, text = depth(value), json.dumps(value)
    assert _json._depth(text.encode()) == levels
    assert set(outcomes(lambda loads, dumps: loads(dumps(value, levels), levels))) == {repr(value)}
    if levels:
        for attempt in lambda loads, _: loads(text, levels - 1), lambda _, f: f(value, levels - 1):
            assert set(outcomes(attempt)) == {f"refused: {_json._too_deep(levels - 1)}"}


@pytest.mark.parametrize("filler", ["x", "[", "\\", '"', '\\"', "é{"])
def test_depth_is_measured_across_strings_of_every_length(filler):
    for size in range(200):
        for text in filler * size, "x" * size + filler, "x" * 100 + filler * size:
            wire = json.dumps([text, [text, []]], ensure_ascii=False)
            assert loads(wire, 3) == [text, [text, []]]
            assert dumps([text, [text, []]]).decode() == wire.replace(", ", ",")
            with pytest.raises(JSONError, match="limit of 2 levels"):
                loads(wire, max_depth=2)


@given(values)
def test_c_writes_the_bytes_that_the_standard_library_does(value):
    written = dumps(value)
    _json.choose_parser(fast=False)
    try:
        assert written == _json.pure_dumps(value) or not sansio.ACCELERATED
    finally:
        _json.choose_parser()


def test_any_buffer_and_an_event_are_parsed(backend):
    for text in '[1, "é"] ', ' [1, "é"]\r\n':
        for data in text, text.encode(), bytearray(text.encode()), memoryview(text.encode()):
            assert loads(data) == [1, "é"]
        assert Event(data=text).json() == [1, "é"]
    with pytest.raises(JSONError) as caught:
        Event(data="[DONE]").json()
    assert isinstance(caught.value, sansio.SansioError) and isinstance(caught.value, ValueError)
    with pytest.raises(JSONError, match="byte order mark"):
        loads(b"\xef\xbb\xbf1")
    for wrong_call in lambda: loads(None), lambda: loads(), lambda: dumps(1, depth=2):
        with pytest.raises(TypeError):
            wrong_call()


def test_the_functions_show_themselves_and_can_go_to_another_process():
    for function, twin in (loads, _json.pure_loads), (dumps, _json.pure_dumps):
        assert list(inspect.signature(function).parameters) == list(
            inspect.signature(twin).parameters
        )
        assert function.__doc__ == twin.__doc__
        assert pickle.loads(pickle.dumps(function)) is function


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
    deepest = loads(b"[" * 512 + b"]" * 512)
    assert dumps(deepest) == b"[" * 512 + b"]" * 512
    loop = []
    loop.append(loop)
    for attempt in (
        lambda: loads(b"[" * 513 + b"]" * 513),
        lambda: loads(b'{"a":' * 1_000_000),
        lambda: dumps([deepest]),
        lambda: dumps(loop),
    ):
        with pytest.raises(JSONError, match="limit of 512 levels"):
            attempt()
