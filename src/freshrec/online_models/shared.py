"""The models that every process holds. Workers, servers and recovery all update them through `apply`."""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import numpy as np

from freshrec.core.events import Event
from freshrec.core.settings import Settings
from freshrec.core.settings.models import FTRLSettings
from freshrec.online_models import changes
from freshrec.online_models.activity import Activity
from freshrec.online_models.catalogue.fields import ItemFields
from freshrec.online_models.catalogue.item_updates import ItemUpdates
from freshrec.online_models.catalogue.item_writer import ItemWriter
from freshrec.online_models.catalogue.items import Catalogue
from freshrec.online_models.catalogue.new_items import NewItems
from freshrec.online_models.catalogue.text_vectors import TextVectors
from freshrec.online_models.catalogue.word_index import WordIndex
from freshrec.online_models.counts.baskets import Baskets, baskets_of
from freshrec.online_models.counts.click_rates import ClickRates
from freshrec.online_models.counts.cohorts import Cohorts
from freshrec.online_models.counts.conversions import Conversions
from freshrec.online_models.counts.cooccurrence import Cooccurrence
from freshrec.online_models.counts.popularity import Popularity
from freshrec.online_models.counts.recent_users import RecentUsers
from freshrec.online_models.definitions import Definitions
from freshrec.online_models.feedback_types import FeedbackTypes
from freshrec.online_models.linear.learner import Learner
from freshrec.online_models.linear.quality import Quality
from freshrec.online_models.migration import migrate
from freshrec.online_models.model import FeedbackBatch, Model
from freshrec.online_models.structures.field_times import NEVER, Moment
from freshrec.online_models.structures.slots import NOBODY, State, renumbering
from freshrec.online_models.trust import discounted

M = TypeVar("M", bound=Model)


