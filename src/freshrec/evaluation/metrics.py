"""Ranking metrics of one list, and metrics of predicted click rates."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np


def top_n_metrics(items: Sequence[str], wanted: Collection[str], n: int) -> dict[str, float]:
    """
    >>> top_n_metrics(["a", "b", "c"], {"c"}, 3)
    {'hr': 1.0, 'mrr': 0.3333333333333333, 'ndcg': 0.5}
    """
    places = [place for place, item in enumerate(items[:n]) if item in wanted]
    return {
        "hr": float(bool(places)),
        "mrr": 1 / (places[0] + 1) if places else 0.0,
        "ndcg": _gain(places) / _gain(range(min(len(wanted), n))),
    }


def _gain(places: Iterable[int]) -> float:
    return sum(1 / math.log2(place + 2) for place in places)


def log_losses(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -np.log(np.where(labels, predictions, 1 - predictions).clip(min=1e-15))
