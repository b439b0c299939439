"""MkDocs hooks that generate the navigation, the reference and a page for each example.

A new page, public name, command or example appears on the site without being listed anywhere.
"""

import argparse
import ast
import functools
import posixpath
import re
import shutil
from pathlib import Path

from mkdocs.plugins import event_priority
from mkdocs.structure.files import File

DOCS = Path(__file__).parent
ROOT = DOCS.parent
SECTIONS = {
    "index.md": "Start here",
    "parsers": "Embed a parser",
    "jsonrpc": "JSON-RPC on a transport",
    "extending": "Write a runtime or a transport",
    "testing": "Fuzz and benchmark",
    "http": "HTTP",
    "acp": "ACP",
    "a2a": "A2A",
    "eca": "ECA",
    "tools": "Tools",
    "migrating.md": "More",
    "windows.md": "More",
    "performance.md": "More",
    "changelog.md": "More",
    "examples": "Examples",
    "reference": "Reference",
    "contributing": "Contributing",
    "architecture.md": "Contributing",
}
SOURCE = ROOT / "build/source"


@event_priority(100)  # Before mkdocstrings looks for the folder.
def on_config(config):
    """Lay the source out as it is installed, since griffe finds a subpackage by its folder."""
    public_names.cache_clear()
    shutil.rmtree(SOURCE, ignore_errors=True)
    binaries = shutil.ignore_patterns("__pycache__", "*.so", "*.pyd")
    shutil.copytree(ROOT / "sansio", SOURCE / "sansio", ignore=binaries)
    shutil.copytree(ROOT / "runtimes", SOURCE / "sansio/runtimes", ignore=binaries)


def on_files(files, config):
    pages = {"reference/commands.md": "# Commands\n\n" + "".join(commands())}
    for module in public_names():
        pages[f"reference/{module}.md"] = f"# {module}\n\n::: {module}\n"
    for path in sorted(DOCS.glob("examples/*.py")):
        source = path.read_text("utf-8")
        summary = (ast.get_docstring(ast.parse(source)) or "").partition("\n\n")[0]
        pages[f"examples/{path.stem}.md"] = (
            f"# {path.name}\n\n{summary}\n\n[Download it.](./{path.name} 'The file')\n\n"
            f"````python\n{source}````\n"
        )
    pages["acp/usage-rules.md"] = (ROOT / "sansio/acp/usage-rules.md").read_text("utf-8")
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    config.nav = navigation([file.src_uri for file in files.documentation_pages()])
    return files


def on_page_markdown(markdown, **_):
    """Point the links to examples, and to the package's own page, at their copies on the site."""
    markdown = markdown.replace("](../../sansio/acp/", "](")
    return re.sub(r"(\]\([./]*examples/\w+)\.py\)", r"\1.md)", markdown)


def on_page_content(html, page, **_):
    """Link each public name that is written out in full, such as `sansio.loads`, to its entry.

    Also drop a class's signature if it has no parameters, since users may not call it at all.
    """
    html = re.sub(r'<div class="doc-signature.*<code>[A-Z]\w*\(\)\s*</code></pre></div>', "", html)

    def link(match):
        module, name = match["module"], match["name"]
        if name not in public_names().get(module, ()):
            return match[0]
        target = posixpath.relpath(f"reference/{module}.html", posixpath.dirname(page.url) or ".")
        return f'<a href="{target}#{module}.{name}">{match[0]}</a>'

    return re.sub(r"<code>(?P<module>sansio[\w.]*)\.(?P<name>\w+)</code>(?!</a>)", link, html)


def navigation(pages):
    """Order the pages by section, and then as the front page mentions them."""
    front = (DOCS / "index.md").read_text("utf-8")

    def place(page):
        mention = front.find(f"({page})")
        order = mention if mention >= 0 else len(front)
        return not page.endswith("index.md"), order, ".runtimes" in page, page.removesuffix(".md")

    sections = {title: [] for title in SECTIONS.values()}
    for page in sorted(pages, key=place):
        part = page.partition("/")[0]
        sections.setdefault(SECTIONS.get(part, "More"), []).append(page)
    return [{title: found} if found[1:] else found[0] for title, found in sections.items() if found]


@functools.cache
def public_names():
    """Return each public module's `__all__`. It is read, since some modules need an extra."""
    found = {}
    for path in SOURCE.rglob("*.py"):
        parts = [p for p in path.relative_to(SOURCE).with_suffix("").parts if p != "__init__"]
        private = any(part.startswith("_") for part in parts) or "cli" in parts[:-1]
        listed = re.search(r"^__all__.* = (\[[^]]+\])", path.read_text("utf-8"), re.MULTILINE)
        if listed and not private:
            found[".".join(parts)] = ast.literal_eval(listed[1])
    return found


def commands():
    from sansio.runtimes import cli

    for command in subcommands(cli._parser()).values():
        yield from helps(command)


def subcommands(parser):
    groups = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    return groups[0].choices if groups else {}


def helps(parser):
    if hasattr(parser, "load"):
        parser.load()
    level = "#" * min(len(parser.prog.split()), 3)
    yield f"{level} {parser.prog}\n\n```text\n{parser.format_help()}```\n\n"
    for command in subcommands(parser).values():
        yield from helps(command)
