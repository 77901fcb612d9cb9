"""Records impressions, joins them with the feedback that they drew, and makes the ranker's training examples."""

from bisect import insort
from collections import Counter

import numpy as np
from msgspec.structs import replace

from freshrec.core.events import Event
from freshrec.core.keys import key_of, keys_of
from freshrec.core.settings import Settings
from freshrec.engine.activity import ActivityCounter
from freshrec.engine.feedback import FeedbackRun
from freshrec.engine.journal import Journal
from freshrec.engine.list_examples import ListTrainer
from freshrec.engine.public import impression_weight
from freshrec.engine.sampling import is_sampled, sampled_share
from freshrec.engine.user_cache import Users
from freshrec.engine.users import Notes, ShownList
from freshrec.engine.variants import Variants
from freshrec.online_models.catalogue.list_fields import ListFields
from freshrec.online_models.changes import Clicked, LabelledList, Searched, Shown
from freshrec.online_models.counts.click_rates import packed_buckets
from freshrec.online_models.linear.label_join import LabelJoin
from freshrec.online_models.linear.labelled_lists import erased, outcomes_of
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.users.impressions import mark_of
from freshrec.online_models.users.profile import Profile
from freshrec.ranking.scoring import Scorer
from freshrec.recall.exposure import exposure_of, record_list
from freshrec.recall.request import RequestContext

KEPT_LISTS, KEPT_ITEMS = 64, 256  # of a user's latest impressions; the newest list is always kept whole
SAMPLE_FLOOR = 1 / 16


