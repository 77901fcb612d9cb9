"""A store's own id, which keeps deployments that read the same topics apart."""

import secrets
import time
from contextlib import suppress

from freshrec.core.ports import Commit, Conflict, Store
from freshrec.core.settings import Settings

# Backups leave out the cursors that begin with "shard:", so a restored copy is a deployment of its own.
DEPLOYMENT = "shard:deployment"


def deployment_id(store: Store) -> str:
    """Returns the store's id, which is made on first use. An older store's id sorts first."""
    while not (found := store.cursors().get(DEPLOYMENT)):
        _store_id(store, "", f"{time.time_ns() // 1_000_000:011x}")
    return found


def replace_deployment_id(store: Store, old: str) -> None:
    """Gives a new id, of the same age, to a store that shares its id with a copy of itself."""
    _store_id(store, old, old.partition("-")[0])


def worker_group(settings: Settings, deployment: str) -> str:
    return settings.kafka.sibling_topic(f"workers.{settings.redis.prefix}.{deployment}")


def _store_id(store: Store, old: str, created: str) -> None:
    with suppress(Conflict):  # another process was first
        store.commit(Commit(expected={DEPLOYMENT: old}, cursors={DEPLOYMENT: f"{created}-{secrets.token_hex(4)}"}))
