"""The manual's LSP client drives ruff's server, and pygls' client drives the manual's server."""

import asyncio
import subprocess
import sys
from pathlib import Path

from lsprotocol import types as lsp
from pygls.lsp.client import LanguageClient
from ruff import find_ruff_bin

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def test_the_client_drives_ruff_through_shutdown(tmp_path):
    (tmp_path / "unused.py").write_text("\nimport os\n")
    command = [sys.executable, EXAMPLES / "lsp_client.py", "unused.py", find_ruff_bin(), "server"]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert "unused.py:2: F401" in lines
    assert lines[-1] == "the server exited with status 0"


def test_pygls_drives_the_server():
    async def drive():
        client, uri = LanguageClient("test", "1"), "file:///a.txt"
        await client.start_io(sys.executable, str(EXAMPLES / "lsp_server.py"))
        hello = await client.initialize_async(lsp.InitializeParams(lsp.ClientCapabilities()))
        assert hello.capabilities.hover_provider
        document = lsp.TextDocumentItem(uri, "text", 1, "one\ntwo 🦉")
        client.text_document_did_open(lsp.DidOpenTextDocumentParams(document))
        places = [
            lsp.HoverParams(lsp.TextDocumentIdentifier(uri), lsp.Position(n, 0)) for n in (1, 5)
        ]
        found, missing = [await client.text_document_hover_async(place) for place in places]
        assert (found.contents, missing) == ("two 🦉", None)
        await client.shutdown_async(None)
        client.exit(None)
        assert await client._server.wait() == 0
        await client.stop()

    asyncio.run(drive())
