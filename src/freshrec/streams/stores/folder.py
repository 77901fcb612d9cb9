"""The data folder of the embedded runtime."""

from pathlib import Path

from filelock import FileLock, Timeout

from freshrec.core.errors import InputError, StateError

STATE_FILE, LOG_FILE = "state.db", "events.db"
REPLAYS = "replays"  # a folder of records of what `freshrec replay` has imported


def lock_folder(folder: Path) -> FileLock:
    """Makes the folder if need be, and returns its lock, held."""
    lock = FileLock(folder / "lock", thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise StateError(f"{folder} is in use by another writer; send events to its server instead") from None
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    return lock


def existing_folder(name: str) -> Path:
    if not Path(name, LOG_FILE).exists():
        raise InputError(f"{name} is not a freshrec data folder")
    return Path(name)
