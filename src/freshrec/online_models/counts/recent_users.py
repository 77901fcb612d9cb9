"""Each item's recent users and each recent user's latest items, for UserCF (Resnick et al., "GroupLens", 1994).

With I(u) the latest items that user u liked, the `usercf` channel finds neighbours through the first index, and
compares them through the second:

    cosine(u, v) = |I(u) & I(v)| / sqrt(|I(u)| * |I(v)|)
"""

from typing import NamedTuple

import numpy as np

from freshrec.core.settings.models import UserCFSettings
from freshrec.online_models.changes import AnyChange, UserDeletion, UserMerge
from freshrec.online_models.model import FeedbackBatch, Model, Resolved
from freshrec.online_models.structures.arena import Arena, ArenaArrays
from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.field_times import Moment
from freshrec.online_models.structures.kernels import inner_kernel, kernel, prefetch, resized
from freshrec.online_models.structures.slots import (
    NOBODY,
    SlotArrays,
    Slots,
    State,
    admit,
    find,
    prefetch_key,
    renumbering,
)

VISIT = np.dtype([("item", "i4"), ("time", "u4")])
RECENT_USER = np.dtype([("visits", "i8"), ("last", "f8")])
_LAST_SECOND = 2**32 - 1
_LONG_AGO = -1e300
_AHEAD = 4
_ARRIVAL = np.dtype([("user", "u8"), ("item", "i4"), ("time", "f8")])


class RecentUserArrays(NamedTuple):
    slots: SlotArrays
    people: np.ndarray  # a `RECENT_USER` for each slot
    visits: np.ndarray  # [user, ring of latest visits]
    by_item: ArenaArrays  # for each item, a ring of its recent users
    limit: int  # users in an item's ring


class RecentUsers(Model):
    """The two indexes of UserCF: users by item, and items by user."""

    stored_name = "visitors"
    applies = (UserDeletion, UserMerge)

    def __init__(self, settings: UserCFSettings, capacity: int) -> None:
        self.slots = Slots(settings.visitors)
        self.by_item = Arena(np.dtype("i4"), [("visits", "i8")])
        self.by_item.keep(np.arange(1), capacity)
        self._limit = settings.visitors_per_item
        self._users = np.zeros(self.slots.capacity, RECENT_USER)
        self._visits = np.zeros((self.slots.capacity, settings.history), VISIT)

    @property
    def arrays(self) -> RecentUserArrays:
        return RecentUserArrays(self.slots.arrays, self._users, self._visits, self.by_item.arrays, self._limit)

    def apply(self, change: AnyChange) -> None:
        match change:
            case UserDeletion(user, time, horizon):
                self.forget(user, Moment(time, horizon))
            case UserMerge(source, target, moment):
                self._add(target, self.forget(source, moment))

    def learn(self, batch: FeedbackBatch) -> None:
        feedback = batch.resolved
        arrivals = np.empty(len(feedback.rows), _ARRIVAL)
        self._arrive(arrivals[: _list_arrivals(feedback, arrivals)])

    def forget(self, user: int, moment: Moment) -> np.ndarray:
        """Removes a user's visits from before a moment, and returns them, oldest first.

        The user gives up their slot. Items that they visited too long ago to be listed still name it, but it is empty,
        and too old to be anyone's neighbour.
        """
        user_slot = self.slots.find(np.array([user], np.uint64))[0]
        visits = np.roll(self._visits[user_slot], -self._users["visits"][user_slot])
        visits = visits[visits["item"] != NOBODY]
        if user_slot != NOBODY:
            self._users[user_slot], self._visits[user_slot] = (1, _LONG_AGO), 0
            self.slots.arrays.key[user_slot] = user_slot  # no hash is this small, and unlike zeros these do not collide
            self.slots.arrays.active[user_slot] = 0
            for ring in map(self.by_item.row, visits["item"].tolist()):
                ring[ring == user_slot] = NOBODY
        before = moment.overrides(visits["time"])
        self._add(user, visits[~before])
        return visits[before]

    def keep(self, stay: np.ndarray, capacity: int) -> None:
        self.by_item.keep(stay, capacity)

    def rewind(self, time: float, latest: float) -> None:
        for times in (self._users["last"], self._visits["time"]):
            times[times > time] = max(time, 0)

    def renumber(self, new_slot: np.ndarray) -> None:
        visits = self._visits[: len(self.slots)]
        visits["item"] = new_slot[visits["item"]]

    def dump(self, size: int) -> State:
        people, visits = self._users[: len(self.slots)], self._visits[: len(self.slots)]
        return self.slots.dump() | self.by_item.dump(size) | {"people": people, "visits": visits}

    def load(self, state: State, capacity: int) -> None:
        self.slots.load(state)
        self.by_item.load(state, capacity)
        self._users = resized(state["people"], self.slots.capacity)
        if (visits := state["visits"]).ndim == 1:  # format 1 stored only the filled places
            visits = np.zeros((len(self.slots), self._visits.shape[1]), VISIT)
            visits[self._filled(state["people"])] = state["visits"]
        self._visits = with_room(visits, self.slots.capacity)

    def _add(self, user: int, visits: np.ndarray) -> None:
        self._arrive(np.array([(user, item, time) for item, time in visits.tolist()], _ARRIVAL))

    def _filled(self, people: np.ndarray) -> np.ndarray:
        return np.arange(self._visits.shape[1]) < people["visits"][:, None]

    def _arrive(self, arrivals: np.ndarray) -> None:
        while len(arrivals):
            done, needed = _arrive(self.arrays, arrivals)
            arrivals = arrivals[done:]
            if needed:
                self.by_item.make_room(needed)
            elif len(arrivals):
                self._make_room()

    def _make_room(self) -> None:
        size = len(self.slots)
        stay = self.slots.make_room()
        self._users = resized(self._users[stay], self.slots.capacity)
        self._visits = resized(self._visits.view(np.uint64)[stay], self.slots.capacity).view(VISIT)
        if len(stay) < size:
            cells = self.by_item.arrays.cells[: self.by_item.arrays.used[0]]
            cells[:] = renumbering(stay, size)[cells]


