"""A follower of the embedded writer, here in the writer's own process."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from freshrec import Recommender
from freshrec.core.config import make_settings
from freshrec.core.intake import check_events
from freshrec.core.queries import check_query
from freshrec.serving.answers import Answers
from freshrec.streams.runtime import checkpoints, embedded_follower
from freshrec.streams.runtime.embedded import EmbeddedRuntime
from freshrec.streams.runtime.embedded_follower import EmbeddedFollower
from freshrec.streams.runtime.writer import Writer
from freshrec.streams.stores import feed
from freshrec.streams.stores.replica import Replica
from tests.cli.test_processes import children
from tests.recall.test_embedding import QUICK, site
from tests.support import T0, click, counters, impression, item
from tools.cluster import eventually, known_stream

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="followers need Linux")
SETTINGS = {"data": "data", "embedding": {"enabled": False}, "limits": {"users": 4000}}  # a checkpoint each 500 events
USERS = [f"u{n}" for n in range(5)]


@contextmanager
def pair(before=(), **settings):
    with os.fdopen(os.memfd_create("feed")) as memory, Recommender("data", settings=SETTINGS | settings) as writer:
        writer.ingest(before)
        writer.runtime.lead(memory.fileno())
        with EmbeddedFollower(writer.settings, memory.fileno()) as follower:
            yield writer, follower


def view(runtime):
    answers = Answers(runtime)
    lists = [answers.answer(check_query("recommend", {"user": user, "at": T0 + 5000})).items for user in USERS]
    scores = [[(entry.item, round(entry.score, 6)) for entry in entries] for entries in lists]
    return scores, answers.item("i1"), [runtime.stored_user(user) for user in USERS]


@pytest.fixture
def only_on_demand(monkeypatch):
    monkeypatch.setattr(embedded_follower, "POLL_SECONDS", 3600)


@pytest.mark.parametrize("small_store", [0, 1 << 30])
def test_a_follower_reflects_each_acknowledged_batch_through_checkpoints(only_on_demand, monkeypatch, small_store):
    monkeypatch.setattr(checkpoints, "SMALL_STORE_BYTES", small_store)
    with pair(known_stream(300, users=8)) as (writer, follower):
        for start in range(300, 1500, 170):
            shown = impression("u1", [f"i{n}" for n in range(start % 7, 20)], T0 + start, request=f"r{start}")
            writer.ingest([*known_stream(168, start, users=8, start=start), shown, item("i1", price=start)])
            assert follower.catch_up()
            assert view(follower) == view(writer.runtime)
        writer.ingest([{"type": "merge", "user": "u1", "from": "u2"}, {"type": "delete_user", "user": "u3"}])
        assert follower.catch_up() and not follower.stored_user("u3").exists
        assert view(follower) == (expected := view(writer.runtime))
    with Recommender("data", settings=SETTINGS) as reopened:  # from commits that summed the batches' weight steps
        assert view(reopened.runtime) == expected


def test_a_user_s_rows_agree_when_the_store_is_ahead_of_the_follower(only_on_demand):
    with pair() as (writer, follower):
        writer.ingest(click("u", f"i{n}", T0 + n) for n in range(20))
        assert follower.catch_up()
        writer.ingest(click("u", f"i{n}", T0 + n) for n in range(20, 500))
        assert follower.stored_user("u") == writer.runtime.stored_user("u")


def test_a_follower_that_is_far_behind_declines_and_then_reloads(only_on_demand, monkeypatch):
    monkeypatch.setattr(feed, "KEPT_BYTES", 0)
    with pair() as (writer, follower):
        writer.ingest(known_stream(1100, users=8))
        assert not follower.catch_up()
        eventually(follower.catch_up)
        assert view(follower) == view(writer.runtime)
        assert os.fstat(follower._feed.file).st_blocks * 512 < follower._feed.end / 2


def test_a_follower_counts_nothing_twice_when_the_writer_recovers(monkeypatch):
    step = Writer.step

    def interrupted(*arguments):
        step(*arguments)
        raise KeyboardInterrupt

    with pair() as (writer, follower):
        writer.ingest(known_stream(200, users=8))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Writer, "step", interrupted)
            writer.ingest(known_stream(200, 1, users=8, start=200))
        writer.ingest(known_stream(200, 2, users=8, start=400))
        eventually(follower.catch_up)
        assert view(follower) == view(writer.runtime)
        assert follower.scorer.models.feedback_count == 600


def test_a_follower_maps_a_later_snapshot_and_answers_meanwhile(monkeypatch):
    monkeypatch.setattr(Replica, "compaction_is_due", lambda *_, **__: True)
    monkeypatch.setattr(embedded_follower, "COMPACTION_BYTES", 0)
    with pair() as (writer, follower):
        first = follower.scorer
        writer.ingest(known_stream(600, users=8))
        eventually(lambda: not follower.catch_up() or follower.scorer is not first)
        assert follower.catch_up() and view(follower) == view(writer.runtime)


@pytest.mark.slow
def test_a_child_trains_on_what_came_before_it_started_and_its_towers_reach_the_followers(other_processes):
    settings, events = make_settings({"data": "data", "embedding": QUICK}), site(2048)
    query = check_query("recall", {"recent": ["sea1", "sea2"], "channels": ["embedding"], "n": 1})
    with os.fdopen(os.memfd_create("feed")) as memory, EmbeddedRuntime(settings, "data") as writer:
        writer.ingest(check_events(events, settings.weights), "test")
        writer.lead(memory.fileno())
        with EmbeddedFollower(settings, memory.fileno()) as follower:
            for runtime in (writer, follower):
                towers = runtime.scorer.models.attachments["embedding"]
                eventually(lambda towers=towers: towers.space.arrays.clicks.sum() > 1000, 500)
                assert Answers(runtime).answer(query).items[0].item.startswith("sea")


def trainers():
    return [
        pid
        for pid in children(SimpleNamespace(pid=os.getpid()))
        if b"trainer_process" in Path(f"/proc/{pid}/cmdline").read_bytes()
    ]


def test_a_folder_starts_its_trainer_once_there_is_work_and_ends_it_on_closing(other_processes):
    before = trainers()
    with Recommender("data") as recommender:
        recommender.ingest(click("u", "a"))
        recommender.runtime._keep_trainer()
        assert trainers() == before
        recommender.ingest(site(2048))
        eventually(lambda: len(trainers()) > len(before))
    assert trainers() == before


@pytest.mark.slow
def test_a_thread_trains_where_no_python_can_be_started(other_processes, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    with Recommender("data", settings={"embedding": QUICK}) as recommender:
        recommender.ingest(events := site(2048))
        eventually(lambda: recommender.runtime.scorer.models.attachments["embedding"].space.arrays.clicks.any(), 300)
        assert counters(recommender)["events", "click"] == sum(event["type"] == "click" for event in events)
