"""Reading and searching the registry."""

import json
import os

import pytest

from sansio import RemoteProtocolError, acp
from sansio.http.server import ServerResponse
from sansio.runtimes.blocking.http import serve
from tests.acp.support import HERE

PATH = HERE / "registry.json"
REGISTRY = acp.Registry.parse(PATH.read_bytes())


async def test_from_a_file_and_from_a_url(rt):
    load = rt.module("acp").load_registry
    with serve(lambda _: ServerResponse(PATH.read_bytes())) as server:
        assert await rt(load(server.url)) == await rt(load(PATH)) == REGISTRY


def test_search():
    for query, ids in [
        ("", ["echo-pro", "echo", "native"]),
        ("ECHO", ["echo", "echo-pro"]),
        ("javascript  écho", ["echo-pro"]),
        ("nothing", []),
    ]:
        assert [agent.id for agent in REGISTRY.search(query)] == ids


def test_commands():
    command = acp.LaunchCommand(("npx", "@example/echo@2.0.0", "--acp"), {"MODE": "a b"})
    assert REGISTRY["echo-pro"].command() == command
    assert REGISTRY["echo"].command().argv == ("uvx", "example-echo")
    native = REGISTRY["native"].command
    program = os.path.normpath("/opt/bin/agent")
    assert native(platform="linux-x86_64", unpacked="/opt").argv == (program, "acp")
    with pytest.raises(LookupError, match=r"unpack https://example.com/a.tgz"):
        native(platform="linux-x86_64")
    with pytest.raises(LookupError, match="it has: linux-x86_64"):
        native(platform="darwin-aarch64", unpacked="/opt")


@pytest.mark.parametrize("cmd", ["../sh", "/bin/sh", "a\\..\\..\\sh", "C:sh", ""])
def test_an_entry_cannot_name_another_program(cmd):
    ways = acp.Distribution(
        npx=acp.PackageDistribution("--call=sh"), binary={"p": acp.BinaryDistribution("u", cmd)}
    )
    agent = acp.RegistryAgent("a", "A", "1", ways)
    with pytest.raises(LookupError, match="not the name of a package"):
        agent.command()
    with pytest.raises(LookupError, match="not inside its archive"):
        agent.command(platform="p", unpacked="/opt")


def test_files_as_people_save_them():
    text = PATH.read_text("utf-8")
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be"):
        assert acp.Registry.parse(text.replace("\n", "\r\n").encode(encoding)) == REGISTRY
    document = json.loads(text)
    del document["agents"][1]["name"]
    partly = acp.Registry.parse(json.dumps(document).encode())
    assert (len(partly.agents), partly.skipped) == (2, ("$.agents[1].name: it is missing",))
    for data, reason in [(b"<html>", "not JSON"), (b"[]", '"agents"'), (b'"\xe9"', "utf-8")]:
        with pytest.raises(RemoteProtocolError, match=reason):
            acp.Registry.parse(data)
