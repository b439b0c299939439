import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.harness"]

UNDER_WINE = sys.platform == "win32" and "WINEPREFIX" in os.environ

# Under nohup or in the background these are ignored, and the children that tests send them to
# would inherit that. A handler is not inherited.
for _name in ("SIGINT", "SIGHUP"):
    if hasattr(signal, _name) and signal.getsignal(getattr(signal, _name)) == signal.SIG_IGN:
        signal.signal(
            getattr(signal, _name),
            signal.default_int_handler if _name == "SIGINT" else lambda *_: None,
        )

# Seeded and quick by default; `pytest --hypothesis-profile thorough` searches afresh and longer.
settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=200,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), derandomize=False, max_examples=10_000
)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "posix(what): needs something that Windows lacks")
    config.addinivalue_line("markers", "windows: runs only on Windows, or under Wine")
    config.addinivalue_line("markers", "not_under_wine(why): meets a limit of Wine's")


def pytest_collection_modifyitems(items):
    for item in items:
        if sys.platform == "win32" and (mark := item.get_closest_marker("posix")):
            item.add_marker(pytest.mark.skip(f"needs POSIX: {mark.args[0]}"))
        elif UNDER_WINE and (mark := item.get_closest_marker("not_under_wine")):
            item.add_marker(pytest.mark.skip(f"under Wine, {mark.args[0]}"))
        elif sys.platform != "win32" and item.get_closest_marker("windows"):
            item.add_marker(pytest.mark.skip("needs Windows: run it by .ci/wine"))
            item.add_marker("may_skip")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With SANSIO_NO_SKIPS set, as in CI, a test that lacks a program fails."""
    report = yield
    forbidden = os.environ.get("SANSIO_NO_SKIPS") and not item.get_closest_marker("may_skip")
    if report.skipped and forbidden:
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report
