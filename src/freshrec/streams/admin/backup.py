"""Backs up a store while its writers run, and restores a backup into an empty store of either kind.

A backup is a ZIP file: `header.json`, the snapshot of the shared models, pages of rows to apply in order, the
trained models that a folder keeps in files, and the events that had been acknowledged but were not in the store yet.
It is not compressed, which would take far longer than writing it.
"""

import io
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec
import numpy as np

from freshrec.core.clock import stamp, wall_time
from freshrec.core.errors import InputError, StateError, Unavailable
from freshrec.core.events import Event
from freshrec.core.intake import decode_events, encode_events
from freshrec.core.ports import FORMAT, Commit, Frozen, Store, check_format
from freshrec.core.settings import Settings
from freshrec.online_models.changes import encode_changes
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.slots import State
from freshrec.recall.loaded_model import Version
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.folder import LOG_FILE, REPLAYS, STATE_FILE, existing_folder, lock_folder
from freshrec.streams.stores.model_store import decoded, fetch, label_of, labels_of_files, model_cursor, publish
from freshrec.streams.stores.redis_store import RedisStore
from freshrec.streams.stores.replica import RESTORING, Drift, Replica, check_layout
from freshrec.streams.stores.sqlite_log import SqliteLog
from freshrec.streams.stores.sqlite_store import SqliteStore

_ATTEMPTS = 5


class Header(msgspec.Struct):
    format: int
    cursors: dict[str, str] = {}
    marks: dict[str, int] = {}  # of the embedded log


@contextmanager
def open_store(settings: Settings) -> Iterator[tuple[Store, SqliteLog | None]]:
    """Opens the store that the settings name, for reading beside its writers."""
    with ExitStack() as stack:
        if _is_embedded(settings):
            folder = existing_folder(settings.data or "")
            log = stack.enter_context(closing(SqliteLog(folder / LOG_FILE)))
            yield stack.enter_context(closing(SqliteStore(folder / STATE_FILE))), log
        else:
            store = stack.enter_context(closing(RedisStore(settings.redis)))
            if "format" not in store.cursors():
                raise StateError(f"Redis holds no freshrec state under the prefix {settings.redis.prefix!r}")
            yield store, None


@contextmanager
def freeze(store: Store, log: SqliteLog | None) -> Iterator[tuple[Frozen, list[Event]]]:
    """The store at one moment, and the acknowledged events that it lacks."""
    with ExitStack() as stack:
        if log:  # first, because the log is erased from only behind the store's position
            stack.enter_context(log.database.transaction())
            log.marks()
        frozen = stack.enter_context(store.freeze())
        pending = decode_events(b"".join(frozen.inbox_messages))
        if log:
            pending += [event for events in log.replay(int(frozen.cursors.get("position", 0))) for event in events]
        stamp([event for event in pending if event.time is None], wall_time())
        yield frozen, pending


def back_up(settings: Settings, path: Path) -> int:
    """Writes a backup, and returns its size. The file appears only once it is whole."""
    with (
        open_store(settings) as (store, log),
        _file_errors(path),
        tempfile.TemporaryDirectory(dir=path.parent) as scratch,
    ):
        for _ in range(_ATTEMPTS):
            try:
                _write(settings, store, log, Path(scratch, "backup"))
            except Drift:  # a compaction trimmed the changelog meanwhile, or a model was replaced
                continue
            Path(scratch, "backup").replace(path)
            return path.stat().st_size
    raise Unavailable("the store changed too quickly to be copied; try again")


