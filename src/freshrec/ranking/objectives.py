"""What a click on an item is expected to lead to: a conversion of some feedback type, or value.

    score(user, item) = P(click | user, item) * P(conversion | click, item) * E[value | conversion, item]

Each item's rate is shrunk toward the site's by a gamma prior, and its value toward what its price suggests. A recent
visit has had little time to convert, so it counts only by the chance that its conversion would have arrived by now
(Chapelle, "Modeling Delayed Feedback in Display Advertising", 2014).
"""

import numpy as np

from freshrec.core.objectives import VALUE
from freshrec.online_models.counts.conversions import DELAYS, MOST_PUBLIC, median, price_ratio
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.eligibility import Eligibility

PRIOR_CONVERSIONS = 2.0  # the weight of the site's rate in an item's
MOST_PRIOR_VISITS = 100.0  # and its limit, so that an item can stand out where conversions are rare
MOST_SHRINKAGE = 10.0  # how many times that weight grows where items prove to convert alike
_DOUBT = 20.0  # the evidence that it takes to show so, as a sum of squared expected conversions
PRIOR_ORDERS = 1.0  # the weight of the usual value in an item's
PRIOR_IMPRESSIONS = 50.0  # the weight of the site's click rate in an item's, for recall
LEAST_SHARE = 1e-4  # of its usual value that an item keeps, so that refunds leave scores above zero


def per_click(models: SharedModels, objective: str, slots: np.ndarray) -> np.ndarray:
    """The objective's expectation for a click on each item. It is one for all until the site has any such outcome."""
    columns = _columns(models, objective)
    if not columns:
        return np.ones(len(slots))
    if objective != VALUE:
        return _rates(models, columns[0], slots)
    return np.sum([_rates(models, column, slots) * _values(models, column, slots) for column in columns], axis=0)


def best_items(models: SharedModels, objective: str, eligibility: Eligibility, k: int) -> np.ndarray:
    """The slots of the k eligible items that do best for the objective among all users."""
    conversions = models.conversions
    if (best := conversions.best.get(objective)) is None:
        outcomes = conversions.arrays.outcomes[:, 1 : len(models.catalogue)]
        converted = np.zeros(outcomes.shape[1], np.bool_)
        for column in _columns(models, objective):
            converted |= outcomes[column]["attributed"] + outcomes[column]["direct"] > 0
        best = conversions.best[objective] = _best_first(models, objective, 1 + np.flatnonzero(converted))
    depth = 2 * k
    while len(found := best[:depth][eligibility.allows(best[:depth])]) < k and depth < len(best):
        depth *= 8
    if not conversions.changed:
        return found[:k]
    changed = np.fromiter(conversions.changed, np.int64)
    return _best_first(models, objective, np.union1d(found[:k], changed[eligibility.allows(changed)]))[:k]


def _best_first(models: SharedModels, objective: str, slots: np.ndarray) -> np.ndarray:
    if models.counters["shown",]:
        items = models.catalogue.items[slots]
        clicks = (items["picked"] + PRIOR_IMPRESSIONS * models.click_rate) / (items["shown"] + PRIOR_IMPRESSIONS)
    else:
        visits = models.conversions.arrays.visits[slots]
        clicks = (visits["attributed"] + visits["direct"]) * _left(models, visits)
    return slots[np.argsort(-clicks * per_click(models, objective, slots), kind="stable")]


def _columns(models: SharedModels, objective: str) -> list[int]:
    """The feedback types that make up an objective. A feedback key cannot bring in a type that has no values."""
    types = models.conversions.arrays.types
    if objective != VALUE:
        return np.flatnonzero(types["kind"] == models.kinds.code[objective]).tolist()
    if not types["trusted_values"].any() and types["public_values"].any():
        return [int(types["public_values"].argmax())]
    return np.flatnonzero(types["trusted_values"]).tolist()


def _left(models: SharedModels, rows: np.ndarray) -> np.ndarray:
    """The share of each row's counts that decay has left."""
    return np.exp2(np.minimum(rows["time"] - models.latest, 0) / models.conversions.arrays.half_life)


def _rates(models: SharedModels, column: int, slots: np.ndarray) -> np.ndarray:
    """Direct conversions tell nothing of what a list earns, so they count only on a site with no impressions."""
    leaders, size = models.popularity.arrays.leaders[-1], len(slots)
    arrays, rows = models.conversions.arrays, np.concatenate([slots, leaders[leaders != NOBODY], [NOBODY]])
    visits, outcomes, delays = arrays.visits[rows], arrays.outcomes[column, rows], arrays.types[column]["delays"]
    direct, left = not models.counters["shown",], _left(models, visits)
    ages = np.maximum(models.latest - visits["time"], 0)
    pending = (visits["pending"] * np.exp2(-ages[:, None] / DELAYS)) @ (delays[1:] / (delays.sum() + 1))
    converted = (outcomes["attributed"] + direct * outcomes["direct"]) * _left(models, outcomes)
    trials = np.maximum((visits["attributed"] + direct * visits["direct"]) * left - pending, converted)
    site_rate, known = (converted[-1] + 0.5) / (trials[-1] + 1), slots != NOBODY
    prior = min(PRIOR_CONVERSIONS / site_rate, MOST_PRIOR_VISITS)
    prior *= _shrinkage(converted[size:-1], site_rate * trials[size:-1], site_rate)
    return (known * converted[:size] + prior * site_rate) / (known * trials[:size] + prior)


def _shrinkage(converted: np.ndarray, expected: np.ndarray, site_rate: float) -> float:
    """Empirical Bayes by the method of moments: how much less the popular items' rates vary than the prior assumes."""
    assumed, excess = 1 / PRIOR_CONVERSIONS, ((converted - expected) ** 2 - expected * (1 - site_rate)).sum()
    variance = (excess + _DOUBT * assumed) / (expected @ expected + _DOUBT)
    return assumed / min(max(variance, assumed / MOST_SHRINKAGE), assumed)


def _values(models: SharedModels, column: int, slots: np.ndarray) -> np.ndarray:
    """The mean value of a conversion, less refunds."""
    _, outcomes, types, _ = models.conversions.arrays
    site, own = outcomes[column, NOBODY], outcomes[column, slots]
    usual = models.conversions.prices(slots) * price_ratio(types[column])
    usual[usual == 0] = median(types[column]["values"])
    left = _left(models, own) * (slots != NOBODY)
    public = own["public_value"]
    if types[column]["trusted_values"]:  # some may have come before there were trusted values to judge them by
        public = np.minimum(public, MOST_PUBLIC * usual * own["public_valued"])
    mean = (left * (own["value"] + public) + PRIOR_ORDERS * usual) / (left * own["valued"] + PRIOR_ORDERS)
    valued_share = min((site["valued"] + 1) / (site["attributed"] + site["direct"] + 1), 1)
    return np.maximum(mean, LEAST_SHARE * usual) * valued_share
