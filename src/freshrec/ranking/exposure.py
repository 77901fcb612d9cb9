"""What a recommended list's scores take from the user's impressions, besides the ranker's features."""

import math

import numpy as np

from freshrec.online_models.counts.click_rates import PASSES
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.kernels import kernel
from freshrec.recall.exposure import Exposure, optimism, passes_of, times_passed
from freshrec.recall.request import RequestContext

BLEND_SPREAD = 2.5  # how much more widely the blend's log-odds vary than those of a click rate
USUAL_OPTIMISM = 1.2  # of a listed item; it is divided out, so that scores stay near the chance of a click


def optimism_terms(request: RequestContext, slots: np.ndarray) -> np.ndarray:
    """Log-odds to add to the ranker's. They are not learned from, so the ranker itself stays calibrated."""
    terms = np.empty(len(slots))
    _fill_optimism(request.exposure, request.eligibility.arrays.fields, slots, terms)
    return terms


def fatigue_terms(request: RequestContext, keys: np.ndarray) -> np.ndarray:
    """Log-odds to add to the blend's, which knows nothing of impressions."""
    terms = np.empty(len(keys))
    _fill_fatigue(request.exposure, keys, terms)
    return terms


@kernel
def _fill_optimism(exposure: Exposure, fields: ArenaArrays, slots: np.ndarray, terms: np.ndarray) -> None:
    for index in range(len(slots)):
        terms[index] = math.log(optimism(exposure, fields, slots[index]) / USUAL_OPTIMISM)


@kernel
def _fill_fatigue(exposure: Exposure, keys: np.ndarray, terms: np.ndarray) -> None:
    for index in range(len(keys)):
        beyond = max(times_passed(exposure, keys[index]) / PASSES[-1], 1)  # the trend goes on past the last bucket
        terms[index] = BLEND_SPREAD * beyond * math.log(exposure.rates.fatigue[passes_of(exposure, keys[index])])
