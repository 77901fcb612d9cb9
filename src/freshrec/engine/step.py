"""The batch step: events in, changes out.

Events take effect in order, and an example is made from the state before its event; see `windows`.
"""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

from freshrec.core.definitions import DEFINITION
from freshrec.core.events import ERASED, HANDOVER, ITEM_TYPES, Event
from freshrec.core.intake import cut, sizes_of
from freshrec.core.keys import keys_of
from freshrec.core.settings import Settings
from freshrec.engine.failures import Failures, isolate
from freshrec.engine.identities import Identities
from freshrec.engine.journal import Journal
from freshrec.engine.traffic import Traffic, without
from freshrec.engine.user_cache import Users
from freshrec.online_models import changes
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.field_times import NEVER, Moment
from freshrec.ranking.scoring import Scorer

ITEM_BATCH_BYTES = 16 << 10  # of item events that are applied together, while queries wait


class Engine:
    """Applies batches of events to the shared models and to user state.

    `owns` tells by a user's key whether this process writes their state.
    `pause` is called wherever the models are whole and a query could run, every few milliseconds at most.
    """

    def __init__(
        self,
        settings: Settings,
        models: SharedModels,
        users: Users,
        owns: Callable[[int], bool] = lambda _: True,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        self.settings, self.models, self.users, self._pause = settings, models, users, pause
        self.journal, self.failures = Journal(models), Failures()
        self.scorer = Scorer(settings, models)
        self.traffic = Traffic(settings, self.scorer, users, self.journal, self.failures, pause)
        self.identities = Identities(models, users, self.journal, self.traffic, owns)

    @property
    def handovers(self) -> list[Event]:
        return self.identities.outbox

    @handovers.setter
    def handovers(self, events: list[Event]) -> None:
        self.identities.outbox = events

    @property
    def tick(self) -> int:
        """A logical clock that rises with every event of a user. It dates activity, whatever times events carry."""
        counters = self.models.counters
        return self.models.feedback_count + counters["lists",] + counters["events", "user"]

    def rewind(self, time: float) -> None:
        self.journal.apply(changes.Rewind(time))
        self.traffic.rewind(time)

    def outlived(self, events: list[Event]) -> list[bool] | None:
        """For each event, whether it is older than its user's deletion. None if no event is."""
        deleted = self.models.deleted_users
        if not deleted:
            return None
        keys, is_deleted = keys_of([event.owner for event in events]).tolist(), self.identities.is_deleted
        gone = [
            key in deleted and event.user is not None and not event.undated and is_deleted(key, event.time)
            for event, key in zip(events, keys, strict=True)
        ]
        return gone if any(gone) else None

    def load_users(self, events: list[Event]) -> None:
        """Reads the events' users that the cache lacks."""
        self.users.require([event.user for event in events if event.user])
        self.users.require([event.merged_from for event in events if event.merged_from])

    def step(self, events: list[Event], times: Sequence[float], horizon: float = math.inf, window: int = 1) -> int:
        """Applies a batch, and returns how many of its events were duplicates.

        `times` are when the events enter the shared models. No right time lies beyond `horizon`. With a `window` of
        1, the result does not depend on where one batch ends and the next begins.
        """
        self.load_users(events)
        self.traffic.horizon, self.traffic.window = horizon, window
        self.traffic.activity.start(horizon)
        duplicates = start = 0
        takers = dict.fromkeys(self.traffic.types, self._take_traffic) | dict.fromkeys(ITEM_TYPES, self._take_items)
        for take, run in groupby(map(takers.get, [event.type for event in events])):
            stop = start + len(list(run))
            duplicates += (take or self._take_each)(events[start:stop], times[start:stop])
            start = stop
        self.traffic.labeller.report(self.traffic.now)
        self.journal.report("blend", *self.scorer.blend.take_outcomes())
        self.traffic.activity.finish()
        self.journal.count("duplicates", by=duplicates)
        return duplicates

    def _take_traffic(self, events: list[Event], times: Sequence[float]) -> int:
        duplicates = start = 0
        if gone := self.outlived(events):
            duplicates, (events, times) = sum(gone), without(events, times, gone)
        notes = self.users.notes
        merged = [n for n, event in enumerate(events) if event.user in notes and notes[event.owner].targets]
        for index in merged:
            if link := self.identities.link_of(events[index]):
                duplicates += self.traffic.take(events[start:index], times[start:index])
                duplicates += self.identities.forward(events[index], times[index], link)
                start = index + 1
        return duplicates + self.traffic.take(events[start:], times[start:])

    def _take_items(self, events: list[Event], times: Sequence[float]) -> int:
        def take(start: int, stop: int) -> None:
            pairs = list(zip(events[start:stop], times[start:stop], strict=True))
            self.journal.apply(changes.ItemBatch([self._item_change(event, time) for event, time in pairs]))
            for event, time in pairs:
                self._count(event, time)

        for part in cut(sizes_of(events), ITEM_BATCH_BYTES):
            self._pause()
            self.traffic.now = max(self.traffic.now, *times[part])
            for index, error in isolate(take, part.start, part.stop).items():
                self.failures.add(events[index], error)
        return 0

    def _item_change(self, event: Event, time: float) -> changes.ItemChange:
        if event.type == "item":
            return changes.ItemUpdate(event.owner, event.fields or {}, time, self._moment(event, time))
        return changes.ItemDeletion(event.owner, time, self._moment(event, time))

    def _moment(self, event: Event, time: float) -> Moment:
        return Moment(time if event.time is None else event.time, NEVER if event.undated else self.traffic.horizon)

    def _count(self, event: Event, time: float) -> None:
        self.journal.count("events", event.type)
        self.traffic.activity.add(time, "events")

    def _take_each(self, events: list[Event], times: Sequence[float]) -> int:
        duplicates = 0
        for event, time in zip(events, times, strict=True):
            self._pause()
            duplicates += self.failures.attempt(event, self._take, event, time) == 1
        return duplicates

    def _take(self, event: Event, time: float) -> int:
        """Applies an event that is not feedback, an impression or an item's. Returns 1 if it was a duplicate."""
        self.traffic.now, moment = max(self.traffic.now, time), self._moment(event, time)
        if event.type == ERASED:
            if event.id:  # it was the deletion itself, and keeps the user's key
                self.journal.apply(changes.UserDeletion(int(event.id), *moment))
            return 0
        if event.type == DEFINITION:
            self.journal.apply(changes.Defined(**event.fields or {}))
            return 0
        if event.type == HANDOVER:
            return self.identities.receive(event)
        if self.outlived([event]):
            return 1
        if event.type == "delete_user":
            self.identities.delete(event.owner, moment)
        elif event.type == "user" and (link := self.identities.link_of(event)):
            return self.identities.forward(event, time, link)
        elif self.users.has_had(event):
            return 1
        elif event.type == "user":
            self.identities.set_fields(event.owner, event.fields or {}, moment)
        elif event.type == "merge":
            self.identities.merge(event, moment)
        else:  # a feedback type that the config named when the event was logged
            self.journal.count("rejected", "type")
            return 0
        self._count(event, time)
        return 0
