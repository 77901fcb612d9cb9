"""Brings a snapshot of format 1 to today's layout, as it is loaded.

Format 1 kept no times with fields and deletions, so any later event overrides those. Its changelog entries and user
rows need no conversion: they end before the fields that format 2 added, and those have defaults.
"""

import msgspec
import numpy as np

from freshrec.online_models.catalogue.item_names import ItemNames
from freshrec.online_models.catalogue.item_row import ITEM
from freshrec.online_models.catalogue.withdrawn import WITHDRAWN
from freshrec.online_models.counts.click_rates import from_counts
from freshrec.online_models.structures.field_times import NEVER
from freshrec.online_models.structures.slots import State


def migrate(parts: dict[str, State]) -> None:
    parts.setdefault("words", {})  # so that the word index is made from the fields
    catalogue = parts["catalogue"]
    if "text" in catalogue:
        names, kinds = msgspec.msgpack.decode(catalogue.pop("text").data)
        catalogue |= ItemNames(names).dump() | {"kinds": np.frombuffer(msgspec.msgpack.encode(kinds), np.uint8)}
    if "field_times" in parts:
        return
    catalogue["items"] = _widened(catalogue["items"], ITEM)
    catalogue["withdrawn"] = _widened(catalogue["withdrawn"], WITHDRAWN)
    catalogue["capacity"] = np.array(0)
    parts["click_rates"] = from_counts(catalogue["items"]["picked"], catalogue["items"]["shown"])


def _widened(old: np.ndarray, layout: np.dtype) -> np.ndarray:
    """Every new column is a time."""
    new = np.zeros(len(old), layout)
    for name in layout.names or ():
        new[name] = old[name] if name in (old.dtype.names or ()) else NEVER
    return new
