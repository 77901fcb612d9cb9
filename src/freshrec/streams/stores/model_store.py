"""Versions of a trained model in the store.

A version's chunks are written one commit at a time beside those of the version in service. One last commit moves the
model's cursor and deletes the old chunks, so a reader gets a whole version or none.
"""

import io

import msgspec
import numpy as np
from xxhash import xxh3_128_hexdigest

from freshrec.core.ports import FORMAT, SNAPSHOT_CHUNK, Commit, Store, check_format
from freshrec.recall.loaded_model import Version

TABLE = "models"


class Label(msgspec.Struct):
    format: int
    number: int
    time: float
    side: int  # two sets of keys take turns, so a publisher that dies leaves nothing that the next does not overwrite
    chunks: int
    digest: str


def label_of(store: Store, name: str) -> str:
    """Changes with each version that is published, and is empty before the first."""
    return store.cursors().get(_cursor(name), "")


def publish(store: Store, name: str, version: Version, replaced: str) -> str:
    """Returns the new label. Raises `Conflict` if another publisher has moved it from `replaced`."""
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **version.state)
    data, old = file.getbuffer(), decoded(replaced) if replaced else None
    starts = range(0, len(data), SNAPSHOT_CHUNK)
    side = 1 - old.side if old else 0
    label = Label(FORMAT, version.number, version.time, side, len(starts), xxh3_128_hexdigest(data))
    expected = {_cursor(name): replaced}
    for key, start in zip(_keys(name, label), starts, strict=True):
        store.commit(Commit(expected=expected, rows={TABLE: {key: bytes(data[start : start + SNAPSHOT_CHUNK])}}))
    text = msgspec.json.encode(label).decode()
    gone: dict[str, bytes | None] = dict.fromkeys(_keys(name, old) if old else [])
    store.commit(Commit(expected=expected, cursors={_cursor(name): text}, rows={TABLE: gone}))
    return text


def fetch(store: Store, name: str, text: str) -> Version | None:
    """The version with that label. None if it has been replaced meanwhile, or is damaged."""
    label, file = decoded(text), io.BytesIO()
    for key in _keys(name, label):
        file.write(store.read([TABLE], [key])[0][0] or b"")
    if xxh3_128_hexdigest(file.getbuffer()) != label.digest:
        return None
    file.seek(0)
    return Version(label.number, label.time, dict(np.load(file, allow_pickle=False)))


def number_of(text: str) -> int:
    return decoded(text).number if text else 0


def decoded(text: str) -> Label:
    check_format(msgspec.json.decode(text)["format"], "the published model")
    return msgspec.json.decode(text, type=Label)


def _cursor(name: str) -> str:
    return f"model.{name}"


def _keys(name: str, label: Label) -> list[str]:
    return [f"{name}.{label.side}.{chunk}" for chunk in range(label.chunks)]
