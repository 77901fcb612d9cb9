"""Items whose text means much the same, by the vectors of a pretrained model (Reimers and Gurevych 2019).

signal(j) = how far the cosine of j with the mean of the user's items is above that of the average item
"""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from freshrec.core.settings import Settings
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.vector_table import VectorTable
from freshrec.recall.batch_candidates import (
    CandidateLists,
)
from freshrec.recall.candidates import Candidates
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.request import RequestContext
from freshrec.recall.request_batch import RequestBatch
from freshrec.recall.text.encoders import TextEncoders
from freshrec.recall.vector_search import VectorSearch

SEARCHED = 200  # the most items that a search finds by meaning
NEAR_BEST = 0.5  # a match has this share of the best one's similarity


class Text(Channel):
    """It offers for `similar`, or when a query names it."""

    name = TextEncoders.name
    by_default = False
    takes_batches = True

    def __init__(self, models: SharedModels, settings: Settings, column: int, bit: int) -> None:
        super().__init__(models, settings, column, bit)
        self._search_of = lru_cache(2)(self._new_search)

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        return [Signal("near in meaning", share=1e-5, likeness=0.3, by_content=True)] if settings.text.model else []

    def offer(self, request: RequestContext, k: int) -> None:
        serving = self.models.text_vectors.serving
        if serving and (query := serving.table.mean(request.liked["slot"])) is not None:
            nearest = self._search_of(serving.table).nearest(query, k, request.eligibility)
            request.candidate_set.offer(nearest, request.eligibility.arrays, self.bit)

    def score(self, request: RequestContext, candidates: Candidates) -> None:
        if serving := self.models.text_vectors.serving:
            candidates.signals[:, self.column] = serving.table.likeness(request.liked["slot"], candidates.slots)

    def describe_each(self, batch: RequestBatch, lists: CandidateLists) -> None:
        if serving := self.models.text_vectors.serving:
            slots, signals, _ = lists.candidates
            for number, (start, stop) in enumerate(pairwise(lists.ends.tolist())):
                if start < stop:
                    liked = batch.liked(number)["slot"]
                    signals[start:stop, self.column] = serving.table.likeness(liked, slots[start:stop])

    def matches(self, request: RequestContext) -> tuple[np.ndarray, np.ndarray]:
        """Returns the eligible slots that mean much the same as the request's text, and a similarity up to 1."""
        encoders: TextEncoders | None = self.models.attachments.get(self.name)
        text = request.text or ""
        found = encoders and any(map(str.isalpha, text)) and encoders.for_search(self.models.text_vectors)
        if not found:
            return np.zeros(0, np.int32), np.zeros(0)
        encoder, table = found[0], found[1].table
        slots = self._search_of(table).nearest(query := encoder.query(text), SEARCHED, request.eligibility)
        similarity = (table.products(table.rows(slots), query) - encoder.unrelated) / (1 - encoder.unrelated)
        kept = similarity > max(self.settings.text.min_similarity, NEAR_BEST * similarity.max(initial=0))
        return slots[kept], similarity[kept].clip(max=1)

    def _new_search(self, table: VectorTable) -> VectorSearch:
        encoders = self.models.attachments.get(self.name)
        return VectorSearch(table, self.settings.embedding, repeatable=not encoders or encoders.repeatable)
