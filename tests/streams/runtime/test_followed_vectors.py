"""A server that follows Redis takes supplied vectors from what it loads, and from each later change."""

import threading
from contextlib import closing

from freshrec.core.config import make_settings
from freshrec.core.intake import check_events
from freshrec.core.ports import Commit
from freshrec.core.queries import check_query
from freshrec.core.settings.scenarios import Scenario
from freshrec.engine.users import StoredUser
from freshrec.ranking.scoring import Scorer
from freshrec.serving.lists.kinds import make_list
from freshrec.serving.lists.scenarios import Plan
from freshrec.streams.runtime.model_manager import ModelManager
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.redis_store import RedisStore
from freshrec.streams.stores.replica import Replica
from tests.recall.test_supplied_vectors import VECTORS, described, nearest
from tests.support import T0


def test_similar_follows_supplied_vectors_with_no_trainer(redis_server):
    settings, lock = make_settings({"redis": {"url": redis_server.url, "prefix": "vectors"}}), threading.RLock()
    with (
        closing(RedisStore(settings.redis)) as store,
        closing(ModelManager(settings, store, lock, "elsewhere")) as neural,
    ):
        writer = Writer(settings, store)

        def write(start, stop):
            raw = [event | {"time": T0} for event in described(VECTORS[start:stop], start)]
            writer.step(check_events(raw, settings.weights).events, [T0] * len(raw))
            writer.write(writer.fill(Commit()))

        write(0, 150)
        replica = Replica(settings, store)
        with lock:
            neural.attach(replica.models)
            write(150, 300)
            replica.catch_up()
            scorer, nobody = Scorer(settings, replica.models), StoredUser().user_state(None, 1)
            for source in (0, 299):
                page = make_list(scorer, check_query("similar", {"item": source}), Plan.of(Scenario()), nobody, T0)
                assert [entry.item for entry in page.entries] == nearest(VECTORS[:300], [source])
