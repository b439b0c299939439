import subprocess
import sys

from sansio.runtimes.cli._demo_scenes import SCENES


def test_the_demo_plays_every_scene_on_every_runtime(tmp_path):
    command = [sys.executable, "-m", "sansio.runtimes.cli", "demo"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("Bytes in, events out.") == 3 * len(SCENES)
    assert done.stdout.count("million messages/s") == 3
