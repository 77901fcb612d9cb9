"""The fields of one list's items: those that the list gives, over those of the catalogue."""

from copy import copy

import numpy as np

from freshrec.core.events import Fields
from freshrec.core.times import parse_time
from freshrec.online_models.catalogue.cells import CELL, field_code
from freshrec.online_models.catalogue.fields import ItemFields
from freshrec.online_models.catalogue.item_row import DATED, HIDDEN
from freshrec.online_models.structures.arena import ArenaArrays

_RESTRICTING = frozenset(map(field_code, ("hidden", "expires", "published")))


class ListFields:
    """Has a row for each item of the list. The catalogue is not changed."""

    def __init__(self, catalogue: ItemFields, slots: np.ndarray, given: list[Fields]) -> None:
        self._catalogue, self.slots, self.given = catalogue, slots, given
        self.codes = {field_code(name) for fields in given for name in fields}  # of the fields that the list gives
        stored = catalogue.cells.arrays
        heads, cells = stored.heads[slots], stored.cells
        if self.codes:
            rows = [self._row(slot, fields) for slot, fields in zip(slots.tolist(), given, strict=True)]
            heads["size"] = list(map(len, rows))
            heads["start"] = heads["size"].cumsum() - heads["size"]
            cells = np.array([cell for row in rows for cell in row], CELL)
        self.arrays = ArenaArrays(heads, cells, stored.used)

    @property
    def rows(self) -> np.ndarray:
        """Of each item in `arrays`."""
        return np.arange(len(self.slots), dtype=np.int32)

    def only(self, indexes: np.ndarray) -> "ListFields":
        some = copy(self)
        some.slots, some.given = self.slots[indexes], [self.given[index] for index in indexes.tolist()]
        some.arrays = self.arrays._replace(heads=self.arrays.heads[indexes])
        return some

    def restrict(self, items: np.ndarray) -> np.ndarray:
        """Applies the reserved fields to copies of the catalogue's rows. They can take an item out, but never in."""
        for index, fields in enumerate(self.given if self.codes & _RESTRICTING else ()):
            item = items[index]
            item["flags"] |= HIDDEN * fields.get("hidden", False)
            if "expires" in fields:
                item["expires"] = min(item["expires"], parse_time(fields["expires"]))
            if "published" in fields and (
                not item["flags"] & DATED or parse_time(fields["published"]) > item["published"]
            ):
                item["published"], item["flags"] = parse_time(fields["published"]), item["flags"] | DATED
        return items

    def of(self, index: int) -> Fields:
        return self._catalogue.of(self.slots[index]) | self.given[index]

    def row(self, index: int) -> np.ndarray:
        start, size = self.arrays.heads[index].item()
        return self.arrays.cells[start : start + size]

    def _row(self, slot: int, given: Fields) -> list[tuple[int, int, float]]:
        replaced, stored = set(map(field_code, given)), self._catalogue.cells.row(slot).tolist()
        return self._catalogue.cells_of(given) + [cell for cell in stored if cell[0] not in replaced]
