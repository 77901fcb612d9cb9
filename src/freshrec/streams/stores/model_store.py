"""Versions of a trained model in the store.

A version's chunks are written one commit at a time beside those of the version in service. One last commit moves the
model's cursor and deletes the old chunks, so a reader gets a whole version or none. A data folder keeps each version
in a file instead, which its processes map.
"""

import io
from contextlib import suppress

import msgspec
import numpy as np
from xxhash import xxh3_128_hexdigest

from freshrec.core.errors import StateError
from freshrec.core.ports import FORMAT, SNAPSHOT_CHUNK, Commit, Store, check_format
from freshrec.recall.loaded_model import Version
from freshrec.streams.stores.array_files import ArrayFiles
from freshrec.streams.stores.sqlite_store import SqliteStore

TABLE = "models"


class Label(msgspec.Struct):
    format: int
    number: int
    time: float
    side: int  # two sets of keys take turns, so a publisher that dies leaves nothing that the next does not overwrite
    chunks: int
    digest: str
    file: str = ""


def label_of(store: Store, name: str) -> str:
    """Changes with each version that is published, and is empty before the first."""
    return store.cursors().get(model_cursor(name), "")


def publish(store: Store, name: str, version: Version, replaced: str) -> str:
    """Returns the new label. Raises `Conflict` if another publisher has moved it from `replaced`."""
    old, expected = decoded(replaced) if replaced else None, {model_cursor(name): replaced}
    label = Label(FORMAT, version.number, version.time, 1 - old.side if old else 0, 0, "")
    if files := _files_of(store):
        label.file = files.write(model_cursor(name), version.state)
    else:
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **version.state)
        data = file.getbuffer()
        starts = range(0, len(data), SNAPSHOT_CHUNK)
        label.chunks, label.digest = len(starts), xxh3_128_hexdigest(data)
        for key, start in zip(_keys(name, label), starts, strict=True):
            store.commit(Commit(expected=expected, rows={TABLE: {key: bytes(data[start : start + SNAPSHOT_CHUNK])}}))
    text = msgspec.json.encode(label).decode()
    gone: dict[str, bytes | None] = dict.fromkeys(_keys(name, old) if old else [])
    try:
        store.commit(Commit(expected=expected, cursors={model_cursor(name): text}, rows={TABLE: gone}))
    finally:
        if files:
            stored = label_of(store, name)
            files.delete_others(model_cursor(name), decoded(stored).file if stored else "")
    return text


def fetch(store: Store, name: str, text: str) -> Version | None:
    """The version with that label. None if it has been replaced meanwhile, or is damaged."""
    label, file = decoded(text), io.BytesIO()
    if label.file and (files := _files_of(store)):
        with suppress(StateError):
            if state := files.read(label.file):
                return Version(label.number, label.time, state)
        return None
    for key in _keys(name, label):
        file.write(store.read([TABLE], [key])[0][0] or b"")
    if xxh3_128_hexdigest(file.getbuffer()) != label.digest:
        return None
    file.seek(0)
    return Version(label.number, label.time, dict(np.load(file, allow_pickle=False)))


def labels_of_files(cursors: dict[str, str]) -> dict[str, str]:
    """The labels of the models that are kept in files, by the model's name."""
    labels = {
        name.removeprefix(model_cursor("")): text for name, text in cursors.items() if name.startswith(model_cursor(""))
    }
    return {name: text for name, text in labels.items() if text and decoded(text).file}


def number_of(text: str) -> int:
    return decoded(text).number if text else 0


def decoded(text: str) -> Label:
    check_format(msgspec.json.decode(text)["format"], "the published model")
    return msgspec.json.decode(text, type=Label)


def _files_of(store: Store) -> ArrayFiles | None:
    return store.files if isinstance(store, SqliteStore) else None


def model_cursor(name: str) -> str:
    return f"model.{name}"


def _keys(name: str, label: Label) -> list[str]:
    return [f"{name}.{label.side}.{chunk}" for chunk in range(label.chunks)]
