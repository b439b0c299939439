"""The core is pure, imports point one way, and nothing loads what it does not need."""

import ast
import importlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
IMPURE = {
    *("socket", "ssl", "select", "selectors", "signal", "subprocess", "threading", "sqlite3"),
    *("time", "random", "secrets", "asyncio", "trio", "anyio", "logging", "tempfile", "shutil"),
}
IMPURE_CALLS = {"open", "print", "input", "now", "utcnow", "today", "uuid4", "urandom", "getenv"}
LAYERS = {
    "sansio": 0,
    "sansio.jsonrpc": 1,
    "sansio.http": 2,
    "sansio.acp": 3,
    "sansio.a2a": 3,
    "sansio.eca": 3,
    "sansio.bridges": 4,
    "sansio.runtimes": 5,
    "sansio.runtimes._os": 6,
    "sansio.runtimes.stores": 7,
    "sansio.runtimes.common": 8,
    "sansio.runtimes.aio": 9,
    "sansio.runtimes.blocking": 9,
    "sansio.runtimes.integrations": 10,
    "sansio.runtimes.testing": 10,
    "sansio.runtimes.apps": 11,
    "sansio.runtimes.cli": 12,
}
MODULES = {
    ".".join((*prefix, *path.relative_to(ROOT).with_suffix("").parts)): path
    for folder, prefix in (("sansio", ()), ("runtimes", ("sansio",)))
    for path in sorted((ROOT / folder).rglob("*.py"))
}
PUBLIC = [
    module
    for module in (name.removesuffix(".__init__") for name in MODULES)
    if "._" not in module and not module.startswith("sansio.runtimes.cli.")
]


def nodes(module):
    return ast.walk(ast.parse(MODULES[module].read_bytes()))


def imports(module):
    """The full dotted name of everything that a module imports."""
    for node in nodes(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            source = importlib.util.resolve_name(relative, module.rpartition(".")[0])
            yield from (f"{source}.{alias.name}" for alias in node.names)


def layer(name):
    return max(
        (each for each in LAYERS if f"{name}.".startswith(f"{each}.")), key=len, default=None
    )


def test_the_core_has_no_io_clock_or_chance():
    for module in MODULES:
        if LAYERS[layer(module)] < LAYERS["sansio.runtimes"]:
            assert not {name.split(".")[0] for name in imports(module)} & IMPURE, module
            for node in nodes(module):
                assert not isinstance(node, ast.Await | ast.AsyncFunctionDef), module
                if isinstance(node, ast.Call):
                    called = getattr(node.func, "id", None)
                    if isinstance(node.func, ast.Attribute) and node.func.attr != "open":
                        called = node.func.attr
                    assert called not in IMPURE_CALLS, (module, node.lineno)


def test_imports_point_one_way():
    wrong = [
        (module, name)
        for module in MODULES.keys() - {"sansio.runtimes.__init__"}  # It exports `Runtime`.
        for name in imports(module)
        if layer(name) not in (None, layer(module)) and LAYERS[layer(name)] >= LAYERS[layer(module)]
    ]
    assert wrong == []


def test_what_waits_knows_no_event_loop():
    for module in MODULES:
        if layer(module) in ("sansio.runtimes.common", "sansio.runtimes._os"):
            loops = {name.split(".")[0] for name in imports(module)} & {"anyio", "asyncio", "trio"}
            assert not loops, module


def test_apps_use_public_names_only():
    for module in MODULES:
        if layer(module) == "sansio.runtimes.apps":
            for name in imports(module):
                if layer(name) not in (None, layer(module)):
                    assert "._" not in name or name == "sansio._public.publish", (module, name)


@pytest.mark.parametrize("module", PUBLIC)
def test_a_public_module_lists_its_names(module):
    loaded = importlib.import_module(module)
    assert all(hasattr(loaded, name) for name in loaded.__all__)


def test_the_runtimes_have_the_same_names():
    for module in PUBLIC:
        if module.startswith("sansio.runtimes.aio"):
            names = set(importlib.import_module(module).__all__)
            twins = set(importlib.import_module(module.replace("aio", "blocking")).__all__)
            assert names - {"ASGIApp", "EventLoop"} == twins - {"WSGIApp", "Threads"}, module


def test_every_folder_is_a_package_and_so_is_shipped():
    assert all((path.parent / "__init__.py").exists() for path in MODULES.values())


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        (["sansio.sse", "sansio.ndjson", "sansio.content_length"], {"h11", "cattrs", "attr"}),
        (["sansio.jsonrpc"], {"h11", "cattrs"}),
        ([m for m in PUBLIC if m.startswith("sansio.runtimes.blocking")], {"anyio", "asyncio"}),
    ],
    ids=["framings", "jsonrpc", "blocking"],
)
def test_an_import_loads_no_more_than_it_needs(modules, unwanted):
    source = "".join(f"from {module} import *\n" for module in modules)
    command = [sys.executable, "-c", source + "import sys; print(*sys.modules)"]
    assert not unwanted & set(subprocess.check_output(command, text=True).split())
