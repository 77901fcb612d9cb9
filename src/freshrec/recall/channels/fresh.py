"""Exploration of new items by Thompson sampling (Thompson 1933; Chapelle and Li 2011), in tiers of impressions.

    rate  ~ Gamma(clicks + 2, impressions + 2 / (site's click rate * promise))
    claim = rate * suitability * exp(-dislike penalty) / (1 + later arrivals / 16)

An item's promise is how well earlier items with its tags did, and its first allowance of impressions grows with that.
Past the allowance, the item takes part only when the drawn rate beats the site's, by a wider margin in each later,
larger tier. The suitability is the match with the user's items. The items with the highest claims are offered.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.catalogue.new_items import KEPT
from freshrec.online_models.structures.kernels import chance, inner_kernel, kernel, mix
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.candidates import CandidateArrays, mark, touch
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.content_match import content_matches
from freshrec.recall.dislikes import dislike_penalties
from freshrec.recall.eligibility import EligibilityArrays, allows
from freshrec.recall.request import RequestContext

TIER_GROWTH, TIER_MARGIN = 4.0, 0.25
PRIOR_CLICKS = 2.0
CROWD = 16  # so many later arrivals halve an item's claim: where slots are too few for all, the newest go first
UNSUITED = 1 / 200  # the part of its claim that an item keeps if nothing in it matches the user
SUITED = 0.6  # of the best match: from here on an item keeps its whole claim
EXPLORATION = 0.08  # the share of lists in which the user's taste is ignored


class Trial(NamedTuple):
    new_items: np.ndarray
    arrivals: int
    counts: np.ndarray
    site_rate: float
    allowance: float
    tiers: int
    oldest: float
    seed: int


class Fresh(Channel):
    """This channel offers only for the slots reserved for it, or when a query names it."""

    name = "fresh"
    by_default = False
    is_padded = False
    takes_batches = True  # it has signals only for the items that it offers

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        return [Signal("fresh", share=1e-5)]

    def offer(self, request: RequestContext, k: int) -> None:
        models, settings = self.models, self.settings.fresh
        if new_items := models.new_items:
            # The draws depend on the user and on the place in the log, so a replay repeats.
            seed = hash((self.settings.seed, request.user_state.key, models.feedback_count, models.counters["lists",]))
            limits = float(settings.allowance), settings.tiers, request.now - settings.max_age
            trial = Trial(new_items.ring, new_items.arrivals, models.catalogue.counts, models.click_rate, *limits, seed)
            claims = np.zeros(len(new_items.ring))
            _draw_claims(trial, request.eligibility.arrays, claims)
            chosen = (claims > 0).nonzero()[0]
            slots, claims = new_items.ring["slot"][chosen], claims[chosen]
            if len(request.dislikes):
                claims *= np.exp(-dislike_penalties(models, request.dislikes, slots))
            if len(slots) > 1 and len(request.liked) and chance(1, seed) >= EXPLORATION:
                claims *= _suitability(content_matches(models, request, new_items.ring["slot"], chosen))
            best = np.argsort(-claims)[:k]
            _offer(slots[best], claims[best], request.candidate_set.arrays, self.column, self.bit)

    def padding(self, request: RequestContext) -> np.ndarray:
        """New items whose trial is over. Until an item is added, a catalogue that is itself new stands in."""
        catalogue, new_items = self.models.catalogue, self.models.new_items
        slots = new_items.ring["slot"] if new_items else np.arange(len(catalogue))[-KEPT:]
        return slots[catalogue.items["published"][slots] >= request.now - self.settings.fresh.max_age]


def _suitability(matches: np.ndarray) -> np.ndarray:
    """Maps matches to factors up to 1. Where even the best match is weak, its gap to the worst sets the scale."""
    best = matches.max()
    relative = 1 - (best - matches) / max(best, (best - matches.min()) / 3, 1e-3)
    return UNSUITED ** (1 - (relative / SUITED).clip(-1, 1))


@inner_kernel
def _draw_rate(clicks: float, impressions: float, seed: np.uint64) -> float:
    """Draws a click rate from a gamma posterior, by the approximation of Wilson and Hilferty (1931)."""
    total = 0
    for shift in range(0, 64, 8):
        total += int(seed >> np.uint64(shift) & np.uint64(255))
    normal = (total - 8 * 127.5) / (256 * math.sqrt(8 / 12))  # the sum of eight random bytes is near enough
    return clicks / impressions * max(1 - 1 / (9 * clicks) + normal / (3 * math.sqrt(clicks)), 0.01) ** 3


@kernel
def _draw_claims(trial: Trial, eligibility: EligibilityArrays, claims: np.ndarray) -> None:
    """Writes a claim for each new item in the ring, and leaves zero for an item that takes no part."""
    for place in range(len(trial.new_items)):
        slot, promise = trial.new_items[place]["slot"], min(max(trial.new_items[place]["promise"], 0.25), 4)
        item = eligibility.items[slot]
        if slot == NOBODY or item["published"] < trial.oldest:
            continue
        # On a site that sends no impressions, feedback is the only sign of how much an item was shown.
        shown = item["shown"] if item["shown"] else trial.counts[slot].sum() / trial.site_rate
        allowances = shown / (trial.allowance * promise)
        tier = 0 if allowances < 1 else 1 + int(math.log(allowances) / math.log(TIER_GROWTH))
        if tier < trial.tiers:
            prior = PRIOR_CLICKS / (trial.site_rate * promise)
            rate = _draw_rate(item["picked"] + PRIOR_CLICKS, item["shown"] + prior, mix(trial.seed, slot))
            has_earned = tier == 0 or not item["shown"] or rate > trial.site_rate * (1 + TIER_MARGIN * (tier - 1))
            if has_earned and allows(eligibility, slot):
                claims[place] = rate / (1 + (trial.arrivals - 1 - place) % len(trial.new_items) / CROWD)


@kernel
def _offer(slots: np.ndarray, claims: np.ndarray, candidate_set: CandidateArrays, column: int, bit: int) -> None:
    for place in range(len(slots)):
        mark(candidate_set, slots[place], bit)
        candidate_set.signals[touch(candidate_set, slots[place]), column] = min(claims[place], 1)
