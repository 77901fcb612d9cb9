"""The ids that a batch makes lists for."""

import csv
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from freshrec.core.errors import InputError
from freshrec.core.events import check_id
from freshrec.online_models.catalogue.item_row import DELETED
from freshrec.online_models.catalogue.items import Catalogue


class DistinctIds:
    """Ids in the order of their first appearance. They wait in a temporary file, however many they are."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE ids (id TEXT UNIQUE)")
        self.count = self._database.executemany("INSERT OR IGNORE INTO ids VALUES (?)", zip(ids)).rowcount

    def pages(self, size: int) -> Iterator[list[str]]:
        cursor = self._database.execute("SELECT id FROM ids ORDER BY rowid")
        while rows := cursor.fetchmany(size):
            yield [each for (each,) in rows]

    def close(self) -> None:
        self._database.close()


def item_ids(catalogue: Catalogue) -> list[str]:
    """All items but the deleted. A hidden one still has a page, and so needs its list."""
    slots = 1 + np.flatnonzero(catalogue.items["flags"][1 : len(catalogue)] & DELETED == 0)
    return [catalogue.names[slot] for slot in slots.tolist()]


def read_user_ids(path: Path) -> Iterator[str]:
    """Reads the `user` column of a table, or one id a line."""
    try:
        for number, value in enumerate(_values(path), 1):
            try:
                if value not in (None, ""):
                    yield check_id(value)
            except InputError as error:
                raise InputError(f"row {number}: user: {error}") from None
    except (InputError, OSError, UnicodeError, csv.Error, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or str(error).splitlines()[0]}") from None


def _values(path: Path) -> Iterator[object]:
    ending = path.suffix.lower()
    if ending in (".parquet", ".jsonl", ".ndjson"):
        table = pl.scan_parquet(path, glob=False) if ending == ".parquet" else pl.scan_ndjson(path)
        for frame in table.select("user").collect_batches():
            yield from frame["user"]
        return
    with path.open(encoding="utf-8-sig", newline="") as file:
        if ending != ".csv":
            yield from (line.strip() for line in file)
            return
        rows = ([cell.strip() for cell in row] for row in csv.reader(file))
        first = next(rows, [])
        if "user" not in first and len(first) > 1:
            raise InputError("has several columns, and none is named user")
        column, rows_left = (first.index("user"), rows) if "user" in first else (0, chain([first], rows))
        yield from (row[column] if column < len(row) else None for row in rows_left)
