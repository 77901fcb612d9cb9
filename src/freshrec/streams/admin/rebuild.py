"""Makes a data folder's state anew from its event log."""

from contextlib import closing

from freshrec.core.errors import StateError
from freshrec.core.settings import Settings
from freshrec.streams.runtime.embedded import EmbeddedRuntime
from freshrec.streams.stores.folder import LOG_FILE, STATE_FILE, existing_folder, lock_folder
from freshrec.streams.stores.sqlite_log import SqliteLog


def rebuild(settings: Settings, partial: bool) -> None:
    """If it is interrupted, the next use of the folder finishes it."""
    folder = existing_folder(settings.data or "")
    lock = lock_folder(folder)
    try:
        with closing(SqliteLog(folder / LOG_FILE)) as log:
            if not partial and (log.start or not log.end):
                raise StateError(f"the log in {folder} lacks the first events; --partial rebuilds from what it has")
        for path in sorted(folder.glob(f"{STATE_FILE}*"), reverse=True):
            path.unlink()
    finally:
        lock.release()
    EmbeddedRuntime(settings, folder).close()
