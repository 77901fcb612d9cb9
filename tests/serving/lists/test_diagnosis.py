"""Why an item is not in a list, previews of scenarios, and the warning about commas in ids."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec.core.queries import check_query
from freshrec.serving.answers import Answers
from tests.serving_support import bearer, served
from tests.support import click, ids, impression, ingested, item

NAMES = [f"p{n}" for n in range(8)]
SHOP = [
    *(item(name, brand="acme" if n < 4 else f"b{n}", price=n) for n, name in enumerate(NAMES)),
    *(click(f"{name}-{each}", name) for n, name in enumerate(NAMES) for each in range(20 - 2 * n)),
    item("read"),
    click("ann", "read"),
]


def why(answers, name, **options):
    return answers.why(check_query("recommend", {"user": "ann", **options}), name)


def test_each_cause_is_named(open_site):
    site = open_site(
        fresh={"share": 0}, scenarios={"cheap": {"filter": {"brand": "acme", "price": {"lt": 2}}, "exclude": ["p0"]}}
    )
    now = time.time()
    states = [item("gone"), item("hid", hidden=True), item("old", expires=now - 9), item("soon", published=now + 9e3)]
    site.ingest([*SHOP, *states], [{"type": "delete_item", "item": "gone"}, impression("ann", ["p7"])])
    site.ingest_public([click("eve", "stray")])
    for name, options, reason, said in [
        ("nothing", {}, "unknown", "no item"),
        ("gone", {}, "deleted", "delete_item"),
        ("hid", {}, "hidden", "hidden"),
        ("old", {}, "expired", "expired at 20"),
        ("soon", {}, "embargoed", "until 20"),
        ("stray", {}, "undescribed", "feedback key"),
        ("p3", {"scenario": "cheap"}, "filtered", "`price` is 3"),
        ("p3", {"filter": {"$or": [{"size": 1}, {"price": 1}]}}, "filtered", "it has no `size`, and its `price`"),
        ("read", {}, "seen", "feedback"),
        ("p0", {"scenario": "cheap"}, "excluded", "`exclude`"),
        ("p0", {"after": site.recommend("ann", n=3).request}, "excluded", "earlier page"),
        ("p7", {"frequency_cap": {"times": 1, "within": "1d"}}, "capped", "frequency_cap"),
        ("p3", {"at_most": {"price": 1, "brand": 1}}, "capped", "`brand`"),
        ("p6", {"n": 2}, "outscored", "% below"),
        ("p0", {"n": 1, "pins": [{"item": "p6", "position": 0}]}, "displaced", "no position"),
        ("p6", {"pins": [{"item": "p6", "position": 0}]}, "listed", "pinned"),
    ]:
        found = why(site._answers, name, **options)
        assert (found.reason, found.listed) == (reason, reason == "listed") and said in found.message, found
    preview = site._answers.preview(check_query("recommend", {"user": "ann"}), {"filter": {"price": {"gt": 5}}})
    assert set(ids(preview)) == {"p6", "p7"}


def test_an_item_that_no_channel_offers_and_one_that_is_not_described():
    others = [event for n in range(400) for event in (item(f"x{n}"), click(f"u{n}", f"x{n}"))]
    answers = Answers(ingested([item("lost"), click("bo", "bare"), *others], require_catalogue=True).runtime)
    assert [why(answers, name).reason for name in ("lost", "bare")] == ["not_recalled", "undescribed"]


def test_a_plugin_rule_s_removal_is_named():
    class DropFirst:
        name = "drop"

        def rerank(self, request, entries):
            return [entry for entry in entries if entry.item != "p0"]

    runtime = ingested(SHOP).runtime
    runtime.scorer.plugin_rules = [DropFirst()]
    assert why(Answers(runtime), "p0").reason == "removed"


@pytest.fixture(scope="module")
def shop():
    return Answers(ingested(SHOP).runtime)


@given(
    st.fixed_dictionaries(
        {"n": st.integers(0, 9)},
        optional={
            "at_most": st.just({"brand": 1}),
            "diversity": st.just(0.9),
            "exclude": st.lists(st.sampled_from(NAMES)),
            "filter": st.just({"price": {"gte": 2}}),
            "pins": st.just([{"item": "p3", "position": 1}]),
            "boosts": st.just([{"filter": {"price": 7}, "factor": 9}]),
        },
    )
)
def test_a_diagnosis_agrees_with_the_list(shop, options):
    listed = ids(shop.answer(check_query("recommend", {"user": "ann", **options})))
    for name in NAMES:
        found = why(shop, name, **options)
        assert found.position == (listed.index(name) if name in listed else None)
        assert found.reason != "not_recalled" and "plug-in" not in found.message
        assert found.reason != "capped" or "at_most" in options


def test_the_routes():
    with served() as site:
        found = site.http.post("/v1/why", json={"user": "bo", "item": "tides"}).json()
        assert found | {"message": ""} == {
            "item": "tides",
            "listed": False,
            "position": None,
            "reason": "seen",
            "message": "",
        }
        draft = {"filter": {"category": "sea"}, "fields": ["price"]}
        preview = site.http.post("/v1/preview", json={"scenario": draft, "user": "bo", "n": 5}).json()
        assert site.http.get("/v1/scenarios").json() == {"scenarios": {}}
        assert site.http.get("/v1/status").json()["served"]["lists"] == {}
        site.http.put("/v1/scenarios/sea", json=draft)
        assert preview["items"] == site.http.get("/v1/recommend?user=bo&n=5&scenario=sea").json()["items"] != []
        for route, body, error in [
            ("why", {}, "item: is missing"),
            ("why", {"item": []}, "item: "),
            ("why", {"item": "a", "scenario": "none"}, "unknown scenario"),
            ("preview", {"scenario": "sea"}, "scenarios.preview"),
            ("preview", {"scenario": {"channels": ["nope"]}}, "unknown channel"),
            ("preview", {"scenario": {"filtre": {}}}, "filtre"),
        ]:
            reply = site.http.post(f"/v1/{route}", json=body)
            assert reply.status_code == 400 and error in reply.json()["error"], reply.text


def test_ids_joined_by_a_comma_draw_a_warning():
    with served(admin_keys=["the-admin-key"], page_keys=["the-page-key"]) as site:

        def warnings(path, scope="admin"):
            return site.http.get(f"/v1/{path}", headers=bearer(scope)).raise_for_status().json().get("warnings")

        [warning] = warnings("recommend?exclude=tides,moon")
        assert warning.startswith("exclude: no item has the id 'tides,moon'") and "exclude=a&exclude=b" in warning
        assert warnings("similar?item=tides,moon") and warnings("recommend?recent=tides,moon")
        assert not any(warnings(f"recommend?exclude={each}") for each in ("a,b", "x,y", "tides&exclude=moon"))
        assert not warnings("recommend?exclude=tides,moon", "page")
