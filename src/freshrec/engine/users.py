"""The state that each user owns: what it holds, and how it is packed in the store.

A user has up to three rows. `recent` holds the tick of their last activity and the newest entries of their history;
`older` takes the rest a chunk at a time, so that a click rewrites little. `notes` holds everything else.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from freshrec.core.events import Fields
from freshrec.core.keys import key_of
from freshrec.online_models.structures.field_times import NEVER, Moment, Times, split
from freshrec.online_models.users.history import ENTRY
from freshrec.online_models.users.impressions import IMPRESSION, merged, pack_list
from freshrec.recall.exposure_records import merged_records
from freshrec.recall.request import UserState

TABLES = ("recent", "older", "notes")
KEPT_IDS = 64  # of a user's events other than feedback
TICK_BYTES = 6  # big-endian, so that the rows of the least recently active sort first


class ShownList(msgspec.Struct, array_like=True, gc=False):
    """An impression, as its user's state keeps it for the label join."""

    key: int
    items: bytes  # their keys
    variant: str | None = None
    query: str | None = None
    time: float = NEVER
    buckets: bytes = b""  # of its last items' positions and passes, a byte for each
    weight: float = 1.0  # in the click rates
    scenario: str | None = None  # under which its clicks and conversions are counted


class Earned(msgspec.Struct, array_like=True, gc=False):
    """What a user has brought to the variant that counts them among its users."""

    label: str
    group: int
    since: float  # the time of their first impression in it
    has_purchased: bool = False
    value: float = 0.0


class Link(NamedTuple):
    """A merge, as one of its two users keeps it."""

    time: float
    user: str  # the other one


class Notes(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """All of a user's state other than their history."""

    lists: list[ShownList] = []  # the latest impressions, in time order
    fields: Fields = {}
    ids: list[int] = []  # of the latest events other than feedback
    variants: list[str] = []  # the labels of the variants that the user has been counted in
    times: Times = {}  # of the fields
    targets: list[Link] = []  # whom this id was merged into, in time order
    sources: list[Link] = []  # which ids were merged into it
    late_ids: bytes = b""  # of late feedback; see `recording.leaves_early`
    new_until: float = NEVER  # for these two, see `engine.public`
    backdated_until: float = NEVER
    earned: list[Earned] = []  # one for each experiment
    earlier_lists: bytes = b""  # the items of the lists that have left `lists`, as `IMPRESSION` rows in time order
    exposure: bytes = b""  # see `recall.exposure`

    def absorb(self, other: "Notes") -> None:
        """Adds all that a merged id brings, but for its fields."""
        self.lists = sorted(self.lists + other.lists, key=lambda shown: shown.time)
        self.exposure = merged_records(self.exposure, other.exposure)
        self.ids = (other.ids + self.ids)[-KEPT_IDS:]
        self.variants = [label for label in other.variants if label not in self.variants] + self.variants
        self.earlier_lists = merged(other.earlier_lists, self.earlier_lists)
        self.late_ids = other.late_ids + self.late_ids
        self.earned = other.earned + self.earned

    def impressions(self) -> np.ndarray:
        latest = [pack_list(each.key, each.items, each.time) for each in self.lists]
        return np.frombuffer(b"".join([self.earlier_lists, *latest]), IMPRESSION)

    def archive(self, shown: ShownList, limit: int) -> None:
        """Keeps a list that leaves `lists` among the `limit` latest items of such lists."""
        packed = merged(self.earlier_lists, pack_list(shown.key, shown.items, shown.time))
        self.earlier_lists = packed[max(len(packed) - limit * IMPRESSION.itemsize, 0) :]

    def user_state(self, key: int, history: np.ndarray) -> UserState:
        shown = np.frombuffer(b"".join([each.items for each in self.lists]), np.uint64)
        return UserState(key, history, self.fields, shown, impressions=self.impressions, exposure=self.exposure)


class StoredUser(msgspec.Struct, array_like=True, gc=False):
    """A user's packed history and notes."""

    history: bytes = b""
    notes: Notes | None = None

    @property
    def exists(self) -> bool:
        """False also for an id of which only a merge is left."""
        notes = self.notes
        return bool(self.history or (notes and (notes.lists or notes.fields or not notes.targets)))

    def split(self, moment: Moment, limit: int) -> tuple["StoredUser", "StoredUser"]:
        """What the user held at a moment, and what has come since. Links belong to the second."""
        entries = self.entries(limit)
        older = moment.overrides(entries["time"])
        before, after = StoredUser(entries[older].tobytes()), StoredUser(entries[~older].tobytes())
        if (notes := self.notes) is not None:
            (fields, times), (later_fields, later_times) = split(notes.fields, notes.times, moment)
            lists = [shown for shown in notes.lists if moment.overrides(shown.time)]
            later = [shown for shown in notes.lists if not moment.overrides(shown.time)]
            before.notes = Notes(lists, fields, notes.ids, notes.variants, times, late_ids=notes.late_ids)
            before.notes.earned = list(map(replace, notes.earned))
            before.notes.exposure, exposure = (notes.exposure, b"") if lists or not later else (b"", notes.exposure)
            if after.history or later or later_times:
                after.notes = replace(notes, lists=later, fields=later_fields, times=later_times, exposure=exposure)
            elif notes.targets or notes.sources:
                after.notes = Notes(targets=notes.targets, sources=notes.sources)
            earlier = np.frombuffer(notes.earlier_lists, IMPRESSION)
            is_older = moment.overrides(earlier["time"].astype(np.float64))
            before.notes.earlier_lists = earlier[is_older].tobytes()
            if after.notes is not None:
                after.notes.earlier_lists = earlier[~is_older].tobytes()
        return before, after

    def user_state(self, user: str | None, limit: int) -> UserState:
        # NumPy copies records slowly, so the bytes are copied.
        history = np.frombuffer(bytearray(self.history[-limit * ENTRY.itemsize :]), ENTRY)
        key = key_of(user) if user else 0
        return UserState(key, history, {}) if self.notes is None else self.notes.user_state(key, history)

    def entries(self, limit: int) -> np.ndarray:
        return np.frombuffer(self.history, ENTRY)[-limit:]


_decode_notes = msgspec.msgpack.Decoder(Notes).decode


def unpack(rows: list[list[bytes | None]], index: int = 0) -> StoredUser:
    """One of the users that were read from `TABLES`."""
    recent, older, notes = rows[0][index], rows[1][index], rows[2][index]
    return StoredUser((older or b"") + (recent or b"")[TICK_BYTES:], _decode_notes(notes) if notes else None)