def _write(settings: Settings, store: Store, log: SqliteLog | None, path: Path) -> None:
    replica = Replica(settings, store)
    with freeze(store, log) as (frozen, pending), path.open("wb") as file:
        models = {name: fetch(store, name, label) for name, label in labels_of_files(frozen.cursors).items()}
        replica.advance_to(frozen.head)
        cursors = {name: value for name, value in frozen.cursors.items() if not name.startswith("shard:")}
        for name in [name for name, version in models.items() if version is None]:
            if label_of(store, name) != cursors.pop(model_cursor(name)):  # otherwise it is damaged, and not in use
                raise Drift
        cursors["format"] = str(FORMAT)  # that of the snapshot below
        if log:
            cursors["position"] = str(int(cursors.get("position", 0)) + len(pending))
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("header.json", msgspec.json.encode(Header(FORMAT, cursors, log.marks() if log else {})))
            _write_arrays(archive, "snapshot.npz", replica.models.arrays())
            for name, version in models.items():
                if version:
                    _write_arrays(archive, f"models/{name}.npz", version.state)
            archive.writestr("pending.jsonl", encode_events(pending))
            for record in Path(settings.data or "", REPLAYS).glob("*") if log else ():
                archive.write(record, f"{REPLAYS}/{record.name}")
            for number, rows in enumerate(frozen.rows):
                archive.writestr(f"rows/{number}", msgspec.msgpack.encode(rows))
        file.flush()
        os.fsync(file.fileno())


def _write_arrays(archive: zipfile.ZipFile, name: str, arrays: State) -> None:
    with archive.open(name, "w", force_zip64=True) as file:
        np.savez(file, allow_pickle=False, **arrays)


def restore(settings: Settings, path: Path) -> None:
    """Fills an empty store. An event log that is already in the folder is then read from where the backup ends."""
    with ExitStack() as stack, _file_errors(path):
        archive = stack.enter_context(zipfile.ZipFile(path))
        header = msgspec.json.decode(archive.read("header.json"), type=Header)
        check_format(header.format, str(path))
        check_layout(header.cursors, settings)
        if damaged := archive.testzip():
            raise InputError(f"{path}: the backup is damaged in {damaged}")
        store: Store
        if _is_embedded(settings):
            folder = Path(settings.data or "")
            stack.callback(lock_folder(folder).release)
            store = stack.enter_context(closing(SqliteStore(folder / STATE_FILE)))
            log = stack.enter_context(closing(SqliteLog(folder / LOG_FILE)))
        else:
            store, log = stack.enter_context(closing(RedisStore(settings.redis))), None
        if store.cursors():
            raise StateError("the target already holds state; restore into an empty folder, Redis or `redis.prefix`")
        if log and log.end and "position" not in header.cursors:
            raise StateError("the folder holds an event log that this backup did not come from")
        _fill(settings, store, archive, header)
        if log and not log.end:
            log.append([], header.marks)
            archive.extractall(folder, [name for name in archive.namelist() if name.startswith(f"{REPLAYS}/")])
        store.commit(Commit(cursors={RESTORING: ""}))


def _fill(settings: Settings, store: Store, archive: zipfile.ZipFile, header: Header) -> None:
    first = Commit(expected={"format": ""}, cursors=header.cursors | {RESTORING: "yes"}, changes=encode_changes([]))
    position = store.commit(first)
    if isinstance(store, SqliteStore):
        models = SharedModels(settings)
        models.load(archive.read("snapshot.npz"))
        store.adopt_snapshot(position, store.write_snapshot(models.arrays()))
    else:
        store.compact(position, archive.read("snapshot.npz"))
    for name, text in labels_of_files(header.cursors).items():
        label, state = decoded(text), np.load(io.BytesIO(archive.read(f"models/{name}.npz")), allow_pickle=False)
        publish(store, name, Version(label.number, label.time, dict(state)), text)
    for name in archive.namelist():
        if name.startswith("rows/"):
            store.commit(Commit(rows=msgspec.msgpack.decode(archive.read(name))))
    if pending := decode_events(archive.read("pending.jsonl")):
        writer = Writer(settings, store)
        writer.reload_user_state()
        writer.step(pending)
        writer.write(writer.fill(Commit()))


def _is_embedded(settings: Settings) -> bool:
    if bool(settings.data) == bool(settings.redis.url):
        raise InputError("give either --data DIR or --redis URL")
    return bool(settings.data)


@contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (zipfile.BadZipFile, zlib.error, KeyError, msgspec.DecodeError):
        raise InputError(f"{path} is not a whole freshrec backup") from None
