"""A real PostgreSQL server in a temporary folder, and a fixture for each kind of store's URL."""

import contextlib
import glob
import itertools
import os
import shutil
import subprocess
import tempfile

import pytest

from tests.a2a.peers import free_port


def find_programs():
    """Return the folder that has initdb, or None."""
    debians = glob.glob("/usr/lib/postgresql/*/bin/initdb") if os.name == "posix" else []
    found = [*debians, shutil.which("initdb")]
    return next((os.path.dirname(os.path.realpath(path)) for path in found if path), None)


class Postgres:
    """It listens on loopback only. PostgreSQL refuses to run as root, so root runs it as nobody."""

    def __init__(self, programs, *, fsync=False):
        self._programs, self.port = programs, free_port()
        self._folder = tempfile.mkdtemp(prefix="sansio-postgres-")
        self._data = os.path.join(self._folder, "data")
        self._names = itertools.count()
        self._user = {}
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            self._user = {"user": 65534, "group": 65534, "extra_groups": []}
            os.chown(self._folder, 65534, 65534)
        self._run("initdb", "--no-sync", "--auth=trust", "-U", "tests", "-E", "UTF8", "--no-locale")
        with open(os.path.join(self._data, "postgresql.conf"), "a") as settings:
            settings.write(
                f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n"
                f"unix_socket_directories = ''\nfsync = {'on' if fsync else 'off'}\n"
            )
        self.start()

    def _run(self, program, *arguments):
        argv = [os.path.join(self._programs, program), "-D", self._data, *arguments]
        done = subprocess.run(argv, capture_output=True, text=True, cwd=self._folder, **self._user)
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}")

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", os.path.join(self._folder, "log"))

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def execute(self, sql):
        import psycopg

        with psycopg.connect(self._url(), autocommit=True) as connection:
            connection.execute(sql)

    def _url(self):
        return f"postgresql://tests@127.0.0.1:{self.port}/postgres"

    def new_url(self):
        """Return the URL of an empty schema."""
        name = f"test_{next(self._names)}"
        self.execute(f"CREATE SCHEMA {name}")
        return f"{self._url()}?options=-csearch_path%3D{name}"

    def close(self):
        with contextlib.suppress(RuntimeError):
            self.stop()
        shutil.rmtree(self._folder)


@pytest.fixture(scope="session")
def postgres():
    pytest.importorskip("psycopg", reason="psycopg is not installed (the postgres extra)")
    if (programs := find_programs()) is None:
        pytest.skip("PostgreSQL's initdb was not found (Debian's postgresql package)")
    with contextlib.closing(Postgres(programs)) as server:
        yield server


def _url(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_url()
    return "memory:" if request.param == "memory" else f"sqlite:///{tmp_path}/tasks.db"


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def store_url(request, tmp_path):
    return _url(request, tmp_path)


@pytest.fixture(params=["sqlite", "postgresql"])
def shared_url(request, tmp_path):
    """A store that outlives a process, and that several can share."""
    return _url(request, tmp_path)
