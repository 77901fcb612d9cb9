"""Makes the list ranker's examples of impressions, and learns from each when a click comes."""

from collections.abc import Sequence

import numpy as np

from freshrec.core.events import Event
from freshrec.core.request_ids import ORDERED, read_request
from freshrec.engine.journal import Journal
from freshrec.online_models.catalogue.cells import field_code
from freshrec.online_models.catalogue.list_fields import ListFields
from freshrec.online_models.linear.label_join import ListExamples
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.ragged import joined, ragged
from freshrec.ranking.examples import ScoredLists
from freshrec.ranking.listwise.inputs import ListSources, context_labels, gather_inputs
from freshrec.ranking.listwise.ranker import ListClick, ListRanker, family_terms
from freshrec.recall.request_batch import RequestBatch

WAITING_ITEMS = 4096  # in the lists that are learned from in one call
_RANKER_POSITION = 0  # the family of the ranker's features of the shown position


class ListTrainer:
    def __init__(self, models: SharedModels, journal: Journal) -> None:
        self._models, self._journal, self._ranker = models, journal, ListRanker(models)
        self._clicks: list[ListClick] = []
        self._items = 0  # in their lists

    def examples(
        self, batch: RequestBatch, scored: ScoredLists, shown_before: Sequence[bytes], list_fields: ListFields | None
    ) -> list[bytes]:
        """Returns each list's packed inputs, or nothing for one that freshrec made with no use of the list ranker.

        A request id that names the items shows that freshrec ordered them. Any other list was shown as given.
        """
        ends, short_keys = scored.ends.tolist(), scored.items.keys.astype(np.uint32).tolist()
        served = [_served(event, short_keys[start]) for event, start in zip(batch.events, ends, strict=False)]
        is_used = [
            ends[number + 1] - ends[number] > 1
            and (records is None or records.dtype == ORDERED or bool(event.item_fields))
            for number, (event, records) in enumerate(zip(batch.events, served, strict=True))
        ]
        if not any(is_used):
            return [b""] * len(batch)
        logits = scored.logits - family_terms(scored.matrix, self._models.learners["ranker"], _RANKER_POSITION)
        labels = ragged([context_labels(event.context or {}, event.scenario) for event in batch.events], np.uint64)
        sources = self._sources(batch, scored, shown_before, list_fields)
        inputs = gather_inputs(scored.items, scored.ends, logits, labels, sources)
        for number, records in enumerate(served):
            if records is not None and is_used[number]:
                own, span = inputs.lists[number], slice(ends[number], ends[number + 1])
                own["ordered"], own["shown_by_us"] = records.dtype == ORDERED, True
                if own["ordered"]:
                    places = dict(records.tolist())
                    inputs.items["given"][span] = given = [places.get(key, len(places)) for key in short_keys[span]]
                    own["shown_by_us"] = given != sorted(given)
        return [packed if is_kept else b"" for packed, is_kept in zip(inputs.packed(), is_used, strict=True)]

    def click(self, row: ListExamples, place: int, names_list: bool) -> None:
        """Call it once the join has labelled the item.

        Feedback that names no list is a choice from it only if it is the first. Later feedback is the user's browsing.
        """
        if row.list_inputs and (names_list or sum(row.labels) == 1):
            self._clicks.append(ListClick(row.list_inputs, place, row.labels.copy()))
            self._items += len(row.labels)
            if self._items >= WAITING_ITEMS:
                self.train()

    def train(self) -> None:
        """Learns from the clicks so far."""
        clicks, self._clicks, self._items = self._clicks, [], 0
        for key, count in self._ranker.learn(clicks).items() if clicks else ():
            self._journal.count(*key, by=count)

    def _sources(
        self, batch: RequestBatch, scored: ScoredLists, shown_before: Sequence[bytes], list_fields: ListFields | None
    ) -> ListSources:
        models, slots = self._models, scored.items.candidates.slots
        fields, rows = (list_fields.arrays, list_fields.rows) if list_fields else (models.fields.cells.arrays, slots)
        given = ragged(
            [_given_fields(event.item_fields) if event.item_fields else () for event in batch.events], np.int64
        )
        return ListSources(batch.histories, models.kinds.weight, joined(shown_before, np.uint64), fields, rows, given)


def _served(event: Event, first_item: int) -> np.ndarray | None:
    """The records of an impression's request id, if freshrec made its list."""
    records = read_request(event.request) if event.request else None
    return records if records is not None and first_item in records["key"].tolist() else None


def _given_fields(item_fields: dict[str, dict[str, object]]) -> list[int]:
    return sorted({field_code(name) for fields in item_fields.values() for name in fields})
