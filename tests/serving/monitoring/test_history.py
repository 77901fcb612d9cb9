"""The history of figures and the checks of an integration, embedded and on Kafka and Redis."""

import time
from contextlib import closing

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec import Unavailable
from freshrec.core.config import make_settings
from freshrec.engine.journal import MAX_LABELS
from freshrec.online_models.activity import LAG, SPANS, Activity, PendingCounts
from freshrec.serving.http.access import Caller
from freshrec.serving.monitoring.checks import run_checks
from freshrec.serving.monitoring.history import read_history
from freshrec.serving.monitoring.recorder import Recorder
from freshrec.streams.runtime.embedded import EmbeddedRuntime
from freshrec.streams.runtime.protocol import Health
from freshrec.streams.runtime.scaled import ScaledRuntime
from tests.serving_support import served
from tests.support import click, impression, ingested, item
from tools.cluster import eventually

ITEMS = [item(name, category="sea") for name in "abc"]


def sums(runtime, span="hour"):
    series = read_history(runtime, span).series
    return {(each.name, each.scenario, each.channel): sum(filter(None, each.values)) for each in series}


def settle(site):
    site._service.flush_history()
    site._settle()


def statuses(site):
    settle(site)
    return {check.name: check.status for check in run_checks(site.runtime).checks}


def test_outcomes_are_counted_in_total_by_scenario_and_by_channel(open_site):
    site = open_site()
    site.ingest(
        ITEMS,
        [impression("ann", ["a", "b"], request="r1", scenario="home"), impression("bo", ["c"], request="r2")],
        [click("ann", "a", request="r1", id="1"), click("ann", "a", request="r1", id="1"), click("cy", "b")],
        [click("ann", "a", type="purchase", value=30), click("di", "c", type="purchase", value=5)],
        [click("ann", "a", type="purchase", value=-10)],
    )
    site._service._ingest(b'{"type": "click"}', Caller(frozenset({"admin"})))
    site.recommend("ann")
    settle(site)
    for span in SPANS:
        found = sums(site.runtime, span)
        names = ("impressions", "clicks", "conversions", "value")
        assert [found[name, None, None] for name in ("events", "rejected", "queries", *names)] == [
            10,
            1,
            1,
            3,
            1,
            2,
            25,
        ]
        assert [found[name, "home", None] for name in (*names, "click_rate")] == [2, 1, 1, 20, 0.5]
        assert [sum(n for key, n in found.items() if key[0] == name and key[2]) for name in names] == [3, 1, 1, 20]
        assert found[LAG, None, None] > 0


def test_servers_add_their_own_queries_and_latencies(open_site):
    site = open_site()
    for latencies in ([0.001] * 90, [0.1] * 10):
        with closing(Recorder(site.runtime)) as recorder:
            recorder.add({"queries": len(latencies)})
            for seconds in latencies:
                recorder.add_latency(seconds)
    settle(site)
    found = sums(site.runtime, "month")
    assert found["queries", None, None] == 100
    assert found["latency_p99_seconds", None, None] == pytest.approx(0.1, rel=0.1)
    assert found["latency_p50_seconds", None, None] == pytest.approx(0.001, rel=0.1)
    if isinstance(site.runtime, ScaledRuntime):
        with ScaledRuntime(site.runtime.settings) as started_later:
            eventually(lambda: sums(started_later, "month") == found)


def test_the_history_outlasts_a_restart_and_a_snapshot(tmp_path):
    with EmbeddedRuntime(make_settings({}), tmp_path) as runtime, closing(Recorder(runtime)) as recorder:
        recorder.add({"queries": 3})
    with EmbeddedRuntime(make_settings({}), tmp_path) as runtime:
        assert sums(runtime)["queries", None, None] == 3
        loaded, model, now = Activity(), runtime.scorer.models.activity, time.time()
        loaded.load(model.dump(0), 0)
        assert all(loaded.latest(span, now) == model.latest(span, now) for span in SPANS.values())


def test_events_count_when_they_happened():
    now = time.time()
    runtime = ingested([click("ann", str(age), now - age) for age in (0, 7200, 3 * 86400, 90 * 86400)]).runtime
    assert [sums(runtime, span)["events", None, None] for span in SPANS] == [1, 2, 3]


def test_many_scenario_names_share_one_series_but_defined_ones_keep_theirs():
    lists = [impression("ann", ["a"], request=f"r{n}", scenario=f"s{n}") for n in range(100)]
    found = sums(ingested(lists, scenarios={"s99": {}}).runtime)
    assert len({scenario for _, scenario, _ in found if scenario}) == MAX_LABELS + 2
    assert (found["impressions", "s99", None], found["impressions", "(other)", None]) == (1, 99 - MAX_LABELS)


