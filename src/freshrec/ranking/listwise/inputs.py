"""What the list ranker knows of some lists. It is cheap to gather, and features are made only if a list is scored."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshrec.core.events import Fields
from freshrec.core.keys import key_of
from freshrec.online_models.catalogue.cells import NUMBER, TIME
from freshrec.online_models.catalogue.postings import first_at_least
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.kernels import bulk_kernel, inner_kernel
from freshrec.online_models.structures.ragged import Ragged, ends_of, sizes_of, split
from freshrec.online_models.users.history import ENTRY, UserHistories
from freshrec.ranking.ranker import RankedItems

READ_HISTORY = 200
MAX_CELLS = 128  # of an item
MAX_NUMBERS = 8  # numeric fields
MAX_TAGS = 8  # fields of text that the list gives, and values of the context
UNTOUCHED = 255
_NOT_GIVEN, _NO_FIELD = 1 << 32, 1 << 33  # added to the code of a field that only the catalogue gives; above all codes

LIST = np.dtype(
    [
        ("size", "i4"),
        ("ordered", "?"),
        ("shown_by_us", "?"),  # its items are in an order that freshrec chose, so their places are only a bias
        ("last_kind", "u2"),  # of the user's last touch, on any item
        ("last_age", "f8"),  # below zero if there was none
        ("labels", "i4"),  # how many of `context` are in use
        ("numbers", "i4"),  # how many of `fields` are numbers
        ("tags", "i4"),  # and how many texts follow those
        ("context", "u8", 1 + MAX_TAGS),
        ("fields", "u4", MAX_NUMBERS + MAX_TAGS),
    ]
)
ITEM = np.dtype(
    [
        ("key", "u8"),
        ("given", "i2"),  # its position in the given order
        ("ranker", "f4"),  # log-odds, with no effect of position
        ("blend", "f4"),
        ("feedback", "f4"),  # from all users, as are the next two
        ("shown", "f4"),
        ("clicked", "f4"),
        ("times_shown", "u2"),  # to this user, before this list
        ("recency", "u1"),  # how many other items the user has touched since, or UNTOUCHED
        ("touches", "u2"),
        ("kind", "u2"),  # the type of the last touch
        ("kinds", "u2"),  # a hash of the set of the touches' types
        ("age", "f4"),  # seconds since the last touch
        ("dwell", "f4"),  # seconds from each touch to the user's next, in all
    ]
)


class ListInputs(NamedTuple):
    """Each list is stored with its examples until a click comes."""

    lists: np.ndarray
    items: np.ndarray
    values: np.ndarray  # by list, field and item: the number, or the hash of the first text; NaN for none

    @classmethod
    def unpacked(cls, packed: Sequence[bytes], sizes: Sequence[int]) -> "ListInputs":
        """`sizes` are the lists' numbers of items."""
        lists, items, values = bytearray(), bytearray(), bytearray()
        for each, size in zip(packed, sizes, strict=True):
            end = LIST.itemsize + size * ITEM.itemsize
            lists += each[: LIST.itemsize]
            items += each[LIST.itemsize : end]
            values += each[end:]
        return cls(np.frombuffer(lists, LIST), np.frombuffer(items, ITEM), np.frombuffer(values))

    def packed(self) -> list[bytes]:
        sizes = self.lists["size"]
        counts = np.ones(len(sizes), np.int64), sizes, sizes * (self.lists["numbers"] + self.lists["tags"])
        parts = [split(array, ends_of(each.tolist())) for array, each in zip(self, counts, strict=True)]
        return list(map(b"".join, zip(*parts, strict=True)))


class ListSources(NamedTuple):
    """What the inputs are gathered from, besides the items."""

    histories: UserHistories
    weights: np.ndarray  # by kind code
    shown_before: Ragged  # the keys of the items in each user's latest impressions
    fields: ArenaArrays
    field_rows: np.ndarray  # of each item in `fields`
    given_fields: Ragged  # the codes of those that each list gives, in rising order


def context_labels(context: Fields, scenario: str | None) -> list[int]:
    labels = [f"{name}\0{value}" for name, value in sorted(context.items()) if isinstance(value, str | bool)]
    return list(map(key_of, [f"\0{scenario}"] * bool(scenario) + labels[:MAX_TAGS]))


def gather_inputs(
    ranked: RankedItems, ends: np.ndarray, logits: np.ndarray, labels: Ragged, sources: ListSources
) -> ListInputs:
    """`logits` are the ranker's, with no effect of position. Each list starts as ordered, and as shown as given."""
    lists, items, counts = np.zeros(len(ends) - 1, LIST), np.zeros(ends[-1], ITEM), ranked.item_features
    lists["size"], lists["ordered"] = sizes_of(ends), True
    items["key"], items["ranker"], items["blend"] = ranked.keys, logits, ranked.blend
    inputs = ListInputs(lists, items, np.empty(len(items) * (MAX_NUMBERS + MAX_TAGS)))
    size = _gather(inputs, counts, labels, sources, np.empty(READ_HISTORY, ENTRY))
    return inputs._replace(values=inputs.values[:size])


