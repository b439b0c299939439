import os

import pytest

from tests.live import agents, model

# A plain `pytest` has the network, so it collects nothing here.
collect_ignore_glob = [] if "SANSIO_LIVE" in os.environ else ["test_*.py"]


@pytest.fixture(autouse=True)
def sandboxed():
    agents.require_sandbox()


@pytest.fixture(scope="session")
def model_url():
    """The scripted model. Its module's docstring lists what a prompt can order."""
    with model.serve() as url:
        yield url


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The current folder, with an `a.txt` that the order `edit` can change."""
    (folder := tmp_path / "work").mkdir()
    (folder / "a.txt").write_text("alpha\nbeta\ngamma\n")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def launch(tmp_path, monkeypatch, model_url):
    """`launch(name)` gives an agent a new home, sets its variables, and returns its command."""

    def launch(name):
        if not agents.is_installed(name):
            pytest.skip(f"{name} is not installed")
        argv, env = agents.prepare(name, tmp_path / "home", model_url)
        (tmp_path / "home").mkdir(exist_ok=True)
        for variable, value in env.items():
            monkeypatch.setenv(variable, value)
        return argv

    return launch
