"""The client, against a real server."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import httpx
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrec import Client, FreshrecError, InputError, Unavailable
from freshrec.core import http
from tests.serving_support import KEYS, SITE, served
from tests.support import click, counters, ids, impression, ingested, item


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(http, "sleep", taken.append)
    return taken


@pytest.fixture
def client():
    with served() as site, Client(site.url, batch=2) as connected:
        yield connected


def lose_every_first_answer(client):
    send, calls = client._http.request, []

    def request(*arguments, **options):
        calls.append(send(*arguments, **options))
        if len(calls) % 2:
            raise httpx.ReadTimeout("lost")
        return calls[-1]

    client._http.request = request


def test_it_answers_as_the_recommender_does(client):
    options = {
        "at": datetime(2100, 1, 1, tzinfo=UTC),
        "seen": {"click": timedelta(days=1), "view": "forever"},
        "filter": {"price": {"lte": np.int64(10)}, "category": {"sea", "code"}},
        "exclude": np.array([7, 8]),
        "fields": ["title"],
        "explain": True,
    }
    local = ingested(SITE)
    for ask in (
        lambda either: either.recommend("bo", np.int64(3), **options),
        lambda either: either.recall("bo", channels=["itemcf"]),
        lambda either: either.rank("bo", ["a,b", 7]),
        lambda either: either.similar("tides", n=2),
        lambda either: either.trending(1),
    ):
        assert set(ids(ask(client))) == set(ids(ask(local))) != set()
    assert client.recommend("bo", n=1, **options).items[0].explanation.contributions
    assert client.item("c++ &é/")["fields"] == local.item("c++ &é/")["fields"]
    assert len(client.user("ann")["history"]) == 3
    assert client.item(7) is client.user("nobody") is None


def test_rejections_keep_their_places_across_batches(client):
    events = [click(1, 1), item("a", price=float("inf")), click(2, 1), click(3, 1, type="clik"), "text", click(4, 1)]
    receipt = client.ingest(events)
    assert receipt == ingested([]).ingest(events)
    assert [index for index, _ in receipt.rejected] == [1, 3, 4]
    assert "id" not in events[0]


def test_it_takes_a_table_or_nothing(client):
    table = pl.DataFrame({"type": "click", "user": [7.0, 8.0], "item": "moon", "time": datetime(2020, 1, 1)})
    assert (client.ingest(table).accepted, client.ingest([]).accepted) == (2, 0)
    assert client.user(7)["history"][0]["time"] == datetime(2020, 1, 1, tzinfo=UTC).timestamp()


users = st.sampled_from("xy")
runs = st.one_of(
    st.builds(lambda user: [click(user, "a")], users),
    st.builds(lambda user: [click(user, None, items=["a", *range(999)], type="view")] * 3, users),
    st.builds(lambda user: [impression(user, ["a"])] * 70, users),
    st.builds(lambda user, other: [{"type": "merge", "user": user, "from": other}], users, users),
    st.builds(lambda user: [{"type": "delete_user", "user": user}], users),
)


@settings(max_examples=15)
@given(st.lists(runs, min_size=1, max_size=6))
def test_a_retry_counts_nothing_twice(runs):
    events = [click("z", "a"), *(event for run in runs for event in run)]
    with served([item("a")]) as site, Client(site.url) as client:
        lose_every_first_answer(client)
        receipt = client.ingest(events)
        undisturbed = ingested(events)
        assert receipt.accepted + receipt.duplicates == len(events)
        assert client.item("a")["counts"] == undisturbed.item("a")["counts"]
        assert site.runtime.scorer.models.counters["shown",] == counters(undisturbed)["shown",]


def test_it_waits_as_the_server_asks_and_then_gives_up(pauses):
    with (
        served(loaded=False) as site,
        Client(site.url, retries=2) as client,
        pytest.raises(Unavailable, match="503: the server is still loading"),
    ):
        client.trending()
    assert len(pauses) == 2 and min(pauses) >= 1


def test_a_fault_of_the_caller_is_not_retried(pauses):
    with served(**KEYS) as site, Client(site.url, "the-read-key") as client:
        with pytest.raises(InputError, match="did you mean 'itemcf'"):
            client.recall("bo", channels=["itemcff"])
        with pytest.raises(FreshrecError, match="403: this key lacks the admin scope"):
            client.user("bo")
    assert pauses == []


def test_it_loads_none_of_the_engine():
    code = "import sys; from freshrec import Client; print({'numpy', 'numba', 'litestar'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
