"""The manual's controller and agent, against each other."""

import subprocess
import sys

from tests.acp.support import HERE

EXAMPLES = HERE.parents[1] / "docs" / "examples"


def test_the_controller_drives_the_agent(tmp_path):
    (tmp_path / "notes.md").write_text("text")
    controller, agent = (
        [sys.executable, EXAMPLES / f"acp_{n}.py"] for n in ("controller", "agent")
    )
    command = [*controller, "notes.md", "../other.md", "--", *agent]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    inside, outside = done.stdout.splitlines()
    assert inside == "notes.md: Done. [end_turn]"
    assert "outside the session's workspace" in outside
    assert (tmp_path / "notes.md").read_text() == "# Notes\n\ntext"
