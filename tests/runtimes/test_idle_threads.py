"""The blocking runtime's pool of threads."""

import queue
import threading
import time

from sansio.runtimes.blocking import _tasks


def test_a_trickle_of_work_does_not_keep_a_bursts_threads(monkeypatch):
    monkeypatch.setattr(_tasks, "_IDLE_SECONDS", 0.5)
    tasks, done, barrier = _tasks.Tasks(), queue.SimpleQueue(), threading.Barrier(11)
    for _ in range(10):
        tasks.start(barrier.wait)
    barrier.wait()
    deadline = time.monotonic() + 20
    while len(tasks._threads) > 3 and time.monotonic() < deadline:
        tasks.start(done.put, None)
        done.get(timeout=20)
        time.sleep(0.002)
    left = len(tasks._threads)
    tasks.close()
    tasks.join(20)
    assert left <= 3
