"""The positions of a list that are reserved for pinned and fresh items."""

import numpy as np

from freshrec.core.events import check_id
from freshrec.core.settings.scenarios import Scenario
from freshrec.online_models.catalogue.item_row import DATED
from freshrec.online_models.structures.kernels import chance
from freshrec.online_models.structures.slots import NOBODY
from freshrec.ranking.scoring import Scorer
from freshrec.recall.candidates import Candidates
from freshrec.recall.request import RequestContext

CHOICE = 20  # fresh candidates beyond one for each reserved position
SUITABLE = 0.25  # of the score of the list's last item
UNSUITED_SHARE = 0.05  # of lists, in which the ranker's doubts are ignored


class ReservedSlots:
    def __init__(self, scorer: Scorer, request: RequestContext, rules: Scenario, n: int) -> None:
        self._scorer, self._request, self._rules, self._n = scorer, request, rules, n
        self.pins: dict[int, int] = {}  # slots by position
        self._fresh: list[int] = []
        self._tries_any = False

    @property
    def pinned_slots(self) -> np.ndarray:
        return np.array(list(self.pins.values()), np.int32)

    def reserve_pins(self) -> None:
        """Reserves the position of each pinned item that is eligible."""
        if pins := [pin for pin in self._rules.pins if pin.position < self._n]:
            slots = self._scorer.models.catalogue.find([check_id(pin.item) for pin in pins])
            allowed = self._request.eligibility.allows_given(slots) & (slots != NOBODY)
            places = {slot: pin.position for pin, slot, ok in zip(pins, slots.tolist(), allowed, strict=True) if ok}
            self.pins = {place: slot for slot, place in places.items()}

    def reserve_fresh(self) -> None:
        """Reserves positions for fresh items, spread out and never the first. A fraction is reserved that often."""
        scorer, share = self._scorer, self._rules.fresh_share
        if not scorer.models.new_items:
            return
        wanted = self._n * (scorer.settings.fresh.share if share is None else share)
        turn = chance(
            self._request.user_state.key % 2**63, scorer.models.feedback_count + scorer.models.counters["lists",]
        )
        count, self._tries_any = min(int(wanted + turn + 1e-9), self._n - 1), turn < UNSUITED_SHARE
        self._fresh = [1 + int((step + 0.4) * (self._n - 1) / count) for step in range(count)]
        if self._fresh:
            scorer.recall.fresh.offer(self._request, count + CHOICE * scorer.ranker_is_ready)

    def assign(self, candidates: Candidates, scores: np.ndarray) -> dict[int, int]:
        """Returns candidate indexes by position. A fresh item whose score brings it into the list stays there."""
        slots = candidates.slots
        held = {place: int((slots == slot).argmax()) for place, slot in self.pins.items() if slot in slots}
        if self._fresh and not self._is_mostly_new(slots, scores):
            waiting = [index for index in self._best_fresh(candidates, scores) if index not in held.values()]
            held |= zip([place for place in self._fresh if place not in held], waiting, strict=False)
        return held

    def _is_mostly_new(self, slots: np.ndarray, scores: np.ndarray) -> bool:
        """Where new items fill most of a list on their scores, the ranker's optimism tries them out unaided."""
        scorer = self._scorer
        if not scorer.ranker_is_ready or self._rules.fresh_share is not None:
            return False
        best = scorer.models.catalogue.items.take(slots[np.argsort(-scores)[: self._n]])
        is_new = best["published"] >= self._request.now - scorer.settings.fresh.max_age
        return bool(2 * np.count_nonzero(is_new & (best["flags"] & DATED > 0)) > self._n)

    def _best_fresh(self, candidates: Candidates, scores: np.ndarray) -> list[int]:
        """Where the ranker can tell, an allowance is spent mostly on users whom the item suits.

        Shown to anyone, a good item would earn a poor click rate, and be found later than with no help at all.
        """
        channel = self._scorer.recall.fresh
        offered = (candidates.offers & channel.bit).nonzero()[0]
        draws, last_in = candidates.signals[offered, channel.column], np.sort(scores)[-self._n :][:1]
        if self._scorer.ranker_is_ready:
            draws = draws * scores[offered]
            if not self._tries_any:
                suits = scores[offered] >= SUITABLE * last_in
                offered, draws = offered[suits], draws[suits]
        best = offered[np.argsort(-draws, kind="stable")][: len(self._fresh)]
        return best[(scores > scores[best, None]).sum(axis=1) >= self._n].tolist()
