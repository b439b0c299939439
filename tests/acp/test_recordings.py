"""The client, against what real agents said to the live suite."""

import pytest

from tests.acp import scenes


@pytest.mark.posix("the recordings' paths")
@pytest.mark.parametrize("name", scenes.AGENTS)
def test_a_recorded_conversation(name, tmp_path):
    work = tmp_path.resolve()
    session_id = scenes.play(scenes.taped("replay", name), work)
    scenes.play_again(scenes.taped("replay", f"{name}-again"), work, session_id)
