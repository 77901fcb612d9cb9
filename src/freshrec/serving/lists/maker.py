"""Makes one list: recall, blend, rank, rules. The caller holds the home's lock."""

import math
import time
from typing import NamedTuple

import numpy as np

from freshrec.core.errors import InputError, unknown
from freshrec.core.keys import keys_of
from freshrec.core.queries import Entry, Query
from freshrec.online_models.feedback_types import kind_code
from freshrec.online_models.users.history import ENTRY
from freshrec.ranking.scoring import DEPTH, Scored, Scorer
from freshrec.recall.candidates import Candidates
from freshrec.recall.channel import Channel
from freshrec.recall.dislikes import dislike_penalties
from freshrec.recall.request import UserState, make_request
from freshrec.recall.search import SOURCES, Matches, find_matches, search_scores
from freshrec.serving.lists.explanations import explain
from freshrec.serving.lists.paging import new_request, served_before
from freshrec.serving.lists.scenarios import Plan
from freshrec.serving.rules.arrangement import arrange
from freshrec.serving.rules.reserved_slots import ReservedSlots

DEFAULT_N = {"recall": 200, "rank": 1000}
MAX_DEPTH = 8000


class Page(NamedTuple):
    request: str
    entries: list[Entry]
    personal: bool
    seconds: tuple[float, float, float]  # in recall, scoring and rules


