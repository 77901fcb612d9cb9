"""Which events the FTRL models learn from. An example costs a whole recall, so a busy site is sampled."""

import numpy as np

from freshrec.online_models.structures.kernels import chance, kernel

WARM_UP = 1000  # feedback before the blend leaves its prior: until then the counts are too thin to weigh a signal by


@kernel
def sampled_share(count: int, budget: int, floor: float) -> float:
    """The chance that `is_sampled` gives an event."""
    return min(max(budget / (count + 1), floor), 1.0)


@kernel
def is_sampled(count: int, budget: int, floor: float, seed: int) -> bool:
    """The first `budget` events are all sampled. Then the rate falls as budget / count, down to `floor`."""
    return budget > 0 and chance(seed, count) < sampled_share(count, budget, floor)


@kernel
def sample_rows(rows: np.ndarray, first: int, budget: int, floor: float, seed: int, sampled: np.ndarray) -> None:
    """Samples among the positive feedback rows whose item is new to their user."""
    for index in range(len(rows)):
        is_new = rows[index]["weight"] > 0 and not rows[index]["repeat"]
        sampled[index] = (
            is_new and first + index >= WARM_UP and is_sampled(first + index - WARM_UP, budget, floor, seed)
        )
