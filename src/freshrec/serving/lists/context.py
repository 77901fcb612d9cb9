"""The values that the steps of making a list pass to each other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from freshrec.core.events import Fields
from freshrec.core.filters import Condition
from freshrec.core.queries import Entry, Explanation, Query
from freshrec.online_models.catalogue.list_fields import ListFields
from freshrec.ranking.scoring import Scorer
from freshrec.recall.candidates import Candidates
from freshrec.recall.request import RequestContext
from freshrec.serving.lists.scenarios import Plan


@dataclass(slots=True)
class ListContext:
    """One query, with all that its steps need."""

    scorer: Scorer
    query: Query
    plan: Plan
    request: RequestContext
    n: int
    served: np.ndarray  # the short keys of the items on earlier pages
    started: float  # by `time.perf_counter`
    personal: bool  # whether the user's history shapes the list
    trace: "Trace | None" = None  # where the steps note what they decide, if someone asks why


class Recalled(NamedTuple):
    """The result of a recall step."""

    candidates: Candidates
    keys: np.ndarray
    names: list[str] | None = None  # the candidates' ids, where some may not be in the catalogue
    relevance: np.ndarray | None = None  # of a search: [candidate, source]
    fields: ListFields | None = None  # of a caller's list that is ordered or has fields of its own
    given: np.ndarray | None = None  # the candidates' positions in an ordered list

    def fields_of(self, context: ListContext, index: int) -> Fields:
        return self.fields.of(index) if self.fields else context.scorer.models.fields.of(self.candidates.slots[index])

    def cells_of(self, context: ListContext, index: int) -> np.ndarray:
        stored = context.scorer.models.fields.cells
        return self.fields.row(index) if self.fields else stored.row(self.candidates.slots[index])

    def matches(self, context: ListContext, conditions: list[Condition]) -> np.ndarray:
        """Which candidates meet the conditions."""
        eligibility, slots = context.request.eligibility, self.candidates.slots
        if self.fields:
            return eligibility.for_list(self.fields).matches(conditions, np.arange(len(slots)))
        return eligibility.matches(conditions, slots)


class Scores(NamedTuple):
    """The result of a scoring step."""

    values: np.ndarray
    explain: Callable[[int], Explanation]  # takes a candidate's index


class Outcome(NamedTuple):
    """The candidates of a finished list, their final scores, and the indexes of those that it shows."""

    context: ListContext
    recalled: Recalled
    scores: np.ndarray
    order: list[int]


@dataclass
class Trace:
    """What the steps of one list decided, for `diagnosis`."""

    excluded: dict[str, np.ndarray] = field(default_factory=dict)  # slots, by the option that keeps them out
    removed: set[int] = field(default_factory=set)  # the indexes of the candidates that plug-in rules dropped
    reserved: list[int] = field(default_factory=list)  # and of those that hold a reserved position
    outcome: Outcome | None = None


class Page(NamedTuple):
    """A finished list."""

    request: str
    entries: list[Entry]
    personal: bool
    seconds: tuple[float, float, float]  # in recall, scoring and rules