class SharedModels:
    """The catalogue, which gives each item a slot, and the models that are kept in step with it."""

    def __init__(self, settings: Settings) -> None:
        self.kinds = FeedbackTypes(settings.weights)
        self.catalogue = Catalogue(settings.limits.items, list(settings.weights))
        self._models: dict[str, Model] = {}  # by stored name
        self._appliers: dict[type[changes.Change], list[Model]] = {}
        capacity = self.catalogue.slots.capacity

        self.fields = self.add(ItemFields(capacity))
        self.word_index = self.add(WordIndex(self.fields, settings.search))
        self.item_updates = self.add(ItemUpdates(self.catalogue))
        self.popularity = self.add(Popularity(capacity))
        self.cooccurrence = self.add(Cooccurrence(settings.itemcf, capacity))
        self.baskets = self.add(Baskets(settings.itemcf, self.catalogue.slots))
        self.cohorts = self.add(Cohorts())
        self.recent_users = self.add(RecentUsers(settings.usercf, capacity))
        self.conversions = self.add(Conversions(settings.conversion, self.fields, capacity))
        self.new_items = self.add(NewItems(settings.fresh.max_age))
        self.definitions = self.add(Definitions(settings))
        self.activity = self.add(Activity())
        self.click_rates = self.add(ClickRates(self.catalogue, self.fields))
        self.text_vectors = self.add(TextVectors(settings.text, self.catalogue.slots))
        learners = {"blend": settings.blend, "ranker": settings.ranker, "interactions": FTRLSettings(l1=0, bits=17)}
        learners["lists"] = FTRLSettings(alpha=0.1, beta=2, l1=0, bits=18)
        self.learners = {name: self.add(Learner(name, section)).ftrl for name, section in learners.items()}

        self.quality: defaultdict[str, Quality] = defaultdict(Quality)
        self.counters: Counter[tuple[str, ...]] = Counter()
        self.deleted_users: dict[int, float] = {}  # the time of each deletion, by the user's key
        self.feedback_count = 0
        # Decay is read as of the latest event, not the wall clock, so a quiet month empties nothing.
        self.latest = -math.inf
        self.attachments: dict[str, Any] = {}  # models that a trainer publishes, by name; stored apart from these
        self.listeners: list[Callable[[changes.AnyChange], None]] = []  # called with each change once it is applied

    def add(self, model: M) -> M:
        """Registers a model, before any change is applied or snapshot loaded."""
        name = model.stored_name
        if name in (*self._models, "catalogue", "rest") or "." in name:
            raise ValueError(f"{type(model).__name__}: the stored name {name!r} is taken, or has a dot")
        self._models[name] = model
        for change_type in model.applies:
            self._appliers.setdefault(change_type, []).append(model)
        return model

    @property
    def click_rate(self) -> float:
        """The click rate of the whole site, starting from a guess of one in twenty."""
        return (self.counters["picked",] + 1) / (self.counters["shown",] + 20)

    def apply(self, change: changes.AnyChange) -> None:
        match change:
            case changes.Shown():
                self._apply_one(change.converted())
            case changes.ItemUpdate() | changes.ItemDeletion():
                self._apply_items([change])
            case changes.ItemBatch():
                self._apply_items(change.changes)
            case _:
                self._apply_one(change)

    def item_events(self, item: str) -> list[Event]:
        """An item's fields and deletion as events, which may be applied again and in any order."""
        slot = self.catalogue.find([item])[0]
        return [] if slot == NOBODY else self.item_updates.events(item, self.catalogue.row(slot), self.fields.of(slot))

    def _apply_items(self, batch: list[changes.ItemChange]) -> None:
        writer = ItemWriter(self.catalogue, self.fields, self.word_index, self.item_updates, self.new_items)
        while batch:
            if not (done := writer.apply(batch, self.feedback_count > 0)):
                self._make_room(to_describe=True)
            for change in batch[:done]:
                self._announce(change)
            batch = batch[done:]

    def _apply_one(self, change: changes.AnyChange) -> None:
        match change:
            case changes.Feedback():
                self._learn(change)
            case changes.ShownLists():
                done = 0
                while (done := self.catalogue.show(change, done)) < len(change.items):
                    self._make_room()
            case changes.UserDeletion(user, time, horizon):
                if Moment(time, horizon).overrides(self.deleted_users.get(user, NEVER)):
                    self.deleted_users[user] = time
            case changes.Rewind(time):
                self.catalogue.rewind(time)
                for model in self._models.values():
                    model.rewind(time, self.latest)
                self.latest = min(self.latest, time)
            case changes.Counters(counts):
                self.counters.update(dict(counts))
            case changes.Outcomes(name, predictions, labels):
                self.quality[name].waiting.extend(zip(predictions, labels, strict=True))
        self._announce(change)

    def _announce(self, change: changes.AnyChange) -> None:
        for model in self._appliers.get(type(change), ()):
            model.apply(change)
        for listener in self.listeners:
            listener(change)

    def _learn(self, feedback: changes.Feedback) -> None:
        rows, names = np.frombuffer(feedback.rows, changes.FEEDBACK_ROW), feedback.items
        preceding = np.frombuffer(feedback.preceding, changes.PRECEDING)
        cohorts = np.frombuffer(feedback.cohorts, np.uint64)
        trust = None if feedback.trust is None else np.frombuffer(feedback.trust, np.uint8)
        conversions = np.frombuffer(feedback.conversions, changes.CONVERSION)
        self.feedback_count += len(rows)
        self.latest = max(self.latest, float(rows["time"].max()))
        while True:
            known = len(self.catalogue)
            resolved = self.catalogue.admit(rows, names, preceding, trust)
            keys, done = self.catalogue.slots.arrays.key, resolved.rows
            popular = resolved if trust is None else resolved._replace(rows=discounted(done, trust[: len(done)]))
            first_row = len(feedback.items) - len(rows)
            batch = FeedbackBatch(resolved, popular, cohorts, keys, trust is not None, conversions, first_row)
            if feedback.baskets:
                batch = batch._replace(baskets=baskets_of(feedback, first_row, len(done), known))
            for model in self._models.values():
                model.learn(batch)
            if len(done) == len(rows):
                return
            rows, names, trust = rows[len(done) :], names[len(done) :], None if trust is None else trust[len(done) :]
            preceding, cohorts = preceding[done["preceding"].sum() :], cohorts[done["cohorts"].sum() :]
            self._make_room()

    def _make_room(self, to_describe: bool = False) -> None:
        size = len(self.catalogue)
        stay = self.catalogue.make_room(to_describe)
        for model in self._models.values():
            model.keep(stay, self.catalogue.slots.capacity)
        if len(stay) < size:
            new_slot = renumbering(stay, size)
            for model in self._models.values():
                model.renumber(new_slot)

    def dump(self) -> bytes:
        """A snapshot in NumPy's .npz format, with no pickles in it."""
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **self.arrays())
        return file.getvalue()

    def arrays(self) -> State:
        """The arrays of a snapshot. Some are the models' own, so they hold only until the next change."""
        size = len(self.catalogue)
        rest = [list(self.counters.items()), list(self.deleted_users.items()), self.feedback_count, self.latest]
        parts = {name: model.dump(size) for name, model in self._models.items()}
        parts["catalogue"] = self.catalogue.dump()
        parts["rest"] = {"msgpack": np.frombuffer(msgspec.msgpack.encode(rest), np.uint8)}
        return {f"{part}.{name}": array for part, state in parts.items() for name, array in state.items()}

    def load(self, snapshot: bytes | State) -> None:
        """Loads a snapshot into models that are still empty. They take over the arrays that they are given."""
        parts: defaultdict[str, State] = defaultdict(dict)
        arrays = np.load(io.BytesIO(snapshot), allow_pickle=False) if isinstance(snapshot, bytes) else snapshot
        for path, array in arrays.items():
            part, name = path.split(".")
            parts[part][name] = array
        migrate(parts)
        self.catalogue.load(parts["catalogue"])
        capacity = self.catalogue.slots.capacity
        for name, model in self._models.items():
            if name in parts:
                model.load(parts[name], capacity)
            else:
                model.keep(np.array([NOBODY]), capacity)
        counters, deleted, self.feedback_count, self.latest = msgspec.msgpack.decode(parts["rest"]["msgpack"].data)
        self.counters = Counter({tuple(key): count for key, count in counters})
        self.deleted_users = dict(deleted)
