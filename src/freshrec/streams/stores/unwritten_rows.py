"""Rows that are on their way into a store, laid over those that it has."""

from collections.abc import Iterable, Sequence

from freshrec.core.ports import Rows


def add_rows(rows: Rows, later: Rows) -> None:
    for table, own in later.items():
        rows.setdefault(table, {}).update(own)


def overlaid(
    stored: list[list[bytes | None]], tables: Sequence[str], keys: Sequence[str], layers: Iterable[Rows]
) -> list[list[bytes | None]]:
    """What `Store.read` returned, as it will be once the layers are written, oldest first."""
    for rows in layers:
        for place, table in enumerate(tables):
            if own := rows.get(table):
                stored[place] = list(map(own.get, keys, stored[place]))
    return stored
