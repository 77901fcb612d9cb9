"""Why an item is in a list."""

import math

import numpy as np

from freshrec.core.queries import Explanation
from freshrec.online_models.shared import SharedModels
from freshrec.recall.channels.itemcf import ItemCF, similarities
from freshrec.recall.channels.tags import Tags
from freshrec.recall.request import RequestContext

EXPLAINED_ITEMS, EXPLAINED_TERMS = 3, 5
NEGLIGIBLE = 0.01  # of all that raised the score: a channel that added less gives no reason


def explain(models: SharedModels, request: RequestContext, slot: int, terms: dict[str, float]) -> Explanation:
    """What ItemCF and the tags added to the score is split among the history items that it came from."""
    sources = np.array(request.liked["slot"])
    least = NEGLIGIBLE * sum(term for term in terms.values() if term > 0)
    parts = np.zeros(len(sources))
    for channel, links in ((ItemCF, _cooccurrences), (Tags, _shared_tags)):
        added = sum(terms.get(signal.name, 0.0) for signal in channel.signals(models.definitions.settings))
        if added > least and (strengths := links(models, sources, slot) * request.liked["weight"]).any():
            parts += added * strengths / strengths.sum()
    strongest = np.argsort(-parts, kind="stable")[:EXPLAINED_ITEMS]
    because = [models.catalogue.names[sources[index]] for index in strongest if parts[index] > 0]
    largest = sorted(terms.items(), key=lambda term: -abs(term[1]))[:EXPLAINED_TERMS]
    return Explanation(because, {name: value for name, value in largest if value})


def _cooccurrences(models: SharedModels, sources: np.ndarray, slot: int) -> np.ndarray:
    return similarities(models, sources, np.array([slot]))[:, 0]


def _shared_tags(models: SharedModels, sources: np.ndarray, slot: int) -> np.ndarray:
    """The tags that each source shares with the item, weighted by their rarity."""
    fields, items = models.fields, len(models.catalogue)
    rarity = {tag: math.log2(1 + items / fields.tag_sizes[tag]) for tag in fields.tags_of(slot)}
    return np.array([sum(rarity.get(tag, 0.0) for tag in fields.tags_of(source)) for source in sources.tolist()])
