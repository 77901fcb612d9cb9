"""The towers' item vectors, as a table."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from freshrec.core.errors import InputError
from freshrec.core.keys import keys_of
from freshrec.core.settings import Settings
from freshrec.recall.loaded_model import LoadedTowers
from freshrec.serving.batch.ids import item_ids
from freshrec.serving.batch.table_file import table_file
from freshrec.streams.admin.stored_state import open_stored_state

PART_ITEMS = 20_000


class Exported(NamedTuple):
    items: int
    version: int  # of the towers; 0 before their first training


def write_vectors(settings: Settings, path: Path) -> Exported:
    """Leaves out deleted items, and those that the towers cannot place."""
    if not settings.embedding.enabled:
        raise InputError("there are no item vectors while embedding.enabled is false")
    with table_file(path) as write, open_stored_state(settings, neural=True) as state:
        towers, items = state.scorer.models.attachments[LoadedTowers.name], item_ids(state.scorer.models.catalogue)
        counts = []

        def frames() -> Iterator[pl.DataFrame]:
            for start in range(0, max(len(items), 1), PART_ITEMS):
                part = items[start : start + PART_ITEMS]
                vectors = towers.space.vectors_of(keys_of(part))
                columns = [
                    pl.Series("item", part, pl.String),
                    pl.Series("vector", vectors, pl.Array(pl.Float32, vectors.shape[1])),
                ]
                frame = pl.DataFrame(columns).filter(vectors.any(axis=1))
                counts.append(len(frame))
                yield frame

        write(frames())
    return Exported(sum(counts), towers.number)