class ListMaker:
    def __init__(self, scorer: Scorer, query: Query, plan: Plan, user_state: UserState, now: float) -> None:
        self._scorer, self._recall, self._models = scorer, scorer.recall, scorer.models
        self._query, self._plan = query, plan
        self._n = DEFAULT_N.get(query.kind, 10) if query.n is None else query.n
        self._served = served_before(query.after)
        self._chosen = self._recall.named(query.channels) if query.channels and query.kind != "search" else None
        self._matches: Matches | None = None  # of a search
        self._scored: Scored | None = None
        self._names: list[str] | None = None  # of the candidates, where some may be unknown items

        if query.recent:
            clicks = _as_clicks(query.recent, user_state.history["time"].max(initial=now))
            user_state = user_state._replace(history=np.concatenate([user_state.history, clicks]))
        self._request = make_request(self._models, user_state, now, query.context)
        self._open_eligibility()
        self._personal = len(user_state.history) > 0 and query.kind not in ("similar", "trending")
        if query.kind in ("similar", "trending"):  # the user's history only keeps seen items out
            user_state = user_state._replace(key=0, history=_as_clicks(query.items, now))
            self._request = make_request(self._models, user_state, now, query.context)
            self._request.ordered = False
            self._recall.eligibility.bar(self._request.history.slots)
        self._request.text = query.text

    def make(self) -> Page:
        started = time.perf_counter()
        gathered, offering = self._channels()
        self._recall.gather(self._request, gathered)
        if self._query.text is not None:
            self._matches = find_matches(self._models, self._recall, self._query.text)
        places = self._places()
        depth = max(DEPTH, self._n)
        while True:
            candidates = self._given() if self._query.kind == "rank" else self._offered(offering, depth, places.pins)
            recalled = time.perf_counter()
            scores = self._score(candidates)
            scored = time.perf_counter()
            held = places.held(candidates, scores)
            order = arrange(self._models, self._plan.rules, candidates.slots, scores, self._n, held)
            # Only a cap can leave the list short while the gate allows more.
            is_short = len(order) < self._n <= len(candidates.slots) and self._query.kind != "rank"
            if not is_short or depth >= min(MAX_DEPTH, len(self._models.catalogue)):
                break
            depth = min(8 * depth, MAX_DEPTH)
        entries = self._entries(candidates, scores, order)
        request = new_request(self._served, self._keys[order])
        return Page(
            request, entries, self._personal, (recalled - started, scored - recalled, time.perf_counter() - scored)
        )

    def _open_eligibility(self) -> None:
        query, eligibility, catalogue, history = (
            self._query,
            self._recall.eligibility,
            self._models.catalogue,
            self._request.history,
        )
        eligibility.open(self._request.now, query.filter)
        default = 0.0 if query.kind in ("rank", "search") else math.inf
        # Asking for the `repeat` channel by name lets back in what the user liked, unless `seen` says otherwise.
        again = query.channels is not None and "repeat" in query.channels
        if query.seen or again:
            durations = np.where(again & (history.weights > 0), 0.0, default)
            for kind, duration in query.seen.items():
                if kind not in self._models.kinds.code:
                    raise InputError(f"seen: {unknown('feedback type', kind, self._models.kinds.code)}")
                durations[self._request.user_state.history["kind"] == kind_code(kind)] = duration
            eligibility.bar(history.slots[history.ages < durations])
        elif default:
            eligibility.bar(history.slots)
        if query.exclude:
            eligibility.bar(catalogue.find(query.exclude))
        if len(self._served):
            eligibility.bar(catalogue.slots.find_short(self._served))

    def _channels(self) -> tuple[list[Channel], list[Channel]]:
        """Those that give signals, and those that offer candidates."""
        recall, kind = self._recall, self._query.kind
        if kind == "trending":
            return (only := recall.named(["trending"])), only
        if kind == "recall" and self._chosen:
            return self._chosen, self._chosen
        return recall.everyone, self._chosen or recall.defaults + [recall.channels["repeat"]] * bool(self._query.seen)

    def _places(self) -> ReservedSlots:
        """Pins belong to the first page. Fresh items get no places where their channel is left out, or is alone."""
        places, chosen = ReservedSlots(self._scorer, self._plan.rules, self._n), self._chosen
        if not self._query.after:
            places.pin()
        shares_the_list = not chosen or (self._recall.fresh in chosen and len(chosen) > 1)
        if self._query.kind in ("recommend", "recall") and shares_the_list:
            places.invite_fresh(self._request.user_state.key)
        return places

    def _offered(self, channels: list[Channel], depth: int, pins: dict[int, int]) -> Candidates:
        recall = self._recall
        if self._matches:
            candidates, self._relevance = self._matches.candidates(recall, depth, np.array(list(pins.values())))
        else:
            if pins:
                recall.pin(np.array(list(pins.values())))
            candidates = recall.offer(channels, depth)
            if len(candidates.slots) < self._n and self._query.kind != "recall" and recall.fallback not in channels:
                candidates = recall.pad(channels, depth)
        self._keys = self._models.catalogue.slots.arrays.key[candidates.slots]
        return candidates

    def _given(self) -> Candidates:
        """The caller's own candidates. One that is unknown has no slot to bar, so it is left out by name."""
        query = self._query
        excluded = set(query.exclude)
        names = [item for item in dict.fromkeys(query.items) if item not in excluded]
        keys = keys_of(names)
        slots = self._models.catalogue.slots.find(keys)
        allowed = self._recall.eligibility.allows_given(slots) & ~self._models.catalogue.is_withdrawn(
            keys, self._request.now
        )
        if len(self._served):
            allowed &= ~np.isin(keys.astype(np.uint32), self._served)
        self._names = [name for name, ok in zip(names, allowed.tolist(), strict=True) if ok]
        self._keys = keys[allowed]
        return self._recall.describe(slots[allowed])

    def _score(self, candidates: Candidates) -> np.ndarray:
        scorer, kind = self._scorer, self._query.kind
        if kind == "similar":
            self._weights = self._recall.likeness
            scores = candidates.signals @ self._weights
        elif kind == "trending" or (kind == "recall" and self._chosen):
            self._weights = scorer.shares(self._request)
            lifts = candidates.signals @ scorer.blend.prior.lifts
            # What the user took again needs no guess from dislikes, and `fresh` has weighed them itself.
            if any(channel.by_default for channel in self._chosen or ()):
                lifts -= dislike_penalties(self._models, self._request.dislikes, candidates.slots)
            scores = (candidates.signals @ self._weights + 1e-12) * np.exp(lifts)
        else:
            self._scored = scorer.blended(self._request, candidates, self._keys, scorer.item_features(candidates))
            if kind != "recall" and scorer.ranker_is_ready:
                scorer.rank(self._scored)
            scorer.apply_dislikes(self._scored)
            scores = 1 / (1 + np.exp(-self._scored.logits))
            if self._matches:
                scores = search_scores(self._relevance, self._scored.logits, scorer.settings.search.ranking)
        for conditions, factor in self._plan.boosts:
            scores[self._recall.eligibility.matches(conditions, candidates.slots)] *= factor
        if self._chosen and kind not in ("rank", "recall"):  # the fallback only fills what the chosen channels leave
            fills = candidates.offers == self._recall.fallback.bit
            if self._recall.fallback not in self._chosen and fills.any() and not fills.all():
                scores[fills] *= min(1, 0.5 * scores[~fills].min() / max(scores[fills].max(), 1e-30))
        return scores

    def _entries(self, candidates: Candidates, scores: np.ndarray, order: list[int]) -> list[Entry]:
        slots, names = candidates.slots[order].tolist(), self._models.catalogue.names
        items = [self._names[index] for index in order] if self._names else [names[slot] for slot in slots]
        channels = map(self._recall.names_of, candidates.offers[order].tolist())
        entries = list(map(Entry, items, scores[order].tolist(), channels))
        if wanted := self._query.fields:
            for entry, fields in zip(entries, map(self._models.fields.of, slots), strict=True):
                entry.fields = {name: fields[name] for name in wanted if name in fields}
        if self._query.explain:
            for place, (entry, index) in enumerate(zip(entries, order, strict=True)):
                entry.explanation = explain(self._models, self._request, slots[place], self._terms(candidates, index))
                if self._matches:
                    relevance = zip(SOURCES, self._relevance[index].tolist(), strict=True)
                    entry.explanation.contributions |= {source: value for source, value in relevance if value}
        return entries

    def _terms(self, candidates: Candidates, index: int) -> dict[str, float]:
        if self._scored:
            return self._scorer.contributions(self._scored, index)
        names = [signal.name for signal in self._recall.signals]
        return dict(zip(names, (candidates.signals[index] * self._weights).tolist(), strict=True))


def _as_clicks(items: list[str], now: float) -> np.ndarray:
    entries = np.zeros(len(items), ENTRY)
    entries["item"], entries["time"], entries["kind"] = keys_of(items), now, kind_code("click")
    return entries
