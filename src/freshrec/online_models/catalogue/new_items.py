"""The latest new items, each with a prior for its click rate that comes from items with the same tags."""

from collections import deque
from typing import NamedTuple

import numpy as np

from freshrec.online_models.catalogue.fields import ItemFields
from freshrec.online_models.catalogue.item_row import DATED, ItemRow
from freshrec.online_models.catalogue.items import Catalogue
from freshrec.online_models.catalogue.postings import PostingArrays, first_at_least
from freshrec.online_models.model import Model
from freshrec.online_models.structures.kernels import kernel
from freshrec.online_models.structures.slots import NOBODY, State

KEPT = 1024
BULK_ITEMS, BULK_SECONDS = 20, 10.0  # so many undated items so close together are an import, not news
PEER_TAGS, PEERS = 8, 32  # an item's peers are the latest items of each of its first tags
PRIOR_CLICKS = 5.0

NEW_ITEM = np.dtype([("slot", "i4"), ("promise", "f4")])


class Arrival(NamedTuple):
    slot: int
    place: int  # in the ring
    items: int  # the size of the catalogue at the time


class NewItems(Model):
    """A ring of the latest new items. An item's `promise` is the click rate of similar items, where 1 is average."""

    stored_name = "newcomers"

    def __init__(self, max_age: float) -> None:
        self._max_age = max_age
        self.ring = np.zeros(KEPT, NEW_ITEM)
        self.arrivals = 0
        self._undated: deque[float] = deque(maxlen=BULK_ITEMS)  # when the latest undated items arrived

    def __bool__(self) -> bool:
        return self.arrivals > 0

    def add(self, slot: int, item: ItemRow, time: float, catalogue: Catalogue) -> Arrival | None:
        """Adds an item that has just been described for the first time or given a date, if it is new."""
        if not item.flags & DATED:
            self._undated.append(time)
            if len(self._undated) == BULK_ITEMS and max(self._undated) - min(self._undated) <= BULK_SECONDS:
                _drop_undated(self.ring, self.arrivals, catalogue.items, min(self._undated))
                return None
        if time - item.published >= self._max_age:
            return None
        arrival = Arrival(slot, self.arrivals % KEPT, len(catalogue))
        _enter(self.ring, arrival.place, slot)
        self.arrivals += 1
        return arrival

    def rate(self, arrival: Arrival, catalogue: Catalogue, fields: ItemFields) -> None:
        """Sets the item's promise, which is 1 until then. No item that came after it is its peer."""
        tags = np.array(sorted(fields.tags_of(arrival.slot), key=fields.tags.__getitem__)[:PEER_TAGS], np.int32)
        self.ring["promise"][arrival.place] = _relative_click_rate(
            arrival.slot, arrival.items, tags, fields.postings.arrays, catalogue.items, catalogue.counts
        )

    def renumber(self, new_slot: np.ndarray) -> None:
        self.ring["slot"] = new_slot[self.ring["slot"]]

    def dump(self, size: int) -> State:
        return {"ring": self.ring, "next": np.array(self.arrivals), "undated": np.array(self._undated)}

    def load(self, state: State, capacity: int) -> None:
        self.ring, self.arrivals = state["ring"], int(state["next"])
        self._undated.extend(state["undated"].tolist())


@kernel
def _enter(ring: np.ndarray, place: int, slot: int) -> None:
    for earlier in range(KEPT):
        if ring[earlier]["slot"] == slot:
            ring[earlier]["slot"] = NOBODY
    ring[place]["slot"], ring[place]["promise"] = slot, 1.0


@kernel
def _drop_undated(ring: np.ndarray, turn: int, items: np.ndarray, since: float) -> None:
    for earlier in range(max(turn - 2 * BULK_ITEMS, 0), turn):
        item = items[ring[earlier % KEPT]["slot"]]
        if not item["flags"] & DATED and item["first_seen"] >= since:
            ring[earlier % KEPT]["slot"] = NOBODY


@kernel
def _relative_click_rate(
    slot: int, size: int, tags: np.ndarray, postings: PostingArrays, items: np.ndarray, counts: np.ndarray
) -> float:
    """The smoothed click rate of the item's peers, divided by that of the latest items of any kind."""
    first = max(size - PEER_TAGS * PEERS, 1)
    clicks = impressions = 0
    for other in range(first, size):
        clicks, impressions = clicks + items[other]["picked"], impressions + items[other]["shown"]
    rate = clicks / impressions if impressions else counts[first:size].sum() / (size - first)
    found = expected = PRIOR_CLICKS
    for tag in tags:
        start = postings.starts[tag]
        stop = first_at_least(postings.cells, start, start + postings.sizes[tag], size)
        for peer in postings.cells[max(start, stop - PEERS) : stop]:
            if peer != slot:
                found += items[peer]["picked"] if impressions else counts[peer].sum()
                expected += rate * items[peer]["shown"] if impressions else rate
    return found / expected
