"""What fuzzing has found. Other findings are among the tests of the module at fault."""

import pytest

from sansio.a2a import AgentCard, codec
from sansio.a2a._reading import SCHEME_KEYS


@pytest.mark.parametrize("key", SCHEME_KEYS.values())
@pytest.mark.parametrize("value", ["text", 1, None, [1]])
def test_an_unknown_member_named_like_a_scheme_is_passed_on_in_0_3(key, value):
    scheme = {"type": "other", key: value}
    card = AgentCard.from_json(
        {"name": "a", "url": "http://a.test", "securitySchemes": {"s": scheme}}
    )
    assert codec.encode_card(card)["securitySchemes"] == {"s": scheme}
