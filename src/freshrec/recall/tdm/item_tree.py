"""A balanced binary tree with items as leaves. The root is node 1, and the children of n are 2n and 2n + 1."""

from collections.abc import Callable

import numpy as np

from freshrec.online_models.neural.bags import Bags, padded
from freshrec.online_models.neural.table import Table
from freshrec.online_models.structures.kernels import bulk_kernel, kernel, mix
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.two_tower.towers import dot

SPARE = 1.25  # a new tree has at least this many leaves for each item
SPLIT_STEPS = 2
_OWN_SHARE = 0.5  # of a node's own learned vector, beside the mean of its items'


def arrange(vectors: np.ndarray, before: np.ndarray) -> tuple[np.ndarray, int]:
    """Each item's leaf, and the number of leaves. Every node's items are halved by 2-means on their directions.

    `before` is where each item stood in the last tree, from 0 to 1. The halving starts from there, so that a node
    keeps its meaning from one tree to the next.
    """
    size, depth = len(vectors), max(int(SPARE * len(vectors)).bit_length(), 1)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)
    order, nodes = np.argsort(before, kind="stable"), np.ones(size, np.int64)  # `nodes` goes by place in `order`
    along, direction = np.empty(size, np.float32), np.empty(vectors.shape[1], np.float32)
    for _ in range(depth if size else 0):
        starts = np.flatnonzero(np.diff(nodes, prepend=0))
        sizes = np.diff(starts, append=size)
        right = np.arange(size) >= np.repeat(starts + (sizes + 1) // 2, sizes)
        for _ in range(SPLIT_STEPS if sizes.max() > 2 else 0):
            _project(units, order, starts, sizes, direction, along)
            order = order[np.lexsort((along, nodes))]
        nodes = 2 * nodes + right
        order = order[np.lexsort((before[order], nodes))]
    leaves = np.empty(size, np.int64)
    leaves[order] = nodes
    return leaves, 1 << depth


def node_bags(nodes: np.ndarray, present: np.ndarray) -> Bags:
    keys = np.empty(len(nodes), np.uint64)
    _hash_nodes(nodes, keys)
    return padded(keys[:, None], _OWN_SHARE * present[:, None])


class ItemTree:
    """Arrays go by node. Node 0 stands for an item with no leaf, and stays blank."""

    def __init__(self, width: int, leaves: np.ndarray, keys: np.ndarray, vectors: np.ndarray, mass: np.ndarray) -> None:
        """`width` is the number of leaves. The rest goes by item, and `mass` is its popularity."""
        self.width = width
        self.keys = np.zeros(2 * width, np.uint64)
        self.keys[leaves] = keys
        self.leaf_of: dict[int, int] = dict(zip(keys.tolist(), leaves.tolist(), strict=True))
        self._taken = self.summed(leaves, np.ones(len(leaves), np.int32))
        self.mass = self.summed(leaves, mass)
        self.vectors = self.summed(leaves, (vectors * mass[:, None]).astype(np.float32))
        self.vectors /= self.mass[:, None].clip(min=1e-30)

    def add_learned(self, table: Table) -> None:
        """Adds to the mean of each inner node's items what training has found for the node itself."""
        bags = node_bags(np.arange(self.width), self.mass[: self.width] > 0)
        bags.cells["value"] *= table.slots.find(bags.cells["key"]) != NOBODY
        self.vectors[: self.width] += table.embed(bags)

    def leaves(self, keys: np.ndarray) -> np.ndarray:
        return np.array([self.leaf_of.get(key, 0) for key in keys.tolist()], np.int64)

    def summed(self, leaves: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For every node, the sum over its leaves."""
        sums, level = np.zeros((2 * self.width, *values.shape[1:]), values.dtype), self.width
        sums[leaves] = values
        sums[0] = 0
        while level := level // 2:
            sums[level : 2 * level] = sums[2 * level : 4 * level : 2] + sums[2 * level + 1 : 4 * level : 2]
        return sums

    def place(self, key: int, vector: np.ndarray, beside: int) -> None:
        """A new item takes the free leaf nearest to the item `beside`, or else the one that its vector leads to."""
        if key in self.leaf_of:
            self.vectors[self.leaf_of[key]] = vector
            return
        if self._taken[1] == self.width:
            self._deepen()
        mass = self.mass[1] / self._taken[1] if self._taken[1] else 1.0
        leaf = self.leaf_of[key] = _place(
            self.vectors, self._taken, self.mass, vector, self.leaf_of.get(beside, 1), mass
        )
        self.keys[leaf] = key

    def search(self, score: Callable[[np.ndarray], np.ndarray], beam: int, mass: np.ndarray) -> np.ndarray:
        """The leaves under the `beam` best nodes of the last inner level. A node with no `mass` is never entered."""
        level = min(first_level(beam), self.width)
        nodes = level + np.flatnonzero(mass[level : 2 * level])
        while (level := 2 * level) <= self.width:
            if len(nodes) > beam:
                nodes = nodes[np.argpartition(-score(nodes) - np.log(mass[nodes]), beam)[:beam]]
            nodes = np.concatenate([2 * nodes, 2 * nodes + 1])
            nodes = nodes[mass[nodes] > 0]
        return nodes

    def _deepen(self) -> None:
        """Each leaf becomes the parent of its item and of a free leaf."""

        def deepened(array: np.ndarray) -> np.ndarray:
            below = np.zeros_like(array)
            below[::2] = array[self.width :]
            return np.concatenate([array, below])

        self.keys, self._taken, self.mass, self.vectors = map(
            deepened, (self.keys, self._taken, self.mass, self.vectors)
        )
        self.leaf_of = {key: 2 * leaf for key, leaf in self.leaf_of.items()}
        self.width *= 2


def first_level(beam: int) -> int:
    """The first node of the first level that is wider than the beam. No level above it is scored, or trained."""
    return 1 << beam.bit_length()


@bulk_kernel
def _hash_nodes(nodes: np.ndarray, keys: np.ndarray) -> None:
    for index in range(len(nodes)):
        keys[index] = mix(0x7EEE_0000_0000, nodes[index])


@bulk_kernel
def _project(
    units: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    direction: np.ndarray,
    along: np.ndarray,
) -> None:
    """Each item's position on the line from the mean of its node's first half to the mean of the second."""
    for node in range(len(starts)):
        start, size = starts[node], sizes[node]
        half = (size + 1) // 2
        direction.fill(0)
        for place in range(size):
            share, unit = np.float32(-1 / half if place < half else 1 / (size - half)), units[order[start + place]]
            for column in range(len(direction)):
                direction[column] += share * unit[column]
        for place in range(start, start + size):
            along[place] = dot(direction, units[order[place]])


@kernel
def _place(
    vectors: np.ndarray, taken: np.ndarray, masses: np.ndarray, vector: np.ndarray, node: int, mass: float
) -> int:
    """Climbs from `node` until there is room, then descends to the likelier child, or on a tie the emptier."""
    width = len(taken) // 2
    room = 1 if node >= width else width
    while taken[node] == room:
        node, room = node // 2, 2 * room
    while node < width:
        node, room = 2 * node, room // 2
        lead = dot(vector, vectors[node + 1]) - dot(vector, vectors[node])
        prefers_right = lead > 0 or (lead == 0 and taken[node + 1] < taken[node])
        node += int(taken[node] == room or (prefers_right and taken[node + 1] < room))
    leaf = node
    while node:
        for column in range(len(vector) if taken[node] == 0 else 0):
            vectors[node, column] = vector[column]
        taken[node] += 1
        masses[node] += mass
        node //= 2
    return leaf
