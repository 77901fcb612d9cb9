"""The HTTP API, on a real socket."""

import json
import threading
from math import log
from urllib.parse import urlencode

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from freshrec import InputError, Unavailable
from freshrec.core.queries import OPTIONS, check_query
from freshrec.online_models.changes import Outcomes
from freshrec.serving.answers import Answers
from freshrec.serving.http.parameters import read_options
from freshrec.streams.runtime.protocol import Health
from tests.serving_support import served
from tests.support import click, impression, item


@pytest.fixture
def site():
    with served() as running:
        yield running


def listed(response):
    assert response.status_code == 200, response.text
    return [entry["item"] for entry in response.json()["items"]]


def down(*_):
    raise Unavailable("the store is down")


def test_a_click_changes_the_next_list(site):
    assert "moon" in listed(site.http.get("/v1/recommend?user=bo&n=2"))
    receipt = site.http.post("/v1/events", json=click("bo", "moon")).json()
    assert receipt == {"accepted": 1, "duplicates": 0, "rejected": []}
    assert listed(site.http.get("/v1/recommend?user=bo")) == ["a,b", "c++ &é/"]


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("recommend", {"user": "bo", "exclude": ["a,b", "c++ &é/"]}, {"moon"}),
        ("recommend", {"recent": ["tides"], "filter": {"price": {"lte": 10}, "category": "sea"}}, {"a,b"}),
        ("recommend", {"user": "ann", "seen": {"click": "0s"}, "context": {"device": "phone"}, "n": 0}, set()),
        ("recall", {"user": "bo", "channels": ["itemcf", "usercf"]}, {"moon", "a,b"}),
        ("rank", {"user": "bo", "items": ["a,b", "new"], "explain": True}, {"a,b", "new"}),
        ("similar", {"item": "tides", "n": 2, "fields": ["title"]}, {"moon", "a,b"}),
        ("trending", {"n": 1}, {"tides"}),
        ("search", {"text": "tide", "exclude": ["moon", "a,b", "c++ &é/"]}, {"tides"}),
    ],
)
def test_a_query_is_the_same_by_get_and_by_post(site, kind, options, expected):
    parameters = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in options.items()}
    by_get = listed(site.http.get(f"/v1/{kind}", params=parameters))
    assert by_get == listed(site.http.post(f"/v1/{kind}", json=options))
    assert set(by_get) == expected


def test_pages_follow_each_other_with_their_fields(site):
    first = site.http.get("/v1/trending?n=1&fields=title,price").json()
    assert first["items"][0]["fields"] == {"title": "Tide tables", "price": 4}
    assert set(listed(site.http.get(f"/v1/trending?after={first['request']}"))) == {"moon", "a,b", "c++ &é/"}


