"""The models that every process holds, and the one `apply` that serves workers, servers and recovery."""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from freshrec.core.events import Event, Fields
from freshrec.core.settings import Settings
from freshrec.core.settings.models import FTRLSettings
from freshrec.online_models import changes
from freshrec.online_models.catalogue import DATED, DESCRIBED, Catalogue
from freshrec.online_models.cohorts import Cohorts
from freshrec.online_models.field_times import NEVER, Moment
from freshrec.online_models.fields import ItemFields
from freshrec.online_models.ftrl import FTRL
from freshrec.online_models.heat import Heat
from freshrec.online_models.item_updates import ItemUpdates
from freshrec.online_models.kinds import Kinds
from freshrec.online_models.migration import migrate
from freshrec.online_models.newcomers import Newcomers
from freshrec.online_models.pairs import Pairs
from freshrec.online_models.quality import Quality
from freshrec.online_models.slots import NOBODY, State, renumbering
from freshrec.online_models.trust import discounted
from freshrec.online_models.visitors import Visitors
from freshrec.online_models.words import Words


class SharedModels:
    def __init__(self, settings: Settings) -> None:
        self.kinds = Kinds(settings.weights)
        self.catalogue = Catalogue(settings.limits.items, list(settings.weights))
        capacity = self.catalogue.slots.capacity
        self.fields = ItemFields(capacity)
        self.item_updates = ItemUpdates(self.catalogue)
        self.words = Words(self.fields, settings.search)
        self.heat = Heat(capacity)
        self.pairs = Pairs(settings.itemcf, capacity)
        self.cohorts = Cohorts()
        self.visitors = Visitors(settings.usercf, capacity)
        self.newcomers = Newcomers(settings.fresh.max_age)
        self.learners = {"blend": FTRL(settings.blend), "ranker": FTRL(settings.ranker)}
        self.learners["interactions"] = FTRL(FTRLSettings(l1=0, bits=17))
        self.quality: defaultdict[str, Quality] = defaultdict(Quality)
        self.tallies: Counter[tuple[str, ...]] = Counter()
        self.deleted_users: dict[int, float] = {}  # the time of each deletion, by the user's key
        self.feedback_count = 0
        # Decay is read as of the latest event, not the wall clock, so a quiet month empties nothing.
        self.latest = -math.inf
        self.attachments: dict[str, Any] = {}  # models that a trainer publishes, by name; stored apart from these
        self.listeners: list[Callable[[changes.AnyChange], None]] = []  # told of each change once it is applied

    @property
    def click_rate(self) -> float:
        """Of the whole site, starting from a guess of one in twenty."""
        return (self.tallies["picked",] + 1) / (self.tallies["shown",] + 20)

    def apply(self, change: changes.AnyChange) -> None:
        match change:
            case changes.Feedback():
                self._learn(change)
            case changes.Shown():
                done = 0
                while (done := self.catalogue.show(change, done)) < len(change.items):
                    self._make_room()
            case changes.ItemUpdate(item, update, time, moment):
                self._describe(self._admit(item, time, moment), update, time, moment)
            case changes.ItemDeletion(item, time, moment):
                slot = self._admit(item, time, moment)
                self._put_fields(slot, self.item_updates.delete(slot, self.fields.of(slot), moment))
            case changes.UserDeletion(user, time, horizon):
                self.visitors.forget(user, moment := Moment(time, horizon))
                if moment.overrides(self.deleted_users.get(user, NEVER)):
                    self.deleted_users[user] = time
            case changes.UserMerge(source, target, moment):
                self.visitors.merge(source, target, moment)
            case changes.Rewind(time):
                self.heat.rewind(time, self.latest)
                self.latest = min(self.latest, time)
                for model in (self.catalogue, self.pairs, self.cohorts.rows, self.visitors):
                    model.rewind(time)
            case changes.WeightSteps(model, steps):
                self.learners[model].add_steps(steps)
            case changes.Tallies(counts):
                self.tallies.update(dict(counts))
            case changes.Outcomes(model, predictions, labels):
                self.quality[model].waiting.extend(zip(predictions, labels, strict=True))
        for listener in self.listeners:
            listener(change)

    def item_events(self, item: str) -> list[Event]:
        """An item's fields and deletion as events, which may be applied again and in any order."""
        slot = self.catalogue.find([item])[0]
        return [] if slot == NOBODY else self.item_updates.events(slot, self.fields.of(slot))

    def _describe(self, slot: int, update: Fields, time: float, moment: Moment) -> None:
        item = self.catalogue.items[slot]
        was_described, published = item["flags"] & DESCRIBED, item["published"]
        if (fields := self.item_updates.update(slot, self.fields.of(slot), update, moment)) is None:
            return
        self._put_fields(slot, fields)
        # Undated items that come before any feedback are the catalogue that the site starts from.
        if (not was_described or item["published"] != published) and (item["flags"] & DATED or self.feedback_count):
            self.newcomers.welcome(slot, time, self.catalogue, self.fields)

    def _put_fields(self, slot: int, fields: Fields) -> None:
        self.words.update(slot, fields)
        self.fields.put(slot, fields)

    def _learn(self, feedback: changes.Feedback) -> None:
        rows, names = np.frombuffer(feedback.rows, changes.FEEDBACK_ROW), feedback.items
        preceding = np.frombuffer(feedback.preceding, changes.PRECEDING)
        cohorts = np.frombuffer(feedback.cohorts, np.uint64)
        trust = None if feedback.trust is None else np.frombuffer(feedback.trust, np.uint8)
        self.feedback_count += len(rows)
        self.latest = max(self.latest, float(rows["time"].max()))
        while True:
            resolved = self.catalogue.admit(rows, names, preceding, trust)
            keys, done = self.catalogue.slots.arrays.key, resolved.rows
            popular = resolved if trust is None else resolved._replace(rows=discounted(done, trust[: len(done)]))
            self.heat.learn(popular)
            self.pairs.learn(resolved, keys, by_time=trust is not None)
            self.cohorts.learn(popular, cohorts, keys)
            self.visitors.learn(resolved)
            if len(done) == len(rows):
                return
            rows, names, trust = rows[len(done) :], names[len(done) :], None if trust is None else trust[len(done) :]
            preceding, cohorts = preceding[done["preceding"].sum() :], cohorts[done["cohorts"].sum() :]
            self._make_room()

    def _admit(self, item: str, time: float, moment: Moment) -> int:
        while (slot := self.catalogue.admit_one(item, time, moment.horizon > NEVER)) == NOBODY:
            self._make_room(to_describe=True)
        return slot

    def _make_room(self, to_describe: bool = False) -> None:
        size = len(self.catalogue)
        stay = self.catalogue.make_room(to_describe)
        capacity = self.catalogue.slots.capacity
        self.fields.keep(stay, size, capacity)
        self.heat.keep(stay, capacity)
        self.pairs.keep(stay, capacity)
        self.visitors.by_item.keep(stay, capacity)
        if len(stay) < size:
            self.words.reset()
            self.item_updates.drop_evicted()
            new_slot = renumbering(stay, size)
            for model in (self.pairs, self.cohorts.rows, self.visitors, self.newcomers):
                model.renumber(new_slot)

    def dump(self) -> bytes:
        """NumPy's .npz format, with no pickles in it."""
        size = len(self.catalogue)
        rest = [list(self.tallies.items()), list(self.deleted_users.items()), self.feedback_count, self.latest]
        parts = {
            "catalogue": self.catalogue.dump(),
            "fields": self.fields.dump(size),
            "field_times": self.item_updates.dump(),
            "heat": self.heat.dump(size),
            "pairs": self.pairs.dump(size),
            "cohorts": self.cohorts.dump(),
            "visitors": self.visitors.dump(size),
            "newcomers": self.newcomers.dump(),
            "rest": {"msgpack": np.frombuffer(msgspec.msgpack.encode(rest), np.uint8)},
        } | {name: learner.dump() for name, learner in self.learners.items()}
        file = io.BytesIO()
        arrays = {f"{part}.{name}": array for part, state in parts.items() for name, array in state.items()}
        np.savez(file, allow_pickle=False, **arrays)
        return file.getvalue()

    def load(self, snapshot: bytes) -> None:
        """Fills models that are still empty."""
        parts: defaultdict[str, State] = defaultdict(dict)
        for path, array in np.load(io.BytesIO(snapshot), allow_pickle=False).items():
            part, name = path.split(".")
            parts[part][name] = array
        migrate(parts)
        self.catalogue.load(parts["catalogue"])
        self.item_updates.load(parts["field_times"])
        capacity = self.catalogue.slots.capacity
        self.fields.load(parts["fields"], capacity)
        self.words.reset()
        self.heat.load(parts["heat"], capacity)
        self.pairs.load(parts["pairs"], capacity)
        self.cohorts.load(parts["cohorts"])
        self.visitors.load(parts["visitors"], capacity)
        self.newcomers.load(parts["newcomers"])
        for name, learner in self.learners.items():
            learner.load(parts[name])
        tallies, deleted, self.feedback_count, self.latest = msgspec.msgpack.decode(parts["rest"]["msgpack"].data)
        self.tallies = Counter({tuple(key): count for key, count in tallies})
        self.deleted_users = dict(deleted)
