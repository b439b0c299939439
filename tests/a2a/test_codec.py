"""The models, the four dialects in both directions, and the reducer."""

import json
from datetime import UTC, datetime

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sansio import a2a
from sansio.a2a import (
    AgentCard,
    Artifact,
    Message,
    Part,
    PushConfig,
    Role,
    Task,
    TaskReducer,
    codec,
)
from sansio.a2a._errors import CODED
from sansio.a2a.codec import DIALECTS
from tests.a2a.scripted import URL, card, chunk, decode, status, task, update

every_dialect = pytest.mark.parametrize(
    "dialect", DIALECTS, ids=lambda d: f"{d.version}-{d.binding}"
)
V1_REST = DIALECTS[2]
PARTS = (
    Part(text=""),
    Part(text="é", metadata={"snake_case": 1}),
    Part(data={"n": 2**62 + 1, "x": 1.0, "data": {"data": None}}),
    Part(data={"data": {"kind": "text"}}),
    Part(data=None),
    Part(data=[1]),
    Part(raw=b"test", filename="a", media_type="b/c"),
    Part(raw=b""),
    Part(url="urn:x"),
)
MESSAGE = Message(message_id="m", role=Role.USER, parts=PARTS, extra={"future": [1]})
TASK = task("canceled", *PARTS, history=(MESSAGE,), extra={"future": {"a": 1}})
AUTH = a2a.PushAuthentication(scheme="Bearer", credentials="hush")
CONFIG = PushConfig(id="p", task_id="t", url="https://hook.test/?k=hush", token="hush")
CARD = AgentCard(
    name="a",
    supported_interfaces=(a2a.AgentInterface(url=URL, protocol_version="0.3"),),
    capabilities=a2a.AgentCapabilities(extended_agent_card=True),
    security_schemes={"k": a2a.SecurityScheme(type="apiKey", name="K", location="query")},
    security_requirements=(a2a.SecurityRequirement(schemes={"k": ("read",)}),),
)
SETTINGS = codec.SendConfiguration(
    return_immediately=True,
    history_length=0,
    task_push_notification_config=attrs.evolve(CONFIG, task_id="", authentication=AUTH),
)
LISTING = codec.ListTasks(
    context_id="a&b=c",
    status=a2a.TaskState.CANCELED,
    status_timestamp_after=datetime(2030, 1, 2, 3, 4, 5, 6, UTC),
    page_size=3,
    include_artifacts=True,
)
CALLS = [
    (codec.SendMessage(message=MESSAGE, metadata={"a": 1}), TASK),
    (codec.SendMessage(message=MESSAGE, configuration=SETTINGS), MESSAGE),
    (codec.SendStreamingMessage(message=MESSAGE), TASK),
    (codec.GetTask(id="a b:c", history_length=0), TASK),
    (LISTING, a2a.TaskPage(tasks=(TASK,), next_page_token="n", page_size=3, total_size=9)),
    (codec.CancelTask(id="t"), TASK),
    (codec.SubscribeToTask(id="t"), None),
    (codec.SetPushConfig(config=attrs.evolve(CONFIG, authentication=AUTH)), CONFIG),
    (codec.GetPushConfig(task_id="t", id="p"), CONFIG),
    (codec.ListPushConfigs(task_id="t"), a2a.PushConfigPage(configs=(CONFIG,))),
    (codec.DeletePushConfig(task_id="t", id="p"), None),
    (codec.GetExtendedCard(), CARD),
]


def wire(value):
    return json.loads(json.dumps(value))


@every_dialect
@pytest.mark.parametrize(("operation", "result"), CALLS, ids=[c[0].METHOD for c in CALLS])
def test_every_call_survives_both_directions(dialect, operation, result):
    method, suffix, body = dialect.encode_request(operation)
    found, decoded = decode(method, URL + suffix, body and json.dumps(body))
    assert (found, attrs.evolve(decoded, extra={})) == (dialect, operation)
    answer = dialect.decode_result(operation, wire(dialect.encode_result(operation, result, 1)))
    assert answer == result
    assert repr(answer) == repr(result)  # 1 == 1.0, and they must stay apart.
    assert "hush" not in repr((operation, result))


@every_dialect
def test_every_event_and_error_survives(dialect):
    for event in TASK, MESSAGE, update("auth-required", "Log in"), chunk(PARTS), chunk("a", False):
        assert dialect.decode_event(wire(dialect.encode_event(event, 1))) == event
    for kind in *CODED[1:], a2a.AuthenticationError, a2a.PermissionDeniedError, a2a.RateLimitError:
        code, body = dialect.encode_error(kind("why"), 1)
        error = dialect.decode_error(wire(body), code)
        assert (type(error), error.message, str(error)) == (kind, "why", f"why. {kind.hint}")


def test_the_spellings_of_each_dialect():
    event = update("canceled")
    ids = {"taskId": "t", "contextId": "c"}
    v1 = {"statusUpdate": ids | {"status": {"state": "TASK_STATE_CANCELED"}}}
    v03 = ids | {"status": {"state": "canceled"}, "final": True, "kind": "status-update"}
    assert [dialect.encode_event(event, 7) for dialect in DIALECTS] == [
        {"jsonrpc": "2.0", "id": 7, "result": v1},
        {"jsonrpc": "2.0", "id": 7, "result": v03},
        v1,
        {"statusUpdate": ids | {"status": {"state": "TASK_STATE_CANCELLED"}, "final": True}},
    ]
    assert "replaced" not in attrs.evolve(chunk("a"), replaced=True).to_json()


