"""The first and last time of a log, without outliers."""

import numpy as np

from freshrec.core.times import DAY

_SAMPLE = 200_000


class Span:
    """Estimates them from an evenly thinned sample of the times."""

    def __init__(self) -> None:
        self._sample = np.empty(0)
        self._stride = 1

    def add(self, times: np.ndarray) -> None:
        self._sample = np.concatenate([self._sample, times[:: self._stride]])
        while len(self._sample) > _SAMPLE:
            self._sample, self._stride = self._sample[::2], self._stride * 2

    def bounds(self) -> tuple[float, float] | None:
        """None if no event has a time."""
        # A quiet start only makes a paced replay wait, but a late end makes every shifted event stale.
        return (-_last(-self._sample, 10), _last(self._sample, 1.5)) if len(self._sample) else None


def _last(times: np.ndarray, reach: float) -> float:
    """Two fences: a wide one against wild dates, then a close one against a thin tail of late events."""
    low, high = np.quantile(times, [0.25, 0.75], method="lower")
    times = times[times <= high + max(3 * (high - low), 30 * DAY)]
    low, high = np.quantile(times, [0.98, 0.99], method="higher")
    return float(times[times <= high + reach * (high - low)].max())
