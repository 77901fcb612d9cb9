"""Records a batch of feedback in its users' histories, and derives the rows that the shared models learn from."""

import math
from typing import NamedTuple

import numpy as np

from freshrec.online_models.counts.cohorts import phase_cohort, phase_of
from freshrec.online_models.structures.kernels import inner_kernel, kernel
from freshrec.online_models.structures.ragged import Ragged
from freshrec.online_models.trust import MOST_WEIGHT, TRUSTED
from freshrec.online_models.users.history import ENTRY, NO_ID, latest_items

INCOMING = np.dtype(
    [
        ("entry", ENTRY),
        ("user", "u8"),
        ("person", "i4"),  # the user's number among those of the batch
        ("siblings", "i4"),  # how many rows before it belong to the same basket
        ("cohorts", "i4"),  # how many context cohorts it has
        ("cohorts_end", "i4"),  # and where they end among those of the batch
        ("model_time", "f8"),  # its time, unless the clock takes that for wrong
        ("trust", "u1"),
        ("doubted_until", "f8"),  # unless it is trusted, it pairs with no entry up to this time
        ("known", "?"),  # its id is of a late event that came before, and may have left the history
        ("taken", "?"),  # set by `record`, as is the next: it is no duplicate
        ("newer", "i4"),  # how many entries of the history were dated after it when it arrived
    ]
)
# When an event of a user came: before which row of the batch, and at what time. An impression also has a mark, and
# the feedback with that mark is no part of the history before it.
MOMENT = np.dtype([("person", "i4"), ("row", "i4"), ("time", "f8"), ("mark", "u2")])
STORED = -1  # in `Histories.rows`, for an entry that came before the batch
_EARLY_SHARE = 32  # an entry leaves early if it arrives behind more than one in this many of a full history


class Histories(NamedTuple):
    """The histories of a batch's users in one array, each in time order and with room for what the batch adds."""

    entries: np.ndarray
    rows: np.ndarray  # the row of the batch that brought each entry
    starts: np.ndarray
    ends: np.ndarray
    reordered: np.ndarray  # whether a history has changed anywhere but at its end


class Rules(NamedTuple):
    """The settings by which feedback is recorded."""

    weights: np.ndarray  # by kind code
    limit: int  # entries in a history
    window: int  # items on each side that pair with a new one
    repeat_after: float
    horizon: float = math.inf  # an entry dated beyond this came from a wrong clock


class Recorded(NamedTuple):
    """The arrays of a `Feedback` change."""

    rows: np.ndarray
    preceding: np.ndarray
    cohorts: np.ndarray


def spread(packed: list[bytes], additions: np.ndarray) -> Histories:
    """Unpacks histories into one array, leaving room after each for its number of `additions`."""
    lengths = np.fromiter(map(len, packed), np.int64, len(packed)) // ENTRY.itemsize
    limits = (lengths + additions).cumsum()
    starts = limits - lengths - additions
    entries, rows = np.empty(limits[-1], ENTRY), np.full(limits[-1], STORED, np.int32)
    histories = Histories(entries, rows, starts, starts + lengths, np.zeros(len(packed), np.bool_))
    _spread(np.frombuffer(b"".join(packed), ENTRY), histories)
    for user in histories.reordered.nonzero()[0]:  # format 1 kept histories in the order of arrival
        own = entries[starts[user] : histories.ends[user]]
        own[:] = own[np.argsort(own["time"], kind="stable")]
    return histories