@kernel
def _list_arrivals(feedback: Resolved, arrivals: np.ndarray) -> int:
    count = 0
    for index in range(len(feedback.rows)):
        row = feedback.rows[index]
        if row["weight"] > 0:
            arrival = arrivals[count]
            arrival["user"], arrival["item"], arrival["time"] = row["user"], feedback.slots[index], row["time"]
            count += 1
    return count


@kernel
def _arrive(recent: RecentUserArrays, arrivals: np.ndarray) -> tuple[int, int]:
    """Returns how many it took, and the cells that the next one needs, or 0 for a slot."""
    rings = recent.by_item
    for index in range(len(arrivals)):
        if index + 2 * _AHEAD < len(arrivals):
            prefetch_key(recent.slots, arrivals[index + 2 * _AHEAD]["user"])
            coming = find(recent.slots, arrivals[index + _AHEAD]["user"])
            prefetch(recent.people, coming)
            prefetch(recent.visits, coming)
        arrival = arrivals[index]
        head = rings.heads[arrival["item"]]
        larger = min(max(2, 2 * head["size"]), recent.limit) if head["visits"] == head["size"] else 0
        if larger > head["size"] and rings.used[0] + larger > len(rings.cells):
            return index, larger
        user_slot = admit(recent.slots, arrival["user"])
        if user_slot == NOBODY:
            return index, 0
        user, visits = recent.people[user_slot], recent.visits[user_slot]
        if _holds(visits[: user["visits"]], arrival["item"]):
            continue
        visit = visits[user["visits"] % len(visits)]
        visit["item"], visit["time"] = arrival["item"], min(max(arrival["time"], 0), _LAST_SECOND)
        user["visits"] += 1
        user["last"] = max(user["last"], visit["time"])
        if larger > head["size"]:
            for place in range(head["size"]):
                rings.cells[rings.used[0] + place] = rings.cells[head["start"] + place]
            head["start"], head["size"] = rings.used[0], larger
            rings.used[0] += larger
        rings.cells[head["start"] + head["visits"] % head["size"]] = user_slot
        head["visits"] += 1
    return len(arrivals), 0


@inner_kernel
def _holds(visits: np.ndarray, item: int) -> bool:
    found = False
    for place in range(len(visits)):
        found |= visits[place]["item"] == item
    return found
