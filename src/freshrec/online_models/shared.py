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
from freshrec.online_models.catalogue.fields import ItemFields
from freshrec.online_models.catalogue.item_updates import ItemUpdates
from freshrec.online_models.catalogue.items import DATED, DESCRIBED, Catalogue
from freshrec.online_models.catalogue.new_items import NewItems
from freshrec.online_models.catalogue.word_index import WordIndex
from freshrec.online_models.counts.cohorts import Cohorts
from freshrec.online_models.counts.cooccurrence import Cooccurrence
from freshrec.online_models.counts.popularity import Popularity
from freshrec.online_models.counts.recent_users import RecentUsers
from freshrec.online_models.feedback_types import FeedbackTypes
from freshrec.online_models.linear.ftrl import FTRL
from freshrec.online_models.linear.quality import Quality
from freshrec.online_models.migration import migrate
from freshrec.online_models.structures.field_times import NEVER, Moment
from freshrec.online_models.structures.slots import NOBODY, State, renumbering
from freshrec.online_models.trust import discounted


class SharedModels:
    def __init__(self, settings: Settings) -> None:
        self.kinds = FeedbackTypes(settings.weights)
        self.catalogue = Catalogue(settings.limits.items, list(settings.weights))
        capacity = self.catalogue.slots.capacity
        self.fields = ItemFields(capacity)
        self.item_updates = ItemUpdates(self.catalogue)
        self.word_index = WordIndex(self.fields, settings.search)
        self.popularity = Popularity(capacity)
        self.cooccurrence = Cooccurrence(settings.itemcf, capacity)
        self.cohorts = Cohorts()
        self.recent_users = RecentUsers(settings.usercf, capacity)
        self.new_items = NewItems(settings.fresh.max_age)
        self.learners = {"blend": FTRL(settings.blend), "ranker": FTRL(settings.ranker)}
        self.learners["interactions"] = FTRL(FTRLSettings(l1=0, bits=17))
        self.quality: defaultdict[str, Quality] = defaultdict(Quality)
        self.counters: Counter[tuple[str, ...]] = Counter()
        self.deleted_users: dict[int, float] = {}  # the time of each deletion, by the user's key
        self.feedback_count = 0
        # Decay is read as of the latest event, not the wall clock, so a quiet month empties nothing.
        self.latest = -math.inf
        self.attachments: dict[str, Any] = {}  # models that a trainer publishes, by name; stored apart from these
        self.listeners: list[Callable[[changes.AnyChange], None]] = []  # told of each change once it is applied

    @property
    def click_rate(self) -> float:
        """Of the whole site, starting from a guess of one in twenty."""
        return (self.counters["picked",] + 1) / (self.counters["shown",] + 20)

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
                self.recent_users.forget(user, moment := Moment(time, horizon))
                if moment.overrides(self.deleted_users.get(user, NEVER)):
                    self.deleted_users[user] = time
            case changes.UserMerge(source, target, moment):
                self.recent_users.merge(source, target, moment)
            case changes.Rewind(time):
                self.popularity.rewind(time, self.latest)
                self.latest = min(self.latest, time)
                for model in (self.catalogue, self.cooccurrence, self.cohorts.rows, self.recent_users):
                    model.rewind(time)
            case changes.WeightSteps(model, steps):
                self.learners[model].add_steps(steps)
            case changes.Counters(counts):
                self.counters.update(dict(counts))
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
            self.new_items.welcome(slot, time, self.catalogue, self.fields)

    def _put_fields(self, slot: int, fields: Fields) -> None:
        self.word_index.update(slot, fields)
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
            self.popularity.learn(popular)
            self.cooccurrence.learn(resolved, keys, by_time=trust is not None)
            self.cohorts.learn(popular, cohorts, keys)
            self.recent_users.learn(resolved)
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
        self.popularity.keep(stay, capacity)
        self.cooccurrence.keep(stay, capacity)
        self.recent_users.by_item.keep(stay, capacity)
        if len(stay) < size:
            self.word_index.reset()
            self.item_updates.drop_evicted()
            new_slot = renumbering(stay, size)
            for model in (self.cooccurrence, self.cohorts.rows, self.recent_users, self.new_items):
                model.renumber(new_slot)

    def dump(self) -> bytes:
        """NumPy's .npz format, with no pickles in it."""
        size = len(self.catalogue)
        rest = [list(self.counters.items()), list(self.deleted_users.items()), self.feedback_count, self.latest]
        parts = {
            "catalogue": self.catalogue.dump(),
            "fields": self.fields.dump(size),
            "field_times": self.item_updates.dump(),
            "heat": self.popularity.dump(size),
            "pairs": self.cooccurrence.dump(size),
            "cohorts": self.cohorts.dump(),
            "visitors": self.recent_users.dump(size),
            "newcomers": self.new_items.dump(),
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
        self.word_index.reset()
        self.popularity.load(parts["heat"], capacity)
        self.cooccurrence.load(parts["pairs"], capacity)
        self.cohorts.load(parts["cohorts"])
        self.recent_users.load(parts["visitors"], capacity)
        self.new_items.load(parts["newcomers"])
        for name, learner in self.learners.items():
            learner.load(parts[name])
        counters, deleted, self.feedback_count, self.latest = msgspec.msgpack.decode(parts["rest"]["msgpack"].data)
        self.counters = Counter({tuple(key): count for key, count in counters})
        self.deleted_users = dict(deleted)
