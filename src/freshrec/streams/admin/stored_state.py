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
from freshrec.streams.admin.backup import freeze, open_store
from freshrec.streams.runtime.model_manager import MODELS
from freshrec.streams.runtime.protocol import Health
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.model_store import fetch, label_of
from freshrec.streams.stores.replica import check_restored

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
        return self._writer.stored_user(user)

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
        with ExitStack() as stack:  # held no longer than the load, since SQLite cannot trim its log meanwhile
            pending = stack.enter_context(freeze(store, log))[1] if log else []
            check_restored(store)
            writer = Writer(settings, store)
            state = StoredState(settings, store, writer)
            if neural:
                _attach_neural_models(state)
            if pending:
                writer.reload_user_state()
                writer.step(pending)
        for model in state.scorer.models.attachments.values():
            while model.refresh():
                pass
        yield state


def _attach_neural_models(state: StoredState) -> None:
    models = state.scorer.models
    for trainer, served in MODELS:
        if trainer.section(state.settings).enabled:
            label = label_of(state.store, trainer.name)
            version = fetch(state.store, trainer.name, label) if label else None
            if label and not version:
                raise Unavailable(f"the stored {trainer.name} model was being replaced, or is damaged; try again")
            model = models.attachments[served.name] = served(models, state.settings, state.lock, True)
            models.listeners.append(model.record)
            model.install(version)
