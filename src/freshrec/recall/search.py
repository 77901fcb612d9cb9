"""The candidates of a search: the items whose words match, and those that the query tower has learned to give."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.shared import SharedModels
from freshrec.recall.candidates import Candidates
from freshrec.recall.channels.embedding import Embedding
from freshrec.recall.request import RequestContext
from freshrec.recall.retriever import Retriever

SOURCES = ("words", "query tower")
DEPTH = 200  # the most relevant matches that are ranked for a short list
LEARNED = 0.5  # the relevance of the query tower's best match, so that one stray click cannot beat a title
_SOFTNESS = 3.0  # in log-odds


class Matches(NamedTuple):
    """The eligible items that match a search."""

    slots: np.ndarray
    relevance: np.ndarray  # [item, source]
    merit: np.ndarray

    def candidates(
        self, recall: Retriever, request: RequestContext, depth: int, pinned: np.ndarray
    ) -> tuple[Candidates, np.ndarray]:
        """The best matches and the pinned items, with the signals of every channel, and their relevance."""
        count = min(max(depth, DEPTH), len(self.slots))
        best = np.argpartition(-self.merit, count - 1)[:count]
        best = best[np.argsort(-self.merit[best], kind="stable")]
        slots = self.slots[best]
        unmatched = np.setdiff1d(pinned, slots)
        relevance = np.vstack([self.relevance[best], np.zeros((len(unmatched), len(SOURCES)))])
        slots = np.concatenate([slots, unmatched]).astype(np.int32)
        offers = (relevance > 0) @ [recall.bit_of("words"), recall.bit_of("embedding")]
        offers |= np.isin(slots, pinned) * recall.bit_of("pinned")
        return recall.describe(request, slots)._replace(offers=offers), relevance


def find_matches(models: SharedModels, recall: Retriever, request: RequestContext) -> Matches:
    """Returns the matches of the request's text. Call it once the channels have gathered."""
    found = [models.word_index.match(request.text or "")]
    if isinstance(towers := recall.channels.get(Embedding.name), Embedding):
        slots, learned = towers.matches(request)
        found.append((slots, LEARNED * learned))
    slots, places = np.unique(np.concatenate([slots for slots, _ in found]), return_inverse=True)
    relevance = np.zeros((len(slots), len(SOURCES)))
    sources = np.repeat(np.arange(len(found)), [len(each) for each, _ in found])
    relevance[places, sources] = np.concatenate([each for _, each in found])
    allowed = request.eligibility.allows(slots)
    slots, relevance = slots[allowed], relevance.compress(allowed, axis=0)
    # Equal matches go by their popularity, so that the cut keeps those that are likeliest to rank well.
    popularity = models.popularity.arrays.levels[:, -1][slots].clip(min=0)
    return Matches(slots, relevance, relevance[:, 0] + relevance[:, 1] + 1e-12 * popularity)


def search_scores(relevance: np.ndarray, logits: np.ndarray, strength: float) -> np.ndarray:
    """The best-ranked item keeps its relevance, and any other loses at most the share `strength` of it."""
    return relevance.sum(1) * (1 + strength * np.expm1((logits - logits.max(initial=-np.inf)) / _SOFTNESS))
