"""Makes the training examples of a window, before the shared models take any of its events."""

from collections.abc import Callable
from itertools import chain, compress, pairwise

import numpy as np

from freshrec.core.keys import key_of
from freshrec.engine.feedback import FeedbackRun
from freshrec.engine.impressions import Impression
from freshrec.engine.list_examples import ListTrainer
from freshrec.engine.public import impression_weight
from freshrec.engine.user_cache import Users
from freshrec.online_models.catalogue.list_fields import ListFields
from freshrec.online_models.changes import SHOWN_LIST, ShownLists
from freshrec.online_models.counts.click_rates import packed_buckets
from freshrec.online_models.linear.label_join import LabelJoin, ListExamples
from freshrec.online_models.structures.ragged import Ragged, ends_of, joined, sizes_of, split
from freshrec.online_models.users.history import UserHistories
from freshrec.online_models.users.impressions import mark_of
from freshrec.online_models.users.profile import Profile
from freshrec.ranking.examples import ScoredLists, learn_blend, saved_features, score_lists
from freshrec.ranking.features import part_of
from freshrec.ranking.scoring import Scorer
from freshrec.ranking.user_features import ITEM_FEATURES
from freshrec.recall.exposure_records import Exposures, ShownItems, record_lists
from freshrec.recall.request_batch import RequestBatch

BLEND_BATCH = 64  # examples, each of which has hundreds of candidates


