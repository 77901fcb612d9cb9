"""Makes the list ranker's example of an impression, and learns from it when a click comes."""

import numpy as np

from freshrec.core.events import Event
from freshrec.core.request_ids import ORDERED, read_request
from freshrec.engine.journal import Journal
from freshrec.online_models.catalogue.list_fields import ListFields
from freshrec.online_models.linear.label_join import ListExamples
from freshrec.online_models.shared import SharedModels
from freshrec.ranking.listwise.inputs import gather_inputs
from freshrec.ranking.listwise.ranker import ListRanker, ShownInputs, encode_shown, family_terms
from freshrec.ranking.scoring import Scored

_RANKER_POSITION = 0  # the family of the ranker's features of the shown position


class ListTrainer:
    def __init__(self, models: SharedModels, journal: Journal) -> None:
        self._models, self._journal, self._ranker = models, journal, ListRanker(models)

    def example(self, event: Event, scored: Scored) -> bytes:
        """Returns a packed `ShownInputs`, or nothing for a list that freshrec made with no use of the list ranker.

        A request id that names the items shows that freshrec ordered them. Any other list was shown as given.
        """
        keys, matrix = scored.keys, scored.ranker_features
        if len(keys) < 2 or matrix is None:
            return b""
        given: np.ndarray | None = np.arange(len(keys))
        records, shown_by_us = read_request(event.request) if event.request else None, False
        if records is not None and int(keys[0]) & 0xFFFF_FFFF in records["key"]:
            if records.dtype == ORDERED:
                places = dict(records.tolist())
                given = np.array([places.get(key, len(places)) for key in keys.astype(np.uint32).tolist()])
                shown_by_us = bool((given[1:] < given[:-1]).any())
            elif event.item_fields:
                given, shown_by_us = None, True
            else:
                return b""
        logits = scored.logits - family_terms(matrix, self._models.learners["ranker"], _RANKER_POSITION)
        fields = scored.list_fields or ListFields(self._models.fields, scored.candidates.slots, [{}] * len(keys))
        inputs = gather_inputs(scored, logits, fields, given, event.scenario)
        return encode_shown(ShownInputs(inputs, shown_by_us))

    def click(self, row: ListExamples | None, item: int, names_list: bool) -> None:
        """Call it once the join has labelled the item.

        Feedback that names no list is a choice from it only if it is the first. Later feedback is the user's browsing.
        """
        if row and row.list_inputs and (names_list or sum(row.labels) == 1):
            self.learn(row.list_inputs, row.items.index(item), row.labels)

    def learn(self, example: bytes, clicked: int, labels: list[bool]) -> None:
        for key, count in self._ranker.learn(example, clicked, labels).items():
            self._journal.count(*key, by=count)
