"""Conversions and value a user in `evaluate`, on a simulated log."""

import pytest

from freshrec.core.config import make_settings
from freshrec.core.intake import check_events
from freshrec.core.times import DAY
from freshrec.evaluation import Options, evaluate
from freshrec.evaluation.page import as_html
from freshrec.evaluation.text import as_text

START = 1_700_000_000.0


def log(sells=True):
    """Three users in four click `bait`. The others click `seller`, and buy it for 20 a day later."""
    events = []
    for user in range(240):
        shared = {"user": user, "item": "bait" if user % 4 else "seller", "time": START + user * DAY / 24}
        events.append({"type": "impression", "variant": "ab"[user // 4 % 2], **shared, "item": "other"})
        events.append({"type": "click", **shared})
        if sells and user % 4 == 0:
            value = 1e9 if user == 236 else 20
            events.append({"type": "purchase", **shared, "time": shared["time"] + DAY, "value": value})
    return check_events(sorted(events, key=lambda event: event["time"]), ["click", "purchase"]).events


def report_of(events):
    plain = {"embedding": {"enabled": False}, "fresh": {"share": 0}}
    scenarios = {"bait": {"exclude": ["other", "seller"]}, "value": {"objective": "value"}}
    configs = {name: make_settings(plain | {"scenarios": {"home": rules}}) for name, rules in scenarios.items()}
    return evaluate(lambda: events, configs, Options(n=1, scenario="home"))


def test_a_list_is_credited_with_the_later_purchases_of_the_items_that_it_got_right():
    report = report_of(log())
    rows = {row.name: row for row in report.earnings.rows}
    assert rows["value"].metrics["conversion_rate"]["value"] == pytest.approx(0.25, abs=0.02)
    value = rows["value"].metrics["value_per_user"]
    assert value["low"] < 5 < value["high"] < 8
    assert rows["value"].differences["bait"]["value_per_user"]["low"] > 0
    assert rows["bait"].metrics["value_per_user"]["value"] == 0
    for shown in (as_text(report), as_html(report, ["log"])):
        assert "Conversions and value" in shown
        assert "value vs first" in shown


def test_a_log_of_clicks_has_no_such_table():
    report = report_of(log(sells=False)[:120])
    assert report.earnings is None
    assert "value vs first" not in as_text(report)
