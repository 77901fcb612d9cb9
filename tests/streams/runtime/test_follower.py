"""What a process does with its loaded state after drift, a conflict or an outage."""

import threading
from contextlib import closing

import pytest

from freshrec.core.config import make_settings
from freshrec.core.errors import StateError, Unavailable
from freshrec.core.intake import check_events
from freshrec.core.ports import Commit, Conflict
from freshrec.streams.runtime.follower import Follower, Reloader
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.replica import Drift, Replica
from freshrec.streams.stores.sqlite_store import SqliteStore
from tests.support import T0, item
from tools.cluster import eventually


@pytest.mark.parametrize(
    ("writes", "error", "keeps_state", "has_problem"),
    [
        (False, Unavailable("down"), True, True),
        (False, Drift(), False, False),
        (True, Unavailable("down"), False, True),
        (True, Drift(), False, True),
        (True, Conflict(), False, True),
    ],
)
def test_only_a_reader_keeps_its_state_and_only_through_an_outage(writes, error, keeps_state, has_problem):
    reloader = Reloader(object, threading.Event(), writes=writes)
    loaded = reloader.load()
    with reloader.recovering():
        raise error
    assert reloader.state is (loaded if keeps_state else None)
    assert (reloader.problem is not None) == has_problem


def test_a_fault_that_needs_an_operator_is_raised():
    with pytest.raises(StateError), Reloader(object, threading.Event(), writes=False).recovering():
        raise StateError


def test_a_follower_waits_for_the_store_follows_it_and_reloads_after_a_gap():
    settings, lock, stop, is_up = make_settings({}), threading.RLock(), threading.Event(), threading.Event()

    def load():
        if not is_up.is_set():
            raise Unavailable("down")
        return Replica(settings, store)

    def write(name):
        writer.step(check_events([item(name, T0)], settings.weights).events, [T0])
        writer.write(writer.fill(Commit()))

    def items_seen():
        with lock:
            return (replica := follower.state) and sorted(replica.models.catalogue.visible())

    with closing(SqliteStore(None)) as store:
        writer, follower = Writer(settings, store), Follower(load, lock, stop)
        thread = threading.Thread(target=follower.run)
        thread.start()
        try:
            eventually(lambda: follower.problem == "down")
            is_up.set()
            first = eventually(lambda: follower.state)
            write("a")
            eventually(lambda: items_seen() == ["a"])
            assert (follower.state, follower.problem) == (first, None)
            with store.database.transaction(write=True):  # so the follower never sees this entry
                write("b")
                store.compact(*writer.replica.take_snapshot())
            eventually(lambda: items_seen() == ["a", "b"])
            assert follower.state is not first
        finally:
            stop.set()
            thread.join()
