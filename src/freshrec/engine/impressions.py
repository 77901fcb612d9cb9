"""Keeps impressions in their users' notes, and finds the impression that each feedback answers.

Nothing here reads a model, so it is done for a whole run before any window of it is learned from.
"""

import math
from bisect import insort
from collections.abc import Sequence
from operator import attrgetter

import msgspec
import numpy as np

from freshrec.core.events import Event
from freshrec.core.keys import key_of, packed_keys
from freshrec.core.settings import Settings
from freshrec.engine.activity import ActivityCounter
from freshrec.engine.feedback import FeedbackRun
from freshrec.engine.journal import Journal
from freshrec.engine.sampling import is_sampled, sampled_share
from freshrec.engine.user_cache import Users
from freshrec.engine.users import Notes, ShownList
from freshrec.engine.variants import Variants
from freshrec.online_models.changes import Searched
from freshrec.online_models.linear.label_join import ListExamples
from freshrec.online_models.shared import SharedModels

KEPT_LISTS, KEPT_ITEMS = 64, 256  # of a user's latest impressions; the newest list is always kept
LIST_ITEMS = 1024  # the most of one list that are kept
SAMPLE_FLOOR = 1 / 16
_items_of, _time_of = attrgetter("items"), attrgetter("time")


class Impression(msgspec.Struct, gc=False):
    """An impression with the items that are new to its list."""

    event: Event
    time: float  # when it enters the shared models
    now: float  # the latest time seen by then
    row: int  # the feedback rows of the run before it
    user: int
    notes: Notes
    shown: ShownList
    items: list[str]
    keys: bytes
    positions: Sequence[int]
    shown_before: bytes | None  # the keys of the user's latest impressions, if the ranker learns from this one
    # Its window fills in the rest.
    weight: float = 1.0
    buckets: bytes = b""
    views: bytes = b""
    clicked: Sequence[int] = ()  # the places of the items whose feedback came ahead of it
    examples: ListExamples | None = None


class Match(msgspec.Struct, gc=False):
    """A feedback row that names a list, or whose item is in one of its user's."""

    event: Event
    now: float
    row: int
    user: int
    item: int
    earns: bool  # it is a purchase, or has a value
    list_key: int | None  # None unless it is positive feedback
    shown: ShownList | None
    back: int  # the item's place in that list, from its end
    is_first: bool = False  # of the positive feedback on the item from that list


