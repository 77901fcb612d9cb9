"""One event cannot stop the others, and no batch makes a value too large to store or keeps queries out."""

import sqlite3
from contextlib import closing

import pytest

from freshrec import Recommender
from freshrec.core.keys import key_of
from freshrec.engine import feedback
from freshrec.online_models.catalogue.word_index import WordIndex
from freshrec.online_models.counts.click_rates import ClickRates
from freshrec.online_models.counts.popularity import Popularity
from freshrec.ranking.blend import Blend
from freshrec.recall.retriever import Retriever
from freshrec.streams.runtime import embedded, lock_sharing
from tests.support import T0, click, counters, impression, ingested, item

POISON = {"poison": "yes"}


def failing(monkeypatch, owner, name, is_poison):
    sound = getattr(owner, name)

    def fails(*arguments):
        if is_poison(*arguments):
            raise ZeroDivisionError("a fault")
        return sound(*arguments)

    monkeypatch.setattr(owner, name, fails)


def is_bad_item(_, batch):
    return key_of("bad") in batch.resolved.rows["item"]


FAULTS = {
    "reading feedback": (click("u", "bad", context=POISON), feedback, "context_cohorts", lambda own, _: own == POISON),
    "applying feedback": (click("u", "bad"), Popularity, "learn", is_bad_item),
    "an impression": (
        impression("u", ["bad"], context=POISON),
        Retriever,
        "open_batch",
        lambda *a: any(event.context for event in a[2]),
    ),
    "counting an impression": (impression("u", ["bad"]), ClickRates, "apply", lambda _, change: "bad" in change.items),
    "an item": (item("bad", **POISON), WordIndex, "update", lambda _, items: POISON in items.values()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_exception_in_the_engine_rejects_its_event_alone(open_site, monkeypatch, fault):
    bad, *where = FAULTS[fault]
    failing(monkeypatch, *where)
    site = open_site()
    site.ingest([item("a", price=1), click("u", "a"), click("v", "a"), bad, click("u", "b")], [click("u", "c")])
    assert site.history("u") == ["a", "b", "c"]
    assert [site.item(name)["counts"] for name in "abc"] == [{"click": 2}, {"click": 1}, {"click": 1}]
    assert (site.item("bad") or {"counts": {}})["counts"] == {}
    assert [each.reason for each in site.runtime.store.rejections()] == [
        "engine: failed on this event with ZeroDivisionError: a fault"
    ]
    assert (counters(site)["rejected", "engine"], counters(site)["events", "click"]) == (1, 4)


def test_the_receipt_names_the_event_on_which_the_engine_failed(monkeypatch):
    bad, *where = FAULTS["an item"]
    failing(monkeypatch, *where)
    receipt = Recommender().ingest([{"type": "click"}, click("u", "a"), bad, click("u", "b")])
    assert (receipt.accepted, receipt.duplicates, [index for index, _ in receipt.rejected]) == (2, 0, [0, 2])


@pytest.mark.parametrize("clock", ["wall", "events"])
def test_no_stored_value_grows_with_the_batch(monkeypatch, clock):
    monkeypatch.setattr(embedded, "CHECKPOINT_BYTES", 1 << 20)
    settings = {"blend": {"budget": 0}}
    items = [item(f"i{n}", T0, text=f"{n} " + "x" * 14_000) for n in range(700)]
    baskets = [click(f"u{n}", None, T0 + n, items=[f"i{m}" for m in range(700)]) for n in range(60)]
    with Recommender("data", clock=clock, settings=settings) as recommender:
        database = recommender.runtime.store.database, recommender.runtime.log.database
        for each in database:
            each._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 5 << 20)
        assert recommender.ingest(items + baskets).accepted == 760
        assert recommender.runtime.health().problem is None
    with closing(sqlite3.connect("data/state.db")) as state:
        assert state.execute("SELECT value FROM cursors WHERE name = 'position'").fetchone() == ("760",)


def test_large_baskets_let_queries_in_between_their_examples(monkeypatch):
    steps = []
    monkeypatch.setattr(lock_sharing.LockHolder, "pause", lambda _: steps.append("pause"))
    monkeypatch.setattr(Blend, "learn", lambda *_: steps.append("example"))
    failing(monkeypatch, feedback, "context_cohorts", lambda *_: steps.append("context"))
    ingested([click(f"u{n}", None, items=list(range(1000)), context={"a": "b"}) for n in range(5)])
    assert steps.count("context") == 5 and steps.count("example") > 100
    assert "example example" not in " ".join(steps)


def ranker(recommender):
    weights = recommender.runtime.scorer.models.learners["ranker"].arrays.weights
    return {index: weights[index] for index in weights.nonzero()[0]}


SHOWN = impression("u", ["a", "b"], T0 + 10, request="r")
LATER = click("v", "a", T0 + 500)
JOINS = {
    "a prompt click": ([SHOWN], [click("u", "b", T0 + 15, request="r"), LATER]),
    "a click before the restart": ([SHOWN, click("u", "b", T0 + 15, request="r")], [LATER]),
    "a click after the wait": ([SHOWN, LATER], [click("u", "b", T0 + 600, request="r")]),
    "a click ahead of its list": ([click("u", "b", T0 + 9, request="r")], [SHOWN, LATER]),
    "a click after a merge": (
        [SHOWN, {"type": "merge", "from": "u", "user": "ann", "time": T0 + 12}],
        [click("ann", "b", T0 + 15, request="r"), LATER],
    ),
}


@pytest.mark.parametrize("clock", ["wall", "events"])
@pytest.mark.parametrize("case", JOINS)
def test_a_restart_changes_nothing_that_the_ranker_learns(clock, case):
    first = [impression("w", ["a"], T0 + n) for n in range(5)]
    before, after = JOINS[case]
    with Recommender("data", clock=clock) as recommender:
        recommender.ingest(first + before)
    with Recommender("data", clock=clock) as recommender:
        recommender.ingest(after)
        (unbroken := ingested(first + before, clock)).ingest(after)
        assert ranker(recommender) == pytest.approx(ranker(unbroken))
        assert sum(count for key, count in counters(recommender).items() if key[::2] == ("channel", "picked")) == 1


def test_a_deleted_user_leaves_no_examples():
    with Recommender("data") as recommender:
        recommender.ingest([impression("u", ["a"]), impression("v", ["a"])])
    with Recommender("data") as recommender:
        recommender.ingest({"type": "delete_user", "user": "u"})
        assert recommender.runtime.store.count("examples") == 1
