"""Scores the order of lists that were really shown, and the ranker's click rates, against the clicks they drew."""

import random
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from freshrec.core.keys import keys_of
from freshrec.engine.variants import USER_GROUPS
from freshrec.evaluation.cases import ShownList
from freshrec.evaluation.metrics import log_losses, top_n_metrics
from freshrec.evaluation.report import CONSTANT, LIST_DEPTH, LOGGED, ORDERED, TRENDING, Bin, Board, Table, exact
from freshrec.online_models.linear.quality import roc_auc
from freshrec.recommender import Recommender
from freshrec.serving.monitoring.intervals import Rate, estimate

BINS = 10


class ShownLists:
    def __init__(self, recommenders: Mapping[str, Recommender], scenario: str | None) -> None:
        self._recommenders, self._scenario = recommenders, scenario
        self._first_name = next(iter(recommenders))
        self._orders = Board()
        self._groups: list[int] = []  # these three have an entry for each list
        self._labels: list[np.ndarray] = []
        self._predictions: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self._random = random.Random(0)

    def score(self, shown: ShownList) -> None:
        items = list(shown.places)
        self._random.shuffle(items)  # so that no tie falls back on the logged order
        self._groups.append(shown.group)
        self._labels.append(np.array([item in shown.clicked for item in items]))
        orders = {LOGGED: sorted(shown.places, key=shown.places.__getitem__)}
        for name, recommender in self._recommenders.items():
            click_rates, popularity = _predict(recommender, shown, items)
            self._predictions[name].append(click_rates)
            orders.setdefault(TRENDING, [items[index] for index in np.argsort(-popularity, kind="stable")])
        if not 0 < len(shown.clicked) < len(items):
            return  # every order is as good as any other
        for name, recommender in self._recommenders.items():
            orders[name] = self._ranked(recommender, shown, items, ordered=False)
        for name, recommender in self._recommenders.items():
            orders[name + ORDERED] = self._ranked(recommender, shown, orders[LOGGED], ordered=True)
        for name, order in orders.items():
            auc = roc_auc(-np.arange(len(order)), np.array([item in shown.clicked for item in order]))
            ndcg = top_n_metrics(order, shown.clicked, LIST_DEPTH)["ndcg"]
            mrr = top_n_metrics(order, shown.clicked, len(order))["mrr"]
            self._orders.add((name, None), shown.group, {"ndcg": ndcg, "mrr": mrr, "auc": auc or 0.0})

    def _ranked(self, recommender: Recommender, shown: ShownList, items: list[str], ordered: bool) -> list[str]:
        """The items as `rank` orders them, followed by any that it leaves out."""
        event = shown.event
        entries = [{"item": item, "fields": shown.fields.get(item)} for item in items]
        result = recommender.rank(
            shown.user, entries, ordered=ordered, at=event.time, context=event.context, scenario=self._scenario
        )
        return list(dict.fromkeys([*(entry.item for entry in result.items), *items]))

    def orders(self) -> Table | None:
        return self._orders.table([LOGGED, TRENDING, self._first_name])

    def click_rate(self) -> Table | None:
        """The baseline predicts for every impression the mean click rate, known in hindsight."""
        if not self._labels:
            return None
        board, mean = Board(), np.concatenate(self._labels).mean()
        everyone = {CONSTANT: [np.full(len(labels), mean) for labels in self._labels], **self._predictions}
        for name, lists in everyone.items():
            for group, labels, predictions in zip(self._groups, self._labels, lists, strict=True):
                totals = {"log_loss": log_losses(predictions, labels).sum(), "predicted": predictions.sum()}
                board.add((name, None), group, totals, len(labels))
        table = board.table([CONSTANT, self._first_name])
        for row in table.rows if table else ():
            row.metrics["auc"] = exact(roc_auc(np.concatenate(everyone[row.name]), np.concatenate(self._labels)))
        return table

    def calibration(self) -> dict[str, list[Bin]]:
        return {name: self._bins(np.concatenate(lists)) for name, lists in self._predictions.items()}

    def _bins(self, predictions: np.ndarray) -> list[Bin]:
        """Each holds as many impressions as the next."""
        labels, groups = np.concatenate(self._labels), np.repeat(self._groups, [len(each) for each in self._labels])
        bins = []
        for part in np.array_split(np.argsort(predictions, kind="stable"), min(BINS, len(labels))):
            rate = Rate(*(np.bincount(groups[part], each, USER_GROUPS) for each in (labels[part], None)))
            bins.append(Bin(float(predictions[part].mean()), estimate(rate), len(part)))
        return bins


def _predict(recommender: Recommender, shown: ShownList, items: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each item's click rate at the position that it really had, which `rank` holds constant; and its popularity."""
    runtime, keys = recommender.runtime, keys_of(items)
    user_state = runtime.stored_user(shown.user).user_state(shown.user, runtime.settings.limits.history)
    scorer, event = runtime.scorer, shown.event
    with runtime.lock, scorer.recall.open(user_state, event.time or 0.0, event.context or {}) as request:
        request.user, request.text = event.user, event.query
        scorer.recall.gather(request)
        candidates = scorer.recall.describe(request, scorer.models.catalogue.slots.find(keys))
        scored = scorer.blended(request, candidates, keys, scorer.item_features(candidates))
        scorer.rank(scored, np.array([shown.places[item] for item in items]))
        is_popularity = np.array(scorer.recall.owners) == TRENDING
        return 1 / (1 + np.exp(-scored.logits)), candidates.signals @ (scorer.blend.prior.shares * is_popularity)
