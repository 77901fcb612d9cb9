"""Editing, previewing, publishing and restoring scenarios in the console."""

import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from freshrec.core.filters import parse_filter
from tests.serving_support import served
from tests.support import ids


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def fill_condition(row, field, test, value):
    row.get_by_label("Field").last.fill(field)
    row.get_by_label("Test").last.select_option(label=test)
    row.get_by_label("Value").last.fill(value)


def test_a_scenario_is_made_previewed_published_and_restored(page, open_console):
    site = open_console()
    page.goto(f"{site.url}/#/scenarios")
    page.get_by_label("Name").fill("front page")
    press(page, "Create")
    press(page, "Add a condition")
    fill_condition(page.get_by_role("group", name="Filter"), "price", "is at most", "10")
    page.get_by_label("Preview for user").fill("bo")
    live, draft = page.locator("#live-list .id code"), page.locator("#draft-list .id code")
    expect(draft).to_have_text(["a,b", "c++ &é/"])
    assert site.editor.scenarios() == {}
    press(page, "Publish")
    expect(page.locator("#draft-state")).to_have_text("Same as live")

    press(page, "Add a boost")
    fill_condition(page.get_by_role("group", name="Boosts"), "category", "is", "code")
    page.get_by_label("Multiply the score by").fill("1000000")
    press(page, "Add a pin")
    page.get_by_label("Pinned item").fill("tides")
    expect(page.locator("#preview")).to_contain_text("The pinned item “tides” is not listed")
    page.get_by_label("even if seen").check()
    expect(draft).to_have_text(["tides", "c++ &é/", "a,b"])
    expect(live).to_have_text(["a,b", "c++ &é/"])
    page.reload()
    expect(page.locator("#draft-state")).to_have_text("Changes not published")
    press(page, "Publish")
    expect(page.locator("#versions")).to_contain_text("Version 2")
    assert site.editor.scenarios()["front page"] == {
        "filter": {"price": {"lte": 10}},
        "boosts": [{"filter": {"category": "code"}, "factor": 1000000}],
        "pins": [{"item": "tides", "position": 0, "even_if_seen": True}],
    }
    assert ids(site.recommend("bo", scenario="front page")) == ["tides", "c++ &é/", "a,b"]

    press(page, "Restore version 1")
    expect(page.get_by_text("Version 1 is live again")).to_be_visible()
    assert ids(site.recommend("bo", scenario="front page")) == ["a,b", "c++ &é/"]


RULES = {
    "n": 3,
    "channels": ["trending", "itemcf"],
    "filter": {
        "sku": [9007199254740993, "007", "7", "a, b", "", True],
        "price": {"gte": 1.5, "not": {"gt": 3, "lt": 4}},
        "$or": [{"a": 1}, {"b": {"all": ["x"]}, "c": 2}],
        "published": {"gte": "-48h", "lt": "now"},
    },
    "boosts": [{"filter": {"$or": [{"a": 1}, {"b": {"not": 2}}]}, "factor": 0.5}, {"filter": {}, "factor": 2}],
    "seen": {"click": "3d"},
    "exclude": ["a,b"],
    "fields": ["title"],
    "at_most": {"category": 2},
    "diversity": 0.25,
    "frequency_cap": {"times": 3, "within": 3600},
    "fresh_share": 0,
    "objective": "purchase",
}


def test_editing_one_rule_keeps_all_others_and_the_config_can_come_back(page):
    with served(settings={"scenarios": {"home": RULES}}) as site:
        page.goto(f"{site.url}/#/scenario?name=home")
        expect(page.locator("#draft-state")).to_have_text("Same as live")
        page.get_by_label("Length").fill("4")
        press(page, "Publish")
        expect(page.locator("#versions")).to_contain_text("Version 1")
        assert site.http.get("/v1/scenarios/home").json() == RULES | {"n": 4}
        press(page, "Go back to the config file's version")
        expect(page.get_by_label("Length")).to_have_value("3")


def test_a_bad_rule_or_another_s_change_stops_publishing(page):
    with served(settings={"scenarios": {"home": {}}}) as site:
        page.goto(f"{site.url}/#/scenario?name=home")
        press(page, "Add a condition")
        fill_condition(page, "price", "is at least", "cheap")
        press(page, "Publish")
        expect(page.locator(".actions")).to_contain_text("price")
        page.get_by_label("Value").fill("5")
        page.keyboard.press("Enter")
        site.http.put("/v1/scenarios/home", json={"n": 2})
        press(page, "Publish")
        expect(page.locator(".actions")).to_contain_text("Someone has changed this scenario")
        press(page, "Discard changes")
        expect(page.get_by_label("Length")).to_have_value("2")
        assert len(site.http.get("/v1/scenarios/home/versions").json()["versions"]) == 1


_scalars = st.sampled_from([1, 2.5, "x", "", True])
_values = _scalars | st.lists(_scalars, max_size=2)
_bounds = st.dictionaries(st.sampled_from(["gt", "gte", "lt", "lte"]), st.integers(0, 3), min_size=1)
_operators = st.fixed_dictionaries({}, optional={"not": _values | _bounds, "all": _values, "gt": st.just(1)})
_plain = st.dictionaries(st.sampled_from(["a", "7", "__proto__"]), _values | _bounds | _operators)


def _nested(inner):
    branches = st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=2))
    return st.builds(dict.__or__, _plain, branches)


def meaning(conditions):
    """The conditions as a set, in which a range is the same however its ends are spread."""
    found = set()
    for each in conditions:
        if each.bounds and not each.negated:
            found |= {repr((each.field, bound)) for bound in each.bounds}
        else:
            found.add(msgspec.json.encode(each._replace(branches=[sorted(meaning(b), key=str) for b in each.branches])))
    return found


def test_any_filter_means_the_same_after_a_trip_through_the_form_s_rows(page):
    trip = """async (text) => {
        const { toFilter, toRows } = await import("./static/filters.js");
        return JSON.stringify(toFilter(toRows(JSON.parse(text))));
    }"""

    @given(_nested(_nested(_plain)))
    def check(given_filter):
        returned = json.loads(page.evaluate(trip, json.dumps(given_filter)))
        assert meaning(parse_filter(returned)) == meaning(parse_filter(given_filter))

    with served([]) as site:
        page.goto(site.url)
        check()
