"""Everything that is known of the user when a list is made."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from freshrec.core.events import Fields
from freshrec.core.settings import Settings
from freshrec.online_models.changes import PRECEDING
from freshrec.online_models.counts.cohorts import phase_of
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.kernels import kernel
from freshrec.online_models.structures.slots import NOBODY, SlotArrays, find
from freshrec.online_models.users.history import latest_items
from freshrec.online_models.users.profile import ResolvedHistory

RECENT_ITEMS = 30
MAX_DISLIKES = 200
RECENT = np.dtype([("slot", "i4"), ("weight", "f4"), ("age", "f4")])
_NO_DISLIKES = np.zeros(0, RECENT)


class UserState(NamedTuple):
    """A user's own state, as it stood at some moment."""

    key: int  # 0 for nobody in particular
    history: np.ndarray
    fields: Fields
    shown: np.ndarray = np.zeros(0, np.uint64)  # the keys of the items in their latest impressions


@dataclass(slots=True)
class RequestContext:
    """Channels and models read `phase`, `taken` and `liked`, in which no dislike leaves a trace."""

    user_state: UserState
    now: float
    context: Fields
    phase: int  # see `cohorts.phase_of`
    history: ResolvedHistory  # the whole history
    taken: ResolvedHistory  # without the dislikes, and without any other feedback on an item that is still disliked
    liked: np.ndarray  # of RECENT: distinct items, newest first
    dislikes: np.ndarray  # likewise, for `recall.dislikes`; the weights are above zero
    text: str | None = None  # what was searched for
    ordered: bool = True  # false when `liked` is a set, such as a cart


def history_length(settings: Settings) -> int:
    """How many of a user's latest items the towers read. The changelog carries no more than ItemCF pairs."""
    return min(settings.itemcf.window, RECENT_ITEMS)


def make_request(models: SharedModels, user_state: UserState, now: float, context: Fields) -> RequestContext:
    entries, size, dislikes = user_state.history, len(user_state.history), _NO_DISLIKES
    history = taken = ResolvedHistory(np.empty(size, np.int32), np.empty(size, np.float32), np.empty(size, np.float32))
    slots, weights = models.catalogue.slots.arrays, models.kinds.weight
    if _resolve_history(entries, slots, weights, now, history):
        places = _standing_dislikes(entries["item"], history.weights)
        kept = (history.weights >= 0) & ~np.isin(entries["item"], entries["item"][places])
        entries, taken = entries[kept], ResolvedHistory(*(array[kept] for array in history))
        places = places[history.slots[places] != NOBODY][:MAX_DISLIKES]
        dislikes = np.empty(len(places), RECENT)
        dislikes["slot"], dislikes["age"] = history.slots[places], history.ages[places]
        dislikes["weight"] = -history.weights[places]
    latest, liked = np.empty(RECENT_ITEMS, PRECEDING), np.empty(RECENT_ITEMS, RECENT)
    count, phase = _read_latest(entries, slots, weights, now, latest, liked)
    return RequestContext(user_state, now, context, phase, history, taken, liked[:count], dislikes)


def _standing_dislikes(items: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The places in a history of each item's last dislike, unless later feedback weighs as much. Newest first."""
    numbers, dislikes = np.unique(items, return_inverse=True)[1], np.flatnonzero(weights < 0)
    last = np.full(len(items), len(items))
    last[numbers[dislikes]] = 0
    np.maximum.at(last, numbers[dislikes], dislikes)
    balances = np.bincount(numbers, weights * (np.arange(len(items)) >= last[numbers]))
    return np.sort(last[np.flatnonzero(balances < 0)])[::-1]


@kernel
def _resolve_history(
    entries: np.ndarray, slots: SlotArrays, weights: np.ndarray, now: float, history: ResolvedHistory
) -> bool:
    """Returns whether it holds a dislike."""
    has_dislike = False
    for place in range(len(entries)):
        entry = entries[place]
        history.slots[place] = find(slots, entry["item"])
        history.weights[place], history.ages[place] = weights[entry["kind"]], max(now - entry["time"], 0)
        has_dislike |= history.weights[place] < 0
    return has_dislike


@kernel
def _read_latest(
    history: np.ndarray, slots: SlotArrays, weights: np.ndarray, now: float, latest: np.ndarray, liked: np.ndarray
) -> tuple[int, int]:
    """Returns the number of liked items, and the phase."""
    count = 0
    for place in range(latest_items(history, weights, now, np.uint64(0), latest)):
        slot = find(slots, latest[place]["item"])
        if slot != NOBODY:
            found = liked[count]
            found["slot"], found["weight"], found["age"] = slot, latest[place]["weight"], max(latest[place]["gap"], 0)
            count += 1
    return count, phase_of(history, now)
