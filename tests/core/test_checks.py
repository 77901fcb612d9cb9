"""Bad events, queries and settings get errors that name their place."""

from pathlib import Path

import pytest

from freshrec import InputError, Recommender
from freshrec.core.config import load_settings, make_settings
from freshrec.core.intake import Unreadable, read_json
from tests.support import click, ingested, item


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (7, "event: must be an object"),
        ({"user": "u"}, "type: is missing"),
        (click("u", "a", type="clik"), "type: unknown event type 'clik'; did you mean 'click'?"),
        (click(None, "a"), "user: is missing"),
        (click("u", None), "item: is missing"),
        (click("", "a"), "user: is empty"),
        (click(True, "a"), "user: must be text or a number"),
        (click("é" * 129, "a"), "user: is longer than 256 bytes"),
        (click("\ud800", "a"), "user: is not valid Unicode"),
        (click("u", 1e17), "item: the number 1e+17 cannot be held exactly"),
        (click("u", "a", "yesterday"), "time: 'yesterday' is neither"),
        (click("u", "a", float("nan")), "time: is not between"),
        (click("u", "a", items=["b"]), "items: give either item or items"),
        (click("u", None, items=list(range(1001))), "items: has 1001 entries"),
        (click("u", "a", position=-1), "position: must be a whole number"),
        ({"type": "merge", "user": "u"}, "from: is missing"),
        (item("a", size=[{"w": 1}]), "fields: size: must be text, a number"),
        (item("a", price=float("inf")), "fields: price: must be a finite number"),
        (item("a", hidden="maybe"), "fields: hidden: must be true or false"),
        (item("a", expires="soon"), "fields: expires: 'soon' is neither"),
        (item("a", embedding=["x"]), "fields: embedding: must be a list of numbers"),
    ],
)
def test_a_bad_event_is_rejected_alone(event, reason):
    receipt = ingested([]).ingest([click("u", "a"), event, click("u", "b")])
    [(index, found)] = receipt.rejected
    assert (receipt.accepted, index) == (2, 1) and found.startswith(reason)


def test_a_number_is_the_id_that_it_spells():
    recommender = ingested([click(7, 7.0), click("7", "007")])
    assert [entry["item"] for entry in recommender.user(7.0)["history"]] == ["7", "007"]


@pytest.mark.parametrize(
    ("payload", "readable"),
    [
        (b'\xef\xbb\xbf{"a": 1}', [True]),
        (b'[{"a": 1}, {"a": 2}]', [True, True]),
        (b'{"a": 1}\r\n\r\n{"a": \n{"a": 3}\n', [True, False, True]),
        (b'{\n"a": 1,\n"b":', [False]),
        (b"[" * 100_000, [False]),
        (b"", []),
    ],
    ids=["mark", "array", "lines", "broken", "deep", "empty"],
)
def test_json_is_one_event_an_array_or_lines(payload, readable):
    assert [not isinstance(each, Unreadable) for each in read_json(payload)] == readable


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": -1}, "n: must be a whole number"),
        ({"n": True}, "n: must be a whole number"),
        ({"exlude": []}, "unknown option of recommend 'exlude'; did you mean 'exclude'"),
        ({"channels": ["itemfc"]}, "channels: unknown channel 'itemfc'; did you mean 'itemcf'"),
        ({"seen": {"purchse": "3d"}}, "seen: unknown feedback type 'purchse'"),
        ({"seen": {"click": "3 years"}}, "seen: '3 years' is not a duration"),
        ({"scenario": "home"}, "unknown scenario 'home'"),
        ({"after": "page-2"}, "after: must be the `request`"),
        ({"at": "noon"}, "at: 'noon' is neither"),
        ({"explain": "yes"}, "explain: must be true or false"),
    ],
)
def test_a_bad_query_names_its_option(options, message):
    with pytest.raises(InputError, match=message):
        ingested([]).recommend("u", **options)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"limit": {}}, "unknown setting 'limit'; did you mean 'limits'"),
        ({"scenarios": {"home": {"pins": [{"itme": "a"}]}}}, "did you mean 'scenarios.home.pins.item'"),
        ({"limits": {"items": 0}}, "setting limits.items: Expected `int` >= 8"),
        ({"ranker": {"wait": "soon"}}, "setting ranker.wait: 'soon' is not a duration"),
        ({"itemcf": {"fast_half_life": "2d", "slow_half_life": "1d"}}, "setting itemcf: fast_half_life must"),
        ({"ranker": {"crosses": [["device", "item"]]}}, "setting ranker: crosses: 'device' must be"),
        ({"feedback": {"impression": 1}}, "feedback: 'impression' is an event type of its own"),
        ({"experiments": {"test": {"home": 1}}}, "experiments.test: unknown scenario 'home'"),
        ({"scenarios": {"home": {"seen": {"bought": "1d"}}}}, "scenarios.home.seen: unknown feedback type"),
        ({"scenarios": {"home": {"channels": ["hot"]}}}, "scenarios.home.channels: unknown channel"),
    ],
)
def test_a_bad_setting_names_its_place(tree, message):
    with pytest.raises(InputError, match=message):
        Recommender(settings=tree)


def test_a_bad_value_in_a_scenario_names_the_scenario():
    with pytest.raises(InputError, match="checkout"):
        make_settings({"scenarios": {"home": {}, "checkout": {"diversity": 2}}})


def test_flags_come_before_variables_and_variables_before_the_file(monkeypatch):
    Path("freshrec.toml").write_text("seed = 1\n[limits]\nitems = 100\nusers = 100")
    monkeypatch.setenv("FRESHREC_LIMITS_ITEMS", "200")
    monkeypatch.setenv("FRESHREC_LIMITS_USERS", "200")
    monkeypatch.setenv("FRESHREC_PROFILE_WINDOWS", "1m, 2m")
    settings = load_settings(flags={"limits.users": 300, "seed": None})
    assert (settings.seed, settings.limits.items, settings.limits.users) == (1, 200, 300)
    assert settings.profile.windows == (60, 120)


def test_an_infinite_factor_is_refused():
    with pytest.raises(InputError, match="factor"):
        make_settings({"scenarios": {"home": {"boosts": [{"filter": {}, "factor": float("inf")}]}}})


def test_two_pins_on_one_position_are_both_shown_or_refused():
    try:
        recommender = ingested([item("a"), item("b")], scenarios={"home": {"pins": [{"item": "a"}, {"item": "b"}]}})
    except InputError as error:
        assert "pins" in str(error)
    else:
        assert all("pinned" in entry.channels for entry in recommender.recommend(scenario="home").items)