def test_one_card_serves_both_versions():
    both = codec.encode_card(CARD)
    assert both["securityRequirements"] == [{"schemes": {"k": {"list": ["read"]}}}]
    assert (both["url"], both["security"]) == (URL, [{"k": ["read"]}])
    del both["supportedInterfaces"], both["securityRequirements"]
    del (
        both["securitySchemes"]["k"]["apiKeySecurityScheme"],
        both["capabilities"]["extendedAgentCard"],
    )
    assert both["securitySchemes"] == {"k": {"type": "apiKey", "name": "K", "in": "query"}}
    old = AgentCard.from_json(both)
    assert attrs.evolve(old, supported_interfaces=CARD.supported_interfaces) == CARD


def test_reading_is_tolerant():
    parts = [{"type": "text", "text": "a", "data": None}, {"raw": "-_8", "media_type": "a/b"}]
    message = {"message_id": "m", "role": 2, "content": parts, "metadata": None}
    state = {"state": 6, "message": message, "timestamp": "2030-01-02T03:04:05.123456789"}
    read = Task.from_json({"id": "t", "context_id": "c", "status": state, "artifacts": None})
    assert (read.context_id, read.state.label) == ("c", "input-required")
    assert read.status.message.parts == (Part(text="a"), Part(raw=b"\xfb\xff", media_type="a/b"))
    assert read.status.timestamp == datetime(2030, 1, 2, 3, 4, 5, 123456, UTC)
    odd = a2a.TaskStatus.from_json({"state": "paused", "timestamp": 5})
    assert odd == a2a.TaskStatus()
    assert Part.from_json({"kind": "video", "src": 1}).to_json() == {"kind": "video", "src": 1}
    assert Message.from_json({"role": "assistant", "parts": [{"text": "a"}]}).text == "a"
    assert a2a.TaskPage.from_json({"totalSize": "5"}).total_size == 5
    listing = V1_REST.decode_request(codec.ListTasks, {"status": "3", "page_size": "2"})
    assert (listing.status.label, listing.page_size) == ("completed", 2)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"messageId": ""}, "message.messageId"),
        ({"role": "boss"}, "message.role"),
        ({"parts": []}, "message.parts"),
        ({"parts": [{"text": "a", "url": "b"}]}, "message.parts[0]"),
        ({"parts": [{"raw": "*"}]}, "message.parts[0].raw"),
    ],
)
def test_a_bad_request_names_its_field(change, field):
    with pytest.raises(a2a.InvalidParamsError) as caught:
        V1_REST.decode_request(codec.SendMessage, {"message": MESSAGE.to_json() | change})
    assert caught.value.data[0]["fieldViolations"][0]["field"] == field
    assert V1_REST.decode_error(V1_REST.encode_error(caught.value)[1]).message.count(field) == 1


def places(value):
    """Every container in a JSON value, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@given(st.data())
def test_damaged_json_raises_only_the_protocols_errors(data):
    dialect = data.draw(st.sampled_from(DIALECTS))
    operation, result = data.draw(st.sampled_from(CALLS))
    request = dialect.encode_request(operation)[2] or {}
    bodies = [
        request.get("params", request),
        dialect.encode_result(operation, result, 1),
        dialect.encode_event(chunk(PARTS), 1),
        dialect.encode_error(a2a.InvalidParamsError(), 1)[1],
        card(),
    ]
    body = wire([data.draw(st.sampled_from(bodies))])
    holder, key = data.draw(st.sampled_from(places(body)))
    holder[key] = data.draw(st.sampled_from([None, 1, True, "x", [], {}, [[]], [{}], {"a": []}]))
    for read in (
        lambda body: dialect.decode_request(type(operation), body),
        lambda body: dialect.decode_result(operation, body),
        dialect.decode_event,
    ):
        try:
            read(wire(body[0]))
        except a2a.A2AError as error:
            assert error.message


def test_the_reducer_folds_events():
    reducer = TaskReducer()
    named = attrs.evolve(chunk("b"), artifact=Artifact(artifact_id="a", name="N", parts="b"))
    for event in (
        update("input-required", "Which?"),
        MESSAGE,
        chunk("a"),
        chunk("old", False, id="z"),
        named,
        update("working", "Busy"),
        chunk("new", False, id="z"),
        update("completed", "Done"),
    ):
        reducer.apply(event)
    assert reducer.task == task(
        status=status("completed", "Done"),
        artifacts=(
            Artifact(artifact_id="a", name="N", parts=["a", "b"]),
            Artifact(artifact_id="z", parts="new"),
        ),
        history=(status("working", "Which?").message, MESSAGE, status("working", "Busy").message),
    )
    assert reducer.task.text == "ab\nnew"
    reducer.apply(task())
    assert reducer.task == task()


def test_the_reducer_takes_a_long_task():
    reducer, event = TaskReducer(task()), chunk("x")
    for _ in range(300_000):  # Copying the parts at each step would take minutes.
        reducer.apply(event)
    assert reducer.task.text == "x" * 300_000


def test_any_string_can_go_in_a_path_or_query():
    operation = codec.ListPushConfigs(task_id="\ud800/", page_token="\ud800 ")
    path = "/tasks/%5Cud800%2F/pushNotificationConfigs?pageToken=%5Cud800%20"
    assert V1_REST.encode_request(operation) == ("GET", path, None)
