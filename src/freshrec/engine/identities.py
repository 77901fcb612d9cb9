"""Users' fields, merges and deletions, each as of its event's time.

A merge moves what the merged id held at its time, and leaves a link. An event that arrives later but is dated before
the merge follows the link. Whatever goes from one user to another travels as a handover event, because the other user
may belong to another process.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from freshrec.core.events import HANDOVER, Event
from freshrec.core.keys import key_of
from freshrec.core.times import HOUR
from freshrec.engine.journal import Journal
from freshrec.engine.traffic import Traffic
from freshrec.engine.user_cache import Users
from freshrec.engine.users import Link, Notes, StoredUser
from freshrec.online_models import changes
from freshrec.online_models.linear.label_join import AnyRow
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.field_times import NEVER, Moment, newer_part, updated
from freshrec.online_models.users.history import ENTRY

KEPT_LINKS = 64  # of a user's merges, in each direction
INHERITED = 1e12  # taken from the time of a merged id's field, so that a user's own field always wins over it


class Identities:
    """Applies `user`, `merge` and `delete_user` events. `owns` tells by a user's key whether they are local."""

    def __init__(
        self, models: SharedModels, users: Users, journal: Journal, traffic: Traffic, owns: Callable[[int], bool]
    ) -> None:
        self._models, self._users, self._journal, self._traffic, self._owns = models, users, journal, traffic, owns
        self.outbox: list[Event] = []  # handovers to users whom another process owns

    def is_deleted(self, user: int, time: float | None) -> bool:
        """Whether a user was deleted after a time. A deletion dated by a wrong clock keeps out only old events."""
        deleted, horizon = self._models.deleted_users.get(user, NEVER), self._traffic.horizon
        return time is not None and time < (deleted if deleted <= horizon else horizon - HOUR)

    def link_of(self, event: Event) -> Link | None:
        """The first merge of the event's user that is dated after the event."""
        notes, time, horizon = self._users.notes.get(event.owner), event.time or 0.0, self._traffic.horizon
        if notes is None or not notes.targets or event.undated:
            return None
        return next((link for link in notes.targets if time < link.time <= horizon), None)

    def forward(self, event: Event, time: float, link: Link) -> int:
        """Gives a late event to the user whom its id was merged into. Returns 1 if it proves to be a duplicate."""
        return self._send(link, {"event": _packed(replace(event, user=None)), "time": time})

    def set_fields(self, user: str, update: dict[str, Any], moment: Moment) -> None:
        notes = self._users.edit_notes(user)
        update = newer_part(notes.times, update, moment)
        notes.fields, notes.times = updated(notes.fields, notes.times, update, moment.time)

    def delete(self, user: str, moment: Moment) -> None:
        self._take_out(user, moment)
        self._unlink(user, moment)

    def merge(self, event: Event, moment: Moment) -> None:
        source, link = event.owner, Link(moment.time, event.user or "")
        if source == link.user:
            return
        state, examples = self._take_out(source, moment)
        notes = self._users.edit_notes(source)
        notes.targets = sorted({*notes.targets, link})[-KEPT_LINKS:]
        if event.id is not None:
            notes.ids = [*notes.ids, key_of(event.id)]
        moved = {"state": _packed(state), "examples": _packed(examples), "by_arrival": event.undated}
        self._send(link, {"from": key_of(source), "source": source} | moved)

    def receive(self, handover: Event) -> int:
        """Returns 1 for a late event that proves to be a duplicate, or was its deleted user's."""
        user, time, fields = handover.owner, handover.time or 0.0, handover.fields or {}
        if "unlink" in fields:
            self._unlink(user, Moment(time, self._traffic.horizon))
            return 0
        source = Link(time, fields.pop("source")) if "source" in fields else None
        if self.is_deleted(key_of(user), time):
            if source:
                self._send(source, {"unlink": True})
            elif "from" in fields:
                self._journal.apply(changes.UserDeletion(fields["from"], time, self._traffic.horizon))
            return int("event" in fields)
        if source:
            notes = self._users.edit_notes(user)
            notes.sources = sorted({*notes.sources, source})
            if len(notes.sources) > KEPT_LINKS:
                self._send(notes.sources.pop(0), {"expire": True})
        if "expire" in fields:
            notes = self._users.edit_notes(user)
            notes.targets = [link for link in notes.targets if link.time != time]
        elif link := self.link_of(handover):
            return self._send(link, fields)
        elif "event" in fields:
            return self._take_late(replace(_unpacked(fields["event"], Event), user=user), fields["time"])
        else:
            self._take_in(user, time, fields)
        return 0

    def _send(self, link: Link, fields: dict[str, Any]) -> int:
        handover = Event(HANDOVER, link.user, time=link.time, fields=fields)
        if not self._owns(key_of(link.user)):
            self.outbox.append(handover)
            return 0
        self._users.require([link.user])
        return self.receive(handover)

    def _take_late(self, event: Event, time: float) -> int:
        if event.type != "user":
            return self._traffic.take([event], [time])
        if self._users.has_had(event):
            return 1
        self.set_fields(event.owner, event.fields or {}, Moment((event.time or 0.0) - INHERITED, self._traffic.horizon))
        self._journal.count("events", event.type)
        return 0

    def _take_out(self, user: str, moment: Moment) -> tuple[StoredUser, list[AnyRow]]:
        """Removes what a user held at a moment, and returns it."""
        join = self._traffic.labeller.join
        join.advance(self._traffic.now)
        before, after = self._users.state(user).split(moment, self._users.limit)
        self._users.replace(user, after)
        return before, join.remove(key_of(user), moment)

    def _take_in(self, user: str, time: float, fields: dict[str, Any]) -> None:
        theirs, ours = _unpacked(fields["state"], StoredUser), self._users.state(user)
        entries = np.concatenate([ours.entries(self._users.limit), np.frombuffer(theirs.history, ENTRY)])
        self._users.replace(user, StoredUser(entries[np.argsort(entries["time"], kind="stable")].tobytes(), ours.notes))
        if theirs.notes:
            self._users.edit_notes(user).absorb(theirs.notes)
            for name in dict.fromkeys([*theirs.notes.fields, *theirs.notes.times]):
                moment = Moment(theirs.notes.times.get(name, NEVER) - INHERITED, self._traffic.horizon)
                if moment.time > NEVER or name not in self._users.notes[user].fields:
                    self.set_fields(user, {name: theirs.notes.fields.get(name)}, moment)
        for row in _unpacked(fields["examples"], list[AnyRow]) if "examples" in fields else ():
            self._traffic.labeller.join.add(replace(row, user=key_of(user)))
        horizon = NEVER if fields.get("by_arrival", True) else self._traffic.horizon
        self._journal.apply(changes.UserMerge(fields["from"], key_of(user), Moment(time, horizon)))

    def _unlink(self, user: str, moment: Moment) -> None:
        """Marks a deletion, and passes it to the ids that were merged into this one, whose links name it."""
        self._journal.apply(changes.UserDeletion(key_of(user), *moment))
        state = self._users.state(user)
        if state.notes is None:
            return
        sources = [link for link in state.notes.sources if moment.overrides(link.time)]
        notes = replace(
            state.notes,
            sources=[link for link in state.notes.sources if link not in sources],
            targets=[link for link in state.notes.targets if not moment.overrides(link.time)],
        )
        is_blank = replace(notes, ids=[]) == Notes()
        self._users.replace(user, StoredUser(state.history, None if is_blank else notes))
        for source in sources:
            self._send(source, {"unlink": True})


def _packed(value: object) -> str:
    return b64encode(msgspec.msgpack.encode(value)).decode()


def _unpacked(text: str, kind: Any) -> Any:
    return msgspec.msgpack.decode(b64decode(text), type=kind)
