"""The manual's deployment: two replicas on PostgreSQL behind nginx, and a Temporal worker."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest
import trustme

from sansio.a2a import ArtifactUpdate, Part, TaskState
from sansio.runtimes.blocking import http
from sansio.runtimes.blocking.a2a import Client
from tests.a2a.peers import free_port

DOCS = Path(__file__).parents[3] / "docs"
SERVE = [sys.executable, "-m", "sansio.runtimes.cli", "a2a"]

pytestmark = [
    pytest.mark.timeout(300),
    pytest.mark.posix("signals"),
]


def program(name, package):
    places = [os.environ["PATH"], "/usr/sbin", DOCS.parent / ".cache" / "temporal" / "bin"]
    found = shutil.which(name, path=os.pathsep.join(map(str, places)))
    return found or pytest.skip(f"{name} was not found ({package})")


class Service:
    """A process that can be killed and started again."""

    def __init__(self, argv, port=None, **options):
        self._argv, self._port, self._options = list(map(str, argv)), port, options
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._argv, stdin=subprocess.DEVNULL, **self._options)

    def wait_until_listening(self):
        deadline = time.monotonic() + 120
        while self._port:
            with contextlib.suppress(OSError):
                socket.create_connection(("127.0.0.1", self._port)).close()
                return
            assert self.process.poll() is None and time.monotonic() < deadline, self._argv
            time.sleep(0.05)

    def close(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def start():
    def start(*arguments, **options):
        return stack.enter_context(contextlib.closing(Service(*arguments, **options)))

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def nginx(start, tmp_path):
    """Run the manual's configuration. Give the replicas' ports, and a client of the proxy."""
    page = (DOCS / "a2a" / "deploying.md").read_text("utf-8")
    site = re.search(r"```nginx\n(.*?)```", page, re.DOTALL)[1]
    front, *ports = (free_port() for _ in range(3))
    authority, tls = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(tls)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    for old, new in {
        "listen 443": f"listen 127.0.0.1:{front}",
        "/etc/ssl/agent.pem": tmp_path / "pem",
        "/etc/ssl/agent.key": tmp_path / "pem",
        "127.0.0.1:8001": f"127.0.0.1:{ports[0]}",
        "127.0.0.1:8002": f"127.0.0.1:{ports[1]}",
    }.items():
        assert old in site
        site = site.replace(old, str(new))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    main = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
    (tmp_path / "nginx.conf").write_text(f"{main} http {{ access_log off; {folders} {site} }}")
    argv = [program("nginx", "Debian's nginx"), "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"]
    start(argv, front).wait_until_listening()
    url = f"https://127.0.0.1:{front}"
    with http.Client(tls=tls, proxies={}) as web, Client(url, http=web) as client:
        yield ports, client


@pytest.mark.posix("signals")
def test_a_replica_that_drains_costs_callers_nothing(start, nginx, postgres):
    (ports, client), store = nginx, postgres.new_url()
    argv = [*SERVE, "echo", "--store", store, "--grace-period", 600, "--port"]
    old = start([*argv, ports[0]], ports[0])
    old.wait_until_listening()
    assert {each.url[:8] for each in client.card().supported_interfaces} == {"https://"}
    slow = client.send("slow " * 1000, wait=False)
    start([*argv, ports[1]], ports[1]).wait_until_listening()
    old.process.terminate()
    for _ in range(20):
        assert client.send("hi").text == "hi"
        time.sleep(0.05)
    assert client.send(["large", Part(raw=bytes(3_000_000))]).text == "large"
    assert old.process.poll() is None
    assert client.cancel_task(slow.id).state is TaskState.CANCELED
    assert old.process.wait() == 0


@pytest.mark.posix("signals")
def test_a_task_outlives_every_replica_and_its_worker(start, nginx, postgres):
    temporalio = pytest.importorskip("temporalio.client", reason="temporalio is not installed")
    (ports, client), store, port = nginx, postgres.new_url(), free_port()
    argv = [
        program("temporal", "conda-forge's temporalio-cli"),
        "server",
        "start-dev",
        "--headless",
    ]
    # Without this, the server asks its maker for the newest version.
    env = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1", "STORE": store}
    env["TEMPORAL_ADDRESS"] = address = f"127.0.0.1:{port}"
    temporal = start([*argv, "--ip", "127.0.0.1", "--port", port], port, env=env)
    options = {"env": env, "cwd": DOCS / "examples"}
    argv = [*SERVE, "serve", "a2a_temporal:agent", "--store", store, "--port"]
    replicas = [start([*argv, each], each, **options) for each in ports]
    for service in (temporal, *replicas):
        service.wait_until_listening()
    worker = start([sys.executable, "a2a_temporal.py"], **options)

    def restart(victim):
        victim.close()
        if victim is not worker:  # Or it might finish the task while a replica starts.
            worker.process.send_signal(signal.SIGSTOP)
        victim.start()
        victim.wait_until_listening()
        worker.process.send_signal(signal.SIGCONT)

    kills, texts = {10: worker, 40: replicas[0], 80: replicas[1]}, []
    with client.stream("200") as stream:
        for event in stream:
            if isinstance(event, ArtifactUpdate):
                assert not event.replaced
                texts += event.text.split()
            while kills and len(texts) >= min(kills):
                restart(kills.pop(min(kills)))
    assert texts == [str(number) for number in range(1, 201)]
    assert (stream.task.state, stream.task.text.split()) == (TaskState.COMPLETED, texts)

    with client.stream("100000") as stream:
        next(event for event in stream if isinstance(event, ArtifactUpdate))
        assert client.cancel_task(stream.task.id).state is TaskState.CANCELED

    async def outcome():
        workflow = (await temporalio.Client.connect(address)).get_workflow_handle(stream.task.id)
        with pytest.raises(temporalio.WorkflowFailureError):
            await workflow.result()
        return (await workflow.describe()).status

    assert asyncio.run(outcome()) is temporalio.WorkflowExecutionStatus.CANCELED
