"""The layout and flags of an item's row in the catalogue."""

import math

import msgspec
import numpy as np

from freshrec.core.events import Fields
from freshrec.core.times import parse_time

DESCRIBED = 1  # the item had an item event
HIDDEN = 2
DELETED = 4
DATED = 8  # it has `published`
PUBLIC = 16  # only events from a feedback key have named it


class ItemRow(msgspec.Struct, gc=False):
    """A copy of a row, whose columns are much quicker to read and set than an array's."""

    first_seen: float
    published: float  # `first_seen` unless the item is DATED
    expires: float
    shown: int
    picked: int  # impressions that drew positive feedback
    flags: int
    updated: float  # the time of its latest item event
    cleared: float  # of its latest deletion: an older item event changes nothing

    def describe(self, update: Fields) -> None:
        """Applies the reserved fields of an item event."""
        self.flags = self.flags & ~DELETED | DESCRIBED
        if "hidden" in update:
            self.flags = self.flags | HIDDEN if update["hidden"] else self.flags & ~HIDDEN
        if "expires" in update:
            self.expires = math.inf if update["expires"] is None else parse_time(update["expires"])
        if "published" in update:
            dated = update["published"] is not None
            self.flags = self.flags | DATED if dated else self.flags & ~DATED
            self.published = parse_time(update["published"]) if dated else self.first_seen

    def delete(self) -> None:
        self.flags, self.expires, self.published = DELETED, math.inf, self.first_seen


ITEM = np.dtype([(column.name, "f8" if column.type is float else "i8") for column in msgspec.structs.fields(ItemRow)])
