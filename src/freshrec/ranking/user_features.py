"""The user features and item features that come from no channel."""

import math
from typing import NamedTuple

import numpy as np

from freshrec.online_models.catalogue.items import Catalogue
from freshrec.online_models.structures.kernels import kernel
from freshrec.recall.request import RequestContext
from freshrec.recall.two_tower.towers import SESSION_GAP

ITEM_FEATURES = np.dtype([("age", "f8"), ("feedback", "f8"), ("shown", "f8"), ("picked", "f8")])


class UserFeatures(NamedTuple):
    phase: int
    depth: int  # the length of the history, in coarse steps
    history: int
    session: int  # how much of it belongs to this session
    away: float  # seconds since the session before, or 0
    usual_popularity: float  # the mean log2 of the feedback on the user's latest items, or -1
    usual_age: float  # the mean log2 of their ages in minutes when the user took them


def user_features_of(request: RequestContext, catalogue: Catalogue) -> UserFeatures:
    ages = request.taken.ages
    usual = _usual(request.liked, catalogue.items, catalogue.counts, float(request.now))
    return UserFeatures(request.phase, min(len(ages).bit_length() * 3 // 4, 5), len(ages), *_session(ages), *usual)


def item_features_of(slots: np.ndarray, catalogue: Catalogue, latest: float) -> np.ndarray:
    item_features = np.empty(len(slots), ITEM_FEATURES)
    _look_up(catalogue.items, catalogue.counts, slots, latest, item_features)
    return item_features


@kernel
def _session(ages: np.ndarray) -> tuple[int, float]:
    reached = 0.0
    for back in range(len(ages)):
        age = float(ages[len(ages) - 1 - back])
        if age - reached > SESSION_GAP:
            return back, age
        reached = age
    return len(ages), 0.0


@kernel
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
        item, features = items[slots[index]], item_features[index]
        features["age"] = max(latest - item["published"], 0) if slots[index] else 0
        features["feedback"], features["shown"], features["picked"] = (
            counts[slots[index]].sum(),
            item["shown"],
            item["picked"],
        )
