"""The base class of the shared models. To add one, subclass `Model` and list it in `SharedModels.__init__`."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.changes import AnyChange, Change
from freshrec.online_models.structures.slots import State


class Resolved(NamedTuple):
    """Feedback rows, with their items as slots."""

    rows: np.ndarray
    slots: np.ndarray
    preceding: np.ndarray
    preceding_slots: np.ndarray


class BatchBaskets(NamedTuple):
    entries: np.ndarray  # of BASKET_ENTRY, with rows that count from the batch's first
    trust: np.ndarray  # by row
    known: int  # the slots in use before the batch


class FeedbackBatch(NamedTuple):
    """The rows of a `Feedback` change whose items the catalogue has admitted."""

    resolved: Resolved
    discounted: Resolved  # the same rows with the weights that they have for popularity
    cohorts: np.ndarray
    keys: np.ndarray  # the key of the item in each slot
    by_time: bool  # false in format 1, whose rows count in the order of arrival
    conversions: np.ndarray  # of the whole change
    first_row: int  # the place in the change of this batch's first row
    baskets: BatchBaskets | None = None


class Model:
    """A model that every process derives from the changelog. It overrides only the methods that it needs.

    If a snapshot lacks the model, it starts empty: `keep` is called in place of `load`, with `NOBODY` alone.
    """

    stored_name: str  # of its part in a snapshot; it has no dot, and never changes
    applies: tuple[type[Change], ...] = ()  # the types of change that `apply` is given

    def apply(self, change: AnyChange) -> None:
        """Takes a change, after the catalogue has taken it."""

    def learn(self, batch: FeedbackBatch) -> None:
        """Takes feedback. A change comes in several batches if the catalogue must make room on the way."""

    def keep(self, stay: np.ndarray, capacity: int) -> None:
        """Keeps the rows of the slots in `stay`, in that order, in arrays with room for `capacity` slots."""

    def renumber(self, new_slot: np.ndarray) -> None:
        """Follows `keep` if items were evicted. Replaces each slot that the model stores by `new_slot[slot]`."""

    def rewind(self, time: float, latest: float) -> None:
        """Moves whatever a wrong clock dated after `time` back to it. `latest` is the last feedback's time."""

    def dump(self, size: int) -> State:
        """The arrays to store, under names with no dot. `size` is the number of slots in use."""
        return {}

    def load(self, state: State, capacity: int) -> None:
        """Fills an empty model with what `dump` returned. `with_room` grows a mapped array without copying it."""
