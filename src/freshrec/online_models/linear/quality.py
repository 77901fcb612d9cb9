"""Live test-then-learn metrics and drift detection, by River."""

import math
import threading
from collections import deque
from functools import cached_property
from typing import Any

import numpy as np

WINDOW = 10_000


def roc_auc(predictions: np.ndarray, labels: np.ndarray) -> float | None:
    """The exact AUC, with ties as halves. River's uses fixed thresholds, which small click rates fall between."""
    positives, negatives = predictions[labels], np.sort(predictions[~labels])
    if not len(positives) or not len(negatives):
        return None
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(below.mean() / 2 / len(negatives))


class Quality:
    """Outcomes wait in a bounded queue until someone asks, which keeps River off the path of events."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[float, bool]] = deque(maxlen=WINDOW)
        self._window: deque[tuple[float, bool]] = deque(maxlen=WINDOW)
        self._drifts = 0
        self._lock = threading.Lock()

    @cached_property
    def _meters(self) -> tuple[Any, Any, Any]:
        from river import drift, optim, stats, utils

        return optim.losses.Log(), utils.Rolling(stats.Mean, window_size=WINDOW), drift.ADWIN()

    def report(self) -> dict[str, float | None]:
        """Log loss and AUC over the latest outcomes, and how often ADWIN saw the loss shift. Empty before any."""
        with self._lock:
            if not self._window and not self.waiting:
                return {}
            loss_of, mean_loss, detector = self._meters
            for _ in range(len(self.waiting)):
                self._window.append(outcome := self.waiting.popleft())
                probability = min(max(outcome[0], 1e-15), 1 - 1e-15)
                loss = loss_of(outcome[1], math.log(probability / (1 - probability)))
                mean_loss.update(loss)
                detector.update(loss)
                self._drifts += detector.drift_detected
            predictions, labels = np.array(self._window).T
            auc = roc_auc(predictions, labels > 0)
            return {"log_loss": mean_loss.get(), "auc": auc, "drifts": self._drifts, "outcomes": len(labels)}
