"""Queries that queue up are prepared together, and each still gets its own list."""

import asyncio
from itertools import chain

import pytest

from freshrec.core.errors import InputError
from freshrec.core.queries import check_query
from freshrec.serving.answers import Answers
from freshrec.serving.http.service import Service
from freshrec.simulator import Simulator, World
from tests.support import click, ids, ingested

OPTIONS = [{}, {"context": {"device": "phone"}}, {"filter": {"source": "desk-3"}}, {"n": 90}, {"recent": ["a1"]}]


@pytest.fixture(scope="module")
def site():
    simulator = Simulator(World(seed=2, users=40, items=800))
    events = chain(*simulator.catalogue(), *simulator.stream(3500))
    return ingested(events, "events", embedding={"idle_passes": 0})


@pytest.fixture
def service(site):
    (service := Service(site.settings)).open(Answers(site.runtime))
    yield service
    service.close()


def at_once(service, queries):
    async def ask():
        return await asyncio.gather(*map(service.answer, queries), return_exceptions=True)

    return asyncio.run(ask())


def test_a_queue_gets_the_lists_that_its_queries_get_alone(service, monkeypatch):
    queries = [check_query("recommend", {"user": f"u{n}"} | OPTIONS[n % 5]) for n in range(50)]
    sizes, prepare = [], service.answers.prepare
    monkeypatch.setattr(service.answers, "prepare", lambda some: sizes.append(len(some)) or prepare(some))
    for query, result in zip(queries, at_once(service, queries), strict=True):
        alone = {entry.item: entry.score for entry in service.answers.answer(query).items}
        assert {entry.item: entry.score for entry in result.items} == pytest.approx(alone, rel=1e-3)
    assert sizes == [32, 8]


def test_a_bad_query_fails_alone_and_a_later_queue_reflects_a_click(site, service):
    queries = [check_query("recommend", {"user": "u1", "scenario": name}) for name in (None, "none such", None, None)]
    first, bad, *_ = at_once(service, queries)
    assert isinstance(bad, InputError)
    site.ingest(click("u1", ids(first)[0]))
    assert ids(first)[0] not in ids(at_once(service, queries)[-1])
