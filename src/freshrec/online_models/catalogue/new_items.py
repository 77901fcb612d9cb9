"""The latest new items, each with a prior for its click rate that comes from items with the same tags."""

from collections import deque

import numpy as np

from freshrec.online_models.catalogue.fields import ItemFields
from freshrec.online_models.catalogue.item_row import DATED
from freshrec.online_models.catalogue.items import Catalogue
from freshrec.online_models.model import Model
from freshrec.online_models.structures.kernels import kernel
from freshrec.online_models.structures.slots import NOBODY, State

KEPT = 1024
BULK_ITEMS, BULK_SECONDS = 20, 10.0  # so many undated items so close together are an import, not news
PEER_TAGS, PEERS = 8, 32  # an item's peers are the latest items of each of its first tags
PRIOR_CLICKS = 5.0

NEW_ITEM = np.dtype([("slot", "i4"), ("promise", "f4")])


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

    def add(self, slot: int, time: float, catalogue: Catalogue, fields: ItemFields, has_feedback: bool) -> None:
        """Adds an item that has just been described for the first time or given a date, if it is new.

        Until the site `has_feedback`, every promise is 1.
        """
        item = catalogue.items[slot]
        if not item["flags"] & DATED:
            self._undated.append(time)
            if len(self._undated) == BULK_ITEMS and max(self._undated) - min(self._undated) <= BULK_SECONDS:
                _drop_undated(self.ring, self.arrivals, catalogue.items, min(self._undated))
                return
        if time - item["published"] < self._max_age:
            _enter(self.ring, self.arrivals, slot, _promise(slot, catalogue, fields) if has_feedback else 1.0)
            self.arrivals += 1

    def renumber(self, new_slot: np.ndarray) -> None:
        self.ring["slot"] = new_slot[self.ring["slot"]]

    def dump(self, size: int) -> State:
        return {"ring": self.ring, "next": np.array(self.arrivals), "undated": np.array(self._undated)}

    def load(self, state: State, capacity: int) -> None:
        self.ring, self.arrivals = state["ring"], int(state["next"])
        self._undated.extend(state["undated"].tolist())


def _promise(slot: int, catalogue: Catalogue, fields: ItemFields) -> float:
    tags = sorted(fields.tags_of(slot), key=fields.tags.__getitem__)[:PEER_TAGS]
    peers = np.frombuffer(b"".join([fields.postings[tag][-PEERS:].data for tag in tags]), np.int32)
    return _relative_click_rate(slot, peers, catalogue.items, catalogue.counts, len(catalogue))


@kernel
def _enter(ring: np.ndarray, turn: int, slot: int, promise: float) -> None:
    for place in range(KEPT):
        if ring[place]["slot"] == slot:
            ring[place]["slot"] = NOBODY
    ring[turn % KEPT]["slot"], ring[turn % KEPT]["promise"] = slot, promise


@kernel
def _drop_undated(ring: np.ndarray, turn: int, items: np.ndarray, since: float) -> None:
    for earlier in range(max(turn - 2 * BULK_ITEMS, 0), turn):
        item = items[ring[earlier % KEPT]["slot"]]
        if not item["flags"] & DATED and item["first_seen"] >= since:
            ring[earlier % KEPT]["slot"] = NOBODY


@kernel
def _relative_click_rate(slot: int, peers: np.ndarray, items: np.ndarray, counts: np.ndarray, size: int) -> float:
    """The smoothed click rate of the item's peers, divided by that of the latest items of any kind."""
    first = max(size - PEER_TAGS * PEERS, 1)
    clicks = impressions = 0
    for other in range(first, size):
        clicks, impressions = clicks + items[other]["picked"], impressions + items[other]["shown"]
    rate = clicks / impressions if impressions else counts[first:size].sum() / (size - first)
    found = expected = PRIOR_CLICKS
    for peer in peers:
        if peer != slot:
            found += items[peer]["picked"] if impressions else counts[peer].sum()
            expected += rate * items[peer]["shown"] if impressions else rate
    return found / expected
