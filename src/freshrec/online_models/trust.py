"""How far a feedback row is trusted. Anyone can read a feedback key from a page, and send what they like with it."""

import numpy as np

TRUSTED = 0  # from an admin key, a file, Kafka or Python
PUBLIC = 1  # from a feedback key
NEW_USER = 2  # from a feedback key, under a user id that has only just appeared
BACKDATED = 3  # from a feedback key, and dated long before it arrived

MOST_WEIGHT = (np.inf, np.inf, 1.0, 0.0)  # that a row adds to the shared models, by its trust
NEW_USER_POPULARITY = 0.02  # the share of a new user's weight that counts toward trending


def discounted(rows: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Feedback rows with the weights that they have for popularity."""
    if not (is_new := trust == NEW_USER).any():
        return rows
    rows = rows.copy()
    rows["weight"][is_new] *= NEW_USER_POPULARITY
    return rows
