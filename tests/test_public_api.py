"""The public surface is as recorded, and the same on both runtimes."""

import re

import pytest

from tests import public_api

RUNTIMES = "sansio.runtimes"
ONLY_ASYNC = {"EventLoop", "ASGIApp", "AgentApp.asgi"}
ONLY_BLOCKING = {"Threads", "WSGIApp", "AgentApp.wsgi", "AgentApp.open", "StoredTasks.open"}
ONLY_BLOCKING |= {"Peer.submit", "Session.submit", "Client.submit"}  # They give futures.
# An async caller has cancel scopes in place of these timeouts.
TIMED = {"receive", "send", "accept", "wait"}


def test_the_surface_is_the_snapshot():
    recorded = public_api.SNAPSHOT.read_text("utf-8").splitlines()
    assert public_api.render().splitlines() == recorded, (
        "if the change is meant, run `python -m tests.public_api`"
    )


def callables(module):
    """Return the parameters of each function, class and method, in the blocking spelling."""
    found = {}
    for name in module.__all__:
        for line in public_api.describe(name, getattr(module, name), ()):
            if match := re.match(r"( *)(?:async |class )?(?:def|class) (\w+)(\(.*\))?", line):
                member, parameters = match[2].replace("aclose", "close"), match[3] or ""
                parameters = parameters.replace("executor=None, ", "")
                if member in TIMED:
                    parameters = re.sub(r"(, )?\*, timeout=None", "", parameters)
                found[f"{name}.{member}" if match[1] else name] = parameters
    return found


@pytest.mark.parametrize("part", ["", ".http", ".acp", ".a2a", ".eca"])
def test_the_runtimes_are_twins(part):
    modules = {module.__name__: module for module in public_api.modules()}
    aio, blocking = (callables(modules[f"{RUNTIMES}.{r}{part}"]) for r in ("aio", "blocking"))

    def shared(found, own):
        return {k: v for k, v in found.items() if not own & {k, k.partition(".")[0]}}

    assert shared(aio, ONLY_ASYNC) == shared(blocking, ONLY_BLOCKING) != {}
