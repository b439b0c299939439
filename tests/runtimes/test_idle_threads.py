"""The blocking runtime's pool of threads."""

import queue
import threading
import time

from sansio.runtimes.blocking import _pool


def test_a_trickle_of_work_does_not_keep_a_bursts_threads(monkeypatch):
    monkeypatch.setattr(_pool, "_IDLE_SECONDS", 0.5)
    pool, done, barrier = _pool.Pool(), queue.SimpleQueue(), threading.Barrier(11)
    closing = threading.Event()
    pool.start(closing.wait)  # As a connection's reader does, this keeps the pool alive.
    for _ in range(10):
        pool.start(barrier.wait)
    barrier.wait()
    deadline = time.monotonic() + 20
    while len(pool._threads) > 4 and time.monotonic() < deadline:
        pool.start(done.put, None)
        done.get(timeout=20)
        time.sleep(0.002)
    left = len(pool._threads)
    closing.set()
    pool.join(20)
    assert left <= 4
    assert not any(thread.is_alive() for thread in pool._threads)
