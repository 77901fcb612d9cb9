"""A sample of the catalogue, against which a likeness is judged high or ordinary."""

import numpy as np

SIZE = 256
_PLACES = np.sort(np.random.default_rng(0).random(SIZE))


def background(size: int) -> np.ndarray:
    """Slots of a catalogue that has `size` of them: all its items, if they are few."""
    return (np.arange(1, size) if size <= SIZE else 1 + _PLACES * (size - 1)).astype(np.int32)
