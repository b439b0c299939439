"""Lint a file with a language server: python lsp_client.py FILE ruff server"""

import asyncio
import sys
from pathlib import Path

import attrs
from lsprotocol import converters
from lsprotocol import types as lsp

from sansio.jsonrpc import Method, NotificationMethod, Router
from sansio.runtimes import aio

LSP = converters.get_converter()
# lsprotocol 2025.0 has no hook for this union, which is in the capabilities that ruff announces.
NOTEBOOK = attrs.fields(lsp.NotebookDocumentFilterWithCells).notebook.type
LSP.register_structure_hook(NOTEBOOK, lambda data, _: data)
INITIALIZE = Method[lsp.InitializeParams, lsp.InitializeResult]("initialize", converter=LSP)
INITIALIZED = NotificationMethod[lsp.InitializedParams]("initialized", converter=LSP)
OPEN = NotificationMethod[lsp.DidOpenTextDocumentParams]("textDocument/didOpen", converter=LSP)
PUBLISH = NotificationMethod[lsp.PublishDiagnosticsParams](
    "textDocument/publishDiagnostics", converter=LSP
)
SHUTDOWN = Method[None, None]("shutdown")
EXIT = NotificationMethod[None]("exit")


async def lint(path: Path, command: list[str]) -> None:
    router, published = Router[aio.Context](), asyncio.Event()

    @router.on(PUBLISH)
    def show(params: lsp.PublishDiagnosticsParams, context: aio.Context) -> None:
        for found in params.diagnostics:
            print(f"{path.name}:{found.range.start.line + 1}: {found.code}")
        published.set()

    child = await aio.spawn(command)
    async with aio.Peer(child, framing="content-length", handlers=router) as server:
        await server.call(INITIALIZE, lsp.InitializeParams(lsp.ClientCapabilities()))
        await server.notify(INITIALIZED, lsp.InitializedParams())
        document = lsp.TextDocumentItem(path.as_uri(), "python", 1, path.read_text("utf-8"))
        await server.notify(OPEN, lsp.DidOpenTextDocumentParams(document))
        await asyncio.wait_for(published.wait(), 30)
        await server.call(SHUTDOWN)
        await server.notify(EXIT)
        await server.wait_closed()
    print(f"the server exited with status {child.returncode}")


if __name__ == "__main__":
    asyncio.run(lint(Path(sys.argv[1]).resolve(), sys.argv[2:]))
