"""Scores what goes with a cart, by the confidence of association rules (Agrawal, Imielinski and Swami 1993).

    confidence(i, j) = the baskets with i and j / (the baskets with i + 1)
    discount(j)      = (1 + the baskets with j / 5) ** -0.25
    score(j)         = discount(j) * the root mean square of confidence(i, j) over the items i of the cart

Without the discount, best sellers would fill the list of every large cart.
"""

import numpy as np

from freshrec.online_models.structures.decayed_rows import DecayedRows
from freshrec.online_models.structures.slots import NOBODY

PRIOR_BASKETS = 1.0  # so that one stray basket is not a certainty
FEW_BASKETS, DISCOUNT_POWER = 5.0, 0.25
_OLDEST = 30.0  # half-lives; a row stays in use however old it is


def confidences(counts: DecayedRows, source: int, latest: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the slots of the items that have shared a basket with the source, and the confidence of each."""
    head, cells = counts.arrays.heads[source], counts.row(source)
    cells, scale = cells[(cells["item"] != NOBODY) & (cells["together"] > 0)], _scales(counts, head["epoch"], latest)
    return cells["item"], np.minimum(cells["together"] * (scale / (head["mass"] * scale + PRIOR_BASKETS)), 1)


def together_scores(counts: DecayedRows | None, cart: np.ndarray, latest: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns slots in rising order, and their scores."""
    if counts is None or not len(cart):
        return np.zeros(0, np.int32), np.zeros(0)
    partners, values = zip(*(confidences(counts, source, latest) for source in cart.tolist()), strict=True)
    slots, places = np.unique(np.concatenate(partners), return_inverse=True)
    heads = counts.arrays.heads[slots]
    discounts = (1 + heads["mass"] * _scales(counts, heads["epoch"], latest) / FEW_BASKETS) ** -DISCOUNT_POWER
    return slots, discounts * np.sqrt(np.bincount(places, np.concatenate(values) ** 2) / len(cart))


def _scales(counts: DecayedRows, epochs: np.ndarray, latest: float) -> np.ndarray:
    """The factors that bring rows' counts to the present."""
    return 2.0 ** np.minimum(np.maximum((epochs - latest) * counts.decay.slow_rate, -_OLDEST), 0)
