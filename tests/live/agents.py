"""The real agents: their pinned versions, and how to point each at the scripted model.

Nothing here changes what an agent asks permission for. Each runs with its own defaults.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("SANSIO_LIVE_CACHE") or Path(__file__).parents[2] / ".cache/live")
CACHE = CACHE.absolute()
NODE = "22.22.3"
# Each agent's folder under CACHE/npm, and its package.
NPM = {
    "opencode": ("opencode-ai", "opencode-ai@1.19.5"),
    "gemini": ("gemini-cli", "@google/gemini-cli@0.72.0"),
    "codex-acp": ("codex-acp", "@agentclientprotocol/codex-acp@2.13.0"),
    "claude-agent-acp": ("claude-agent-acp", "@agentclientprotocol/claude-agent-acp@0.101.0"),
    # These two speak protocols of their own.
    "claude": ("claude-code", "@anthropic-ai/claude-code@2.1.358"),
    "codex": ("codex", "@openai/codex@0.177.3"),
}
# Python programs, each with the requirements of a virtual environment of its own.
PYPI = {
    "adk": ("google-adk[a2a]==2.17.1", "a2a-sdk==1.4.1", "uvicorn", "cattrs"),
    "strands": ("strands-agents[a2a,openai]==1.70.0", "a2a-sdk==0.3.26"),
    "fasta2a": ("fasta2a==2.1.1", "httpx"),
}

CODEX_CONFIG = """\
model = "gpt-5.5"
model_provider = "scripted"
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False},
    "model": {"name": "gemini-2.5-pro"},
}


def require_sandbox():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("real agents run only where there is no network: python -m tests.live")


def python(name):
    """The interpreter of a program in `PYPI`."""
    return CACHE / "pypi" / name / "bin" / "python"


def is_installed(name):
    if name in PYPI:
        mark = CACHE / "pypi" / name / "installed"
        return mark.exists() and mark.read_text().split() == list(PYPI[name])
    folder, spec = NPM[name]
    package, _, version = spec.rpartition("@")
    manifest = CACHE / "npm" / folder / "node_modules" / package / "package.json"
    return manifest.exists() and json.loads(manifest.read_bytes())["version"] == version


def install(name):
    if is_installed(name):
        return
    if name in PYPI:
        subprocess.check_call([sys.executable, "-m", "venv", "--clear", CACHE / "pypi" / name])
        subprocess.check_call([python(name), "-m", "pip", "install", "-q", *PYPI[name]])
        (CACHE / "pypi" / name / "installed").write_text(" ".join(PYPI[name]))
        return
    if not (CACHE / "node").exists():  # Under an older Node, npm picks older dependencies.
        create = ["micromamba", "create", "-y", "-p", CACHE / "node", "-c", "conda-forge"]
        subprocess.check_call([*create, f"nodejs={NODE}"])
    folder, spec = NPM[name]
    subprocess.check_call(
        ["npm", "i", "--prefix", CACHE / "npm" / folder, "--ignore-scripts", "--save-exact", spec],
        env={**os.environ, "PATH": _path()},
    )


def prepare(name, home, url):
    """Write an agent's settings under `home`. Return its command, and the variables it needs."""
    require_sandbox()
    modules = CACHE / "npm" / NPM[name][0] / "node_modules"
    argv, env = [modules / ".bin" / name], {"HOME": str(home), "PATH": _path()}
    if name == "opencode":
        models = {"big": {"limit": {"context": 100_000, "output": 8000}}, "small": {}}
        options = {"baseURL": f"{url}/v1", "apiKey": "dummy"}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": models}
        config = {"autoupdate": False, "share": "disabled", "model": "scripted/big"}
        config |= {"enabled_providers": ["scripted"], "provider": {"scripted": provider}}
        _write(home / ".config/opencode/opencode.json", json.dumps(config))
        for feature in ("MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"):
            env[f"OPENCODE_DISABLE_{feature}"] = "1"
        argv = [modules / "opencode-linux-x64/bin/opencode", "acp"]
    elif name == "gemini":
        _write(home / ".gemini/settings.json", json.dumps(GEMINI_SETTINGS))
        env |= {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": url}
        argv.append("--acp")
    elif name.startswith("codex"):
        _write(home / ".codex/config.toml", CODEX_CONFIG.format(url=url))
        env["OPENAI_API_KEY"] = "dummy"
        if name == "codex":
            argv = list(modules.glob("@openai/codex-linux-x64/vendor/*/bin/codex"))
    else:
        env |= {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": url}
        env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "ENABLE_TOOL_SEARCH": "false"}
        if name == "claude":
            argv = [modules / "@anthropic-ai/claude-code-linux-x64/claude"]
    return list(map(str, argv)), env


def _path():
    return f"{CACHE / 'node' / 'bin'}:{os.environ['PATH']}"


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
