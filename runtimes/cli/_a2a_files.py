"""`sansio a2a artifact` and `download`, and the saving of an answer's files."""

from __future__ import annotations

import argparse
import sys

import attrs

from sansio.a2a import Answer, Artifact, DownloadError, Message, Part, Task, preview
from sansio.a2a.flows import joined_parts

from .._os.new_file import SaveProgress
from ..apps._a2a_content import one_line
from ..blocking.a2a import Client
from ._a2a_agent import TASK, add_command, add_download_arguments, agent_options, connect, count
from ._output import CommandError, harmless, json_line, note, write_text
from ._serving import unwinding_signals


def add_artifact(parser: argparse.ArgumentParser) -> None:
    add_command(parser, _artifact, TASK, ("artifact", "[ARTIFACT]", "an id or name; else all"))
    parser.add_argument("--save", metavar="FOLDER", help="write files there, and print their paths")
    add_download_arguments(parser)
    parser.add_argument("--limit", type=count, default=2000, metavar="N", help="characters to show")


def add_download(parser: argparse.ArgumentParser) -> None:
    add_command(parser, _download, ("url", "URL", "where an artifact says that its file is"))
    parser.add_argument("--save", default=".", metavar="FOLDER", help="where to put the file")
    add_download_arguments(parser)


def _download(args: argparse.Namespace) -> int:
    with unwinding_signals(), connect(args) as client:
        return int(not _save(client, Part(url=args.url), args))


def _artifact(args: argparse.Namespace) -> int:
    fetch = agent_options(args)[1]["downloads"] is not None
    with unwinding_signals(), connect(args) as client:
        artifacts = client.get_task(args.task).artifacts
        chosen = [a for a in artifacts if args.artifact in (None, a.artifact_id, a.name)]
        if not chosen:
            has = ", ".join(one_line(artifact.artifact_id) for artifact in artifacts)
            raise CommandError(f"the task has only {has}" if has else "the task has no artifacts")
        done = [_show_artifact(client, artifact, args, fetch) for artifact in chosen]
    return int(not all(done))


def _show_artifact(
    client: Client, artifact: Artifact, args: argparse.Namespace, fetch: bool
) -> bool:
    """Return False if a download failed, which does not stop the other parts."""
    if args.json and args.save is None:
        write_text(json_line(artifact.to_json()))
        return True
    note(one_line(f"artifact {artifact.artifact_id} {artifact.name}"))
    done = True
    for part in joined_parts(artifact):
        if args.save is not None:
            done &= _save(client, attrs.evolve(artifact, parts=(part,)), args)
            continue
        try:
            if part.url is not None and fetch:
                part = attrs.evolve(part, url=None, raw=client.read(part))
            write_text(preview(part, limit=args.limit).removesuffix("\n") + "\n")
        except DownloadError as error:
            done = _failed(error)
    return done


def save_files(client: Client, result: Task | Message | None, args: argparse.Namespace) -> bool:
    """Save the files of an answer, if --save asks for that. Return False if one failed."""
    if args.save is None or result is None:
        return True
    files = [part for part in Answer.of(result).parts if part.kind in ("raw", "url")]
    with unwinding_signals():
        saved = [_save(client, part, args, list_it=False) for part in files]
    return all(saved)


def _save(
    client: Client, item: Artifact | Part, args: argparse.Namespace, *, list_it: bool = True
) -> bool:
    try:
        (path,) = client.save(item, args.save, on_progress=_Progress())
    except DownloadError as error:
        return _failed(error)
    note(f"saved {path.name}, {path.stat().st_size} bytes")
    if list_it:
        owner = {"artifactId": item.artifact_id} if isinstance(item, Artifact) else {}
        write_text(json_line(owner | {"path": str(path)}) if args.json else f"{path}\n")
    return True


def _failed(error: DownloadError) -> bool:
    flag = " Use --allow-host, or download.hosts in the profile." * ("allow" in error.hint)
    note(f"sansio: {error}{flag}")
    return False


class _Progress:
    """A line that a terminal rewrites. Elsewhere, a line for each tenth, or each 16 MiB."""

    _step = 0

    def __call__(self, progress: SaveProgress) -> None:
        name, size, total = progress
        terminal = sys.stderr.isatty()
        steps, unit = (100, 64 * 1024) if terminal else (10, 16 * 1024 * 1024)
        step = size * steps // total if total else size // unit
        if step > self._step and size != total:
            self._step = step
            line = f"{name}: {size}" + (f" of {total} bytes" if total else " bytes")
            print(harmless(line), end="\r" if terminal else "\n", file=sys.stderr, flush=True)
        elif terminal and size == total:
            print("\x1b[K", end="", file=sys.stderr)
