"""Fuzz targets. `python -m tests.fuzz` runs them; see docs/contributing/searching.md."""

import os
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location

if (sanitized := os.environ.get("SANSIO_SANITIZED")) and "sansio" not in sys.modules:
    spec = spec_from_file_location("sansio._speedups", sanitized)
    sys.modules[spec.name] = module_from_spec(spec)

# Each is the attribute of that name in this module.
MODULES = {
    "sse": "decoders",
    "ndjson": "decoders",
    "content_length": "decoders",
    "json": "twins",
    "models": "twins",
    "envelopes": "twins",
    "whole_chunks": "twins",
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
