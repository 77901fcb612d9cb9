"""The layout and flags of an item's row in the catalogue."""

import numpy as np

DESCRIBED = 1  # the item had an item event
HIDDEN = 2
DELETED = 4
DATED = 8  # it has `published`
PUBLIC = 16  # only events from a feedback key have named it

ITEM = np.dtype(
    [
        ("first_seen", "f8"),
        ("published", "f8"),  # `first_seen` unless the item is DATED
        ("expires", "f8"),
        ("shown", "i8"),
        ("picked", "i8"),  # impressions that drew positive feedback
        ("flags", "i8"),
        ("updated", "f8"),  # the time of its latest item event
        ("cleared", "f8"),  # of its latest deletion: an older item event changes nothing
    ]
)
