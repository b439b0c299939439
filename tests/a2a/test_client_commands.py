"""`sansio a2a`, its profiles, and the runtimes' own part of the client, over real sockets."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys

import pytest

from sansio import LocalProtocolError, a2a
from sansio.a2a import Artifact, Bearer, DownloadPolicy, Message, Part, Role
from sansio.a2a.codec import DIALECTS
from sansio.runtimes.apps._a2a_content import attachment
from sansio.runtimes.cli import main
from sansio.runtimes.cli._a2a_agent import _find
from tests.a2a import peers
from tests.a2a.scripted import card, chunk, frame, status, task, update
from tests.cutting_proxy import CuttingProxy
from tests.http import scripted as http
from tests.http.scripted import CLOSE, HANG, Scripted, no_proxies, streamed, whole  # noqa: F401

pytestmark = pytest.mark.timeout(900)  # The first test may install the SDK.
V1 = DIALECTS[0]
SECRET = "s3cret-value"


@pytest.fixture(scope="module")
def url():
    with peers.sdk_server("1.0") as url:
        yield url


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in "XDG_CONFIG_HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.delenv("SANSIO_CONFIG", raising=False)


@pytest.fixture
def run(capfd):
    return lambda *argv: (main(["a2a", *map(str, argv)]), *capfd.readouterr())


@pytest.fixture
def configure(tmp_path):
    def configure(text, encoding="utf-8"):
        path = tmp_path / "XDG_CONFIG_HOME" / "sansio" / "config.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding)

    return configure


def result(value):
    return whole(json.dumps({"jsonrpc": "2.0", "id": 1, "result": value.to_json()}).encode())


def stream_of(*events):
    return streamed(*(frame(V1, event) for event in events))


@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
@pytest.mark.parametrize("command", ["send", "stream"])
def test_a_conversation(run, url, command, binding):
    code, out, err = run(command, url, "ask", "--binding", binding, "--context", "talk")
    task_id = err.split()[1]
    assert (code, out) == (0, "Echo what?\n")
    assert err == f"task {task_id}\ncontext talk\n[input-required]\n"
    code, out, err = run(command, url, "héllo wire", "--task", task_id, "--binding", binding)
    assert (code, out, err.splitlines()[-1]) == (0, "héllo wire\n", "[completed]")
    assert run("get", url, task_id)[:2] == run("subscribe", url, task_id)[:2] == (0, out)
    assert run("get", url, task_id, "--history", 2)[1] == f"agent: Echo what?\nuser: {out}{out}"
    assert run("artifact", url, task_id, "echo")[:2] == (0, out)
    code, out, err = run("cancel", url, task_id)
    assert (code, out, "cannot be canceled" in err, "hint: " in err) == (1, "", True, True)


def test_stdin_files_and_json(run, url, tmp_path, monkeypatch):
    (tmp_path / "a b.csv").write_bytes(b"\xff\xfe;\r\n")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\ufeffé\nb\n".encode())))
    code, out, _ = run("send", url, "-", "--file", tmp_path / "a b.csv", "--data", "[1]", "--json")
    assert json.loads(out)["task"]["history"][0]["parts"] == [
        {"text": "é\nb\n"},
        {"data": [1]},
        {"raw": "//47DQo=", "filename": "a b.csv", "mediaType": "text/csv"},
    ]
    out = run("stream", url, "a b", "--json")[1]
    kinds = [next(iter(json.loads(line))) for line in out.splitlines()]
    assert kinds == ["task", "statusUpdate", *["artifactUpdate"] * 2, "statusUpdate"]
    code, _, err = run("send", url, "a", "--file", tmp_path)
    assert (code, "cannot read" in err) == (1, True)
    monkeypatch.setattr("sys.stdin", None)
    assert run("send", url, "-") == (2, "", "sansio: there is no stdin to read\n")


def test_cancel_list_and_push(run, url):
    ids = [
        run("send", url, "slow " * 99, "--no-wait", "--context", "x")[2].split()[1] for _ in "ab"
    ]
    push = ("--id", "p", "--token", SECRET, "--auth", f"Bearer {SECRET}2")
    code, out, err = run("push", "set", url, ids[0], f"{url}/hook", *push, "-vv")
    assert (code, out, SECRET in err) == (0, f"p\t{url}/hook\ttoken, Bearer\n", False)
    assert run("push", "get", url, ids[0], "p")[1] == run("push", "list", url, ids[0])[1] == out
    assert SECRET not in run("push", "list", url, ids[0], "-vv")[2]
    assert run("push", "delete", url, ids[0], "p")[0] == 0
    assert run("push", "list", url, ids[0], "--json")[1] == '{"configs":[]}\n'
    for task_id in ids:
        code, _, err = run("cancel", url, task_id)
        assert (code, err.splitlines()[-1]) == (0, "[canceled]")
    assert run("subscribe", url, ids[0])[0] == 1
    listing = ("list", url, "--context", "x", "--state", "canceled", "--page-size", 1)
    code, out, err = run(*listing)
    assert (out.split("\t")[:2], "--page-token" in err) == ([ids[1], "canceled"], True)
    assert [each["id"] for each in json.loads(run(*listing, "--all", "--json")[1])["tasks"]] == ids[
        ::-1
    ]


def test_a_cut_stream_prints_its_text_once(run, url, configure):
    text = "drip " + " ".join(map(str, range(60)))
    with CuttingProxy(int(url.rpartition(":")[2]), seed=3, cuts=3, span=(1500, 3000)) as proxy:
        configure(
            f"[profiles.cut]\nurl = '{proxy.url}'\nuse_card = false\nreconnect.initial = 0.01"
        )
        code, out, err = run("stream", "cut", text)
    assert (code, out, "trying again" in err) == (0, text + "\n", True)


@pytest.mark.parametrize(
    ("state", "expected"),
    [("completed", 0), ("auth-required", 1), ("failed", 1), ("rejected", 1), ("canceled", 1)],
)
def test_markers_and_exit_statuses(run, state, expected):
    with Scripted(stream_of(task(), chunk("so far"), update(state, "Why"))) as server:
        code, out, err = run("stream", server.url, "hi", "--no-card")
    assert (code, out, err) == (expected, "so far\nWhy\n", f"task t\ncontext c\n[{state}]\n")


@pytest.mark.parametrize(
    ("events", "out", "replaced"),
    [
        ([chunk("draft", False), chunk("final", False)], "draft\nfinal\n", True),
        ([chunk("a", False), chunk("b"), chunk("abc", False)], "abc\n", False),
        ([update("working", "One "), update("working", "two."), chunk("a")], "a\n", False),
        ([update("working", "One "), update("working", "two.")], "One two.\n", False),
        ([chunk(Part(data={"n": 1})), chunk(Part(raw=b"\0"))], '{"n":1}\n', False),
        ([chunk("same"), update("completed", "same")], "same\n", False),
        ([update("working", "a "), update("working", "b"), chunk("a b", False)], "a b\n", False),
        ([update("working", "Wait"), update("working", "b"), chunk("b")], "b\n", False),
        ([*[update("working", "a ")] * 2, update("completed", "a a ")], "a a \n", False),
    ],
)
def test_what_is_printed(run, events, out, replaced):
    with Scripted(stream_of(task(), *events, update("completed"))) as server:
        _, printed, err = run("stream", server.url, "hi", "--no-card")
    assert (printed, "was replaced" in err) == (out, replaced)


def test_working_messages_go_to_stderr(run):
    said = [update("working", text) for text in ("One ", "two.", "One two.", "Next")]
    with Scripted(stream_of(task(), *said, update("failed"))) as server:
        outcome = run("stream", server.url, "hi", "--no-card")
    assert outcome == (1, "", "task t\ncontext c\nOne two.\nNext\n[failed]\n")


@pytest.mark.parametrize("command", ["send", "stream"])
def test_a_file_in_a_bare_message_is_saved(run, tmp_path, command):
    parts = ["Here", Part(raw=b"\0", filename="a.bin")]
    with Scripted(result(Message(message_id="m", role=Role.AGENT, parts=parts))) as server:
        outcome = run(command, server.url, "hi", "--no-card", "--save", tmp_path / "out")
    assert (*outcome[:2], (tmp_path / "out" / "a.bin").read_bytes()) == (0, "Here\n", b"\0")


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        *((name, b"code\n", "text/plain") for name in ("a.ts", "a.rs", "a.py", "a.c", "Makefile")),
        ("a.sh", b"code\n", "text/plain"),
        ("a.ps1", "é\r\n".encode("utf-16"), "text/"),
        ("a.json", b"{}", "application/json"),
        ("a.pdf", b"%PDF-1.0", "application/pdf"),
        ("a.go.gz", b"code", "application/octet-stream"),
        ("a", b"\0", "application/octet-stream"),
    ],
)
def test_the_type_of_an_attached_file(tmp_path, name, content, kind):
    (tmp_path / name).write_bytes(content)
    assert attachment(tmp_path / name).media_type.startswith(kind)


def test_an_agent_without_a_scheme_or_from_the_default_profile(run, configure):
    with Scripted(result(task("completed", "ok"))) as server:
        assert run("send", "hi")[0] == 2
        assert run("send", server.url.removeprefix("http://"), "--no-card", "hi")[:2] == (0, "ok\n")
        text = f"default_profile = 'a'\n[profiles.a]\nurl = '{server.url}'\nuse_card = false"
        configure(text, "utf-16")
        for argv in ("send", "hi"), ("send", "a", "hi"), ("get", "t"), ("artifact", "t", "a"):
            assert run(*argv)[:2] == (0, "ok\n")
        assert run("send", "a") == (2, "", "sansio: expected AGENT TEXT\n")
    assert run("profiles")[1].endswith("\tdefault\n")
    configure("default_profile = 'b'")
    assert "default_profile: there is no [profiles.b]" in run("send", "hi")[2]


@pytest.mark.parametrize(
    ("address", "scheme"),
    [
        *((each, "http") for each in ("localhost", "LocalHost/a", "a.localhost:80", "box:80/a?b")),
        *((each, "http") for each in ("10.0.0.1:80", "[::1]:80", "localhost:80?code=1")),
        ("agent.example:8443/a", "https"),
    ],
)
def test_the_scheme_of_an_address(address, scheme):
    assert _find(address) == f"{scheme}://{address}"


@pytest.mark.parametrize(
    ("flags", "waits"), [("--no-reconnect", 0), ("--reconnect-tries 2 --reconnect-delay 0.01", 2)]
)
def test_reconnection_flags(run, flags, waits):
    with Scripted(stream_of(task()), whole(b"", 503)) as server:
        code, _, err = run("stream", server.url, "hi", "--no-card", *flags.split())
    assert (code, err.count("trying again"), "was lost" in err) == (1, waits, True)


def test_a_given_url_is_downloaded_under_the_guard(run, tmp_path):
    with Scripted(whole(b"abc")) as files:
        command = "download", f"{files.url}/a.txt", "--save", tmp_path / "out"
        code, _, err = run(*command)
        assert (code, "--allow-host" in err, files.requests) == (1, True, [])
        assert run(*command, "--allow-host", "127.0.0.1", "--max-size", 2)[0] == 1
        assert run(*command, "--allow-host", "127.0.0.1")[0] == 0
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["abc"]


def test_an_answer_that_is_a_message_or_only_in_the_history(run):
    message = Message(message_id="m", role=Role.AGENT, parts="hello")
    with Scripted(result(message), result(task("completed", history=(message,)))) as server:
        for _ in range(2):
            assert run("send", server.url, "hi", "--no-card")[:2] == (0, "hello\n")
    with Scripted(result(task("canceled", history=(message,)))) as server:
        assert run("cancel", server.url, "t", "--no-card")[:2] == (0, "")


def test_a_continued_send_prints_only_what_is_new(run):
    asked = task("input-required", "old ", status=status("input-required", "Which?"))
    with Scripted(result(asked), result(asked), result(task("completed", "old ", "new"))) as server:
        assert run("send", server.url, "hi", "--no-card", "--task", "t")[1] == "new\n"


def test_failures_are_explained(run):
    refusal = whole(b"{}", 401, WWW_Authenticate='Basic realm="x"')
    with Scripted(refusal, CLOSE) as server:
        for words in 'WWW-Authenticate: Basic realm="x"', "outcome is unknown":
            code, out, err = run("stream", server.url, "hi", "--no-card")
            assert (code, out, words in err) == (1, "", True)
    assert len(server.requests) == 2
    sock, nowhere = http.unused_url()
    with sock:
        assert "cannot connect" in run("send", nowhere, "hi")[2]
    for agent in "nobody", "ftp://agent.test":
        assert run("send", agent, "hi")[0] == 2


@pytest.mark.posix("signals")
def test_ctrl_c_leaves_the_task_running():
    opening = http.chunk(frame(V1, task()) + frame(V1, chunk("a\n")))
    with Scripted([http.head(), opening, HANG]) as server:
        argv = [sys.executable, "-m", "sansio.runtimes.cli", "a2a", "stream", server.url, "hi"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([*argv, "--no-card"], **pipes) as process:
            assert process.stdout.readline() == b"a\n"
            process.send_signal(signal.SIGINT)
            assert b"the task goes on" in process.communicate()[1]
    assert process.returncode == 130


@pytest.mark.posix("signals")
def test_a_download_that_is_terminated_leaves_nothing(tmp_path):
    half = [http.head(200, None, chunked=False, Content_Length=100), b"x" * 50, HANG]
    with (
        Scripted(whole(b"", 405), half) as files,
        Scripted(result(task("completed", Part(url=f"{files.url}/a.bin")))) as server,
    ):
        argv = [sys.executable, "-m", "sansio.runtimes.cli", "a2a", "artifact", server.url, "t"]
        argv += ["--no-card", "--save", tmp_path / "out", "--allow-host", "127.0.0.1"]
        with subprocess.Popen(argv, stderr=subprocess.PIPE) as process:
            assert b"a.bin: 50 of 100 bytes\n" in process.stderr
            process.terminate()
    assert (process.returncode, (tmp_path / "out").exists()) == (143, False)


def test_the_card_and_its_cache_on_disk(run, tmp_path):
    schemes = {"login": {"httpAuthSecurityScheme": {"scheme": "basic"}}}
    skills = [{"id": "sum", "name": "Sum", "description": "Adds.", "tags": ["math"]}]
    with Scripted(
        whole(json.dumps(card("/rpc", securitySchemes=schemes, skills=skills)).encode())
    ) as server:
        code, out, err = run("card", server.url)
        for words in "sum: Sum. Adds. [math]", "capabilities: streaming", "login: http, basic":
            assert words in out
        assert out.endswith(f"resolved URL: {server.url}/rpc (JSONRPC 1.0)\n")
        assert (code, "lacks $.version" in err) == (0, True)
        assert run("card", server.url, "--url")[1] == f"{server.url}/rpc\n"
        assert json.loads(run("card", server.url, "--json")[1])["securitySchemes"] == schemes
        assert len(server.requests) == 1
        run("card", server.url, "--clear-cache")
        run("card", "--clear-cache")
        run("card", server.url)
        (kept,) = (tmp_path / "XDG_CACHE_HOME").rglob("*.card")
        kept.write_text("{")
        assert run("card", server.url)[0] == 0
        assert len(server.requests) == 4


@pytest.mark.posix("symbolic links")
def test_artifacts_are_saved_inside_the_folder_over_nothing(run, tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "a.txt").write_text("mine")
    with contextlib.suppress(OSError):
        (folder / "a-1.txt").symlink_to(tmp_path / "outside")
    before = set(folder.iterdir())
    cut = [http.head(200, None, chunked=False, Content_Length=100), b"x" * 50, CLOSE]
    with Scripted(whole(b"", 405), cut, whole(b"", 405), whole(b"whole")) as files:
        parts = [Part(url=f"{files.url}/cut"), Part(url=f"{files.url}/x%2F..%2Fb.bin")]
        parts += [Part(raw=b"theirs", filename="../a.txt"), Part(data=1)]
        artifacts = (Artifact(artifact_id="../id", parts=parts),)
        with Scripted(result(task("completed", artifacts=artifacts))) as server:
            command = ("artifact", server.url, "t", "--no-card")
            assert run(*command)[1] == f"[at {parts[0].url}]\n[at {parts[1].url}]\ntheirs\n1\n"
            assert not files.requests
            code, out, err = run(*command, "--save", folder, "--allow-host", "127.0.0.1")
    assert (code, "cut: 50 of 100 bytes" in err, "failed" in err) == (1, True, True)
    saved = set(folder.iterdir()) - before
    assert set(map(str, saved)) == set(out.splitlines())
    assert {path.read_bytes() for path in saved} == {b"whole", b"theirs", b"1\n"}
    assert ((folder / "a.txt").read_text(), (tmp_path / "outside").exists()) == ("mine", False)


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        ('type = "bearer", env = "TOKEN"', "authorization", f"Bearer {SECRET}"),
        ('type = "api-key", name = "Odd", env = "TOKEN"', "odd", SECRET),
        ('type = "basic", netrc = true', "authorization", "Basic bWU6czNjcmV0LXZhbHVl"),
        (
            f"type = 'bearer', command = ['{sys.executable}', '-c', 'print(\"{SECRET}\")']",
            "authorization",
            f"Bearer {SECRET}",
        ),
    ],
)
def test_a_profile_supplies_the_secret(run, configure, monkeypatch, tmp_path, auth, header, value):
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {SECRET}")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("TOKEN", SECRET)
    with Scripted(result(task("completed", "ok"))) as server:
        lines = [f"url = '{server.url}'", f"auth = {{ {auth} }}", "use_card = false"]
        lines += ["headers = { X-A = '1', X-B = '1' }", "extensions = ['urn:a']"]
        configure("\r\n".join(["[profiles.work]", *lines]), "utf-8-sig")
        code, out, err = run("send", "work", "hi", "-vv", "-H", "X-B: 2", "--extension", "urn:b")
    assert (code, out, value in err, SECRET in err) == (0, "ok\n", False, False)
    sent = [server.header(name) for name in (header, "x-a", "x-b", "a2a-extensions")]
    assert sent == [[value], ["1"], ["2"], ["urn:a, urn:b"]]
    assert run("profiles")[1].startswith(f"work\t{server.url}\t")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("card-url = 'x'", "card-url: unknown key; did you mean card_url?"),
        ("card_url = 'x'", "card_url: the URL must start"),
        ("version = 1.0", 'version: expected "0.3" or "1.0"'),
        ("extensions = 'urn:a'", "extensions: expected an array"),
        ("headers.X-N = 1", "headers.X-N: expected a string"),
        (f'headers.X-N = "{SECRET}\\n"', "headers.X-N: "),
        ("reconnect.initial = -1", "reconnect.initial: expected a number"),
        ("download.max_size = 5", "download.hosts: "),
        (f"auth.token = '{SECRET}'", "auth.token: unknown key"),
        ("auth.type = 'bearer'", "auth: expected exactly one of"),
        ("auth = { type = 'basic', env = 'X' }", "auth.username: it is missing"),
        (
            "auth = { type = 'bearer', env = 'NOT_SET' }",
            "auth.env: the variable NOT_SET is not set",
        ),
        ("auth = { type = 'bearer', command = 'no-such-program' }", "auth.command: cannot run"),
        ("auth = { type = 'bearer', command = [\"\\u0000\"] }", "auth.command[0]: it has a NUL"),
        ("auth = { type = 'bearer', env = 'TWO' }", "auth.env: the secret is not one line"),
        ("auth = { type = 'api-key', name = 'a b', env = 'X' }", "auth.name: a header name"),
    ],
)
def test_a_mistake_in_a_profile_is_reported_with_its_key(run, configure, monkeypatch, line, words):
    monkeypatch.setenv("TWO", f"{SECRET}\n{SECRET}")
    sock, nowhere = http.unused_url()
    configure(f"[profiles.bad]\nurl = '{nowhere}'\n{line}")
    with sock:
        code, _, err = run("card", "bad")
    assert (code, f"config.toml: profiles.bad.{words}" in err, SECRET in err) == (1, True, False)


def test_the_profile_file(run, configure, monkeypatch, tmp_path):
    assert run("profiles")[:2] == (0, "")
    configure(f"[profiles.a]\nurl = 'https://me:{SECRET}@agent.test/x'\n[profiles.b]")
    code, out, err = run("profiles")
    assert (code, out, "profiles.b.url" in err) == (1, "a\thttps://agent.test/x\n", True)
    configure("[profiles.a]\nurl = https")
    assert "line 2" in run("profiles")[2]
    monkeypatch.setenv("SANSIO_CONFIG", str(tmp_path / "other.toml"))
    assert "other.toml" in run("card", "a")[2]


async def test_an_async_token_callable(rt):
    async def token():
        await rt.sleep(0)
        return "fresh"

    with Scripted(result(task("completed")), stream_of(task(), update("completed"))) as server:
        client = rt.module("a2a").Client(server.url, use_card=False, credentials=Bearer(token))
        async with rt.enter(client):
            if rt.blocking:
                with pytest.raises(LocalProtocolError, match="cannot be async"):
                    client.get_task("t")
                return
            await client.get_task("t")
            assert len(await rt.collect(client.stream("hi"))) == 2
    assert server.header("authorization") == ["Bearer fresh"] * 2


async def test_closing_a_stream_wakes_its_reader(rt):
    with Scripted([http.head(), http.chunk(frame(V1, task())), HANG]) as server:
        async with rt.enter(rt.module("a2a").Client(server.url, use_card=False)) as client:
            async with rt.enter(client.stream("hi")) as stream:
                assert (stream.task_id, stream.context_id, stream.task) == ("t", "c", task())
                reader = rt.spawn(rt.collect, stream)
                await rt.sleep(0.01)
                await rt.close(stream)
                assert await reader in ([], [task()])
            await rt.until(lambda: not server.open)
    assert (stream.result, len(server.requests)) == (None, 1)


async def test_saving_and_reading(rt, tmp_path):
    policy = DownloadPolicy(hosts=["127.0.0.1"], max_size=5)
    progress = []
    with Scripted(
        whole(b"", 405), streamed(b"123", b"456"), whole(b"", 405), whole(b"abc")
    ) as files:
        part = Part(url=f"{files.url}/a.txt")
        async with rt.enter(rt.module("a2a").Client(files.url, downloads=policy)) as client:
            with pytest.raises(a2a.DownloadError, match="limit of 5"):
                await rt(client.save(part, tmp_path / "new" / "deep"))
            assert not os.listdir(tmp_path)
            assert await rt(client.read(part)) == b"abc"
            artifact = Artifact(name="note", parts=["a", "b"])
            (path,) = await rt(client.save(artifact, tmp_path, on_progress=progress.append))
    assert (path.name, path.read_text(), progress) == ("note.txt", "ab", [("note.txt", 2, 2)])


def test_a_card_that_may_not_be_kept_is_fetched_once_a_command(run):
    with Scripted(whole(json.dumps(card("/")).encode(), Cache_Control="no-store")) as server:
        assert run("card", server.url)[0] == run("card", server.url)[0] == 0
    assert len(server.requests) == 2
