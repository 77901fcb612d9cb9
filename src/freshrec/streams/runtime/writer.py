"""An engine joined to a store: what the embedded runtime and a worker share."""

from collections.abc import Callable, Sequence
from itertools import chain, count

from freshrec.core.clock import SKEW, WallClock, wall_time
from freshrec.core.events import Event
from freshrec.core.intake import EXCERPT_CHARACTERS, Rejection, encode_events
from freshrec.core.keys import key_of
from freshrec.core.ports import FORMAT, Commit, Rows, Store
from freshrec.core.settings import Settings
from freshrec.core.times import HOUR
from freshrec.engine.step import Engine
from freshrec.engine.user_cache import Users
from freshrec.engine.users import TABLES, StoredUser, unpack
from freshrec.engine.windows import LIVE_WINDOW
from freshrec.online_models.changes import AnyChange, Defined, encode_changes
from freshrec.online_models.linear import label_join
from freshrec.streams.runtime.staged_changes import StagedChanges
from freshrec.streams.stores.replica import Replica
from freshrec.streams.stores.unwritten_rows import add_rows

STEP_EVENTS = 4096


class Writer:
    """Steps an engine, and commits its changes to a store.

    `owns` tells by a user's key whether this writer owns that user. The engine calls `pause` to let queries in.
    """

    def __init__(
        self,
        settings: Settings,
        store: Store,
        owns: Callable[[int], bool] = lambda _: True,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        self._store, self._owns, self._user_budget = store, owns, settings.limits.users
        self.read_rows = store.read
        self._staged_rows: Rows = {}
        self._staged_changes = StagedChanges()
        self.replica = Replica(settings, store)
        self.engine = Engine(settings, self.replica.models, Users(settings.limits, self._read_users), owns, pause)
        self._clock = WallClock()
        # These give an upper bound on the stored users, which saves counting after each commit.
        self._new_users = self._new_users_filled = 0  # that have ever come, and those by the latest `fill`
        self._other_users = store.count("recent")

    def reload_user_state(self) -> None:
        """Drops the cached users, and loads the label join of the users it owns. All changes must be committed."""
        engine, pages = self.engine, self._store.scan(label_join.TABLE)
        rows = {name: row for page in pages for name, row in page.items() if self._owns(label_join.user_of(name))}
        engine.users.forget()
        engine.traffic.labeller.join.load(list(map(label_join.decode_row, rows.values())))
        engine.traffic.now = max(engine.traffic.now, engine.traffic.labeller.join.latest)

    def step(self, events: list[Event], times: Sequence[float] | None = None) -> int:
        """Applies events, and returns the number of duplicates. `times` replace the wall clock's, for a replay."""
        duplicates = 0
        for start in range(0, len(events), STEP_EVENTS):
            part = events[start : start + STEP_EVENTS]
            if times is None:
                duplicates += self._step_live(part)
            else:
                duplicates += self.engine.step(part, times[start : start + STEP_EVENTS])
        return duplicates

    def _step_live(self, events: list[Event]) -> int:
        engine, wall, now = self.engine, wall_time(), self._clock.now()
        if max(engine.models.latest, engine.traffic.now) > wall + HOUR:  # a clock was ahead, and has been put right
            engine.rewind(wall)
        times = [event.time or 0.0 for event in events]
        times = times if max(times) <= now else [min(time, now) for time in times]
        return engine.step(events, times, wall + SKEW, LIVE_WINDOW)

    def _read_users(self, missing: list[str]) -> tuple[list[str], list[list[bytes | None]]]:
        """Most users that the cache lacks are new, and one look at the first table tells."""
        [recent] = self.read_rows(TABLES[:1], missing)
        known = [user for user, row in zip(missing, recent, strict=True) if row is not None]
        self._new_users += len(missing) - len(known)
        return known, self.read_rows(TABLES, known)

    def stored_users(self, names: list[str]) -> list[StoredUser]:
        users = self.engine.users
        rows, places = self.read_rows(TABLES, [name for name in names if name not in users.histories]), count()
        return [users.state(name) if name in users.histories else unpack(rows, next(places)) for name in names]

    def user_with_key(self, key: int) -> str | None:
        """Finds the user of a deletion that an erased log holds only as a key. It scans all users."""
        stored = (user for page in self._store.scan("recent") for user in page)
        return next((user for user in chain(self.engine.users.histories, stored) if key_of(user) == key), None)

    def count_rejections(self, rejections: list[Rejection]) -> None:
        for rejection in rejections:
            self.engine.journal.count("rejected", rejection.kind)

    def take_failures(self) -> list[tuple[Event, Rejection]]:
        """Returns the events on which the engine has raised since the last call, and counts them as rejected."""
        failed = [
            (event, Rejection("engine", reason, encode_events([event]).decode()[:EXCERPT_CHARACTERS], wall_time()))
            for event, reason in self.engine.failures.take()
        ]
        self.count_rejections([rejection for _, rejection in failed])
        return failed

    def stage(self) -> tuple[Rows, list[AnyChange]]:
        """Returns the users' rows and the changes since the last call, and keeps them for `fill`."""
        rows, changes = self.engine.users.take_rows(self.engine.tick), self.engine.journal.take()
        add_rows(self._staged_rows, rows)
        self._staged_changes.add(changes)
        return rows, changes

    def fill(self, commit: Commit) -> Commit:
        """Adds all that has changed since the last call. If the commit is never written, this writer is stale.

        A store of an earlier format is upgraded by the first such commit, so no crash can leave it half upgraded.
        """
        engine = self.engine
        self.stage()
        self._new_users_filled = self._new_users
        commit.rows = self._staged_rows | {label_join.TABLE: engine.traffic.labeller.join.take_rows()}
        changes, self._staged_rows, self._staged_changes = self._staged_changes.all(), {}, StagedChanges()
        commit.changes, defined = encode_changes(changes), any(isinstance(change, Defined) for change in changes)
        commit.cursors = commit.cursors | {"format": str(FORMAT)}
        if defined:  # a server checks this cursor, also in a store that was restored from a folder
            commit.cursors["definitions"] = str(engine.models.definitions.revision)
        self.replica.is_stale = engine.journal.is_torn
        return commit

    def write(self, commit: Commit) -> None:
        self.replica.wrote(self._store.commit(commit), len(commit.changes or b""))

    def evict_users(self, recount: bool = False) -> bool:
        """Deletes this writer's least recently active users beyond the budget. All changes must be committed."""
        self.engine.users.shrink()
        self.evict(self.surplus_users(recount))
        return bool(self.engine.users.changed)

    def surplus_users(self, recount: bool = False) -> list[str]:
        """The least recently active of the stored users beyond the budget. It only reads, so any thread may call it."""
        if (size := self._other_users + self._new_users_filled) > self._user_budget or recount:
            size = self._store.count("recent")
            self._other_users = size - self._new_users_filled
        return self._store.lowest("recent", size - self._user_budget * 15 // 16) if size > self._user_budget else []

    def evict(self, surplus: list[str]) -> None:
        """Deletes those that this writer owns, unless they have been active since the last commit."""
        users, staged = self.engine.users, self._staged_rows.get("recent", {})
        for user in surplus:
            if self._owns(key_of(user)) and user not in users.changed and user not in staged:
                users.replace(user, StoredUser())
