"""A real language server, over Content-Length."""

from ruff import find_ruff_bin


async def test_an_unused_import_is_diagnosed(rt, tmp_path):
    uri, published, diagnostics = (tmp_path / "unused.py").as_uri(), rt.event(), []

    def publish(params, context):
        assert params["uri"] == uri
        diagnostics.extend(params["diagnostics"])
        published.set()

    child = await rt(rt.api.spawn([find_ruff_bin(), "server"], cwd=tmp_path))
    handlers = {"textDocument/publishDiagnostics": publish}
    options = {"framing": "content-length", "cancellation": "lsp", "handlers": handlers}
    async with rt.enter(rt.api.Peer(child, **options)) as peer:
        hello = await rt(
            peer.call("initialize", {"rootUri": tmp_path.as_uri(), "capabilities": {}})
        )
        assert hello["serverInfo"]["name"] == "ruff"
        await rt(peer.notify("initialized", {}))
        document = {"uri": uri, "languageId": "python", "version": 1, "text": "import os  # é🦉\n"}
        await rt(peer.notify("textDocument/didOpen", {"textDocument": document}))
        await published.wait()
        assert "F401" in [diagnostic["code"] for diagnostic in diagnostics]
        assert await rt(peer.call("shutdown")) is None
        await rt(peer.notify("exit"))
        await rt(peer.wait_closed())
    assert child.returncode == 0
