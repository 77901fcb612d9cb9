"""Everything that is known of the user when a list is made."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from freshrec.core.events import Fields
from freshrec.online_models.changes import PRECEDING
from freshrec.online_models.cohorts import phase_of
from freshrec.online_models.history import latest_items
from freshrec.online_models.kernels import kernel
from freshrec.online_models.profile import Trail
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.slots import NOBODY, SlotArrays, find

RECENT_ITEMS = 30
MAX_DISLIKES = 200
RECENT = np.dtype([("slot", "i4"), ("weight", "f4"), ("age", "f4")])
_NO_DISLIKES = np.zeros(0, RECENT)


class Person(NamedTuple):
    """A user's own state, as it stood at some moment."""

    key: int  # 0 for nobody in particular
    history: np.ndarray
    fields: Fields
    shown: np.ndarray = np.zeros(0, np.uint64)  # the keys of the items in their latest impressions


@dataclass(slots=True)
class Visit:
    """Channels and models read `phase`, `taken` and `liked`, in which no dislike leaves a trace."""

    person: Person
    now: float
    context: Fields
    phase: int  # see `cohorts.phase_of`
    trail: Trail  # the whole history
    taken: Trail  # without the dislikes, and without any other feedback on an item that is still disliked
    liked: np.ndarray  # of RECENT: distinct items, newest first
    dislikes: np.ndarray  # likewise, for `recall.dislikes`; the weights are above zero
    text: str | None = None  # what was searched for
    ordered: bool = True  # false when `liked` is a set, such as a cart


def make_visit(models: SharedModels, person: Person, now: float, context: Fields) -> Visit:
    history, size, dislikes = person.history, len(person.history), _NO_DISLIKES
    trail = taken = Trail(np.empty(size, np.int32), np.empty(size, np.float32), np.empty(size, np.float32))
    slots, weights = models.catalogue.slots.arrays, models.kinds.weight
    if _fill_trail(history, slots, weights, now, trail):
        places = _standing_dislikes(history["item"], trail.weights)
        kept = (trail.weights >= 0) & ~np.isin(history["item"], history["item"][places])
        history, taken = history[kept], Trail(*(array[kept] for array in trail))
        places = places[trail.slots[places] != NOBODY][:MAX_DISLIKES]
        dislikes = np.empty(len(places), RECENT)
        dislikes["slot"], dislikes["age"] = trail.slots[places], trail.ages[places]
        dislikes["weight"] = -trail.weights[places]
    latest, liked = np.empty(RECENT_ITEMS, PRECEDING), np.empty(RECENT_ITEMS, RECENT)
    count, phase = _read_latest(history, slots, weights, now, latest, liked)
    return Visit(person, now, context, phase, trail, taken, liked[:count], dislikes)


def _standing_dislikes(items: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The places in a history of each item's last dislike, unless later feedback weighs as much. Newest first."""
    numbers, dislikes = np.unique(items, return_inverse=True)[1], np.flatnonzero(weights < 0)
    last = np.full(len(items), len(items))
    last[numbers[dislikes]] = 0
    np.maximum.at(last, numbers[dislikes], dislikes)
    balances = np.bincount(numbers, weights * (np.arange(len(items)) >= last[numbers]))
    return np.sort(last[np.flatnonzero(balances < 0)])[::-1]


@kernel
def _fill_trail(history: np.ndarray, slots: SlotArrays, weights: np.ndarray, now: float, trail: Trail) -> bool:
    """Returns whether it holds a dislike."""
    has_dislike = False
    for place in range(len(history)):
        entry = history[place]
        trail.slots[place] = find(slots, entry["item"])
        trail.weights[place], trail.ages[place] = weights[entry["kind"]], max(now - entry["time"], 0)
        has_dislike |= trail.weights[place] < 0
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
