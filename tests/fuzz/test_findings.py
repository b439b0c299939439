"""What fuzzing has found. Other findings are among the tests of the module at fault."""

import pytest

from sansio.a2a import (
    AgentCard,
    CardError,
    InvalidResponseError,
    Part,
    PushConfig,
    SecurityScheme,
    codec,
)
from sansio.a2a._reading import SCHEME_KEYS
from sansio.a2a.flows import RemoteAgent
from sansio.jsonrpc import ValidationError

from .a2a_machines import URL, play


@pytest.mark.parametrize("key", SCHEME_KEYS.values())
@pytest.mark.parametrize("value", ["text", 1, None, [1]])
def test_an_unknown_member_named_like_a_scheme_is_passed_on_in_0_3(key, value):
    scheme = {"type": "other", key: value}
    card = AgentCard.from_json(
        {"name": "a", "url": "http://a.test", "securitySchemes": {"s": scheme}}
    )
    assert codec.encode_card(card)["securitySchemes"] == {"s": scheme}


@pytest.mark.parametrize(
    ("kind", "wrapper", "inner"),
    [
        (PushConfig, "pushNotificationConfig", {"url": "u", "task_id": 2}),
        (PushConfig, "pushNotificationConfig", {"url": "u", "pushNotificationConfig": {"id": 2}}),
        (Part, "file", {"uri": "u", "file": {"name": 2}}),
        (SecurityScheme, "httpAuthSecurityScheme", {"apiKeySecurityScheme": {"name": 2}}),
    ],
)
def test_a_fault_inside_a_wrapper_is_refused_at_once_and_not_when_read_back(kind, wrapper, inner):
    with pytest.raises(ValidationError, match="expected a string"):
        kind.from_json({wrapper: inner})


@pytest.mark.parametrize("use_card", [True, False])
def test_a_fault_in_an_agents_http_is_an_a2a_error(use_card):
    flow = RemoteAgent(URL, use_card=use_card).get_task("a")
    with pytest.raises(InvalidResponseError, match="redirected to a bad place"):
        play(flow, iter([[307, {"Location": "file:///a"}, None]]))


@pytest.mark.parametrize("url", ["/\t/[", "/\n/other.test/"])
def test_a_path_with_a_control_character_is_not_taken_for_a_host(url):
    with pytest.raises(CardError, match="interface 0 is not valid"):
        play(RemoteAgent(URL).interface(), iter([[200, {}, {"name": "a", "url": url}]]))
