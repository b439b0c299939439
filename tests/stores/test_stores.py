"""One suite for the three stores."""

import os
import queue
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import attrs
import pytest

from sansio.a2a import TaskState
from sansio.a2a.server.storage import Entry, TaskQuery, TaskRecord, Webhook, Write
from sansio.runtimes.cli import main
from sansio.runtimes.stores import StoreError, open_store
from tests.a2a.peers import free_port

WORKING, ASKING, DONE = TaskState.WORKING, TaskState.INPUT_REQUIRED, TaskState.COMPLETED
NOW = round(time.time() * 1e6)


@pytest.fixture
def store(store_url):
    with open_store(store_url) as store:
        yield store


def create(store, id, state=WORKING, updated=NOW, owner="ann", context="c", worker="w", **more):
    write = Write(id, 0, [Entry(b"first", state)], updated, worker, owner, context, **more)
    return store.commit([write])[0]


def append(store, id, after, *entries, worker="w", **more):
    return store.commit([Write(id, after, entries, NOW + 1, worker, **more)])[0]


def test_entries_come_back_as_written(store):
    assert create(store, "t") == TaskRecord("t", "ann", "c", WORKING, NOW, 1, "w")
    entries = [Entry("é\0".encode()), Entry(b"ask", ASKING), Entry(b"on", WORKING, b"answer")]
    assert append(store, "t", 1, entries[0]).updated == NOW
    assert append(store, "t", 2, entries[1])[3:7] == (ASKING, NOW + 1, 3, "")
    record = append(store, "t", 3, entries[2], worker="other")
    assert record.worker == "other"
    assert store.get(["t", "missing"]) == {"t": record}
    assert store.read("t", 1, 4) == entries
    assert store.read("t", 1, 2) == entries[:1]
    assert store.read_statuses("t", 3) == [Entry(b"first", WORKING), entries[1]]
    assert store.read("missing", 0, 9) == store.read_statuses("missing", 9) == []


def test_a_write_must_follow_the_last_entry(store):
    create(store, "t")
    one, other = Entry(b"one"), Entry(b"other")
    writes = [Write("t", 1, [entry], 0, "w") for entry in (one, other)]
    writes += [Write("t", 5, [other], 0, "w"), Write("missing", 1, [other], 0, "w")]
    assert [record and record.last for record in store.commit(writes)] == [2, None, None, None]
    assert store.read("t", 1, 9) == [one]


def test_without_a_position_only_a_running_task_is_written_to(store):
    create(store, "running"), create(store, "waiting", ASKING), create(store, "done", DONE)
    end = Entry(b"end", TaskState.CANCELED)
    assert append(store, "running", None, end).last == 2
    assert [append(store, id, None, end) for id in ("waiting", "done", "missing")] == [None] * 3


def test_a_repeated_write_counts_once(store):
    assert create(store, "t", message_key="k") == create(store, "t", message_key="k")
    for after, entry in ((1, Entry(b"chunk")), (None, Entry(b"end", DONE))):
        assert append(store, "t", after, entry) == append(store, "t", after, entry) is not None
    assert [entry.data for entry in store.read("t", 0, 9)] == [b"first", b"chunk", b"end"]


def test_a_message_key_is_taken_once(store):
    assert store.find_message("k") is None
    assert create(store, "a", message_key="k")
    assert create(store, "b", message_key="k") is None
    assert (store.find_message("k"), store.get(["b"])) == ("a", {})


def test_reads_come_in_bounded_pages(store):
    create(store, "t")
    entries = [Entry(b"%d" % n) for n in range(2500)] + [Entry(b"x" * 700_000)] * 5
    append(store, "t", 1, *entries)
    found = []
    while page := store.read("t", 1 + len(found), 10_000):
        assert len(page) <= 1000 and sum(len(entry.data) for entry in page) < 2_000_000
        found += page
    assert found == entries


def test_listing(store):
    for id, updated in (("B", 1), ("a", 1), ("c", 2), ("d", 3)):
        create(store, id, DONE if id == "c" else WORKING, updated, context="x" if id < "c" else "y")
    create(store, "theirs", owner="bob")

    def ids(limit=9, **filters):
        records, total = store.list_tasks(TaskQuery("ann", limit, **filters))
        return "".join(record.id for record in records), total

    assert ids() == ("dcaB", 4)
    assert ids(3) == ("dca", 4)
    assert ids(before=(1, "a")) == ("B", 4)
    assert ids(context_id="x") == ("aB", 2)
    assert ids(state=DONE) == ("c", 1)
    assert ids(since=2) == ("dc", 2)
    assert store.list_tasks(TaskQuery("", 9)) == ([], 0)