@bulk_kernel
def _gather(inputs: ListInputs, counts: np.ndarray, labels: Ragged, sources: ListSources, touches: np.ndarray) -> int:
    """Returns the number of values."""
    histories, shown, given, stop, end = sources.histories, sources.shown_before, sources.given_fields, 0, 0
    for number in range(len(inputs.lists)):
        own, now = inputs.lists[number], histories.times[number]
        start, stop = stop, stop + own["size"]
        items, rows = inputs.items[start:stop], sources.field_rows[start:stop]
        for label in labels.values[labels.ends[number] : labels.ends[number + 1]]:
            own["context"][own["labels"]] = label
            own["labels"] += 1
        _add_counts(items, counts[start:stop], shown.values[shown.ends[number] : shown.ends[number + 1]])

        history = histories.entries[histories.spans[number, 0] : histories.spans[number, 1]]
        count = _list_touches(history[-READ_HISTORY:], sources.weights, touches)
        _add_touches(items, touches[:count], now)
        own["last_kind"] = touches[0]["kind"] if count else 0
        own["last_age"] = max(now - touches[0]["time"], 0.0) if count else -1.0

        codes = given.values[given.ends[number] : given.ends[number + 1]]
        end = _add_fields(own, sources.fields, rows, codes, inputs.values, end)
    return end


@inner_kernel
def _add_counts(items: np.ndarray, counts: np.ndarray, shown_to_user: np.ndarray) -> None:
    for index in range(len(items)):
        item, own, times = items[index], counts[index], 0
        key = item["key"]
        for place in range(len(shown_to_user)):
            times += shown_to_user[place] == key
        item["feedback"], item["shown"], item["clicked"] = own["feedback"], own["shown"], own["picked"]
        item["given"], item["times_shown"], item["recency"] = index, times, UNTOUCHED


@inner_kernel
def _list_touches(history: np.ndarray, weights: np.ndarray, touches: np.ndarray) -> int:
    """Lists the feedback on the items that the user never disliked, newest first. Returns its length."""
    count, has_dislike = 0, False
    for place in range(len(history)):
        has_dislike |= weights[history[place]["kind"]] < 0
    for place in range(len(history) - 1, -1, -1):
        is_disliked = False
        for other in range(len(history) if has_dislike else 0):
            is_disliked |= history[other]["item"] == history[place]["item"] and weights[history[other]["kind"]] < 0
        touches[count] = history[place]
        count += not is_disliked
    return count


@inner_kernel
def _is_latest(history: np.ndarray, place: int, of_its_kind: bool) -> bool:
    """Whether an entry of a history, which is newest first, is the latest on its item."""
    entry = history[place]
    for later in range(place):
        if history[later]["item"] == entry["item"] and (not of_its_kind or history[later]["kind"] == entry["kind"]):
            return False
    return True


@inner_kernel
def _add_touches(items: np.ndarray, history: np.ndarray, now: float) -> None:
    """`history` is newest first."""
    distinct, later_age = 0, 0.0
    for place in range(len(history)):
        entry, age = history[place], max(now - history[place]["time"], 0.0)
        for index in range(len(items)):
            item = items[index]
            if item["key"] == entry["item"]:
                if not item["touches"]:
                    item["recency"], item["kind"], item["age"] = distinct, entry["kind"], age
                item["touches"] += 1
                item["kinds"] += entry["kind"] if _is_latest(history, place, True) else 0
                item["dwell"] += max(age - later_age, 0.0) if place else 0.0
        distinct, later_age = distinct + _is_latest(history, place, False), age


@inner_kernel
def _add_fields(
    own: np.void, fields: ArenaArrays, rows: np.ndarray, given: np.ndarray, values: np.ndarray, end: int
) -> int:
    """The numbers, with those that the list gives first, and then the texts that it gives. Returns the new `end`."""
    for is_number in (True, False):
        rank, limit = -1, _NO_FIELD if is_number else _NOT_GIVEN
        for _ in range(MAX_NUMBERS if is_number else min(MAX_TAGS, len(given))):
            rank = _next_field(fields, rows, given, is_number, rank)
            if rank >= limit:
                break
            own["fields"][own["numbers"] + own["tags"]] = code = rank % _NOT_GIVEN
            own["numbers"] += is_number
            own["tags"] += not is_number
            for row in rows:
                values[end] = _first_value(fields, row, code, is_number)
                end += 1
    return end


@inner_kernel
def _is_of_kind(cell: np.void, is_number: bool) -> bool:
    return (cell["tag"] == NUMBER) == is_number and cell["tag"] != TIME


@inner_kernel
def _next_field(fields: ArenaArrays, rows: np.ndarray, given: np.ndarray, is_number: bool, after: int) -> int:
    """The lowest rank above `after` among the items' fields of this kind."""
    lowest = _NO_FIELD
    for row in rows:
        head = fields.heads[row]
        for place in range(head["start"], head["start"] + min(head["size"], MAX_CELLS)):
            if _is_of_kind(fields.cells[place], is_number):
                code = int(np.int64(fields.cells[place]["field"]))
                index = first_at_least(given, 0, len(given), code)
                rank = code if index < len(given) and given[index] == code else code + _NOT_GIVEN
                lowest = min(lowest, rank) if rank > after else lowest
    return lowest


@inner_kernel
def _first_value(fields: ArenaArrays, row: int, code: int, is_number: bool) -> float:
    head = fields.heads[row]
    for place in range(head["start"], head["start"] + min(head["size"], MAX_CELLS)):
        if fields.cells[place]["field"] == code and _is_of_kind(fields.cells[place], is_number):
            return fields.cells[place]["value"]
    return math.nan
