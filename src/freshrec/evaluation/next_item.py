"""Next-item evaluation: scores lists from the whole catalogue against the feedback that the user gave next."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from freshrec.core.keys import key_of
from freshrec.core.methods import Options
from freshrec.core.plugins import Rule
from freshrec.core.queries import Result
from freshrec.core.times import DAY, HOUR, MINUTE, format_duration
from freshrec.evaluation.cases import Basket
from freshrec.evaluation.earnings import Earnings
from freshrec.evaluation.metrics import top_n_metrics
from freshrec.evaluation.report import LIVE, TRENDING, WITHOUT, Board, System, Table, exact
from freshrec.recall.retriever import channel_names
from freshrec.recommender import Recommender

LAGS = (MINUTE, HOUR, DAY)
NEW_ITEM_FEEDBACK = 10  # an item is new until it has had this many feedback events
STALE_EXTRA_ITEMS = 30  # a second page, which refills a stale list after items seen since are removed
ALL, NEW_USERS, NEW_ITEMS, REPEATS = BREAKOUTS = ("all", "new users", "new items", "repeats")


class PriorState(NamedTuple):
    """The first config's state just before a basket. It decides the breakouts for all configs, so that cases match."""

    seen: set[int]  # the keys of the items in the user's history
    new_items: set[str]


class NextItem:
    """Accumulates the next-item metrics of each config, each of its channels, and the trending baseline."""

    def __init__(self, recommenders: Mapping[str, Recommender], n: int, scenario: str | None) -> None:
        self._recommenders, self._n, self._scenario = recommenders, n, Options(scenario=scenario)
        self._first_name, self._first = next(iter(recommenders.items()))
        self._boards = {breakout: Board() for breakout in BREAKOUTS}
        self._staleness = Board()
        self.earnings = Earnings(self._first.runtime.scorer.models)
        self._stale: defaultdict[Basket, dict[tuple[str, float], list[str]]] = defaultdict(dict)
        self._listed: defaultdict[System, set[str]] = defaultdict(set)

    def ask_early(self, basket: Basket, lag: float) -> None:
        """Asks for a stale list. Call it `lag` seconds before the basket, in the log's time.

        The first page is the very query of the live row, since a longer list may begin with other items.
        """
        options = _options(basket) | self._scenario
        for name, recommender in self._recommenders.items():
            first = recommender.recommend(basket.user, self._n, **options)
            extra = recommender.recommend(basket.user, STALE_EXTRA_ITEMS, **options | {"after": first.request})
            self._stale[basket][name, lag] = _items(first) + _items(extra)

    def score(self, basket: Basket) -> None:
        prior, stale = self._prior_state(basket), self._stale.pop(basket, {})
        repeats = {item for item in basket.items if key_of(item) in prior.seen}
        if repeats:
            self._add(REPEATS, basket, self._lists(basket, with_seen=True), repeats)
        if not (targets := basket.items - repeats):
            return
        lists = self._lists(basket, with_seen=False)
        self._add(ALL, basket, lists, targets)
        self.earnings.add(basket, lists, targets)
        self._add(NEW_USERS, basket, lists, set() if prior.seen else targets)
        self._add(NEW_ITEMS, basket, lists, targets & prior.new_items)
        for system, items in lists.items():
            self._listed[system].update(items)
        for name in self._recommenders if stale else ():
            live = lists[name, None]
            self._staleness.add((name, LIVE), basket.group, top_n_metrics(live, targets, self._n))
            seen_since = prior.seen - set(map(key_of, live))  # a scenario may let seen items into the live list
            for lag in (lag for lag in LAGS if (name, lag) in stale):
                unseen = [item for item in stale[name, lag] if key_of(item) not in seen_since]
                self._staleness.add((name, format_duration(lag)), basket.group, top_n_metrics(unseen, targets, self._n))

    def tables(self) -> dict[str, Table]:
        baselines = [TRENDING, self._first_name]
        tables = {breakout: table for breakout, board in self._boards.items() if (table := board.table(baselines))}
        known = len(self._first.runtime.scorer.models.catalogue) - 1
        for row in tables[ALL].rows if ALL in tables else ():
            row.metrics["coverage"] = exact(min(len(self._listed[row.name, row.part]) / known, 1.0))
        return tables

    def staleness(self) -> Table | None:
        return self._staleness.table()

    def _prior_state(self, basket: Basket) -> PriorState:
        runtime, items = self._first.runtime, list(basket.items)
        history = runtime.stored_user(basket.user).user_state(basket.user, runtime.settings.limits.history).history
        catalogue = runtime.scorer.models.catalogue
        is_new = catalogue.counts[catalogue.find(items)].sum(axis=1) < NEW_ITEM_FEEDBACK
        return PriorState(set(history["item"].tolist()), {items[index] for index in np.flatnonzero(is_new)})

    def _lists(self, basket: Basket, with_seen: bool) -> dict[System, list[str]]:
        def options(recommender: Recommender) -> Options:
            liked = [kind for kind, weight in recommender.settings.weights.items() if weight >= 0]
            return {**_options(basket), "seen": dict.fromkeys(liked, 0) if with_seen else None}

        user, n = basket.user, self._n
        results: dict[System, Result] = {(TRENDING, None): self._first.trending(n, user, **options(self._first))}
        for name, recommender in self._recommenders.items():
            own = options(recommender)
            results[name, None] = recommender.recommend(user, n, **own | self._scenario)
            for channel in channel_names(recommender.settings):
                results[name, channel] = recommender.recall(user, n, **own | {"channels": [channel]})
            for rule in recommender.runtime.scorer.plugin_rules:
                with _without_rule(recommender, rule):
                    results[name, WITHOUT + rule.name] = recommender.recommend(user, n, **own | self._scenario)
        return {system: _items(result) for system, result in results.items()}

    def _add(self, breakout: str, basket: Basket, lists: dict[System, list[str]], wanted: set[str]) -> None:
        for system, items in lists.items() if wanted else ():
            self._boards[breakout].add(system, basket.group, top_n_metrics(items, wanted, self._n))


@contextmanager
def _without_rule(recommender: Recommender, rule: Rule) -> Iterator[None]:
    """Turns a plug-in rule off. Rules do not affect learning, so the list is that of a config without the rule."""
    scorer = recommender.runtime.scorer
    rules = scorer.plugin_rules
    scorer.plugin_rules = tuple(each for each in rules if each is not rule)
    try:
        yield
    finally:
        scorer.plugin_rules = rules


def _options(basket: Basket) -> Options:
    return {"at": basket.event.time, "context": basket.event.context}


def _items(result: Result) -> list[str]:
    return [entry.item for entry in result.items]