def before(histories: Histories, moments: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The history at each `MOMENT`, as the `spans` and the `entries` of `UserHistories`."""
    room = np.minimum(histories.ends - histories.starts, limit)[moments["person"]].sum()
    spans, entries = np.empty((len(moments), 2), np.int64), np.empty(room, ENTRY)
    _copy_before(histories, moments, limit, spans, entries)
    return spans, entries


def leaves_early(incoming: np.ndarray, limit: int) -> np.ndarray:
    """Which recorded rows need their ids kept elsewhere, so that a retry of a backfill is still known as one."""
    return (
        (incoming["newer"] > limit // _EARLY_SHARE) & (incoming["entry"]["id"] != NO_ID) & (incoming["siblings"] == 0)
    )


@kernel
def _spread(source: np.ndarray, histories: Histories) -> None:
    taken = 0
    for user in range(len(histories.starts)):
        latest = -math.inf
        for place in range(histories.starts[user], histories.ends[user]):
            histories.entries[place] = source[taken]
            histories.reordered[user] |= source[taken]["time"] < latest
            latest = source[taken]["time"]
            taken += 1


@kernel
def record(histories: Histories, incoming: np.ndarray, context: np.ndarray, rules: Rules, out: Recorded) -> int:
    """Puts each row that is no duplicate into its history, and describes it for the shared models."""
    count = preceding = cohorts = 0
    for index in range(len(incoming)):
        new = incoming[index]
        entry, user = new["entry"], new["person"]
        start, end = histories.starts[user], histories.ends[user]
        first = max(start, end - rules.limit)
        history = histories.entries[first:end]
        if new["siblings"]:
            new["taken"] = incoming[index - 1]["taken"]
        else:
            new["taken"] = not (new["known"] or _has_id(history, entry["id"]))
            if first > start and new["taken"]:
                new["taken"] = not _left_early(incoming[:index], new, rules.limit)
        if not new["taken"]:
            continue
        histories.reordered[user] |= _redate(history, entry["time"], rules.horizon)
        place = len(history)
        while place and history[place - 1]["time"] > entry["time"]:
            place -= 1
        new["newer"] = len(history) - place

        row = out.rows[count]
        row["user"], row["item"], row["time"], row["kind"] = (
            new["user"],
            entry["item"],
            new["model_time"],
            entry["kind"],
        )
        weight, row["repeat"] = _added_weight(history, entry, rules)
        row["weight"] = min(weight, MOST_WEIGHT[new["trust"]])
        row["history"], row["joined"] = min(place, 0xFFFF), False
        row["preceding"] = row["siblings"] = row["cohorts"] = 0
        if row["weight"] > 0:
            doubted = 0
            while new["trust"] != TRUSTED and doubted < place and history[doubted]["time"] <= new["doubted_until"]:
                doubted += 1
            row["preceding"] = _nearest_liked(history[doubted:place], entry, rules, out.preceding[preceding:])
            row["siblings"] = min(new["siblings"], row["preceding"])
            if new["newer"]:
                following = out.preceding[preceding + row["preceding"] :]
                row["preceding"] += _nearest_liked(history[place:][::-1], entry, rules, following)
            preceding += row["preceding"]
            row["cohorts"] = 1 + new["cohorts"]
            out.cohorts[cohorts] = phase_cohort(phase_of(history[: max(0, place - new["siblings"])], entry["time"]))
            for offset in range(new["cohorts"]):
                out.cohorts[cohorts + 1 + offset] = context[new["cohorts_end"] - 1 - offset]
            cohorts += row["cohorts"]

        for moved in range(end, first + place, -1):
            histories.entries[moved], histories.rows[moved] = histories.entries[moved - 1], histories.rows[moved - 1]
        histories.entries[first + place], histories.rows[first + place] = entry, count
        histories.ends[user] += 1
        histories.reordered[user] |= new["newer"] > 0
        count += 1
    return count


@inner_kernel
def _first_before(histories: Histories, moment: np.void, limit: int) -> int:
    """The place from which a user's entries hold the `limit` latest of those that had arrived."""
    place, left = histories.ends[moment["person"]], limit
    while place > histories.starts[moment["person"]] and left:
        place -= 1
        left -= histories.rows[place] < moment["row"]
    return place


@kernel
def _copy_before(histories: Histories, moments: np.ndarray, limit: int, spans: np.ndarray, entries: np.ndarray) -> None:
    end = 0
    for number in range(len(moments)):
        moment, spans[number, 0] = moments[number], end
        for place in range(_first_before(histories, moment, limit), histories.ends[moment["person"]]):
            entry = histories.entries[place]
            is_early = moment["mark"] != 0 and entry["mark"] == moment["mark"]
            if histories.rows[place] < moment["row"] and entry["time"] <= moment["time"] and not is_early:
                entries[end] = entry
                end += 1
        spans[number, 1] = end


@kernel
def find_early(histories: Histories, moments: np.ndarray, keys: Ragged, limit: int, is_clicked: np.ndarray) -> None:
    """Notes the items of each impression whose feedback came ahead of it."""
    for number in range(len(moments)):
        moment = moments[number]
        for place in range(_first_before(histories, moment, limit), histories.ends[moment["person"]]):
            if histories.entries[place]["mark"] == moment["mark"] and histories.rows[place] < moment["row"]:
                for index in range(keys.ends[number], keys.ends[number + 1]):
                    is_clicked[index] |= keys.values[index] == histories.entries[place]["item"]


@kernel
def put_marks(
    histories: Histories, incoming: np.ndarray, rows: np.ndarray, marks: np.ndarray, limit: int, is_first: np.ndarray
) -> None:
    for index in range(len(rows)):
        is_first[index] = _put_mark(histories, incoming, rows[index], marks[index], limit)


@inner_kernel
def _put_mark(histories: Histories, incoming: np.ndarray, row: int, mark: int, limit: int) -> bool:
    """Marks a recorded row's entry. Returns whether no entry of its item that came before it has that mark."""
    user, item, is_first, left = incoming[row]["person"], incoming[row]["entry"]["item"], True, limit
    for place in range(histories.ends[user] - 1, histories.starts[user] - 1, -1):
        entry = histories.entries[place]
        if histories.rows[place] == row:
            entry["mark"] = mark
        elif histories.rows[place] < row and left:
            is_first &= entry["mark"] != mark or entry["item"] != item
            left -= 1
    return is_first


@inner_kernel
def _redate(history: np.ndarray, time: float, horizon: float) -> bool:
    """Dates the entries beyond the horizon just before a new one at `time`. Returns whether there were any."""
    sound = len(history)
    while sound and history[sound - 1]["time"] > horizon:
        sound -= 1
    for place in range(sound, len(history)):
        history[place]["time"] = max(time, history[sound - 1]["time"]) if sound else time
    return sound < len(history)


@inner_kernel
def _left_early(earlier: np.ndarray, new: np.void, limit: int) -> bool:
    """As `leaves_early` and `known`, for the rows of the same batch."""
    found = False
    for index in range(len(earlier) if new["entry"]["id"] != NO_ID else 0):
        other = earlier[index]
        is_same = other["entry"]["id"] == new["entry"]["id"] and other["person"] == new["person"]
        found |= is_same and other["newer"] > limit // _EARLY_SHARE
    return found


@inner_kernel
def _has_id(history: np.ndarray, event_id: np.uint64) -> bool:
    found = False
    if event_id != NO_ID:
        for place in range(len(history)):
            found |= history[place]["id"] == event_id
    return found


@inner_kernel
def _added_weight(history: np.ndarray, entry: np.void, rules: Rules) -> tuple[float, bool]:
    """Within `repeat_after`, one user gives an item no more than the weight of their strongest feedback on it."""
    weight, given, repeat = float(rules.weights[entry["kind"]]), 0.0, False
    for place in range(len(history)):
        if history[place]["item"] == entry["item"]:
            repeat = True
            if abs(entry["time"] - history[place]["time"]) < rules.repeat_after:
                given = max(given, rules.weights[history[place]["kind"]])
    return weight if weight < 0 else max(weight - given, 0.0), repeat


@inner_kernel
def _nearest_liked(history: np.ndarray, entry: np.void, rules: Rules, found: np.ndarray) -> int:
    """Fills `found` with the liked ones among the `window` other items at the history's end. Returns their number."""
    count = 0
    for place in range(latest_items(history, rules.weights, entry["time"], entry["item"], found[: rules.window])):
        if found[place]["weight"] > 0:
            found[count] = found[place]
            count += 1
    return count
