"""The user features and item features that come from no channel."""

import math
from typing import NamedTuple

import numpy as np

from freshrec.online_models.catalogue.items import Catalogue
from freshrec.online_models.structures.kernels import bit_length, inner_kernel, kernel, prefetch
from freshrec.recall.request import RequestContext
from freshrec.recall.request_batch import BatchArrays, RequestBatch, request_at
from freshrec.recall.two_tower.towers import SESSION_GAP

ITEM_FEATURES = np.dtype([("age", "f8"), ("feedback", "f8"), ("shown", "f8"), ("picked", "f8")])
USER_FEATURES = np.dtype(
    [
        ("phase", "i8"),
        ("depth", "i8"),  # the length of the history, in coarse steps
        ("history", "i8"),
        ("session", "i8"),  # how much of it belongs to this session
        ("away", "f8"),  # seconds since the session before, or 0
        ("usual_popularity", "f8"),  # the mean log2 of the feedback on the user's latest items, or -1
        ("usual_age", "f8"),  # the mean log2 of their ages in minutes when the user took them
    ]
)


class BlendInputs(NamedTuple):
    """What the blend knows of some lists."""

    users: np.ndarray  # of USER_FEATURES, one for each list
    ends: np.ndarray  # list n has the items from ends[n] to ends[n + 1]
    signals: np.ndarray
    items: np.ndarray  # of ITEM_FEATURES


def one_list(user: np.ndarray, signals: np.ndarray, items: np.ndarray) -> BlendInputs:
    return BlendInputs(user, np.array([0, len(items)]), signals, items)


def user_features_of(request: RequestContext, catalogue: Catalogue) -> np.ndarray:
    """Returns an array of one row."""
    users, now = np.empty(1, USER_FEATURES), float(request.now)
    _describe(users, request.phase, request.taken.ages, request.liked, now, catalogue.items, catalogue.counts)
    return users


def user_features_of_each(batch: RequestBatch, catalogue: Catalogue) -> np.ndarray:
    _describe_each(users := np.empty(len(batch), USER_FEATURES), batch.arrays, catalogue.items, catalogue.counts)
    return users


def item_features_of(slots: np.ndarray, catalogue: Catalogue, latest: float) -> np.ndarray:
    item_features = np.empty(len(slots), ITEM_FEATURES)
    _look_up(catalogue.items, catalogue.counts, slots, latest, item_features)
    return item_features


@kernel
def _describe(
    users: np.ndarray,
    phase: int,
    ages: np.ndarray,
    liked: np.ndarray,
    now: float,
    items: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Fills the first row of `users`."""
    user = users[0]
    user["phase"], user["depth"], user["history"] = phase, min(bit_length(len(ages)) * 3 // 4, 5), len(ages)
    user["session"], user["away"] = _session(ages)
    user["usual_popularity"], user["usual_age"] = _usual(liked, items, counts, now)


@kernel
def _describe_each(users: np.ndarray, batch: BatchArrays, items: np.ndarray, counts: np.ndarray) -> None:
    for number in range(len(users)):
        request = request_at(batch, number)
        _describe(users[number:], request.phase, request.taken.ages, request.liked, request.now, items, counts)


@inner_kernel
def _session(ages: np.ndarray) -> tuple[int, float]:
    reached = 0.0
    for back in range(len(ages)):
        age = float(ages[len(ages) - 1 - back])
        if age - reached > SESSION_GAP:
            return back, age
        reached = age
    return len(ages), 0.0


@inner_kernel
def _usual(liked: np.ndarray, items: np.ndarray, counts: np.ndarray, now: float) -> tuple[float, float]:
    popularity = age = 0.0
    for place in range(len(liked)):
        slot = liked[place]["slot"]
        popularity += math.log2(1 + counts[slot].sum())
        age += math.log2(1 + max(now - liked[place]["age"] - items[slot]["published"], 0) / 60)
    return (popularity / len(liked), age / len(liked)) if len(liked) else (-1.0, 0.0)


@kernel
def _look_up(
    items: np.ndarray, counts: np.ndarray, slots: np.ndarray, latest: float, item_features: np.ndarray
) -> None:
    for index in range(len(slots)):
        prefetch(items, slots[min(index + 8, len(slots) - 1)])
        prefetch(counts, slots[min(index + 8, len(slots) - 1)])
        item, features = items[slots[index]], item_features[index]
        features["age"] = max(latest - item["published"], 0) if slots[index] else 0
        features["feedback"], features["shown"], features["picked"] = (
            counts[slots[index]].sum(),
            item["shown"],
            item["picked"],
        )
