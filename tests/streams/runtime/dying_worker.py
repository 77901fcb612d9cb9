"""A worker that does kill -9 on itself at one step of its work, the second time that it gets there.

It also takes snapshots as often as it may, so that faults meet them.
"""

import asyncio
import os
import signal
import sys
import threading
from itertools import count

from freshrec.cli import main
from freshrec.core.errors import Unavailable
from freshrec.engine.user_cache import Users
from freshrec.streams.kafka.faust_batches import _BatchConsumer
from freshrec.streams.kafka.log import KafkaLog
from freshrec.streams.runtime import shard_writer, worker
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.redis_store import RedisStore

# For each step: the method, whether death comes before or after it, and which calls count.
STEPS = {
    "after reading an inbox": (RedisStore, "inboxes", "after", lambda _, result: result),
    "after dead letters": (KafkaLog, "send_dead", "after", lambda rejections, _: rejections),
    "after the engine's step": (Writer, "step", "after", lambda events, _: events),
    "before the commit": (RedisStore, "commit", "before", lambda commit, _: commit.rows),
    "after the commit": (RedisStore, "commit", "after", lambda commit, _: commit.rows),
    "before forwarding": (RedisStore, "commit", "before", lambda commit, _: commit.forwarded),
    "after forwarding": (RedisStore, "commit", "after", lambda commit, _: commit.forwarded),
    "after emptying an inbox": (RedisStore, "commit", "after", lambda commit, _: commit.consumed),
    "while storing a snapshot": (RedisStore, "_send", "after", lambda commands, _: commands[0][0] == "RPUSHX"),
}


def arm(step):
    owner, name, when, counts = STEPS[step]
    method, lives = getattr(owner, name), [1, 1]

    def dying(self, first, *rest):
        result = method(self, first, *rest) if when == "after" else None
        if counts(first, result) and lives.pop() and not lives:
            os.kill(os.getpid(), signal.SIGKILL)
        return result if when == "after" else method(self, first, *rest)

    setattr(owner, name, dying)


def stall_once():
    """The fetch after the second batch never returns."""
    fetch, lives = _BatchConsumer._fetch, [1, 1, 1]

    async def stalling(*arguments):
        found = await fetch(*arguments)
        if found and lives and lives.pop() and not lives:
            await asyncio.Event().wait()
        return found

    _BatchConsumer._fetch = stalling


def refuse_commits_in_threads(when):
    """The second and the fifth commit that run beside a step fail, before or after Redis has them."""
    commit, numbers = RedisStore.commit, count(1)

    def refusing(self, given):
        if threading.current_thread() is threading.main_thread() or next(numbers) not in (2, 5):
            return commit(self, given)
        if when == "after":
            commit(self, given)
        raise Unavailable("refused by the test")

    RedisStore.commit = refusing


def fail_on(user):
    """The engine raises on this user's `user` events."""
    edit_notes = Users.edit_notes

    def failing(self, name):
        if name == user:
            raise ZeroDivisionError
        return edit_notes(self, name)

    Users.edit_notes = failing


if __name__ == "__main__":
    worker.COMPACTION_BYTES = 1
    if sys.argv[1:] == ["stall"]:
        stall_once()
    elif sys.argv[1:] == ["failing"]:
        fail_on("unlucky")
    elif sys.argv[1:] == ["small commits"]:
        shard_writer.COMMIT_BYTES, shard_writer.MAX_RECORD_BYTES = 50_000, 100_000
    elif sys.argv[1:2] == ["refused commits"]:
        shard_writer.COMMIT_BYTES = 50_000
        refuse_commits_in_threads(sys.argv[2])
    elif sys.argv[1:] in ([step] for step in STEPS):
        arm(sys.argv[1])
    main(["worker"])
