"""The candidates of a search: the items that match by their words, by the query tower, or by their meaning."""

from typing import NamedTuple

import numpy as np

from freshrec.online_models.shared import SharedModels
from freshrec.recall.candidates import Candidates
from freshrec.recall.channels.embedding import Embedding
from freshrec.recall.channels.text import Text
from freshrec.recall.request import RequestContext
from freshrec.recall.retriever import Retriever
from freshrec.recall.word_matches import tie_break, word_matches

SOURCES = ("words", "query tower", "meaning")
_WORDS, _TOWER, _MEANING = range(3)
DEPTH = 200  # the most relevant matches that are ranked for a short list
LEARNED = 0.5  # the relevance of the query tower's best match, so that one stray click cannot beat a title
MEANING = 0.3  # the most that meaning adds, so that an item which has all the words stays ahead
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
        unmatched = np.setdiff1d(pinned, slots) if len(pinned) else pinned
        relevance = np.vstack([self.relevance[best], np.zeros((len(unmatched), len(SOURCES)))])
        slots = np.concatenate([slots, unmatched]).astype(np.int32)
        offers = (relevance > 0) @ [recall.bit_of(label) for label in ("words", Embedding.name, Text.name)]
        offers |= np.isin(slots, pinned) * recall.bit_of("pinned")
        return recall.describe(request, slots)._replace(offers=offers.astype(np.int32)), relevance


def find_matches(models: SharedModels, recall: Retriever, request: RequestContext, depth: int) -> Matches:
    """Returns at least the `depth` best matches of the request's text. Call it once the channels have gathered."""
    found: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    if isinstance(towers := recall.channels.get(Embedding.name), Embedding):
        slots, learned = towers.matches(request)
        found[_TOWER] = slots, LEARNED * learned
    if isinstance(text := recall.channels.get(Text.name), Text):
        found[_MEANING] = text.matches(request)
    others = np.concatenate([np.zeros(0, np.int32), *(slots for slots, _ in found.values())])
    found[_WORDS] = word_matches(models, request.eligibility, request.text or "", max(depth, DEPTH), others)
    slots, places = np.unique(np.concatenate([slots for slots, _ in found.values()]), return_inverse=True)
    relevance = np.zeros((len(slots), len(SOURCES)))
    sources = np.repeat(list(found), [len(each) for each, _ in found.values()])
    relevance[places, sources] = np.concatenate([each for _, each in found.values()])
    allowed = request.eligibility.allows(slots)
    slots, relevance = slots[allowed], relevance.compress(allowed, axis=0)
    if _MEANING in found:  # it fills a part of what the words leave
        relevance[:, _MEANING] *= MEANING * (1 - relevance[:, _WORDS])
    return Matches(slots, relevance, relevance @ np.ones(len(SOURCES)) + tie_break(models, slots))


def search_scores(relevance: np.ndarray, logits: np.ndarray, strength: float) -> np.ndarray:
    """The best-ranked item keeps its relevance, and any other loses at most the share `strength` of it."""
    return relevance.sum(1) * (1 + strength * np.expm1((logits - logits.max(initial=-np.inf)) / _SOFTNESS))
