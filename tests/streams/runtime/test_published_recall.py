"""The tree and the query tower, learned by a trainer from the changelog and used by a server that only loads them."""

import threading
from contextlib import ExitStack, closing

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
from freshrec.streams.runtime.trainer import TrainerRuntime
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores.redis_store import RedisStore
from freshrec.streams.stores.replica import Replica
from tests.recall.test_tree import visits
from tests.support import T0
from tools.cluster import eventually


def topics(scorer, kind, **options):
    query, nobody = check_query(kind, {"n": 5, **options}), StoredUser().user_state(None, 1)
    return {entry.item.split("-")[0] for entry in make_list(scorer, query, Plan.of(Scenario()), nobody, T0).entries}


def test_a_server_answers_from_what_the_trainer_publishes(redis_server):
    quick = {"enabled": True, "batch": 128, "every": "0s"}
    redis = {"url": redis_server.url, "prefix": "published-recall"}
    settings = make_settings({"redis": redis, "blend": {"budget": 0}, "embedding": quick, "tree": quick})
    raw = [each | {"query": "couch"} if each["item"].startswith("3-") else each for each in visits()]
    events, stop, lock = check_events(raw, settings.weights).events, threading.Event(), threading.RLock()
    with ExitStack() as stack:
        store = stack.enter_context(closing(RedisStore(settings.redis)))
        writer, trainer = Writer(settings, store), TrainerRuntime(settings, store)
        thread = threading.Thread(target=trainer.run, args=[stop])
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        eventually(lambda: trainer.health().ready, 300, "the trainer being ready")
        writer.step(events, [event.time for event in events])
        writer.write(writer.fill(Commit()))

        models, server = Replica(settings, store).models, ModelManager(settings, store, lock, "elsewhere")
        stack.callback(server.close)
        with lock:
            server.attach(models)
        eventually(lambda: all(model.number for model in server.served.values()), 300, "both versions")
        with lock:
            scorer = Scorer(settings, models)
            assert topics(scorer, "recall", recent=["5-0", "5-1"], channels=["tree"]) == {"5"}
            assert topics(scorer, "search", text="couch") == {"3"}
