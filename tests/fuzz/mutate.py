"""Changes to lines of JSON that leave them JSON, which changes to bytes seldom do."""

import ast
import copy
import json
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2.0, 1.5, -0.0, 2**63, 10**400, 1e308, 5e-324),
    *("", " ", ".", "a/b", "a\nb", "\0", "\x1b[2J", "é水🙂", "\ud800", "²", "9" * 30, "x" * 300),
    *("0001-01-01T00:00:00+01:00", "http://[", "/\t/[", "file:///%zz", "QQ==", "UVE9PQ=="),
    *("http://\ud800/", "http://a:99999", "http://a/\ud800?\0", "http://u:p@[::]/#", "http://a℀b"),
    *([], {}, [None], [[]], [{}], {"": None}),
]


def places(holder):
    """Yield each container below `holder` with each of its keys."""
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places(holder[key])


class JSONMutator:
    """Draws on the values in `wires()`, and on the names in the source of `package`."""

    def __init__(self, wires, package):
        self._wires, self._package = wires, package

    @cached_property
    def _values(self):
        values = defaultdict(list)
        for wire in self._wires():
            for holder, key in places(self._parse(wire) or []):
                values[key if isinstance(key, str) else None].append(holder[key])
        return values

    @cached_property
    def _names(self):
        files = Path(self._package.__file__).parent.rglob("*.py")
        nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
        texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
        return sorted(t for t in texts if isinstance(t, str) and re.fullmatch(r"[\w$/.-]+", t))

    @cached_property
    def _keys(self):
        return [key for key in self._values if key is not None]

    @staticmethod
    def _parse(wire):
        try:
            return [json.loads(line) for line in wire.splitlines()[:40] if line.count(b"[") < 300]
        except (ValueError, RecursionError):
            return None

    def _name(self, rng):
        return rng.choice(rng.choice([self._keys, self._names]))

    def _value(self, key, rng):
        alike = self._values.get(key if isinstance(key, str) else None, ODD_VALUES)
        other = self._values[rng.choice(self._keys)]
        return copy.deepcopy(rng.choice(rng.choice([alike, alike, other, ODD_VALUES, self._names])))

    def _change(self, lines, rng):
        holder, key = rng.choice(list(places(lines)))
        value = holder[key]
        match rng.randrange(10):
            case 0:
                del holder[key]
            case 1:
                holder[key] = rng.choice([[value], {self._name(rng): value}])
            case 2 if isinstance(holder, dict):
                snake = re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), key)
                holder[rng.choice([snake, self._name(rng)])] = holder.pop(key)
            case 2 | 3 if isinstance(holder, list):
                holder.insert(rng.randint(0, len(holder)), copy.deepcopy(value))
            case 3 | 4 | 5 if isinstance(holder, dict):
                name = self._name(rng)
                (value if isinstance(value, dict) else holder)[name] = self._value(name, rng)
            case 6:
                more = self._parse(rng.choice(self._wires())) or []
                lines.insert(rng.randint(0, len(lines)), rng.choice(more or [None]))
            case _:
                holder[key] = self._value(key, rng)

    def __call__(self, wire, rng):
        lines = self._parse(wire) or self._parse(rng.choice(self._wires())) or []
        for _ in range(rng.choice([1, 1, 2, 4])):
            if lines:
                self._change(lines, rng)
        return b"".join(json.dumps(line, separators=(",", ":")).encode() + b"\n" for line in lines)
