"""Features from a user's latest impressions: how often each item was shown, and which tags drew extra clicks."""

import math
from typing import NamedTuple

import numpy as np

from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.kernels import kernel, rough_log2
from freshrec.online_models.structures.slots import NOBODY
from freshrec.online_models.users.profile import DISLIKED, LIKED, ProfileArrays, ResolvedHistory
from freshrec.recall.request import RequestContext

PRIOR_IMPRESSIONS = 8.0


class Exposure(NamedTuple):
    slots: np.ndarray  # of the items shown, in rising order
    surprises: ProfileArrays  # for each tag, clicks beyond those expected from the items' click rates
    eagerness: float  # log of the user's clicks over those expected
    tag_sizes: np.ndarray
    items: int


def exposure_of(models: SharedModels, request: RequestContext) -> Exposure:
    """Returns the exposure of the request's user, which is valid while the request is open."""
    catalogue, profile = models.catalogue, request.scratch.residual_profile
    slots = np.sort(catalogue.slots.find(request.user_state.shown))
    residuals = np.zeros(len(slots), np.float32)
    eagerness = _find_residuals(catalogue.items, models.click_rate, slots, request.taken, residuals)
    profile.build(ResolvedHistory(slots, residuals, np.zeros_like(residuals)), models.fields)
    return Exposure(slots, profile.arrays, eagerness, models.fields.tag_sizes, len(catalogue))


@kernel
def smoothed_rate(clicked: float, shown: float, site_rate: float) -> float:
    return (clicked + PRIOR_IMPRESSIONS * site_rate) / (shown + PRIOR_IMPRESSIONS)


@kernel
def _first_at_least(ordered: np.ndarray, value: int) -> int:
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low


@kernel
def times_shown(exposure: Exposure, slot: int) -> int:
    return 0 if slot == NOBODY else _first_at_least(exposure.slots, slot + 1) - _first_at_least(exposure.slots, slot)


@kernel
def surprise(exposure: Exposure, fields: ArenaArrays, start: int, stop: int) -> float:
    """How much more than expected the user clicked the tags among these cells, rare tags counting most."""
    total = length = 0.0
    for place in range(start, stop):
        tag = fields.cells[place]["tag"]
        if tag >= 0:
            rarity = rough_log2(1 + exposure.items / exposure.tag_sizes[tag])
            total += (exposure.surprises.amounts[tag, LIKED] - exposure.surprises.amounts[tag, DISLIKED]) * rarity**2
            length += rarity**2
    return total / (length + 1e-9) / math.sqrt(1 + len(exposure.slots) / 24)


@kernel
def _find_residuals(
    items: np.ndarray, site_rate: float, shown: np.ndarray, history: ResolvedHistory, residuals: np.ndarray
) -> float:
    for place in range(len(history.slots)):
        index = _first_at_least(shown, history.slots[place])
        if history.weights[place] > 0 and index < len(shown) and shown[index] == history.slots[place]:
            residuals[index] = 1
    clicked = expected = 1.0
    for index in range(len(shown)):
        clicked += residuals[index]
        expected += smoothed_rate(items[shown[index]]["picked"], items[shown[index]]["shown"], site_rate)
    for index in range(len(shown)):
        rate = smoothed_rate(items[shown[index]]["picked"], items[shown[index]]["shown"], site_rate)
        residuals[index] -= rate * clicked / expected
    return math.log(clicked / expected)