def test_leases(store):
    for worker, seconds in (("alive", 60), ("expired", -1), ("released", 60)):
        store.renew(worker, seconds)
        create(store, worker, worker=worker)
    create(store, "mine", worker="me"), create(store, "waits", ASKING, worker="expired")
    store.release("released")
    assert {record.id for record in store.renew("me", 60)} == {"mine", "expired", "released"}


def test_a_webhook_has_one_holder_and_a_position(store):
    hook = Webhook("t", "h", "1.0", b"secret")
    assert not store.set_webhook(hook)
    create(store, "t")
    assert store.set_webhook(hook)
    store.renew("one", 60), store.renew("two", 60)
    assert store.claim_webhooks("one", 9) == []
    assert append(store, "t", 1, Entry(b"a"), Entry(b"b")).has_webhooks
    due = attrs.evolve(hook, delivered=1, target=3)
    assert store.claim_webhooks("one", 9) == store.claim_webhooks("one", 9) == [due]
    assert store.claim_webhooks("two", 9) == []
    assert store.advance_webhook("two", hook, 3) is None
    store.set_webhook(attrs.evolve(hook, config=b"changed"))
    due = attrs.evolve(due, config=b"changed", delivered=2)
    assert store.advance_webhook("one", hook, 2) == store.advance_webhook("one", hook, 0) == due
    store.release("one")
    assert store.claim_webhooks("two", 9) == [due]
    assert store.advance_webhook("two", hook, 3) is None
    append(store, "t", 3, Entry(b"c"))
    assert [each.delivered for each in store.claim_webhooks("one", 9)] == [3]
    store.delete_webhook("t", "h")
    assert store.advance_webhook("one", hook, 3) is None
    assert store.webhooks("t") == store.claim_webhooks("one", 9) == []
    assert "secret" not in repr(hook)


def test_a_webhook_in_a_write_hears_of_that_write(store):
    create(store, "t", webhook=Webhook("t", "h", "0.3", b"{}"))
    assert store.claim_webhooks("w", 9) == [Webhook("t", "h", "0.3", b"{}", 0, 1)]


def test_retention_by_age(store_url):
    old = NOW - 7200 * 10**6
    with open_store(store_url, max_age=3600) as store:
        create(store, "read", DONE, old), create(store, "running", WORKING, old)
        create(store, "old", DONE, old, message_key="k", webhook=Webhook("old", "h", "1.0", b""))
        create(store, "waiting", ASKING, old), create(store, "new", DONE)
        store.prune({"read"})
        left = store.get(["read", "running", "old", "waiting", "new"])
        assert left.keys() == {"read", "running", "new"}
        assert (
            store.read("old", 0, 1) == store.webhooks("old") == store.claim_webhooks("w", 9) == []
        )
        assert store.find_message("k") is None


def test_retention_by_count(store_url):
    with open_store(store_url, max_tasks=3) as store:
        for n in range(10):
            create(store, str(n), DONE, NOW + n)
        store.prune(())
        assert store.get("0123456789").keys() == {"7", "8", "9"}


def test_racing_workers_open_one_schema_and_fill_one_log(shared_url):
    def work(name):
        with open_store(shared_url) as store:
            won = 0
            while (last := store.get(["t"])["t"].last) < 60:
                won += bool(append(store, "t", last, Entry(b"%d" % name)))
            return won

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: open_store(shared_url).close(), range(4)))
        with open_store(shared_url) as store:
            create(store, "t")
            wins = list(pool.map(work, range(4)))
            log = [entry.data for entry in store.read("t", 1, 99)]
    assert sum(wins) == 59
    assert [log.count(b"%d" % name) for name in range(4)] == wins


def test_others_writes_are_announced(shared_url):
    news = queue.Queue()
    with open_store(shared_url) as watcher, open_store(shared_url) as writer:
        watcher.watch(news.put)
        assert news.get(timeout=30) is None
        create(writer, "t")
        assert news.get(timeout=30) in (None, ["t"])
        with pytest.raises(StoreError, match="one application at a time"):
            watcher.watch(news.put)


def test_many_threads_share_a_few_connections(shared_url):
    used = set()

    def work(db):
        used.add(db)
        time.sleep(0.02)

    with open_store(shared_url) as store, ThreadPoolExecutor(24) as pool:
        list(pool.map(store._use, [work] * 24))
    assert 0 < len(used) <= 8


