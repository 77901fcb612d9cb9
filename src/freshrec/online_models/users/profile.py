"""A user's profile in time buckets: how much of their feedback fell on each tag."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.catalogue.fields import ItemFields
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.kernels import counter, kernel, resized

LONG_TERM_ENTRIES = 200
# The columns of `amounts`. One for each time window follows.
LIKED, DISLIKED, FIRST_WINDOW = 0, 1, 2


class ProfileArrays(NamedTuple):
    amounts: np.ndarray  # [tag, column]; zero for every tag that is not in `tags`
    tags: np.ndarray
    size: np.ndarray
    windows: np.ndarray


class ResolvedHistory(NamedTuple):
    """A history in the catalogue's terms, oldest first."""

    slots: np.ndarray
    weights: np.ndarray
    ages: np.ndarray


class Profile:
    """Holds one user's profile at a time, so that building it costs their history and not the number of tags."""

    def __init__(self, windows: tuple[float, ...]) -> None:
        amounts = np.zeros((0, FIRST_WINDOW + len(windows)), np.float32)
        self.arrays = ProfileArrays(amounts, np.zeros(0, np.int32), counter(), np.array(windows, np.float64))

    @property
    def tags(self) -> np.ndarray:
        return self.arrays.tags[: self.arrays.size[0]]

    def reserve(self, fields: ItemFields) -> None:
        """Makes room for every tag."""
        if len(self.arrays.tags) < (room := len(fields.tag_sizes)):
            amounts, tags = resized(self.arrays.amounts, room), resized(self.arrays.tags, room)
            self.arrays = self.arrays._replace(amounts=amounts, tags=tags)

    def build(self, history: ResolvedHistory, fields: ItemFields) -> None:
        self.reserve(fields)
        if fields.tags:
            build_profile(self.arrays, history, fields.cells.arrays)


@kernel
def build_profile(profile: ProfileArrays, history: ResolvedHistory, fields: ArenaArrays) -> None:
    for tag in profile.tags[: profile.size[0]]:
        for column in range(profile.amounts.shape[1]):
            profile.amounts[tag, column] = 0
    profile.size[0] = 0
    longest = max(profile.windows)
    for place in range(len(history.slots)):
        weight, age, back = history.weights[place], history.ages[place], len(history.slots) - 1 - place
        if weight == 0 or (back >= LONG_TERM_ENTRIES and age > longest):
            continue
        head = fields.heads[history.slots[place]]
        for cell in range(head["start"], head["start"] + head["size"]):
            tag = fields.cells[cell]["tag"]
            if tag < 0:
                continue
            amounts = profile.amounts[tag]
            if amounts[LIKED] == 0 and amounts[DISLIKED] == 0:
                profile.tags[profile.size[0]] = tag
                profile.size[0] += 1
            amounts[LIKED if weight > 0 else DISLIKED] += abs(weight)
            for window in range(len(profile.windows)):
                if weight > 0 and age <= profile.windows[window]:
                    amounts[FIRST_WINDOW + window] += weight
