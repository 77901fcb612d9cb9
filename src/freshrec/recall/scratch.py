"""The large work arrays that a request borrows, so that its cost does not grow with the catalogue."""

import numpy as np
from numpy.typing import DTypeLike

from freshrec.online_models.users.profile import Profile
from freshrec.recall.candidates import CandidateSet
from freshrec.recall.eligibility import ExclusionMask


class Scratch:
    """One set of work arrays. One request holds it at a time, and each part clears what the last request left."""

    def __init__(self, signals: int, profile_windows: tuple[float, ...]) -> None:
        self.candidate_set = CandidateSet(signals)
        self.exclusions = ExclusionMask()
        self.profile = Profile(profile_windows)
        self.shown_tags = Profile((0.0,))  # see `recall.exposure`
        self._arrays: dict[str, np.ndarray] = {}

    def array(self, name: str, size: int, dtype: DTypeLike) -> np.ndarray:
        """Returns a channel's own array of at least `size` cells. It starts as zeros, and is never cleared."""
        if name not in self._arrays or len(self._arrays[name]) < size:
            self._arrays[name] = np.zeros(size, dtype)
        return self._arrays[name]


class ScratchPool:
    """Lends scratch to requests in any thread. It grows to the number of requests that were ever open at once."""

    def __init__(self, signals: int, profile_windows: tuple[float, ...]) -> None:
        self._signals, self._profile_windows = signals, profile_windows
        self._free: list[Scratch] = []  # `pop` and `append` are atomic

    def borrow(self) -> Scratch:
        try:
            return self._free.pop()
        except IndexError:
            return Scratch(self._signals, self._profile_windows)

    def give_back(self, scratch: Scratch) -> None:
        self._free.append(scratch)
