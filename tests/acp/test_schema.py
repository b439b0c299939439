"""The models against the protocol's published JSON schema."""

import functools
import itertools
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import attrs
import jsonschema
import pytest

from sansio import acp
from sansio.acp._base import Base
from sansio.acp._methods import AGENT_METHODS, CLIENT_METHODS, model_of
from sansio.jsonrpc import Model, Notification, Unknown, ValidationError
from sansio.jsonrpc._model import message_reader, result_reader

PACKAGE = "@agentclientprotocol/sdk@2.12.1"
CACHED = Path(__file__).parents[2] / ".cache" / "acp-schema-2.12.1.json"
SCALARS = {"string": "text", "integer": 7, "number": 1.5, "boolean": True, "null": None}
OTHER = "text"  # Where the schema leaves a tag open, this is the unknown one.


@pytest.fixture(scope="module")
def defs():
    if not CACHED.exists():
        if not (npm := shutil.which("npm")):
            pytest.skip("the ACP schema comes from an npm package, and there is no npm")
        CACHED.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHED.parent) as folder:
            subprocess.run([npm, "pack", PACKAGE], cwd=folder, check=True, capture_output=True)
            with tarfile.open(next(Path(folder).glob("*.tgz"))) as archive:
                data = archive.extractfile("package/schema/v1/schema.json").read()
            Path(folder, "schema").write_bytes(data)
            os.replace(Path(folder, "schema"), CACHED)  # Whole or not at all, for other workers.
    return json.loads(CACHED.read_bytes())["$defs"]


def merged(one, other):
    return {**one, **other} if isinstance(one, dict) and isinstance(other, dict) else other


def examples(defs, node, full):
    """Values that between them take every branch: with every member, or only the required."""
    if node is True or not node.keys() & {"$ref", "type", "const", "allOf", "anyOf", "oneOf"}:
        return [{"any": ["thing"]}]
    if "$ref" in node:
        return examples(defs, defs[node["$ref"].split("/")[-1]], full)
    if "const" in node:
        return [node["const"]]
    parts = [examples(defs, part, full) for part in node.get("allOf", ())]
    if branches := node.get("anyOf") or node.get("oneOf"):
        parts.append([v for each in branches for v in examples(defs, each, full) if v is not None])
    kind = node["type"][0] if isinstance(node.get("type"), list) else node.get("type")
    if kind == "array":
        parts.append([examples(defs, node["items"], full)])
    elif kind == "object":
        members = node.get("properties", {})
        if isinstance(node.get("additionalProperties"), dict):
            values = examples(defs, node["additionalProperties"], full)
            parts.insert(0, [{f"key{i}": value for i, value in enumerate(values)}])
        parts.insert(0, [{}])
        for key in members if full else node.get("required", ()):
            values = examples(defs, members[key], full) if key in members else []
            parts.insert(0, [{key: value} for value in values if value is not None] or [{}])
    elif kind and not parts:
        return [SCALARS[kind]]
    count = max(map(len, parts))
    rows = zip(*[itertools.islice(itertools.cycle(part), count) for part in parts], strict=True)
    return [functools.reduce(merged, row) for row in rows]


def messages(defs):
    """Each message's name in the schema, its definition, and our reader of it."""
    for name, node in defs.items():
        if (method := node.get("x-method")) and method != "$/cancel_request":
            reader = result_reader if name.endswith("Response") else message_reader
            yield name, node, reader(model_of(method))


def models_in(value):
    if isinstance(value, Model):
        yield value
        value = [getattr(value, f.name) for f in attrs.fields(type(value)) if f.name != "extra"]
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, Model | dict | list | tuple):
            yield from models_in(item)


def validate(defs, name, value):
    jsonschema.Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": defs}).validate(value)


def test_every_method_is_known_on_its_side(defs):
    sides = {"agent": set(), "client": set(), "protocol": set()}
    for name, node in defs.items():
        if method := node.get("x-method"):
            sides[node["x-side"]].add(method)
            if node["x-side"] != "protocol":
                assert method == model_of(method).METHOD
                assert issubclass(model_of(method), Notification) == name.endswith("Notification")
    assert sides == {
        "agent": set(AGENT_METHODS),
        "client": set(CLIENT_METHODS),
        "protocol": {"$/cancel_request"},  # The JSON-RPC connection's.
    }


def test_every_field_and_variant_has_its_place_and_survives(defs):
    seen = set()
    for name, node, read in messages(defs):
        for example in examples(defs, node, full=True):
            validate(defs, name, example)
            model = read(example)
            assert model.to_json() == example, name
            for part in models_in(model):
                seen.add(type(part))
                assert not part.extra or (type(part) is Unknown and part.extra["type"] == OTHER)
    exported = [getattr(acp, name) for name in acp.__all__]
    ours = {kind for kind in exported if isinstance(kind, type) and issubclass(kind, Base)}
    # One is only a base, and the other is not standard.
    assert ours - seen == {acp.ContentChunk, acp.SetSessionModelRequest}


def test_the_least_message_is_read_and_written_validly(defs):
    for name, node, read in messages(defs):
        for example in examples(defs, node, full=False):
            validate(defs, name, read(example).to_json())


def test_a_malformed_member_is_forgiven_exactly_where_the_schema_says(defs):
    checked = 0
    for name, node in defs.items():
        kind = getattr(acp, name, None)
        if not hasattr(kind, "from_json") or "properties" not in node:
            continue
        good = examples(defs, node, full=True)[0]
        for key, member in node["properties"].items():
            if key in ("rawInput", "rawOutput"):
                continue
            checked += 1
            bad = {**good, key: "?" if isinstance(good[key], dict | list | int | float) else [1]}
            if member.get("x-deserialize-default-on-error"):
                assert kind.from_json(bad).to_json().get(key) != bad[key]
            elif key != "protocolVersion":
                with pytest.raises(ValidationError, match=key):
                    kind.from_json(bad)
            if member.get("x-deserialize-skip-invalid-items"):
                assert kind.from_json({**good, key: [5, *good[key]]}) == kind.from_json(good)
            if member.get("x-deserialize-default-on-null"):
                assert not kind.from_json({**good, key: None}).to_json().get(key)
    assert checked > 300
