"""The ready-made file and terminal handlers."""

import contextlib
import os

import pytest

from sansio import acp
from sansio.jsonrpc import RPCError
from tests.acp.support import is_running, joined, make_agent, python, text_of
from tests.harness import only

SLEEPER = python("import os, time; print(os.getpid(), flush=True); time.sleep(60)")


@contextlib.asynccontextmanager
async def agent_side(rt, cwd, more=(), **options):
    """Give an agent's context in a session, so that the test can act as the agent."""
    contexts = []
    directories = acp.SessionCapabilities(additional_directories=acp.Supported())
    agent = make_agent(
        rt,
        anext,
        new_session=lambda _, context: contexts.append(context),
        capabilities=acp.AgentCapabilities(session_capabilities=directories),
    )
    async with joined(rt, agent, **options) as client:
        await rt(client.new_session(cwd, additional_directories=more))
        yield contexts[0]


@pytest.fixture
def work(tmp_path):
    for name in ("work", "work-too", "more"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_bytes(f"{name}\r\ntwo\x0c\u2028\nthree".encode())
    if os.name != "posix":  # The tests that need the links are skipped.
        return tmp_path / "work"
    (tmp_path / "link-to-work").symlink_to("work")
    (tmp_path / "work" / "out").symlink_to("../work-too")
    (tmp_path / "work" / "in").symlink_to("file")
    (tmp_path / "work" / "dangling").symlink_to("../work-too/new")
    (tmp_path / "work" / "loop").symlink_to("loop")
    return tmp_path / "work"


@pytest.mark.posix("symbolic links")
async def test_reading_and_writing(rt, work):
    files, root = rt.module("acp").LocalFiles(), work.with_name("link-to-work")
    async with agent_side(rt, root, [work.with_name("more")], files=files) as agent:
        assert await rt(agent.read_text_file("in")) == "work\r\ntwo\x0c\u2028\nthree"
        assert await rt(agent.read_text_file("../more/file", limit=1)) == "more\r\n"
        for line, limit, text in [
            (2, 1, "two\x0c\u2028\n"),
            (3, 9, "three"),
            (9, 1, ""),
            (1, 0, ""),
        ]:
            assert await rt(agent.read_text_file("file", line=line, limit=limit)) == text
        await rt(agent.write_text_file("new/deep", "é\r\n"))
        await rt(agent.write_text_file("in", "short"))
    assert (work / "new/deep").read_bytes() == "é\r\n".encode()
    assert (work / "file").read_text() == "short"


@pytest.mark.posix("symbolic links")
async def test_paths_outside_the_workspace_are_refused(rt, work):
    module = rt.module("acp")
    options = {"files": module.LocalFiles(), "terminals": module.LocalTerminals()}
    async with agent_side(rt, work, **options) as agent:
        paths = ["../work-too/file", "out/file", "out/../more/file", "dangling", "x/../../y/z"]
        for path in [*paths, "loop/../out/file", "loop/../loop/../out/file"]:
            for attempt in (
                lambda path: agent.read_text_file(path),
                lambda path: agent.write_text_file(path, "changed"),
                lambda path: agent.run_command(python(""), cwd=os.path.dirname(path) or path),
            ):
                with pytest.raises(RPCError, match="outside the session's workspace"):
                    await rt(attempt(path))
        with pytest.raises(RPCError, match="not absolute"):
            await rt(agent.call(acp.ReadTextFileRequest(agent.session.id, "file")))
        with pytest.raises(RPCError, match="not open"):
            await rt(agent.call(acp.ReadTextFileRequest("other", str(work / "file"))))
    assert os.listdir(work.with_name("work-too")) == ["file"]
    assert (work / "out/file").read_text().startswith("work-too")


@pytest.mark.posix("a named pipe")
async def test_files_that_cannot_be_served(rt, work):
    os.mkfifo(work / "fifo")
    (work / "binary").write_bytes(b"\xff\xfe")
    files = rt.module("acp").LocalFiles(max_bytes=10, read_only=True)
    async with agent_side(rt, work, files=files) as agent:
        for path, reason in [
            ("missing", "-32002"),
            ("fifo", "not a regular file"),
            (".", "not a regular file"),
            ("binary", "not UTF-8"),
            ("nul\0", "embedded null"),
            ("file", "max_bytes"),
        ]:
            with pytest.raises(RPCError, match=reason):
                await rt(agent.read_text_file(path))
        assert await rt(agent.read_text_file("file", line=3)) == "three"
        with pytest.raises(acp.CapabilityError, match="writeTextFile"):
            await rt(agent.write_text_file("file", ""))
        with pytest.raises(acp.CapabilityError, match="terminal"):
            await rt(agent.run_command(["ls"]))


async def test_commands(rt, work):
    code = "import os, sys; print(os.getcwd(), os.environ['A'], sys.argv[1]); sys.exit('bad')"
    terminals = rt.module("acp").LocalTerminals(max_terminals=2, env={"PYTHONUNBUFFERED": "1"})
    async with agent_side(rt, work, terminals=terminals) as agent:
        argv = [*python(code), "$(x); 'y'"]
        done = await rt(agent.run_command(argv, env={"A": "b"}))
        assert done.output.replace("\r", "") == f"{work} b $(x); 'y'\nbad\n"
        assert (done.exit_status.exit_code, done.truncated) == (1, False)

        flood = python("import sys; sys.stdout.buffer.write(b'\\xc3\\xa9' * 500_000 + b'!')")
        done = await rt(agent.run_command(flood, max_bytes=6))
        assert (done.output, done.truncated) == ("éé!", True)

        done = await rt(agent.run_command(SLEEPER, timeout=0.05))
        killed = {"signal": "SIGKILL"} if os.name == "posix" else {"exit_code": 1}
        assert done.exit_status == acp.TerminalExitStatus(**killed)
        with pytest.raises(RPCError, match="cannot start 'no-such'"):
            await rt(agent.run_command(["no-such"]))


async def test_terminals_are_bounded_and_end_with_their_release_or_the_client(rt, work):
    terminals, pids = rt.module("acp").LocalTerminals(max_terminals=2), []
    async with agent_side(rt, work, terminals=terminals) as agent:
        create = acp.CreateTerminalRequest(agent.session.id, SLEEPER[0], SLEEPER[1:])
        for _ in range(2):
            ids = agent.session.id, (await rt(agent.call(create))).terminal_id
            while (
                "\n" not in (seen := await rt(agent.call(acp.TerminalOutputRequest(*ids)))).output
            ):
                await rt.sleep(0.01)
            assert seen.exit_status is None
            pids.append(int(seen.output))
        with pytest.raises(RPCError, match="max_terminals"):
            await rt(agent.call(create))
        with pytest.raises(RPCError, match="no terminal"):
            await rt(agent.call(acp.KillTerminalRequest("another session", ids[1])))
        await rt(agent.call(acp.ReleaseTerminalRequest(*ids)))
        assert [is_running(pid) for pid in pids] == [True, False]
        with pytest.raises(RPCError, match="no terminal"):
            await rt(agent.call(acp.TerminalOutputRequest(*ids)))
    assert not is_running(pids[0])


async def test_a_cancelled_turn_releases_its_terminal(rt, work):
    async def prompt(turn):
        await rt(turn.run_command(SLEEPER, tool_call_id="call"))
        await rt(turn.say("too far"))

    terminals = rt.module("acp").LocalTerminals()
    async with joined(rt, make_agent(rt, prompt), terminals=terminals) as client:
        session = await rt(client.new_session(work))
        async with rt.enter(session.stream("")) as turn:
            (shown,) = (await anext(rt.iterate(turn))).content
            pid = getattr(client, "_inner", client)._workspace._open[shown.terminal_id].process.pid
            await rt(session.cancel())
            assert (text_of(await rt.collect(turn)), turn.result.stop_reason) == ("", "cancelled")
        await rt.until(lambda: not is_running(pid))


@pytest.mark.posix("sh")
async def test_a_whole_command_line_runs_in_a_shell_and_arguments_do_not(rt, work):
    (odd := work / "odd name; echo no").write_text("#!/bin/sh\necho yes")
    odd.chmod(0o755)
    shown = []
    terminals = rt.module("acp").LocalTerminals(on_output=lambda _, text: shown.append(text))
    async with agent_side(rt, work, terminals=terminals) as agent:
        for argv, output in [
            (["echo one && echo 't w o' | cat"], "one\nt w o\n"),
            (["echo", "$HOME; echo no"], "$HOME; echo no\n"),
            ([str(odd)], "yes\n"),
        ]:
            assert (await rt(agent.run_command(argv))).output == output
            assert "".join(shown).endswith(output)


@pytest.mark.posix("file modes")
@only("asyncio")
@pytest.mark.parametrize("name", ["file", "linked", "new"])
async def test_a_write_that_fails_leaves_the_file_as_it_was(rt, work, name):
    resource = pytest.importorskip("resource")
    (work / "linked").write_text("old" * 100)
    (work / "other name").hardlink_to(work / "linked")
    (work / "file").chmod(0o750)

    def snapshot():
        return {path.name: path.read_bytes() for path in work.iterdir() if path.is_file()}

    before, usual = snapshot(), resource.getrlimit(resource.RLIMIT_FSIZE)
    async with agent_side(rt, work, files=rt.module("acp").LocalFiles()) as agent:
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, usual[1]))
        try:
            with pytest.raises(RPCError, match="too large"):
                await agent.write_text_file(name, "new" * 5000)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert snapshot() == before
        await agent.write_text_file(name, "new")
    assert (work / name).read_text() == "new" and (work / "file").stat().st_mode & 0o777 == 0o750
    assert (work / "other name").read_text() == (work / "linked").read_text()


@only("asyncio")
async def test_a_missing_file_is_empty_for_gemini_cli_if_it_may_write(rt, work):
    async def prompt(turn):
        await turn.say(repr(await turn.read_text_file("missing")))

    agent = make_agent(rt, prompt, info=acp.Implementation("gemini-cli", "1"))
    async with joined(rt, agent, files=rt.module("acp").LocalFiles()) as client:
        assert (await (await client.new_session(work)).prompt_text("")).text == "''"
    async with joined(rt, agent, files=rt.module("acp").LocalFiles(read_only=True)) as client:
        with pytest.raises(RPCError, match="-32002"):
            await (await client.new_session(work)).prompt("")
