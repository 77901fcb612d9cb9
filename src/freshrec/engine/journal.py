"""Collects the engine's changes to the shared models until a commit appends them to the changelog."""

from collections import Counter

from freshrec.online_models.changes import AnyChange, Counters, Outcomes, WeightSteps
from freshrec.online_models.linear.quality import WINDOW
from freshrec.online_models.shared import SharedModels

MAX_LABELS = 64  # variants and the like; each label past these is counted as OTHER
OTHER = "(other)"


class Journal:
    """Applies each change to the models, and keeps it for the next commit."""

    def __init__(self, models: SharedModels) -> None:
        self._models = models
        self._changes: list[AnyChange] = []
        self.is_torn = False  # a change failed part way, so the models hold something that no commit will
        self._untaken: Counter[tuple[str, ...]] = Counter()

    def apply(self, change: AnyChange) -> None:
        was_torn, self.is_torn = self.is_torn, True
        self._models.apply(change)
        self.is_torn = was_torn
        self._changes.append(change)

    def count(self, *key: str, by: int = 1) -> None:
        if by:
            self._models.counters[key] += by
            self._untaken[key] += by

    def label(self, family: str, name: str) -> str:
        """The name under which to count, or `OTHER` once events have brought too many names into the family."""
        counters = self._models.counters
        if not counters["label", family, name]:
            if counters["labels", family] >= MAX_LABELS:
                return OTHER
            self.count("labels", family)
            self.count("label", family, name)
        return name

    def report(self, model: str, predictions: list[float], labels: list[bool]) -> None:
        if predictions:
            self.apply(Outcomes(model, predictions[-WINDOW:], labels[-WINDOW:]))

    def take(self) -> list[AnyChange]:
        taken = self._changes
        for name, learner in self._models.learners.items():
            if steps := learner.take_steps():
                taken.append(WeightSteps(name, steps))
        if self._untaken:
            taken.append(Counters(list(self._untaken.items())))
        self._changes, self._untaken = [], Counter()
        return taken