class ExampleMaker:
    def __init__(
        self, scorer: Scorer, users: Users, join: LabelJoin, list_trainer: ListTrainer, pause: Callable[[], None]
    ) -> None:
        self._scorer, self._models, self._users = scorer, scorer.models, users
        self._join, self._list_trainer, self._pause = join, list_trainer, pause
        self._shown_tags = Profile((0.0,))
        self._saved_bytes = 4 * len(scorer.recall.signals) + ITEM_FEATURES.itemsize

    def learn_blend(self, run: FeedbackRun, rows: list[int]) -> None:
        """Recall cannot offer an item that the catalogue lacks, so a click on one teaches nothing."""
        slots = self._models.catalogue.slots.find(run.rows["item"][rows])
        rows, slots = list(compress(rows, slots.tolist())), slots[slots.nonzero()]
        for start in range(0, len(rows), BLEND_BATCH):
            with self._open_rows(run, rows[start : start + BLEND_BATCH]) as batch:
                learn_blend(self._scorer, batch, slots[start : start + BLEND_BATCH])

    def save_early(self, run: FeedbackRun, rows: list[int]) -> None:
        """Saves the features of clicks that precede their impressions."""
        with self._open_rows(run, rows) as batch:
            saved = saved_features(self._scorer, batch, self._models.catalogue.slots.find(run.rows["item"][rows]))
        for row, features in zip(rows, saved, strict=True):
            event, (user, item, *_) = run.events[row], run.plain_rows[row]
            self._join.note_early((user, key_of(event.request or ""), item), event.time or 0.0, features)

    def record(self, run: FeedbackRun, lists: list[Impression]) -> None:
        """Fills in the impressions, and adds them to their users' exposure."""
        keys = joined([each.keys for each in lists], np.uint64)
        positions = np.fromiter(chain.from_iterable([each.positions for each in lists]), np.int64, len(keys.values))
        shown = ShownItems(keys.values, self._models.catalogue.slots.find(keys.values), positions, keys.ends)
        moments = [(each.event.user or "", each.row, each.event.time or 0.0, mark_of(each.shown.key)) for each in lists]
        histories, is_clicked = run.histories_before_lists(moments, keys)
        _note_clicks(lists, keys, is_clicked)
        records = {each.user: each.notes.exposure for each in lists}
        views, exposures, records = record_lists(self._models, records, histories, shown, self._shown_tags)
        self._pause()
        self._make_examples(lists, histories, shown, exposures)

        if any(each.event.public_arrival is not None for each in lists):
            for each, (start, stop) in zip(lists, histories.spans.tolist(), strict=True):
                each.weight = impression_weight(each.event, histories.entries[start:stop], each.notes)
            views["weight"] = np.repeat([each.weight for each in lists], sizes_of(keys.ends))
        buckets, packed, size = packed_buckets(views), views.tobytes(), views.itemsize
        for each, (start, stop) in zip(lists, pairwise(keys.ends.tolist()), strict=True):
            each.buckets, each.views = buckets[start:stop], packed[start * size : stop * size]
            each.notes.exposure = records[each.user]

    def _open_rows(self, run: FeedbackRun, rows: list[int]) -> RequestBatch:
        events, notes = [run.events[row] for row in rows], self._users.notes
        fields = [notes[event.user].fields if event.user in notes else {} for event in events]
        return self._scorer.recall.open_batch(run.histories_before(rows), events, fields, self._pause)

    def _make_examples(
        self, lists: list[Impression], histories: UserHistories, shown: ShownItems, exposures: Exposures
    ) -> None:
        numbers, saved = self._with_saved_features(lists)
        if not numbers:
            return
        if len(numbers) < len(lists):
            sizes, is_chosen = sizes_of(shown.ends), np.zeros(len(lists), np.bool_)
            is_chosen[numbers] = True
            places = is_chosen.repeat(sizes).nonzero()[0]
            shown = ShownItems(
                shown.keys[places], shown.slots[places], shown.positions[places], ends_of(sizes[numbers].tolist())
            )
            lists, histories, exposures = [lists[n] for n in numbers], histories.only(numbers), exposures.only(numbers)
        events, list_fields = [each.event for each in lists], None
        if any(event.item_fields for event in events):
            given = [(each.event.item_fields or {}).get(item, {}) for each in lists for item in each.items]
            list_fields = ListFields(self._models.fields, shown.slots, given)
        self._join.advance(lists[0].now)
        self._join.train()
        user_fields = [each.notes.fields for each in lists]
        with self._scorer.recall.open_batch(histories, events, user_fields, self._pause) as batch:
            scored = score_lists(self._scorer, batch, shown, exposures, list_fields, saved)
            self._pause()
            shown_before = [each.shown_before or b"" for each in lists]
            self._pack(lists, batch, scored, self._list_trainer.examples(batch, scored, shown_before, list_fields))

    def _with_saved_features(self, lists: list[Impression]) -> tuple[list[int], dict[int, bytes]]:
        """Returns which lists make examples, and by place among their items the features that early clicks saved.

        Where those are lost, all that is known of an item already includes its label.
        """
        numbers, saved, start = list[int](), dict[int, bytes](), 0
        for number, each in enumerate(lists):
            if each.shown_before is None:
                continue
            if each.clicked:
                shown = {
                    start + place: (each.user, each.shown.key, key_of(each.items[place])) for place in each.clicked
                }
                own = {place: self._join.take_early(item) or b"" for place, item in shown.items()}
                if any(len(features) != self._saved_bytes for features in own.values()):
                    continue
                saved |= own
            numbers.append(number)
            start += len(each.items)
        return numbers, saved

    def _pack(
        self, lists: list[Impression], batch: RequestBatch, scored: ScoredLists, list_inputs: list[bytes]
    ) -> None:
        (features, feature_ends, offsets), ends, keys = scored.matrix.examples, scored.ends, scored.items.keys
        features_of, offsets_of = split(features, feature_ends[ends]), split(offsets, ends)
        sizes_of_examples, items, deep = split(sizes_of(feature_ends), ends), keys.tolist(), self._scorer.deep
        for number, (each, (start, stop)) in enumerate(zip(lists, pairwise(ends.tolist()), strict=True)):
            labels, labelled = [False] * (stop - start), None
            for place in each.clicked:
                labels[place] = True
            if deep:
                key, matrix = (
                    key_of(str((each.user, each.shown.key, items[start]))),
                    part_of(scored.matrix, start, stop),
                )
                request = each.user, each.event.time or 0.0, batch.liked(number)
                labelled = deep.labelled(key, request, keys[start:stop], matrix, scored.logits[start:stop])
                self._pause()
            each.examples = ListExamples(
                each.user,
                each.shown.key,
                items[start:stop],
                each.event.time or 0.0,
                features_of[number],
                sizes_of_examples[number],
                offsets_of[number],
                labels,
                scored.channels[start:stop],
                labelled,
                list_inputs[number],
            )


def change_of(lists: list[Impression]) -> ShownLists:
    """Of impressions that have been recorded."""
    items, rows, clicked = list[str](), [], list[int]()
    for each in lists:
        is_trusted = each.event.public_arrival is None
        rows.append((each.user, each.time, len(each.items), not is_trusted, is_trusted))
        if each.clicked:
            clicked += [len(items) + place for place in each.clicked]
        items += each.items
    return ShownLists(items, np.array(rows, SHOWN_LIST).tobytes(), clicked, b"".join([each.views for each in lists]))


def _note_clicks(lists: list[Impression], keys: Ragged, is_clicked: np.ndarray) -> None:
    for number in set((keys.ends.searchsorted(is_clicked.nonzero()[0], "right") - 1).tolist()):
        lists[number].clicked = is_clicked[keys.ends[number] : keys.ends[number + 1]].nonzero()[0].tolist()
