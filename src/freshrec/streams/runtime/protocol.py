"""What serving needs of a runtime, embedded or scaled out."""

import threading
from typing import Protocol

import msgspec

from freshrec.core.intake import Intake, Receipt
from freshrec.core.ports import Store
from freshrec.core.settings import Settings
from freshrec.engine.users import StoredUser
from freshrec.online_models.changes import Counted, Defined
from freshrec.ranking.scoring import Scorer


class Health(msgspec.Struct):
    ready: bool  # the process has loaded the models, and has caught up with the store
    problem: str | None = None  # what is down, if anything
    lag: int | None = None  # records in the log that the store does not reflect yet, if known
    delay: float | None = None  # seconds from the arrival of the latest batch until it showed here


class Runtime(Protocol):
    settings: Settings
    lock: threading.RLock  # hold it while using `scorer`, or the models in it

    @property
    def store(self) -> Store: ...

    @property
    def scorer(self) -> Scorer: ...

    def now(self) -> float: ...

    def stored_user(self, user: str) -> StoredUser:
        """Returns a user's state. Raises `Unavailable`, and quickly, while the store is down."""

    def stored_users(self, users: list[str]) -> list[StoredUser]:
        """As `stored_user`, in one read."""

    def cached_histories(self) -> dict[str, bytes]:
        """Returns the histories that may be newer than the store's, by user."""

    def ingest(self, intake: Intake, source: str) -> Receipt:
        """Blocks until the events are durable, or raises `Unavailable`. Rejections are counted and kept."""

    def wait_for_definitions(self) -> None:
        """Waits until the models have each definition that any server has stored, or raises `Unavailable`."""

    def define(self, change: Defined, revision: int) -> None:
        """Stores and applies a change, or raises `Conflict` if another has come since the definitions' `revision`."""

    def can_record(self) -> bool:
        """Whether `record` is likely to work now. It does no I/O."""

    def record(self, change: Counted) -> None:
        """Adds this process's counts to the changelog. If it raises `Unavailable`, they may have been added."""

    def health(self) -> Health:
        """Returns the latest known health, with no I/O."""

    def close(self) -> None: ...


class Leader(Runtime, Protocol):
    """The runtime of a server's main process."""

    def lead(self, memory: int) -> None:
        """Tells the server's other processes how far they must catch up, through an empty file of shared memory."""


class FollowerRuntime(Runtime, Protocol):
    """The runtime of one of those other processes."""

    def catch_up(self) -> bool:
        """Whether a query would now reflect all that the main process has acknowledged. It returns quickly."""

    def take_recorded(self) -> list[Counted]:
        """Returns what `record` was given and only the main process can store."""


def visible_items(runtime: Runtime) -> list[str]:
    """The items that an item event described, and that are neither hidden nor deleted."""
    with runtime.lock:
        return runtime.scorer.models.catalogue.visible()
