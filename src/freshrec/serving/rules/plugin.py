"""The adapter that runs users' plug-in rules (see `core.plugins`) on the best candidates."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from freshrec.core.plugins import Rule
from freshrec.core.queries import Entry
from freshrec.online_models.shared import SharedModels
from freshrec.recall.plugin_calls import checked_score, guarded, public_request
from freshrec.recall.request import RequestContext


def rerank(
    rules: Sequence[Rule],
    models: SharedModels,
    request: RequestContext,
    scores: dict[int, float],
    entry_of: Callable[[int, float], Entry],
) -> dict[int, float] | None:
    """Passes scores by candidate index, best first, through each rule. Returns None if every rule fails.

    Each rule gets new entries, so one that fails half-way leaves no trace.
    """
    reranked = None
    for rule in rules:
        entries = [entry_of(index, score) for index, score in scores.items()]
        indexes = {entry.item: index for entry, index in zip(entries, scores, strict=True)}
        with guarded(rule.name):
            scores = reranked = _checked(rule.rerank(public_request(models, request), entries), indexes)
    return reranked


def _checked(entries: Iterable[object], indexes: dict[str, int]) -> dict[int, float]:
    scores: dict[int, float] = {}
    for entry in islice(entries, len(indexes) + 1):
        if not isinstance(entry, Entry):
            raise TypeError(f"rerank must return entries, but returned {type(entry).__name__}")
        if entry.item not in indexes or indexes[entry.item] in scores:
            raise ValueError(f"rerank may not add or repeat an item, but did so with {entry.item!r}")
        scores[indexes[entry.item]] = checked_score(entry.item, entry.score)
    return scores
