"""The request context: the user's state and the scratch of one request."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from freshrec.core.events import Fields
from freshrec.online_models.changes import PRECEDING
from freshrec.online_models.counts.cohorts import context_cohorts, phase_of
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.kernels import kernel
from freshrec.online_models.structures.slots import NOBODY, SlotArrays, find
from freshrec.online_models.users.history import latest_items
from freshrec.online_models.users.profile import ResolvedHistory
from freshrec.recall.eligibility import Eligibility
from freshrec.recall.exposure import Exposure, exposure_of
from freshrec.recall.scratch import Scratch

RECENT_ITEMS = 30
MAX_DISLIKES = 200
RECENT = np.dtype([("slot", "i4"), ("weight", "f4"), ("age", "f4")])
_NO_DISLIKES = np.zeros(0, RECENT)


class UserState(NamedTuple):
    """A user's history, fields and latest impressions, as they stood at some moment."""

    key: int  # 0 for nobody in particular
    history: np.ndarray
    fields: Fields
    shown: np.ndarray = np.zeros(0, np.uint64)  # the keys of the items in their latest impressions
    impressions: Callable[[], np.ndarray] | None = None  # gives all that are kept, as `IMPRESSION` rows
    exposure: bytes = b""  # the record of what they were shown; see `recall.exposure`


class RequestContext:
    """All the state of one request. `Retriever.open` makes one, for a `with` block.

    Channels and models read `phase`, `taken` and `liked`, in which a dislike leaves no trace.
    """

    user_state: UserState
    phase: int  # the session phase; see `cohorts.phase_of`
    history: ResolvedHistory  # the whole history
    taken: ResolvedHistory  # without the dislikes, and without any other feedback on an item that is still disliked
    liked: np.ndarray  # of RECENT: distinct items, newest first
    dislikes: np.ndarray  # likewise, for `recall.dislikes`; the weights are above zero
    cohorts: np.ndarray  # of the context and the user's fields
    _exposure: Exposure | None

    def __init__(
        self,
        models: SharedModels,
        user_state: UserState,
        now: float,
        context: Fields,
        eligibility: Eligibility,
        scratch: Scratch,
        give_back: Callable[[Scratch], None],
    ) -> None:
        self._models, self._give_back = models, give_back
        self.now, self.context, self.eligibility = now, context, eligibility
        self.scratch, self.candidate_set, self.profile = scratch, scratch.candidate_set, scratch.profile
        self.kind = "recommend"  # of the query; a training example counts as this kind
        self.user: str | None = None  # the user's id
        self.text: str | None = None  # what was searched for
        self.ordered = True  # false when `liked` is a set, such as a cart
        self.prepared: Mapping[str, Any] = {}  # by channel, what its `prepare_each` made for this request
        self.channel_state: dict[str, Any] = {}  # has a key for each gathered channel, with what it keeps between steps
        self.set_user_state(user_state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._give_back(self.scratch)
        del self.scratch, self.candidate_set, self.profile, self.eligibility, self.channel_state  # so a late use raises

    @property
    def exposure(self) -> Exposure:
        """What the user made of their impressions. It is worked out on first use."""
        if self._exposure is None:
            state, scratch = self.user_state, self.scratch.shown_tags
            self._exposure = exposure_of(self._models, state.exposure, state.history, self.now, scratch)
        return self._exposure

    def set_user_state(self, user_state: UserState) -> None:
        """Resolves the user's history. Call it before the channels gather."""
        entries, size, dislikes = user_state.history, len(user_state.history), _NO_DISLIKES
        history = ResolvedHistory(np.empty(size, np.int32), np.empty(size, np.float32), np.empty(size, np.float32))
        slots, weights, taken = self._models.catalogue.slots.arrays, self._models.kinds.weight, history
        if resolve_history(entries, slots, weights, self.now, history):
            kept, places = without_dislikes(entries["item"], history.weights)
            entries, taken = entries[kept], ResolvedHistory(*(array[kept] for array in history))
            places = places[history.slots[places] != NOBODY][:MAX_DISLIKES]
            dislikes = np.empty(len(places), RECENT)
            dislikes["slot"], dislikes["age"] = history.slots[places], history.ages[places]
            dislikes["weight"] = -history.weights[places]
        latest, liked = np.empty(RECENT_ITEMS, PRECEDING), np.empty(RECENT_ITEMS, RECENT)
        count, self.phase = read_latest(entries, slots, weights, self.now, latest, liked)
        self.user_state, self.history, self.taken = user_state, history, taken
        self.liked, self.dislikes = liked[:count], dislikes
        self.cohorts = np.array(context_cohorts(self.context, user_state.fields), np.uint64)
        self._exposure = None


def without_dislikes(items: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns which entries of a history belong in `taken`, and the places of the dislikes that stand, newest first.

    An item's last dislike stands unless later feedback weighs as much.
    """
    numbers, dislikes = np.unique(items, return_inverse=True)[1], np.flatnonzero(weights < 0)
    last = np.full(len(items), len(items))
    last[numbers[dislikes]] = 0
    np.maximum.at(last, numbers[dislikes], dislikes)
    balances = np.bincount(numbers, weights * (np.arange(len(items)) >= last[numbers]))
    places = np.sort(last[np.flatnonzero(balances < 0)])[::-1]
    return (weights >= 0) & ~np.isin(items, items[places]), places


@kernel
def resolve_history(
    entries: np.ndarray, slots: SlotArrays, weights: np.ndarray, now: float, history: ResolvedHistory
) -> bool:
    """Fills in the resolved history, and returns whether it holds a dislike."""
    has_dislike = False
    for place in range(len(entries)):
        entry = entries[place]
        history.slots[place] = find(slots, entry["item"])
        history.weights[place], history.ages[place] = weights[entry["kind"]], max(now - entry["time"], 0)
        has_dislike |= history.weights[place] < 0
    return has_dislike


@kernel
def read_latest(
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
