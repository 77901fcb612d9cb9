"""The click prior: an item's probability of the next click if nothing is known of the user.

From the longest half-life to the shortest, with decayed counts from `popularity`:

    p(item) = (count(item) + BACK_OFF * p_longer(item)) / (total count + BACK_OFF)

The first `p_longer` is uniform, and a share `EVEN` of the result is uniform too. This is hierarchical Dirichlet
smoothing (MacKay and Peto 1995), so a busy site follows minutes and a quiet one weeks. The neural recall models learn
only what to add to its log.
"""

import numpy as np

from freshrec.online_models.counts.popularity import COLD, HALF_LIVES, PopularityArrays
from freshrec.online_models.structures.kernels import bulk_kernel, inner_kernel, kernel

BACK_OFF = 2000.0  # the clicks that it takes for a half-life to count as much as all longer ones
EVEN = 0.05  # the least share that is spread over all items alike
SCALES = len(HALF_LIVES)


@kernel
def weigh_scales(popularity: PopularityArrays, latest: float, items: int, scales: np.ndarray) -> None:
    """Fills `scales` with the log2 of what one unit of popularity adds at each half-life, then what every item gets."""
    left = 1 - EVEN
    for scale in range(SCALES):
        now = latest / HALF_LIVES[scale] if popularity.totals[scale] > COLD else 0.0
        total = 2.0 ** (popularity.totals[scale] - now)
        scales[scale] = np.log2(left / (total + BACK_OFF)) - now
        left *= BACK_OFF / (total + BACK_OFF)
    scales[SCALES] = (left + EVEN) / items


@inner_kernel
def click_prior(popularity: PopularityArrays, scales: np.ndarray, slot: int) -> float:
    total = scales[SCALES]
    for scale in range(SCALES):
        exponent = popularity.levels[slot, scale] + scales[scale]
        if exponent > -30:
            total += np.exp2(np.float32(exponent))
    return total


def click_priors(popularity: PopularityArrays, latest: float, items: int, slots: np.ndarray) -> np.ndarray:
    scales, found = np.empty(SCALES + 1), np.empty(len(slots))
    weigh_scales(popularity, latest, items, scales)
    fill_click_priors(popularity, scales, slots, found)
    return found


@bulk_kernel
def fill_click_priors(popularity: PopularityArrays, scales: np.ndarray, slots: np.ndarray, found: np.ndarray) -> None:
    for index in range(len(slots)):
        found[index] = click_prior(popularity, scales, slots[index])