class Impressions:
    def __init__(
        self, settings: Settings, models: SharedModels, users: Users, journal: Journal, activity: ActivityCounter
    ) -> None:
        self._settings, self._models = settings, models
        self._users, self._journal, self._activity = users, journal, activity
        self._known_variants = settings, Variants(settings, journal)
        self._positive_types = {kind for kind, weight in settings.weights.items() if weight > 0}
        self._searches: list[Searched] = []  # clicks that a query drew

    @property
    def variants(self) -> Variants:
        """Counts by the experiments that are in force now."""
        if self._known_variants[0] is not (settings := self._models.definitions.settings):
            self._known_variants = settings, Variants(settings, self._journal)
        return self._known_variants[1]

    @property
    def sampled_share(self) -> float:
        return sampled_share(self._models.counters["lists",], self._settings.ranker.budget, SAMPLE_FLOOR)

    def remember(self, event: Event, time: float, now: float, row: int, horizon: float) -> Impression | None:
        """Returns None for a duplicate, or if its request has shown all its items already."""
        if self._users.has_had(event):
            return None
        name, happened, settings = event.user or "", event.time or 0.0, self._settings
        notes, user, lists = self._users.edit_notes(name), key_of(name), self._models.counters["lists",]
        if notes.lists and notes.lists[-1].time > horizon:  # a wrong clock dated these
            for each in notes.lists:
                each.time = min(each.time, happened)
        variant = None if event.variant is None else self.variants.enrol(event, user, notes)
        shown = ShownList(key_of(event.request or f"{event.time} {lists}"), b"", variant, event.query, happened)
        shown.scenario = self._activity.scenario_of(event, happened)
        before, named = b"".join(map(_items_of, notes.lists)), event.named_items
        shown, items, keys = _add_list(
            notes, shown, list(dict.fromkeys(named)), len(before), settings.limits.impressions
        )
        if not items:
            return None
        self._journal.count("lists")
        is_learned = is_sampled(lists, settings.ranker.budget, SAMPLE_FLOOR, settings.seed)
        positions = _positions(named, items, event.position or 0)
        return Impression(
            event, time, now, row, user, notes, shown, items, keys, positions, before if is_learned else None
        )

    def rows_to_match(self, run: FeedbackRun, start: int, stop: int) -> list[int]:
        notes = self._users.notes
        return [
            row
            for row, event in enumerate(run.events[start:stop], start)
            if event.request or event.query or (notes and event.user in notes and notes[event.user or ""].lists)
        ]

    def match(self, run: FeedbackRun, row: int, now: float) -> Match:
        event, (user, item, weight, value) = run.events[row], run.plain_rows[row]
        notes, asked = (
            self._users.notes.get(event.user or "") or Notes(),
            key_of(event.request) if event.request else None,
        )
        (shown, back), earns = _find_list(notes, asked, item), event.type == "purchase" or not math.isnan(value)
        if shown:
            run.attribution.shown_at[row] = shown.time
        elif asked is not None:
            self._activity.add(event.time or 0.0, "unmatched")
        if earns and self.variants.count_feedback(event, value, user, notes, shown):
            self._users.edit_notes(event.owner)
        if (query := event.query or (shown and shown.query)) and weight > 0:
            self._searches.append(Searched(user, query, item))
        list_key = None
        if event.type in self._positive_types and (event.request or notes.lists):
            self._journal.count("join", "joined" if shown else "missed")
            list_key = shown.key if shown else asked
        return Match(event, now, row, user, item, earns, list_key, shown, back)

    def report_searches(self) -> None:
        """Applies the clicks that searches drew. Call it once their feedback has been applied."""
        for searched in self._searches:
            self._journal.apply(searched)
        self._searches = []


def _positions(named: list[str], items: list[str], first: int) -> Sequence[int]:
    """Where each of these items first stands among those that an event names."""
    if len(items) == len(named):
        return range(first, first + len(items))
    places = {item: place for place, item in reversed(list(enumerate(named, first)))}
    return [places[item] for item in items]


def _add_list(
    notes: Notes, shown: ShownList, items: list[str], size: int, archived: int
) -> tuple[ShownList, list[str], bytes]:
    """Adds items to the user's latest lists, whose keys take `size` bytes.

    Returns the list, the items that are new to it, and their keys.
    """
    keys, lists = packed_keys(items), notes.lists
    for place, earlier in enumerate(lists):
        if earlier.key == shown.key:
            known = set(np.frombuffer(earlier.items, np.uint64).tolist())
            items = [item for item in items if key_of(item) not in known]
            earlier.time, size = max(earlier.time, shown.time), size - len(earlier.items)
            keys, shown = packed_keys(items), lists.pop(place)
            break
    shown.items = (shown.items + keys)[-8 * LIST_ITEMS :]
    insort(lists, shown, key=_time_of)
    size += len(shown.items)
    while len(lists) > KEPT_LISTS or (size > 8 * KEPT_ITEMS and len(lists) > 1):
        size -= len((oldest := lists.pop(0)).items)
        notes.archive(oldest, archived)
    return shown, items, keys


def _find_list(notes: Notes, list_key: int | None, item: int) -> tuple[ShownList | None, int]:
    """The list with that key, or with none the latest, that holds the item. Also the item's place from its end."""
    packed = item.to_bytes(8, "little")
    for each in reversed(notes.lists):
        if (list_key is None or list_key == each.key) and (place := each.items.rfind(packed)) >= 0:
            return each, (len(each.items) - place) // 8
    return None, 0
