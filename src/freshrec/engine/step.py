"""The batch step: events in, changes out.

Events take effect in order, and an example is made from the state before its event; see `windows`.
"""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

from freshrec.core.definitions import DEFINITION
from freshrec.core.events import ERASED, HANDOVER, Event
from freshrec.core.keys import keys_of
from freshrec.core.settings import Settings
from freshrec.engine.failures import Failures
from freshrec.engine.identities import Identities
from freshrec.engine.journal import Journal
from freshrec.engine.traffic import Traffic, without
from freshrec.engine.user_cache import Users
from freshrec.online_models import changes
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.field_times import NEVER, Moment
from freshrec.ranking.scoring import Scorer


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
        for is_traffic, run in groupby(map(self.traffic.types.__contains__, [event.type for event in events])):
            stop = start + len(list(run))
            if is_traffic:
                duplicates += self._take_traffic(events[start:stop], times[start:stop])
            else:
                for index in range(start, stop):
                    self._pause()
                    duplicates += self.failures.attempt(events[index], self._take, events[index], times[index]) == 1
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

    def _take(self, event: Event, time: float) -> int:
        """Applies an event that is neither feedback nor an impression. Returns 1 if it was a duplicate."""
        self.traffic.now = max(self.traffic.now, time)
        moment = Moment(time if event.time is None else event.time, NEVER if event.undated else self.traffic.horizon)
        if event.type == "item":
            self.journal.apply(changes.ItemUpdate(event.owner, event.fields or {}, time, moment))
        elif event.type == "delete_item":
            self.journal.apply(changes.ItemDeletion(event.owner, time, moment))
        elif event.type == ERASED:
            if event.id:  # it was the deletion itself, and keeps the user's key
                self.journal.apply(changes.UserDeletion(int(event.id), *moment))
            return 0
        elif event.type == DEFINITION:
            self.journal.apply(changes.Defined(**event.fields or {}))
            return 0
        elif event.type == HANDOVER:
            return self.identities.receive(event)
        elif self.outlived([event]):
            return 1
        elif event.type == "delete_user":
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
        self.journal.count("events", event.type)
        self.traffic.activity.add(time, "events")
        return 0