@pytest.mark.parametrize(
    ("path", "error"),
    [
        ("recommend?n=1001", "n: must be a whole number from 0 to 1000"),
        ("recommend?n=ten", "n: must be a whole number"),
        ("recommend?n=1&n=2", "n: is given twice"),
        ("recommend?usr=bo", "did you mean 'user'?"),
        ("recommend?user=%ff", "query string: is not valid UTF-8"),
        ("recommend?explain=perhaps", "explain: must be true or false"),
        ("recommend?filter=sea", "filter: must be a JSON object"),
        ("recommend?filter=" + '{"a":' * 2000, "filter: is nested too deeply"),
        ("recommend?channels=itemcff", "did you mean 'itemcf'?"),
        ("rank?user=bo", "items: is missing"),
        ("item", "item: is missing"),
        ("items?n=0", "n: must be a whole number from 1"),
        ("user?usr=bo", "did you mean 'user'?"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_query_is_told_its_fault(site, path, error):
    response = site.http.get(f"/v1/{path}")
    assert response.status_code == 400
    assert error in response.json()["error"]


@given(st.lists(st.text(min_size=1)), st.dictionaries(st.text(), st.text()))
def test_any_text_survives_the_query_string(ids, context):
    options = read_options(urlencode({"exclude": ids, "context": json.dumps(context)}, doseq=True).encode())
    assert (options.get("exclude", []), options["context"]) == (ids, context)


@given(st.lists(st.tuples(st.sampled_from(sorted(OPTIONS)), st.binary(max_size=12) | st.sampled_from([b"1", b"{}"]))))
def test_any_query_string_is_a_query_or_a_clear_error(pairs):
    try:
        query = check_query("recommend", read_options(b"&".join(b"%s=%s" % (k.encode(), v) for k, v in pairs)))
    except InputError as error:
        assert ": " in str(error) or str(error).startswith("unknown option")
    else:
        assert query.kind == "recommend"


def test_events_come_as_lines_and_a_bad_one_is_rejected_alone(site):
    lines = [json.dumps(click("eve", "moon", id="e1"))] * 2 + ["{broken", json.dumps({"type": "click", "item": "a"})]
    response = site.http.post("/v1/events", content="\n".join(lines))
    receipt = response.json()
    assert (response.status_code, receipt["accepted"], receipt["duplicates"]) == (200, 1, 1)
    assert [index for index, _ in receipt["rejected"]] == [2, 3]
    assert receipt["rejected"][1] == [3, "user: is missing"]
    assert site.http.post("/v1/events", content=lines[0]).status_code == 200
    assert site.http.post("/v1/events", content=lines[2]).status_code == 422


def test_look_ups(site):
    assert site.http.get("/v1/item", params={"item": "c++ &é/"}).json()["counts"] == {"click": 1}
    assert [entry["item"] for entry in site.http.get("/v1/user?user=bo").json()["history"]] == ["tides"]
    assert site.http.get("/v1/item?item=none").status_code == site.http.get("/v1/user?user=none").status_code == 404


def test_the_visible_catalogue_comes_in_pages(site):
    site.http.post("/v1/events", json=[item("moon", hidden=True), click("bo", "undescribed")])
    assert site.http.get("/v1/items?n=2").json() == {"items": ["a,b", "c++ &é/"]}
    assert site.http.get("/v1/items", params={"after": "c++ &é/"}).json() == {"items": ["tides"]}


def test_ready_means_loaded_and_caught_up(monkeypatch):
    with served(loaded=False) as site:
        assert site.http.get("/healthz").content == b""
        assert "freshrec_ready 0.0" in site.http.get("/metrics").text
        for response in (*map(site.http.get, ["/readyz", "/v1/trending", "/v1/status"]), site.http.post("/v1/events")):
            assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        site.service.open(Answers(site.runtime))
        assert site.http.get("/readyz").status_code == 200
        monkeypatch.setattr(site.runtime, "health", lambda: Health(ready=False))
        for path in ("/readyz", "/v1/trending", "/v1/items", "/v1/item?item=moon"):
            assert site.http.get(path).status_code == 503


def test_while_the_store_is_down_lists_say_so_and_nothing_is_acknowledged(site, monkeypatch):
    for owner, name in [(site.runtime, "stored_user"), (site.runtime, "ingest"), (site.runtime.store, "count")]:
        monkeypatch.setattr(owner, name, down)
    result = site.http.get("/v1/recommend?user=bo").json()
    assert (result["degraded"], result["known_user"], len(result["items"])) == (True, False, 4)
    for response in (site.http.post("/v1/events", json=click("bo", "moon")), site.http.get("/v1/user?user=bo")):
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert response.json() == {"error": "the store is down"}
    assert 'freshrec_used{of="items"} 4.0' in site.http.get("/metrics").text


def test_a_store_that_hangs_leaves_the_other_metrics(site, monkeypatch):
    answered = threading.Event()
    monkeypatch.setattr(site.runtime.store, "count", lambda _: answered.wait(600))
    text = site.http.get("/metrics").text
    answered.set()
    assert 'freshrec_used{of="items"}' in text and "stored_users" not in text


def test_a_fault_is_logged_and_not_shown(site, monkeypatch, caplog):
    monkeypatch.setattr(site.runtime, "stored_user", lambda _: {}["private"])
    response = site.http.get("/v1/recommend?user=bo")
    assert (response.status_code, "private" in response.text, "private" in caplog.text) == (500, False, True)


class Published:
    def status(self):
        return {"age_seconds": np.float32(12.5)}


def test_metrics_and_status_tell_what_happened(site):
    shown = impression("bo", ["moon", "a,b"], request="r1", variant="new")
    site.http.post("/v1/events", json=[shown, click("bo", "moon", request="r1"), click("di", "moon", request="r9"), {}])
    site.http.post("/v1/events", json=click("ann", "c++ &é/", time=None))
    site.http.get("/v1/recommend?user=bo")
    site.http.get("/v1/recommend?n=-1")
    site.runtime.scorer.models.attachments["example"] = Published()
    site.runtime.scorer.models.apply(Outcomes("example", [0.5, 0.25], [True, False]))
    samples = {
        (sample.name.removeprefix("freshrec_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(site.http.get("/metrics").text)
        for sample in family.samples
    }
    expected = {
        ("ready",): 1,
        ("lag_records",): 0,
        ("events_total", "click"): 11,
        ("rejected_events_total", "type"): 1,
        ("join_rate",): 0.5,
        ("shown_items_total",): 2,
        ("picked_items_total",): 1,
        ("stage_seconds_count", "recommend", "score"): 1,
        ("stage_seconds_count", "events", "http"): 3,
        ("http_refusals_total", "400"): 1,
        ("offered_entries_total", "trending"): 2,
        ("model_age_seconds", "example"): 12.5,
        ("log_loss", "example"): pytest.approx(-log(0.5 * 0.75) / 2),
        ("auc", "example"): 1,
        ("used", "items"): 4,
        ("budget", "items"): 2_000_000,
    }
    assert {key: samples.get(key) for key in expected} == expected
    assert sum(value for key, value in samples.items() if key[0] == "channel_share") == pytest.approx(1)
    assert min(samples["delay_seconds",], samples["used", "store_bytes"]) > 0

    status = site.http.get("/v1/status").json()
    assert status["rejections"][0]["reason"] == "type: is missing"
    assert status["served"]["lists"] == {"recommend": 1}
    assert status["variants"] == site.http.get("/v1/variants").json()["variants"]
    assert [row["variant"] for row in status["variants"]] == ["new"]
