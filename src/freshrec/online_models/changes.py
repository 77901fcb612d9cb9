"""The changelog's entries: what a batch changed in the shared models, as every process applies it."""

import msgspec
import numpy as np

from freshrec.core.events import Fields
from freshrec.online_models.structures.field_times import BY_ARRIVAL, NEVER, Moment

FEEDBACK_ROW = np.dtype(
    [
        ("user", "u8"),
        ("item", "u8"),
        ("time", "f8"),
        ("weight", "f4"),  # what it adds to the models: nothing for a repeat, below zero for a dislike
        ("kind", "u2"),
        ("history", "u2"),  # the length of the user's history before it
        ("preceding", "u2"),  # its share of `Feedback.preceding`: newest first, then any later items of a late row
        ("siblings", "u2"),  # how many of those came in the same basket
        ("cohorts", "u2"),  # its share of `Feedback.cohorts`
        ("joined", "?"),  # the first feedback on an impression
        ("repeat", "?"),  # the item is already in the user's history
    ]
)
PRECEDING = np.dtype([("item", "u8"), ("gap", "f4"), ("weight", "f4")])
CONVERSION = np.dtype(  # what a feedback row adds to the counts of `counts.conversions`
    [
        ("row", "u4"),
        ("kind", "u2"),
        ("trust", "u1"),
        ("is_sibling", "?"),  # it follows another item of its basket
        ("visit", "i1"),
        ("direct_visit", "i1"),
        ("attributed", "i1"),
        ("direct", "i1"),
        ("age", "f4"),  # how long before the row its visit was, or for a refund its order
        ("delay", "f4"),  # from the visit to the conversion
        ("value", "f8"),  # NaN for none
    ]
)
BASKET_ENTRY = np.dtype([("row", "u4"), ("item", "u8")])  # an item in the basket of a feedback row
SHOWN_LIST = np.dtype(
    [
        ("user", "u8"),
        ("time", "f8"),
        ("size", "i4"),  # its share of `ShownLists.items`
        ("public", "?"),  # it came with a feedback key
        ("trusted", "?"),  # it came without one; a list of format 1 is neither
    ]
)
# `buckets` are of the impression's position and passes; see `click_rates.packed_buckets`.
CLICK_ROW = np.dtype([("item", "u8"), ("buckets", "u1"), ("weight", "f8")])
EXAMPLE = np.dtype(
    [
        ("item", "u8"),
        ("features", "u4"),  # its share of `LabelledList.features` and `LabelledList.families`
        ("wide", "f4"),  # FTRL's log-odds when it was shown
        ("lift", "f4"),  # what the deep ranker then added to them
        ("label", "?"),
    ]
)


class Change(msgspec.Struct, tag=True, array_like=True, gc=False):
    """An entry of the changelog. Its tag and the order of its fields are stored."""


class Feedback(Change):
    """Clicks and the like, each with the items that preceded it: smaller than the pairs that they make."""

    items: list[str]
    rows: bytes
    preceding: bytes
    cohorts: bytes
    trust: bytes | None = None  # a byte for each row; None in format 1, whose rows count in the order of arrival
    conversions: bytes = b""
    baskets: bytes = b""  # in the order of their rows, which count from the change's first


class ShownLists(Change):
    """Impressions: the items of each list that a user was shown."""

    items: list[str]
    lists: bytes  # of SHOWN_LIST
    clicked: list[int]  # the places of items whose feedback came ahead of their list
    views: bytes = b""  # a `click_rates.VIEW` for each item, unless they are of format 1


class Shown(Change):
    """One impression, as format 1 stored it."""

    user: int
    items: list[str]
    time: float
    clicked: list[int]

    def converted(self) -> ShownLists:
        lists = np.array([(self.user, self.time, len(self.items), False, False)], SHOWN_LIST)
        return ShownLists(self.items, lists.tobytes(), self.clicked)


class Clicks(Change):
    """For some impressions of items, the first positive feedback on each."""

    rows: bytes  # of CLICK_ROW


class Searched(Change):
    """Positive feedback that a search drew. It follows the `Feedback` that holds the same row."""

    user: int
    query: str
    item: int


class LabelledList(Change, tag="Labelled"):
    """The ranker's examples of one impression, once their wait for labels is over. Made only for a deep ranker."""

    key: int
    user: int
    time: float
    history: bytes  # the keys of the items that the user liked last
    examples: bytes
    features: bytes
    families: bytes


class LateClick(Change):
    """Turns an example of the `LabelledList` with that key into a positive."""

    key: int
    place: int


class ItemUpdate(Change):
    item: str
    fields: Fields
    time: float
    moment: Moment = BY_ARRIVAL


class ItemDeletion(Change):
    item: str
    time: float
    moment: Moment = BY_ARRIVAL


ItemChange = ItemUpdate | ItemDeletion


class ItemBatch(Change):
    """Consecutive item events, which are quicker to index together."""

    changes: list[ItemChange]


class UserDeletion(Change):
    user: int
    time: float
    horizon: float = NEVER  # see `Moment`


class UserMerge(Change):
    source: int
    target: int
    moment: Moment = BY_ARRIVAL


class Rewind(Change):
    """The clock was ahead: whatever is dated after `time` happened at `time`."""

    time: float


class Arrival(Change):
    """When the oldest record of the batch reached the log. No model reads it: it measures freshness."""

    time: float


class WeightSteps(Change):
    """What learning added to z and n of the weights that it touched."""

    model: str
    steps: bytes


class Counters(Change, tag="Tallies"):
    counts: list[tuple[tuple[str, ...], int]]


class Outcomes(Change):
    """Predictions made before their labels were learned from."""

    model: str
    predictions: list[float]
    labels: list[bool]


class Defined(Change):
    """A scenario or an experiment was stored or deleted."""

    table: str
    name: str
    definition: str  # as JSON; null for a deletion
    time: float


class Counted(Change):
    """What one process adds to the counts over time: for each minute since 1970, amounts by `activity.Key`."""

    minutes: list[tuple[int, list[tuple[tuple[str, str, str], float]]]]


class TextModel(msgspec.Struct, frozen=True):
    """The pretrained model that made some vectors."""

    name: str
    query_prefix: str
    item_prefix: str
    probe: bytes  # the vector that it makes of a fixed text


class TextEmbedded(Change):
    """Items have new vectors of their text."""

    model: TextModel
    items: list[str] = []
    digests: list[int] = []  # of each item's text; zero for an item that no longer has any
    vectors: bytes = b""  # a row for each item
    is_complete: bool = False  # the model has been through the whole catalogue, so its vectors replace any other's


AnyChange = (
    Feedback
    | Shown
    | ShownLists
    | Clicks
    | Searched
    | ItemUpdate
    | ItemDeletion
    | ItemBatch
    | UserDeletion
    | UserMerge
    | Rewind
    | Arrival
    | WeightSteps
    | Counters
    | Outcomes
    | LabelledList
    | LateClick
    | Defined
    | Counted
    | TextEmbedded
)

encode_changes = msgspec.msgpack.Encoder().encode
decode_changes = msgspec.msgpack.Decoder(list[AnyChange]).decode
