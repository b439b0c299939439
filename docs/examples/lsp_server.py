"""A language server on stdio, which shows the line under the cursor: python lsp_server.py"""

from lsprotocol import converters
from lsprotocol import types as lsp

from sansio.jsonrpc import Method, NotificationMethod, Router
from sansio.runtimes.blocking import Context, Peer, stdio

LSP = converters.get_converter()
router = Router[Context]()


@router.on(Method[lsp.InitializeParams, lsp.InitializeResult]("initialize", converter=LSP))
def initialize(params: lsp.InitializeParams, context: Context) -> lsp.InitializeResult:
    whole = lsp.TextDocumentSyncOptions(open_close=True)
    capabilities = lsp.ServerCapabilities(hover_provider=True, text_document_sync=whole)
    return lsp.InitializeResult(capabilities)


@router.on(NotificationMethod[lsp.DidOpenTextDocumentParams]("textDocument/didOpen", converter=LSP))
def opened(params: lsp.DidOpenTextDocumentParams, context: Context) -> None:
    context.peer.state[params.text_document.uri] = params.text_document.text.split("\n")


@router.on(Method[lsp.HoverParams, lsp.Hover | None]("textDocument/hover", converter=LSP))
def hover(params: lsp.HoverParams, context: Context) -> lsp.Hover | None:
    lines = context.peer.state.get(params.text_document.uri, [])
    return lsp.Hover(lines[params.position.line]) if params.position.line < len(lines) else None


@router.on(Method[None, None]("shutdown"))
def shut_down(params: None, context: Context) -> None:
    context.peer.state.clear()


@router.on(NotificationMethod[None]("exit"))
def leave(params: None, context: Context) -> None:
    context.peer.close()


if __name__ == "__main__":
    with Peer(stdio(), framing="content-length", cancellation="lsp", handlers=router) as editor:
        editor.wait_closed()