def test_a_newer_schema_is_refused(shared_url):
    with open_store(shared_url) as store:
        store._change("UPDATE a2a_schema SET version = 3")
    with pytest.raises(StoreError, match=r"has version 3.*knows version 2; upgrade"):
        open_store(shared_url)


@pytest.mark.posix("a ? in a file name")
def test_the_file_format(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/a b?.db") as store:
        create(store, "t", ASKING, 5, message_key="k", webhook=Webhook("t", "h", "1.0", b"{}"))
    assert os.name != "posix" or (tmp_path / "a b?.db").stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(tmp_path / "a b?.db")) as db:
        tables = ("schema", "tasks", "events", "messages", "webhooks")
        assert [db.execute(f"SELECT * FROM a2a_{name}").fetchall() for name in tables] == [
            [(2, None)],
            [("t", "ann", "c", "TASK_STATE_INPUT_REQUIRED", 5, 1, "", 1)],
            [("t", 1, "TASK_STATE_INPUT_REQUIRED", b"first", None)],
            [("k", "t")],
            [("t", "h", "1.0", b"{}", 0, 1, "")],
        ]


@pytest.mark.parametrize("url", ["", "tasks.db", "sqlite://", "sqlite:///", "redis://u:hunter2@h"])
def test_a_bad_url(url):
    with pytest.raises(ValueError, match="sqlite:///PATH") as caught:
        open_store(url)
    assert "hunter2" not in str(caught.value)


def test_a_query_is_no_part_of_a_files_name(tmp_path):
    url = f"sqlite:///{tmp_path}/t.db"
    open_store(f"{url}?timeout=30").close()
    with pytest.raises(ValueError, match="timeout=SECONDS"):
        open_store(f"{url}?mode=ro")
    assert [path.name for path in tmp_path.iterdir()] == ["t.db"]


@pytest.mark.posix("a ? in a file name")
def test_a_store_whose_name_has_a_query_stays_in_use(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/t.db") as store:
        create(store, "t")
    (tmp_path / "t.db").rename(tmp_path / "t.db?timeout=30")
    with open_store(f"sqlite:///{tmp_path}/t.db?timeout=30") as store:
        assert store.get(["t"])


def test_schemas_keep_stores_apart_without_a_search_path(postgres):
    url = postgres.new_url().partition("?")[0]
    with (
        open_store(url, schema="One") as one,
        open_store(f"{url}?schema=two&sslmode=prefer") as two,
    ):
        create(one, "t", webhook=Webhook("t", "h", "1.0", b"{}"))
        assert (one.record_agent("a", None), two.record_agent("b", None)) == ("a", "b")
        assert one.claim_webhooks("w", 9) and not two.get(["t"])
        assert (one.claim_context("c", "bob", NOW), two.claim_context("c", "bob", NOW)) == (
            "ann",
            "bob",
        )
    postgres.execute('SELECT * FROM "One".a2a_tasks, two.a2a_tasks')
    for bad in ({"url": url, "schema": 'a"; --'}, {"url": "memory:", "schema": "a"}):
        with pytest.raises(ValueError, match="schema"):
            open_store(**bad)


def test_deleting_from_a_mistyped_store_makes_nothing(postgres, tmp_path, capsys):
    url = postgres.new_url().partition("?")[0]
    for store in (f"{url}?schema=mistyped", f"sqlite:///{tmp_path}/t.db?timeout=1", url):
        assert main(["a2a", "delete", "--store", store, "t"]) == 1
        assert "there is no" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
    postgres.execute("CREATE SCHEMA mistyped; CREATE TABLE a2a_schema (); DROP TABLE a2a_schema")


def test_a_file_that_cannot_be_used(tmp_path):
    (tmp_path / "text").write_text("This is no database. " * 50)
    for name, reason in (("text", "not a database"), ("no/folder", "No such file")):
        with pytest.raises(StoreError, match=reason):
            open_store(f"sqlite:///{tmp_path}/{name}")


def test_errors_never_show_the_password(postgres):
    for place, kind in ((f"127.0.0.1:{free_port()}", StoreError), ("[::1/%zz", ValueError)):
        with pytest.raises(kind) as caught:
            open_store(f"postgresql://user:hunter2@{place}/db")
        assert "hunter2" not in str(caught.value)
        assert caught.value.__cause__ is None


def test_dead_connections_are_replaced(postgres):
    with open_store(postgres.new_url()) as store:
        record = create(store, "t")
        postgres.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE application_name = 'sansio'"
        )
        assert store.get(["t"]) == {"t": record}