class Impressions:
    def __init__(
        self,
        settings: Settings,
        models: SharedModels,
        scorer: Scorer,
        users: Users,
        journal: Journal,
        activity: ActivityCounter,
    ) -> None:
        self._settings, self._models, self._scorer = settings, models, scorer
        self._users, self._journal, self._activity = users, journal, activity
        self._known_variants = settings, Variants(settings, journal)
        self._list_trainer = ListTrainer(models, journal)
        self.join = LabelJoin(models.learners["ranker"], settings.ranker.wait)
        self.searches: list[Searched] = []  # clicks that a query drew
        self.clicks: dict[int, Clicked] = {}  # by row, until the row's feedback is applied
        self._shown_tags = Profile((0.0,))

    @property
    def _variants(self) -> Variants:
        """Counts by the experiments that are in force now."""
        if self._known_variants[0] is not (settings := self._models.definitions.settings):
            self._known_variants = settings, Variants(settings, self._journal)
        return self._known_variants[1]

    @property
    def _sampled_share(self) -> float:
        return sampled_share(self._models.counters["lists",], self._settings.ranker.budget, SAMPLE_FLOOR)

    def show(self, event: Event, history: np.ndarray, time: float, now: float, horizon: float) -> bool:
        """Records an impression, given the history before it. Returns False if its request showed all items already."""
        notes, user, lists = self._users.edit_notes(event.owner), key_of(event.owner), self._models.counters["lists",]
        list_key = key_of(event.request or f"{event.time} {lists}")
        happened = event.time or 0.0
        if notes.lists and notes.lists[-1].time > horizon:  # a wrong clock dated these
            notes.lists = [replace(each, time=min(each.time, happened)) for each in notes.lists]
        early = history["mark"] == mark_of(list_key)
        is_learned = is_sampled(lists, self._settings.ranker.budget, SAMPLE_FLOOR, self._settings.seed)
        shown = ShownList(list_key, b"", variant := self._variants.enrol(event, user, notes), event.query, happened)
        shown.scenario = self._activity.scenario_of(event, happened)
        distinct = list(dict.fromkeys(event.named_items))
        shown, items, keys = _remember(notes, shown, distinct, self._settings.limits.impressions)
        if not items:
            return False

        clicked = np.isin(keys, history["item"][early]) if np.count_nonzero(early) else np.zeros(len(keys), np.bool_)
        places, shown.weight = _positions(event, items), impression_weight(event, history, notes)
        clicks = clicked.nonzero()[0].tolist()
        if (is_learned or clicks) and len(history):
            history = history[~early & (history["time"] <= happened)]
        if is_learned:
            with self._scorer.open_example(notes.user_state(user, history), event) as request:
                self._make_examples(event, request, list_key, keys, places, clicked, now)
                views, notes.exposure = record_list(self._models, request.exposure, keys, places, happened)
        else:
            exposure = exposure_of(self._models, notes.exposure, history, happened, self._shown_tags)
            views, notes.exposure = record_list(self._models, exposure, keys, places, happened)
        views["weight"] = shown.weight
        shown.buckets = (shown.buckets + (buckets := packed_buckets(views)))[-(len(shown.items) // 8) :]
        self._journal.count("lists")
        self._journal.apply(Shown(user, items, time, clicks, event.public_arrival is not None, views.tobytes()))
        for place in clicks:
            self._journal.apply(Clicked(int(keys[place]), buckets[place], shown.weight))
        self._count(variant, user, "shown", len(items))
        self._count(variant, user, "picked", len(clicks))
        self._activity.add(happened, "impressions", len(items), shown.scenario)
        if clicks:
            self._activity.add(happened, "clicks", len(clicks), shown.scenario)
            self._activity.add(happened, "matched_later", len(clicks))
        return True

    def rows_to_join(self, run: FeedbackRun, start: int, stop: int) -> list[int]:
        notes = self._users.notes
        return [
            row
            for row, event in enumerate(run.events[start:stop], start)
            if event.request or event.query or (notes and event.user in notes and notes[event.user or ""].lists)
        ]

    def note_early(self, run: FeedbackRun, row: int) -> None:
        """Saves the features of a click that precedes its impression. Call it before the models learn the row."""
        event, user_state, keys = run.events[row], run.user_state_before(row), run.rows["item"][row : row + 1].copy()
        with self._scorer.open_example(user_state, event) as request:
            candidates, item_features = self._scorer.describe(request, keys)
        shown = user_state.key, key_of(event.request or ""), int(keys[0])
        self.join.note_early(shown, event.time or 0.0, candidates.signals[0].tobytes() + item_features[:1].tobytes())

    def join_row(self, run: FeedbackRun, row: int, now: float) -> bool:
        """Returns whether the row is early: it names a list that is yet to come, on a site that sends impressions."""
        event, (user, item, _, weight, kind, *_) = run.events[row], run.rows[row].item()
        notes = self._users.notes.get(event.owner) or Notes()
        asked = key_of(event.request) if event.request else None
        found = _find_list(notes, asked, item)
        if found:
            run.attribution.shown_at[row] = found.time
            examples = self.join.list_of((user, found.key, item))
            main = examples.channels[examples.items.index(item)] if examples else None
            self._activity.count_attributed(event, run.attribution.values.item(row), found, main, self._sampled_share)
        elif asked is not None:
            self._activity.add(event.time or 0.0, "unmatched")
        if self._variants.count_feedback(event, run.attribution.values.item(row), user, notes, found):
            self._users.edit_notes(event.owner)
        if weight > 0 and (query := event.query or (found and found.query)):
            self.searches.append(Searched(user, query, item))
        if self._models.kinds.weight[kind] <= 0 or not (event.request or notes.lists):
            return False
        self._journal.count("join", "joined" if found else "missed")
        if (list_key := found.key if found else asked) is None:
            return False
        if run.mark(row, mark_of(list_key)) and found:
            run.rows[row]["joined"] = True
            back = (len(found.items) - found.items.rindex(item.to_bytes(8, "little"))) // 8
            if back <= len(found.buckets):  # a list of format 1 has none
                self.clicks[row] = Clicked(item, found.buckets[-back], found.weight)
            self._count(found.variant, user, "picked", 1)
            self._activity.add(found.time, "clicks", 1, found.scenario)
            self._activity.add(found.time, "clicks_without_request", asked is None)
            self.join.advance(now)
            if channel := self.join.click((user, list_key, item)):
                self._journal.count("channel", channel, "picked")
                self._activity.add_channels(found.time, "clicks", {channel: 1}, self._sampled_share)
                self._list_trainer.click(self.join.list_of((user, list_key, item)), item, asked is not None)
        return not found and self._models.counters["lists",] > 0

    def report_clicks(self, start: int, stop: int) -> None:
        """Counts these rows in the click rates. Call it once their feedback has been applied."""
        for row in [row for row in self.clicks if start <= row < stop]:
            self._journal.apply(self.clicks.pop(row))

    def report_searches(self) -> None:
        """Applies the clicks that searches drew. Call it once their feedback has been applied."""
        for searched in self.searches:
            self._journal.apply(searched)
        self.searches = []

    def report(self, now: float) -> None:
        self.join.advance(now)
        self._journal.report("ranker", self.join.predictions, self.join.labels)
        self.join.predictions, self.join.labels = [], []
        labelled_lists, self.join.labelled_lists = self.join.labelled_lists, []
        if labelled_lists and (deep := self._scorer.deep):
            # Examples are large, so they enter the stream only if their trainer is another process.
            apply = self._models.apply if deep.trained_here else self._journal.apply
            deleted = self._models.deleted_users
            for labelled in labelled_lists:
                if isinstance(labelled, LabelledList) and labelled.time <= deleted.get(labelled.user, -np.inf):
                    labelled = erased(labelled)
                apply(labelled)
            self._journal.report(deep.name, *outcomes_of(labelled_lists))

    def _make_examples(
        self,
        event: Event,
        request: RequestContext,
        list_key: int,
        keys: np.ndarray,
        places: np.ndarray,
        clicked: np.ndarray,
        now: float,
    ) -> None:
        shown = [(request.user_state.key, list_key, key) for key in keys.tolist()]
        candidates, item_features = self._scorer.describe(request, keys)
        for place in clicked.nonzero()[0]:
            known, signals = self.join.take_early(shown[place]), candidates.signals[place]
            if known is None or len(known) != signals.nbytes + item_features.itemsize:
                return  # all that is known of this item already includes its label
            signals[:] = np.frombuffer(known, signals.dtype, len(signals))
            item_features[place] = np.frombuffer(known, item_features.dtype, 1, signals.nbytes)[0]
        self.join.advance(now)
        scored = self._scorer.blended(request, candidates, keys, item_features)
        if event.item_fields:
            given = {key_of(item): fields for item, fields in event.item_fields.items()}
            own = [given.get(item, {}) for _, _, item in shown]
            scored.list_fields = ListFields(self._models.fields, candidates.slots, own)
        matrix, channels = self._scorer.rank_wide(scored, places), self._scorer.main_channels(scored)
        by_channel, time, share = Counter(channels), event.time or 0.0, self._sampled_share
        self._activity.add_channels(time, "impressions", by_channel, share)
        for channel, count in by_channel.items():
            self._journal.count("channel", channel, "shown", by=count)
        list_inputs = self._list_trainer.example(event, scored)
        for place in clicked.nonzero()[0]:
            self._journal.count("channel", channels[place], "picked")
            self._activity.add_channels(time, "clicks", {channels[place]: 1}, share)
            if list_inputs:
                self._list_trainer.learn(list_inputs, int(place), clicked.tolist())
        deep = self._scorer.deep
        labelled = deep.labelled(key_of(str(shown[0])), request, keys, matrix, scored.logits) if deep else None
        self.join.show(shown, matrix.examples, clicked, channels, event.time or 0.0, now, labelled, list_inputs)

    def _count(self, variant: str | None, user: int, what: str, count: int) -> None:
        self._journal.count(what, by=count)
        self._variants.count(variant, user, what, count)


def _positions(event: Event, items: list[str]) -> np.ndarray:
    """Where each of these items first stands in the event's list."""
    first = event.position or 0
    if len(items) == len(event.named_items):
        return np.arange(first, first + len(items))
    places = {item: place for place, item in reversed(list(enumerate(event.named_items, first)))}
    return np.array([places[item] for item in items])


def _remember(
    notes: Notes, shown: ShownList, items: list[str], archived: int
) -> tuple[ShownList, list[str], np.ndarray]:
    """Adds items to the user's latest lists. Returns the list, the items that are new to it, and their keys."""
    keys = keys_of(items)
    for place, earlier in enumerate(notes.lists):
        if earlier.key == shown.key:
            new = ~np.isin(keys, np.frombuffer(earlier.items, np.uint64))
            items, keys = [item for item, is_new in zip(items, new, strict=True) if is_new], keys[new]
            shown = replace(notes.lists.pop(place), time=max(earlier.time, shown.time))
            break
    shown.items = (shown.items + keys.tobytes())[-8 * 1024 :]
    insort(notes.lists, shown, key=lambda each: each.time)
    size = sum(len(each.items) for each in notes.lists)
    while len(notes.lists) > KEPT_LISTS or (size > 8 * KEPT_ITEMS and len(notes.lists) > 1):
        size -= len((oldest := notes.lists.pop(0)).items)
        notes.archive(oldest, archived)
    return shown, items, keys


def _find_list(notes: Notes, list_key: int | None, item: int) -> ShownList | None:
    """The list with that key, or with none the latest, that holds the item."""
    packed = item.to_bytes(8, "little")
    return next((each for each in reversed(notes.lists) if list_key in (None, each.key) and packed in each.items), None)
