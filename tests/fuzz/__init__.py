"""Fuzz targets. `python -m tests.fuzz` runs them under atheris; see docs/testing/fuzzing.md."""

from importlib import import_module

# Each is the attribute of that name in this module, which is imported only once atheris listens.
MODULES = {
    "sse": "decoders",
    "ndjson": "decoders",
    "content_length": "decoders",
    "chunked": "http",
    "jsonrpc": "rpc",
    "http_server": "http",
    "http_client": "http",
    "acp": "acp",
    "a2a": "a2a",
    "a2a_server": "a2a_machines",
    "a2a_client": "a2a_machines",
    "eca": "eca",
}


def load(name):
    return getattr(import_module(f"{__name__}.{MODULES[name]}"), name)
