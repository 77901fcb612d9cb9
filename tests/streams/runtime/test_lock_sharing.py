"""A large batch gives the models' lock to those who wait for it."""

import threading

from freshrec.streams.runtime import lock_sharing
from freshrec.streams.runtime.lock_sharing import LockHolder, WatchedLock
from tools.cluster import eventually


def test_a_holder_pauses_only_for_a_thread_that_waits(monkeypatch):
    lock, sleeps, has_entered = WatchedLock(), [], threading.Event()
    monkeypatch.setattr(lock_sharing, "HOLD_SECONDS", 0)

    def query():
        with lock, lock:
            has_entered.set()

    with LockHolder(lock) as holder, monkeypatch.context() as patch:
        patch.setattr(lock_sharing.time, "sleep", sleeps.append)
        holder.pause()
        assert not sleeps
        patch.undo()
        (thread := threading.Thread(target=query)).start()
        eventually(lambda: lock.waiting)
        assert not has_entered.is_set()
        eventually(lambda: holder.pause() or has_entered.is_set())
    thread.join()
    assert not lock.waiting


def test_a_thread_that_gives_up_waits_no_longer():
    lock, results = WatchedLock(), []
    with lock:
        (thread := threading.Thread(target=lambda: results.append(lock.acquire(timeout=0.01)))).start()
        thread.join()
    assert results == [False] and not lock.waiting
