"""The recall and scoring steps of `together`.

A list is filled from three sources, each wholly below the one before: the baskets of the query's items, the baskets
of the items most like them, and trending items.
"""

import numpy as np

from freshrec.core.errors import InputError, unknown
from freshrec.core.queries import Explanation
from freshrec.online_models.structures.decayed_rows import DecayedRows
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.together import confidences, together_scores
from freshrec.serving.lists.context import ListContext, Recalled, Scores
from freshrec.serving.lists.explanations import EXPLAINED_ITEMS
from freshrec.serving.rules.reserved_slots import ReservedSlots

SIMILAR_ITEMS = 10  # whose baskets stand in


class Together:
    """Makes one list. The request must start from the query's items."""

    def __init__(self, context: ListContext, reserved: ReservedSlots) -> None:
        self._context, self._reserved, self._models = context, reserved, context.scorer.models
        self._counts = _counts_of(context)
        # By the label of each source that has been used: its items, and the slots and scores that they give.
        self._sources: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        self._add_source("together", np.setdiff1d(context.request.history.slots, [NOBODY]))
        self._is_first = True

    def recall(self, depth: int) -> Recalled:
        """A second call means that rules have left the list short, so it uses every source."""
        request, recall = self._context.request, self._context.scorer.recall
        wanted, self._is_first = self._context.n if self._is_first else np.inf, False
        recall.pin(request, self._reserved.pinned_slots)
        self._offer("together", depth)
        if len((candidates := recall.offer(request, [], depth)).slots) < wanted:
            self._add_source("together_with_similar", self._similar_items())
            self._offer("together_with_similar", depth)
            if len((candidates := recall.offer(request, [], depth)).slots) < wanted:
                candidates = recall.offer(request, [recall.fallback], depth)
        return Recalled(candidates, self._models.catalogue.slots.arrays.key[candidates.slots])

    def score(self, context: ListContext, recalled: Recalled) -> Scores:
        slots, signals = recalled.candidates.slots, recalled.candidates.signals
        by_source = {label: _values_at(slots, known, scores) for label, (_, known, scores) in self._sources.items()}
        by_source["trending"] = signals @ context.scorer.recall.likeness + 1e-12
        values, labels = np.zeros(len(slots)), np.empty(len(slots), object)
        for label, scores in by_source.items():
            if (own := (values == 0) & (scores > 0)).any():
                ceiling = 0.5 * values[values > 0].min(initial=2)
                values[own], labels[own] = scores[own] * min(1, ceiling / scores[own].max()), label
        return Scores(values.copy(), lambda index: self._explain(slots[index], labels[index], float(values[index])))

    def _add_source(self, label: str, items: np.ndarray) -> None:
        self._sources[label] = items, *together_scores(self._counts, items, self._models.latest)

    def _offer(self, label: str, depth: int) -> None:
        request, (_, slots, scores) = self._context.request, self._sources[label]
        ranked = slots[np.argsort(-scores, kind="stable")]
        if label != "together":
            ranked = ranked[~np.isin(ranked, self._sources["together"][1])]
        best = ranked[request.eligibility.allows(ranked)][:depth]
        request.candidate_set.offer(best, request.eligibility.arrays, self._context.scorer.recall.bit_of(label))

    def _similar_items(self) -> np.ndarray:
        """The items most like the query's, whatever its filter: a filter on cases must not hide other phones."""
        recall, request = self._context.scorer.recall, self._context.request
        if self._counts is None or not len(request.liked):
            return np.zeros(0, np.int32)
        with recall.open(request.user_state, request.now, {}) as unfiltered:
            unfiltered.kind, unfiltered.ordered = "similar", False
            # What is bought with the items co-occurs with them too, but is not like them.
            unfiltered.eligibility.bar(np.append(unfiltered.history.slots, self._sources["together"][1]))
            recall.gather(unfiltered)
            channels = [channel for channel in recall.defaults if channel not in (recall.fallback, recall.fresh)]
            candidates = recall.offer(unfiltered, channels, 5 * SIMILAR_ITEMS)
        ranked = candidates.slots[np.argsort(-(candidates.signals @ recall.likeness), kind="stable")]
        return ranked[self._counts.arrays.heads["together"][ranked] > 0][:SIMILAR_ITEMS]

    def _explain(self, slot: int, label: str, score: float) -> Explanation:
        shares = {}
        if self._counts is not None and label in self._sources:
            for source in self._sources[label][0].tolist():
                partners, values = confidences(self._counts, source, self._models.latest)
                shares[self._models.catalogue.names[source]] = values[partners == slot].sum()
        strongest = sorted(shares, key=lambda item: -shares[item])[:EXPLAINED_ITEMS]
        return Explanation([item for item in strongest if shares[item] > 0], {label: score})


def _counts_of(context: ListContext) -> DecayedRows | None:
    """A type whose baskets are not counted is answered from ItemCF's co-occurrence over all feedback."""
    models, kind = context.scorer.models, context.query.feedback
    if kind not in models.kinds.code:
        raise InputError(f"feedback: {unknown('feedback type', kind, models.kinds.code)}")
    if kind in context.scorer.settings.basket_types:
        return models.baskets.by_kind.get(models.kinds.code[kind])
    return models.cooccurrence


def _values_at(slots: np.ndarray, known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`known` is in rising order. A slot that is not in it gets zero."""
    places = known.searchsorted(slots)
    return np.append(values, 0.0)[places] * (np.append(known, NOBODY)[places] == slots)