@given(st.lists(st.tuples(st.integers(0, 200_000), st.sampled_from(["events", LAG]), st.integers(1, 9))), st.randoms())
def test_counts_are_bounded_and_the_same_in_any_order(counts, random):
    counts += [(minute * 997, "events", 1) for minute in range(150)]
    dumps = []
    for _ in range(2):
        model, pending = Activity(), PendingCounts()
        random.shuffle(counts)
        for minute, name, amount in counts:
            pending.add(60 * minute, name, amount)
            model.apply(pending.take())
        dumps.append(model._buckets)
    assert dumps[0] == dumps[1]
    assert all(len(dumps[0][span.step]) == span.buckets + 1 for span in SPANS.values())


def test_counts_wait_for_the_store_and_a_failed_write_is_not_repeated(monkeypatch):
    runtime = ingested([]).runtime
    record = runtime.record

    def written_but_unanswered(change):
        record(change)
        raise Unavailable("no answer")

    with closing(Recorder(runtime)) as recorder:
        monkeypatch.setattr(runtime, "can_record", lambda: False)
        recorder.add({"queries": 2})
        recorder.flush()
        assert sums(runtime)["queries", None, None] == 0
        monkeypatch.undo()
        monkeypatch.setattr(runtime, "record", written_but_unanswered)
        recorder.flush()
    assert sums(runtime)["queries", None, None] == 2


def test_the_lag_grows_while_records_wait(monkeypatch):
    runtime = ingested([]).runtime
    monkeypatch.setattr(runtime, "health", lambda: Health(True, lag=5, delay=0.01))
    with closing(Recorder(runtime)) as recorder:
        recorder._progressed_at -= 90
        recorder.sample_lag()
    assert sums(runtime)[LAG, None, None] >= 90


def visits(first, count, when=None, **on_clicks):
    numbers = range(first, first + count)
    shown = [impression(f"u{n}", ["a", "b"], when, request=f"r{n}") for n in numbers]
    return shown, [click(f"u{n}", "a", when, request=f"r{n}") | on_clicks for n in numbers]


FAULTS = {
    "no request": ("request_ids", lambda: visits(0, 5, request=None)),
    "few requests": ("request_ids", lambda: [*visits(0, 5, request=None), *visits(5, 1)]),
    "no impressions": ("impressions", lambda: visits(0, 5)[1:]),
    "other requests": ("impressions", lambda: visits(0, 5, request="other")),
    "undescribed": ("catalogue", lambda: [*visits(0, 1), [click(f"u{n}", "A") for n in range(5)]]),
    "ahead": ("clocks", lambda: visits(0, 5, time.time() + 3600)),
    "behind": ("clocks", lambda: visits(0, 5, time.time() - 7200)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_check_names_its_fault_and_clears_once_it_is_fixed(open_site, fault):
    site, (name, batches) = open_site(), FAULTS[fault]
    assert set(statuses(site).values()) == {"unknown"}
    site.ingest(ITEMS, *batches())
    assert [each for each, status in statuses(site).items() if status == "warning"] == [name]
    site.ingest(*visits(100, 60))
    assert set(statuses(site).values()) == {"ok"}


def test_clicks_just_after_the_turn_of_a_minute_are_judged_with_the_impressions_before_it(monkeypatch):
    turn = time.time() // 60 * 60
    runtime = ingested([*ITEMS, *visits(0, 60, turn - 1)[0], *visits(0, 60, turn)[1]]).runtime
    monkeypatch.setattr(runtime, "now", lambda: turn)
    assert {check.name: check.status for check in run_checks(runtime).checks}["impressions"] == "ok"


def test_old_faults_early_clicks_and_imports_raise_no_warning():
    shown, clicks = visits(100, 60)
    faults = [click(f"u{n}", "A", time.time() - 300) for n in range(500)]
    with served([*ITEMS, *faults, *clicks, *shown, *visits(200, 60, time.time() - 9e6)[1]]) as site:
        assert {check["status"] for check in site.http.get("/v1/checks").json()["checks"]} == {"ok"}
        site.http.post("/v1/events", json=[{"type": "click"}] * 20)
        check = site.http.get("/v1/checks").json()["checks"][-1]
        assert (check["name"], check["status"]) == ("rejections", "warning") and check["advice"]


def test_the_route():
    with served() as site:
        site.http.get("/v1/recommend?user=bo")
        site.http.post("/v1/why", json={"item": "moon"})
        site.http.post("/v1/preview", json={"scenario": {}})
        history = site.http.get("/v1/history?span=day").json()
        assert (history["span"], history["step_seconds"], len(history["times"])) == ("day", 900, 96)
        assert history["times"][-1] <= time.time() < history["times"][-1] + 2 * 900
        values = {each["name"]: each["values"] for each in history["series"]}
        assert (len(values), sum(values["queries"]), values["click_rate"][0]) == (11, 1, None)
        assert any(values["latency_p50_seconds"])
        assert "span: unknown span 'year'" in msgspec.json.decode(site.http.get("/v1/history?span=year").text)["error"]
