"""One version of the towers with the item vectors and index made from them. A query uses one space throughout."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.online_models.counts.click_prior import SCALES, fill_click_priors, weigh_scales
from freshrec.online_models.counts.popularity import COLD
from freshrec.online_models.neural.weights import Weights, prefixed, under
from freshrec.online_models.structures.array_file import with_room
from freshrec.online_models.structures.kernels import kernel
from freshrec.online_models.structures.slots import NOBODY, SlotArrays, Slots, State, admit, renumbering
from freshrec.recall.catalogue_snapshot import CatalogueSnapshot, ItemContent, chunks
from freshrec.recall.pools import Pool
from freshrec.recall.two_tower.filtered_search import LEAST_SHARE, MOST_SHARE, FilteredSearch
from freshrec.recall.two_tower.index import Index, IndexPartition
from freshrec.recall.two_tower.late_items import LateItems, add_late
from freshrec.recall.two_tower.towers import item_sums, item_tower

PARTITIONS = ("warm", "cold")
SLIGHT = 1e-3  # the weight of popularity in a search for near items: enough to probe the most popular
_COLUMNS = ("keys", "vectors", "digests", "clicks")


class SpaceArrays(NamedTuple):
    slots: SlotArrays  # gives each item's row
    vectors: np.ndarray
    clicks: np.ndarray  # the summed weight of each item's training samples


class Space:
    def __init__(self, weights: Weights, settings: EmbeddingSettings, budget: int) -> None:
        """With no items yet. It holds `budget` at most."""
        self.weights, self._settings = weights, settings
        self.length = settings.user_length
        self.width = weights.table.arrays.vectors.shape[1]
        # Items with no feedback have an index of their own, or popular ones would crowd them out of every search.
        self.partitions: dict[str, IndexPartition] = {}
        self._filtered: FilteredSearch | None = None
        self._slots = Slots(2 * budget)  # room for a whole catalogue beside the items that have since been evicted
        none = np.zeros(0, np.uint64)
        self._fill(_with_nobody({"keys": none, "vectors": np.zeros((0, self.width), np.float32), "digests": none}))

    def __len__(self) -> int:
        return len(self._slots) - 1

    def embed_all(
        self, catalogue: CatalogueSnapshot, contents: list[bytes], clicks: np.ndarray, users: Callable[[], np.ndarray]
    ) -> None:
        """The index has one more column, for log popularity, so that it finds the likeliest items for `users`."""
        slots, width = catalogue.visible(), self.width
        keys, vectors = catalogue.keys[slots], np.empty((len(slots), width + 1), np.float32)
        for part in chunks(len(slots)):
            some = [contents[slot] for slot in slots[part].tolist()]
            vectors[part, :width] = self._embed(keys[part], some)
        placed = vectors[:, :width].any(axis=1)
        slots, keys, vectors = slots[placed], keys[placed], vectors[placed]
        columns = {"keys": keys, "digests": catalogue.digests[slots], "clicks": clicks[slots].astype(np.float32)}
        self._fill(_with_nobody(columns | {"vectors": vectors[:, :width]}))
        self._built["table"] = self._slots.arrays.table.copy()
        scales, chances = np.empty(SCALES + 1), np.empty(len(slots))
        weigh_scales(catalogue.popularity, catalogue.latest, catalogue.size, scales)
        fill_click_priors(catalogue.popularity, scales, slots, chances)
        vectors[:, width] = np.log(chances / scales[SCALES])
        is_cold = catalogue.popularity.levels[slots, -1] == COLD
        order = np.argsort(-vectors[:, width], kind="stable")  # with the likeliest first, a search's heap changes least
        for name, chosen in zip(PARTITIONS, (order[~is_cold[order]], order[is_cold[order]]), strict=True):
            if len(chosen):
                index = Index.build(vectors[chosen], lambda: as_queries(users(), 1), self._settings)
                self.partitions[name] = IndexPartition(index, keys[chosen])

    def catch_up(self, catalogue: CatalogueSnapshot, most: int | None = None) -> np.ndarray:
        """Embeds the items whose content is not what it has seen, or the `most` newest. Returns the others' keys."""
        slots = np.flatnonzero(self._digests[self._slots.find(catalogue.keys)] != catalogue.digests)
        slots = slots[np.isin(slots, catalogue.visible(), kind="table")]
        left, slots = np.split(slots, [0 if most is None else max(len(slots) - most, 0)])
        for part in chunks(len(slots)):
            self.put(catalogue.keys[slots[part]], catalogue.content(slots[part]))
        return catalogue.keys[left]

    def put(self, keys: np.ndarray, content: ItemContent) -> None:
        """Embeds new or changed items with this version's towers."""
        vectors = self._embed(keys, content.cells())
        digests, done = content.digests(), 0
        while (done := _put(self.arrays, self.late, self._digests, keys, vectors, digests, done)) < len(keys):
            size, stay = len(self._slots), self._slots.make_room()
            self.late.rows[:] = renumbering(stay, size)[self.late.rows]
            kept = self.arrays._replace(vectors=self.arrays.vectors[stay], clicks=self.arrays.clicks[stay])
            self._hold(kept, self._digests[stay])

    def vectors_of(self, keys: np.ndarray) -> np.ndarray:
        return self.arrays.vectors[self._slots.find(keys)]

    def suits_filter(self, eligible: int) -> bool:
        """Whether the indexes should be searched among so many items, and not among all."""
        is_in_range = LEAST_SHARE * len(self) <= eligible <= MOST_SHARE * len(self)
        return is_in_range and all(each.finder.takes_filters for each in self.partitions.values())

    def bitmaps(self, catalogue: Slots, pool: Pool) -> dict[str, np.ndarray]:
        """By partition, the `among` for the pool's items."""
        if self._filtered is None or self._filtered.keys is not catalogue.arrays.key:
            self._filtered = FilteredSearch.of(self.partitions, catalogue)
        return self._filtered.bitmaps(pool)

    def dump(self) -> State:
        """As it was built: whoever loads it embeds the later items."""
        state = self._built | {"length": np.array(self.length)}
        for name, (index, keys) in self.partitions.items():
            state |= prefixed(name, index.dump() | {"keys": keys})
        return state

    def load(self, state: State) -> Self:
        """The similarity is the trainer's, whatever this process's settings say."""
        self.length = float(state["length"])
        self._fill(_with_nobody(state) if state["keys"].all() else state)  # format 1 stored no row for it
        for name in PARTITIONS:
            if partition := under(name, state):
                self.partitions[name] = IndexPartition(
                    Index.loaded(partition, self._settings.threads), partition["keys"]
                )
        return self

    def _embed(self, keys: np.ndarray, contents: list[bytes]) -> np.ndarray:
        return item_tower(item_sums(self.weights, keys, contents), self.length > 0)

    def _fill(self, state: State) -> None:
        keys, vectors, digests, clicks = map(state.__getitem__, _COLUMNS)
        table = {"table": state["table"]} if "table" in state else {}
        self._slots.load(table | {"key": keys, "active": np.zeros(1, np.int64)})
        self._hold(SpaceArrays(self._slots.arrays, vectors, clicks), digests)
        self.late = LateItems.empty(self.width)
        self._built = dict(zip(_COLUMNS, (keys, self.arrays.vectors[: len(keys)], digests, clicks), strict=True))

    def _hold(self, arrays: SpaceArrays, digests: np.ndarray) -> None:
        vectors, clicks, self._digests = (
            with_room(array, self._slots.capacity) for array in (arrays.vectors, arrays.clicks, digests)
        )
        self.arrays = SpaceArrays(self._slots.arrays, vectors, clicks)


def _with_nobody(state: State) -> State:
    """The columns, each after a blank row for `NOBODY`."""
    state = {"clicks": np.zeros(len(state["keys"]), np.float32)} | state
    return {name: np.insert(state[name], NOBODY, 0, axis=0) for name in _COLUMNS}


def as_queries(vectors: np.ndarray, popularity: float) -> np.ndarray:
    """`popularity` is the weight of an item's log popularity."""
    queries = np.empty((len(vectors), vectors.shape[1] + 1), np.float32)
    queries[:, :-1], queries[:, -1] = vectors, popularity
    return queries


@kernel
def _put(
    space: SpaceArrays,
    late: LateItems,
    known: np.ndarray,
    keys: np.ndarray,
    vectors: np.ndarray,
    digests: np.ndarray,
    first: int,
) -> int:
    """Returns the first item for which there was no room, or their number."""
    for index in range(first, len(keys)):
        row = admit(space.slots, keys[index])
        if row == NOBODY:
            return index
        changed, known[row] = False, digests[index]
        for column in range(vectors.shape[1]):
            changed |= space.vectors[row, column] != vectors[index, column]
            space.vectors[row, column] = vectors[index, column]
        if changed:
            add_late(late, row, vectors[index])
    return len(keys)
