"""Writes the next snapshot of a folder in a child process, so that neither the writer nor a query waits for it.

The child maps the last snapshot, applies the changelog and writes a file. The writer then makes that the snapshot.
"""

import logging
import subprocess
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import msgspec

from freshrec.core.ports import Position
from freshrec.core.settings import Settings
from freshrec.streams.runtime.child_process import end_child, join_parent, lower_priority, start_child
from freshrec.streams.stores.replica import Replica, size_of
from freshrec.streams.stores.sqlite_store import SqliteStore

log = logging.getLogger(__name__)


class Snapshot(msgspec.Struct):
    position: Position
    file: str
    size: int  # in bytes


def write_snapshot(replica: Replica, store: SqliteStore) -> Snapshot:
    """The models must hold no change that the changelog lacks."""
    arrays = replica.models.arrays()
    return Snapshot(replica.position, store.write_snapshot(arrays), size_of(arrays))


class Compaction:
    """One run of the child. A thread calls `adopt` with its snapshot, or sets `has_failed`."""

    def __init__(self, settings: Settings, store: SqliteStore, adopt: Callable[[Snapshot], object]) -> None:
        self.has_failed = self._is_cancelled = False
        self._child = start_child(__name__, (settings, store.path), output=subprocess.PIPE)
        self._thread = threading.Thread(target=self._wait, args=[adopt], name="freshrec compaction", daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._child.kill()
        self._thread.join()

    def _wait(self, adopt: Callable[[Snapshot], object]) -> None:
        assert self._child.stdout
        try:
            output, status = self._child.stdout.read(), self._child.wait()
            if status:
                raise ChildProcessError(f"its process ended with status {status}")
            adopt(msgspec.json.decode(output.splitlines()[-1], type=Snapshot))
        except Exception as error:
            self.has_failed = True
            if not self._is_cancelled:
                log.warning("the snapshot was not stored", extra={"cause": str(error)})
        finally:
            end_child(self._child)


def _compact(settings: Settings, path: Path) -> None:
    lower_priority()
    with closing(SqliteStore(path)) as store:
        print(msgspec.json.encode(write_snapshot(Replica(settings, store), store)).decode())


if __name__ == "__main__":
    _compact(*join_parent())
