"""The base class and the value types of all settings."""

from typing import Annotated

import msgspec

Count = Annotated[int, msgspec.Meta(ge=1)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class Seconds(float):
    """A duration. Users write "90s", "6h", "3d" or "forever"."""


class Section(msgspec.Struct, forbid_unknown_fields=True):
    """A table of the config. A `ValueError` raised in `__post_init__` reaches the user with the table's name."""
