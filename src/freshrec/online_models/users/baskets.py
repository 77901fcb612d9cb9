"""Finds the baskets in a batch of feedback: one user's feedback of one type, close together in time."""

from typing import NamedTuple

import numpy as np

from freshrec.core.events import Event
from freshrec.core.settings import Settings
from freshrec.online_models.changes import BASKET_ENTRY
from freshrec.online_models.feedback_types import kind_code
from freshrec.online_models.structures.kernels import inner_kernel, kernel
from freshrec.online_models.trust import BACKDATED, TRUSTED
from freshrec.online_models.users.recording import Histories

MAX_PARTNERS = 128  # items of its basket that one row pairs with


class BasketRules(NamedTuple):
    is_counted: np.ndarray  # by kind code
    within: float  # seconds between two lines of a basket

    @classmethod
    def of(cls, settings: Settings) -> "BasketRules":
        is_counted = np.zeros(1 << 16, np.bool_)
        is_counted[[kind_code(kind) for kind in settings.basket_types]] = True
        return cls(is_counted, float(settings.together.within))


def basket_entries(
    histories: Histories, incoming: np.ndarray, events: list[Event], rules: BasketRules, limit: int
) -> np.ndarray:
    """For each recorded row that is new to its basket: its own item, then those that the basket had before it came."""
    rows = np.flatnonzero(rules.is_counted[incoming["entry"]["kind"]] & (incoming["trust"] != BACKDATED))
    rows = rows[np.array([not _is_return(events[row]) for row in rows.tolist()], np.bool_)]
    found = np.empty(len(rows) * (MAX_PARTNERS + 1), BASKET_ENTRY)
    return found[: _find_all(histories, incoming, rows, rules.within, limit, found)] if len(rows) else found


def _is_return(event: Event) -> bool:
    return (event.value or 0) < 0 or (event.quantity or 0) < 0


@kernel
def _find_all(
    histories: Histories, incoming: np.ndarray, rows: np.ndarray, within: float, limit: int, found: np.ndarray
) -> int:
    count = 0
    for row in rows:
        count += _find(histories, incoming, row, within, limit, found[count : count + MAX_PARTNERS + 1])
    return count


@inner_kernel
def _find(histories: Histories, incoming: np.ndarray, row: int, within: float, limit: int, found: np.ndarray) -> int:
    new = incoming[row]
    own, user, count, left = new["entry"], new["person"], 1, limit
    found[0]["row"], found[0]["item"] = row, own["item"]
    for place in range(histories.ends[user] - 1, histories.starts[user] - 1, -1):
        entry = histories.entries[place]
        if histories.rows[place] >= row:
            continue
        left -= 1
        if left < 0 or entry["time"] < own["time"] - within:
            break
        if entry["kind"] != own["kind"] or entry["time"] > own["time"] + within:
            continue
        if entry["item"] == own["item"]:
            return 0
        is_new = count < len(found) and (new["trust"] == TRUSTED or entry["time"] > new["doubted_until"])
        for earlier in range(count if is_new else 0):
            is_new &= found[earlier]["item"] != entry["item"]
        if is_new:
            found[count]["row"], found[count]["item"] = row, entry["item"]
            count += 1
    return count
