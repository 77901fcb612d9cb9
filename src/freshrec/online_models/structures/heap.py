"""The k best of a stream of scores, kept in a heap."""

import numpy as np

from freshrec.online_models.structures.kernels import inner_kernel, kernel

NODE = np.dtype([("score", "f8"), ("id", "i8")])
EMPTY = -1


def new_heap(k: int, floor: float = 0.0) -> np.ndarray:
    """Only a score above `heap[0]["score"]` may be pushed. Unfilled places keep the id `EMPTY`."""
    heap = np.empty(max(k, 1), NODE)
    reset(heap, floor)
    return heap


@kernel
def reset(heap: np.ndarray, floor: float) -> None:
    for place in range(len(heap)):
        heap[place]["score"], heap[place]["id"] = floor, EMPTY


@inner_kernel
def push(heap: np.ndarray, score: float, identity: int) -> None:
    place, child = 0, 1
    while child < len(heap):
        if child + 1 < len(heap):
            child += int(heap[child + 1]["score"] < heap[child]["score"])
        if heap[child]["score"] >= score:
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place]["score"], heap[place]["id"] = score, identity
