"""A read-only runtime over a store whose writers may be running. It takes no lock on a folder, and runs no thread."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from freshrec.core.clock import wall_time
from freshrec.core.errors import StateError, Unavailable
from freshrec.core.intake import Intake, Receipt
from freshrec.core.ports import Store
from freshrec.core.settings import Settings
from freshrec.engine.users import TABLES, StoredUser, unpack
from freshrec.online_models.changes import Counted, Defined
from freshrec.ranking.scoring import Scorer
from freshrec.recall.loaded_model import LoadedModel, Version
from freshrec.streams.admin.backup import freeze, open_store
from freshrec.streams.runtime.model_manager import MODELS
from freshrec.streams.runtime.protocol import Health
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.model_store import fetch, label_of
from freshrec.streams.stores.replica import check_restored
from freshrec.streams.stores.sqlite_log import SqliteLog
from freshrec.streams.stores.sqlite_store import MissingSnapshot

_ATTEMPTS = 3
_READ_ONLY = "the state is open only for reading"


class StoredState:
    """The shared models as they were on opening. A user is read when asked for, and so is at least as new."""

    def __init__(self, settings: Settings, store: Store, writer: Writer) -> None:
        self.settings, self.store, self.lock = settings, store, threading.RLock()
        self._writer = writer

    @property
    def scorer(self) -> Scorer:
        return self._writer.engine.scorer

    def now(self) -> float:
        return wall_time()

    def stored_user(self, user: str) -> StoredUser:
        return self._writer.stored_users([user])[0]

    def stored_users(self, users: Sequence[str]) -> list[StoredUser]:
        cache, rows = self._writer.engine.users, self.store.read(TABLES, users)
        return [cache.state(user) if user in cache.changed else unpack(rows, n) for n, user in enumerate(users)]

    def user_ids(self) -> Iterator[str]:
        """Every user at least once, and perhaps ids that have been deleted or merged."""
        for page in self.store.scan("recent"):
            yield from page
        yield from self._writer.engine.users.changed

    def cached_histories(self) -> dict[str, bytes]:
        return self._writer.engine.users.histories

    def ingest(self, intake: Intake, source: str) -> Receipt:
        raise StateError(_READ_ONLY)

    def wait_for_definitions(self) -> None:
        """It checks no change, since it takes none."""

    def define(self, change: Defined, revision: int) -> None:
        raise StateError(_READ_ONLY)

    def can_record(self) -> bool:
        return False

    def record(self, change: Counted) -> None:
        raise StateError(_READ_ONLY)

    def health(self) -> Health:
        return Health(ready=True)

    def close(self) -> None:
        self.store.close()


@contextmanager
def open_stored_state(settings: Settings, *, neural: bool) -> Iterator[StoredState]:
    """Includes the acknowledged events that an embedded store lacks, and with `neural` the trained models."""
    with open_store(settings) as (store, log):
        kinds = [(trainer.name, served) for trainer, served in MODELS if neural and trainer.section(settings).enabled]
        versions = {served: _latest_version(store, name) for name, served in kinds}
        try:
            state = _load(settings, store, log, versions)
        except MissingSnapshot:
            state = _load(settings, store, log, versions)
        for model in state.scorer.models.attachments.values():
            while model.refresh():
                pass
        yield state


def _latest_version(store: Store, name: str) -> Version | None:
    for _ in range(_ATTEMPTS):
        if not (label := label_of(store, name)):
            return None
        if version := fetch(store, name, label):
            return version
    raise Unavailable(f"the stored {name} model was being replaced, or is damaged; try again")


def _load(
    settings: Settings, store: Store, log: SqliteLog | None, versions: dict[type[LoadedModel], Version | None]
) -> StoredState:
    with ExitStack() as stack:  # held no longer than the load, since SQLite cannot trim its log meanwhile
        pending = stack.enter_context(freeze(store, log))[1] if log else []
        check_restored(store)
        writer = Writer(settings, store)
        state, models = StoredState(settings, store, writer), writer.replica.models
        for served, version in versions.items():
            model = models.attachments[served.name] = served(models, settings, state.lock, True)
            models.listeners.append(model.record)
            model.install(version)
        if pending:
            writer.reload_user_state()
            writer.step(pending)
    return state
