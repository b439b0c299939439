import contextlib

import pytest

from tests.http.server.hosts import HOSTS, Host


@pytest.fixture(params=HOSTS)
def host(request):
    """Each host in turn."""
    with contextlib.closing(Host(request.param)) as host:
        yield host


@pytest.fixture
def builtin(rt):
    """The built-in server on each runtime, checked for leaks."""
    with contextlib.closing(Host(rt.name)) as host:
        yield host
