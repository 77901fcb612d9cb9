"""`freshrec evaluate`, on logs whose right answers are known and on a simulated site."""

import json
import math
import re
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from freshrec.cli import main
from freshrec.core.config import make_settings
from freshrec.core.intake import check_events
from freshrec.core.settings import DEFAULT_WEIGHTS
from freshrec.evaluation import Options, evaluate
from freshrec.evaluation.cases import Cases, Sample
from freshrec.evaluation.metrics import top_n_metrics
from freshrec.recall import retriever as channels
from freshrec.recall.channel import Channel, Signal
from freshrec.simulator import Simulator, World
from tests.support import T0, click, ids, impression, ingested, item

PLAIN = {"embedding": {"enabled": False}}


def checked(events):
    return check_events(events, DEFAULT_WEIGHTS).events


def evaluated(events, configs=None, **options):
    settings = {name: make_settings(PLAIN | tree) for name, tree in (configs or {"ours": {}}).items()}
    return evaluate(lambda: checked(events), settings, Options(**options))


def row(table, name="ours", part=None):
    return next(each for each in table.rows if (each.name, each.part) == (name, part))


def value(table, metric="hr", name="ours", part=None):
    return row(table, name, part).metrics[metric]["value"]


def simulated(count, impressions=False, **world):
    simulator = Simulator(World(**{"seed": 3, "users": 150, "items": 120} | world))
    return list(chain(*simulator.catalogue(), *simulator.stream(count, impressions)))


def run(*arguments, events=None):
    Path("freshrec.toml").touch()
    if events is not None:
        Path("log.jsonl").write_text("\n".join(map(json.dumps, events)))
    return CliRunner().invoke(main, ["evaluate", *arguments], env={"FRESHREC_EMBEDDING_ENABLED": "false"})


def test_the_measures_of_a_list_follow_their_formulas():
    ndcg = (1 / math.log2(3) + 1 / math.log2(5)) / (1 + 1 / math.log2(3) + 1 / 2)
    assert top_n_metrics(list("abcde"), set("bde"), 4) == pytest.approx({"hr": 1, "mrr": 0.5, "ndcg": ndcg})
    assert top_n_metrics(list("ab"), set("abcd"), 2) == {"hr": 1, "mrr": 1, "ndcg": 1}
    assert top_n_metrics([], {"a"}, 2) == {"hr": 0, "mrr": 0, "ndcg": 0}


def test_it_agrees_with_asking_before_each_click_by_hand():
    clicks = [event for event in simulated(600) if event["type"] == "click"]
    events = [event | {"time": T0 + n, "context": {"side": event["item"][-1]}} for n, event in enumerate(clicks)]
    recommender, ranks, listed, taken = ingested([], clock="events"), [], set(), set()
    for number, event in enumerate(events):
        if number >= len(events) // 2 and (event["user"], event["item"]) not in taken:
            found = ids(recommender.recommend(event["user"], 5, at=event["time"], context=event["context"]))
            ranks.append(1 / (found.index(event["item"]) + 1) if event["item"] in found else 0)
            listed.update(found)
        recommender.ingest(event)
        taken.add((event["user"], event["item"]))
    table = evaluated(events, n=5).next_item["all"]
    assert table.cases == len(ranks)
    assert (value(table), value(table, "mrr")) == pytest.approx((np.mean(np.array(ranks) > 0), np.mean(ranks)))
    assert value(table, "coverage") == len(listed) / len({event["item"] for event in events})


@pytest.mark.parametrize("shape", ["items", "rows", "rows among other users' rows"])
def test_a_basket_is_withheld_whole(shape):
    """Each basket is a random pair that always goes together: either half would give the other away."""
    pairs, events = np.random.default_rng(0).integers(30, size=400), []
    for number, pair in enumerate(pairs):
        both, time = [f"left{pair}", f"right{pair}"], T0 + number // 2
        if shape == "items":
            events.append(click(number, None, time, items=both))
        else:
            events += [click(number, name, time) for name in both]
    if "among" in shape:
        events.sort(key=lambda event: (event["time"], event["item"]))
    tables = evaluated(events, n=1).next_item
    assert tables["all"].cases == tables["new users"].cases == 200
    assert value(tables["all"], part="itemcf") == 0 and value(tables["all"]) < 0.15


def test_new_users_new_items_and_repeats_are_broken_out():
    before = [click(f"u{n}", name) for n in range(12) for name in ("old", "older")] + [click("me", "old")]
    after = [click("stranger", "old"), click("me", "older"), click("me", "novel"), click("me", "old")]
    events = [event | {"time": T0 + n} for n, event in enumerate(before + after)]
    tables = evaluated(events, warm_up=25.5 / 29).next_item
    assert {name: (table.cases, value(table)) for name, table in tables.items()} == {
        "all": (3, pytest.approx(2 / 3)),
        "new users": (1, 1),
        "new items": (1, 0),
        "repeats": (1, 1),
    }
    assert value(tables["repeats"], part="repeat") == 1


def test_stale_state_misses_what_happened_since():
    """Everyone reads the one story of each half hour. A minute-old state mostly knows it, an hour-old one never."""
    events = [click(n, f"story{n // 20}", T0 + 90 * n) for n in range(2200)]
    report = evaluated(events, n=40, queries=60)
    live, minute, hour, day = (value(report.staleness, part=age) for age in ("live", "1m", "1h", "1d"))
    assert live == minute == value(report.next_item["all"]) > 0.8 and hour == day == 0
    assert row(report.staleness, part="1h").differences["live"]["hr"]["high"] < 0
    short = evaluated(events[:20])
    assert [each.part for each in short.staleness.rows] == ["live", "1m"] and "1h or 1d" in short.notes[0]


@pytest.mark.parametrize("scenario", [{}, {"diversity": 0.7}, {"fresh_share": 0.3}, {"seen": {"click": 0}}])
def test_a_state_that_has_missed_nothing_scores_as_the_live_one(scenario):
    """Clicks are two minutes apart, so the state of a minute earlier is the live state."""
    events = [event | {"time": World().start + 120 * n} for n, event in enumerate(simulated(500))]
    table = evaluated(events, {"ours": {"scenarios": {"home": scenario}}}, n=5, queries=80, scenario="home").staleness
    assert row(table, part="1m").metrics == row(table, part="live").metrics and value(table, part="live") > 0


def test_the_logs_experiments_are_reported_each_against_its_baseline():
    events = []
    for number in range(200):
        user, side = f"u{number}", number % 2
        for name, variant, clicks in (("<b>home", "ab"[side], 1), ("cart", "cd"[side], 8 - 4 * side)):
            items = [f"{name}{place}" for place in range(10)]
            events += [impression(user, items, scenario=name, variant=variant), click(user, None, items=items[:clicks])]
    text = run("log.jsonl", "--queries", "5", "--report", "report.html", events=events).output
    assert re.search(r"Experiment cart: 2,000 impressions.*\n  c .*\n  d .* -0.4000 ±\S+ worse", text)
    assert "Experiment &lt;b&gt;home" in Path("report.html").read_text()


def test_configs_are_compared_in_pairs():
    plain = {"scenarios": {"home": {}}}
    configs = {"ours": plain, "same": plain, "narrow": {"scenarios": {"home": {"filter": {"category": "none"}}}}}
    table = evaluated(simulated(1500), configs, queries=150, scenario="home").next_item["all"]
    assert row(table, "same").differences["ours"]["hr"] == {"value": 0, "low": 0, "high": 0}
    assert row(table, "narrow").differences["ours"]["hr"]["high"] < 0
    gain = row(table).differences["trending"]["hr"]["value"]
    assert gain == pytest.approx(value(table) - value(table, name="trending"))


def test_a_newly_registered_channel_appears(monkeypatch):
    class Silent(Channel):
        name = "silent"
        signals = classmethod(lambda cls, settings: [Signal("silence", share=0.1)])

    monkeypatch.setattr(channels, "CHANNELS", [*channels.CHANNELS, Silent])
    assert value(evaluated(simulated(50)).next_item["all"], part="silent") == 0


@pytest.mark.parametrize("total", [0, 1, 7, 100, 1001, 50_000])
def test_the_sample_is_bounded_and_spread_over_the_scored_part(total):
    sample = Sample(100, 0.5)
    for number in range(total):
        sample.offer(number)
    chosen = sample.chosen()
    assert len(sample.kept) <= 500 and len(set(chosen)) == min(100, total - total // 2)
    assert chosen == sorted(chosen) and all(number >= total // 2 for number in chosen)
    assert np.diff([total // 2, *chosen, total]).max() <= total / 15 + 1
    assert sum(number % 2 for number in chosen) == pytest.approx(len(chosen) / 2, abs=15)


def test_clicks_find_their_lists():
    events = [
        impression("u", ["a", "b", "c"], T0, request="r"),
        *(
            {"type": "impression", "user": "u", "item": name, "position": 5 - n, "time": T0 + 1}
            for n, name in enumerate("ad")
        ),
        click("u", "a", T0 + 2),  # no request: the latest list that showed it
        click("other", "c", T0 + 3, request="r"),
        click("u", "c", T0 + 4, type="dislike", request="r"),
        click("u", "x", T0 + 5, request="late"),
        impression("u", ["x", "y"], T0 + 6, request="late"),  # its label is already known, so it is no test
        click("u", "b", T0 + 86_400, request="r"),
    ]
    lists = Cases(checked(events), DEFAULT_WEIGHTS, 10, 0).lists
    assert [(each.places, each.clicked) for each in lists] == [
        ({"a": 0, "b": 1, "c": 2}, {"b"}),
        ({"a": 5, "d": 4}, {"a"}),
    ]


def test_the_ranker_beats_a_random_logged_order_and_is_calibrated_despite_position():
    random, events = np.random.default_rng(0), []
    for number in range(1200):
        order, user, time = random.permutation(6), f"u{number}", T0 + 10 * number
        events.append(impression(user, order.tolist(), time, request="r"))
        clicked = order[random.random(6) < (0.1 + 0.15 * order) / (1 + np.arange(6) / 6)]
        events += [click(user, name, time + 1, request="r") for name in clicked.tolist()]
    report = evaluated(events, {"ours": {}, "same": {}}, queries=400)
    assert row(report.shown_lists, "same, ordered").differences["ours"]["mrr"]["value"] == 0
    assert row(report.shown_lists).differences["logged order"]["auc"]["low"] > 0
    assert row(report.click_rate).differences["constant rate"]["log_loss"]["high"] < 0
    assert value(report.click_rate, "auc") > 0.68
    mean = value(report.click_rate, "predicted", "constant rate")
    assert value(report.click_rate, "predicted") == pytest.approx(mean, abs=0.025)
    assert value(report.click_rate, "log_loss", "constant rate") == pytest.approx(
        -mean * math.log(mean) - (1 - mean) * math.log(1 - mean)
    )
    bins = report.calibration["ours"]
    assert sum(each.impressions for each in bins) == report.click_rate.cases == 2400
    assert max(abs(each.predicted - each.observed["value"]) for each in bins) < 0.12


def test_the_command_reads_a_mapped_csv_and_names_a_rejected_row():
    rows = [f"{n % 7},{n % 5},{T0 + n}" for n in range(40)]
    Path("orders.csv").write_text("\n".join(["who,what,when", *rows, f"1,,{T0}"]))
    flags = ["--type", "purchase", "--map", "user=who", "--map", "item=what", "--map", "time=when"]
    text = run("orders.csv", *flags, "-n", "3").output
    assert "HR@3" in text and "itemcf" in text and "1 rejected, the first at orders.csv:42: item: is missing" in text
    source = '[sources.shop]\npaths = ["orders.csv"]\ntype = "purchase"\nmap = {user="who", item="what", time="when"}'
    Path("freshrec.toml").write_text(source)
    assert run("-n", "3").output == text
    assert json.loads(run("--json").stdout)["events"] == 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to score: none of the log's 1 valid events is positive feedback; 1 rejected, the first at"),
        (["--scenario", "home"], "unknown scenario 'home'"),
        (["--report", "absent/report.html"], "there is no folder absent"),
        (["--config", "freshrec.toml", "--config", "bad.toml"], "Error: bad.toml: setting seed: Expected `int`"),
        (["--config", "absent.toml"], "Error: absent.toml: No such file"),
    ],
)
def test_bad_input_gets_a_clear_error(arguments, message):
    Path("bad.toml").write_text('seed = "x"')
    result = run("log.jsonl", *arguments, events=[item("a"), click("u", None)])
    assert result.exit_code == 1 and message in result.output


def test_a_log_of_one_click_with_no_time_still_gets_a_report():
    assert run("log.jsonl", "--report", "report.html", events=[click("u", "a")]).exit_code == 0
    assert "1 baskets" in Path("report.html").read_text()


def test_the_report_is_one_page_in_which_text_stays_text(chromium):
    from playwright.sync_api import sync_playwright

    name = "<img src=x>&\"'.toml"
    Path(name).touch()
    events = [*simulated(600, impressions=True, visits_per_second=0.5), {"type": "<b>bold</b>"}]
    result = run("log.jsonl", "--config", name, "--queries", "40", "--report", "report.html", events=events)
    assert result.exit_code == 0 and not re.search(r"https?:|<script|url\(", Path("report.html").read_text())
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := Path("report.html").resolve().as_uri())
        assert requests == [address] and page.locator("img, .notes b").count() == 0
        assert name in page.inner_text(".legend") and "<b>bold</b>" in page.inner_text(".notes")
        assert page.locator("section", has_text="Stale state").locator("polyline").count() == 2
        assert page.locator("section", has_text="Calibration").locator("circle").count() == 10


def test_two_configs_stand_side_by_side_and_fit_a_phone(chromium):
    from playwright.sync_api import sync_playwright

    Path("now.toml").write_text("[scenarios.home]")
    Path("next.toml").write_text('[scenarios.home]\nfilter = {category = "none"}')
    flags = ["--config", "now.toml", "--config", "next.toml", "--scenario", "home", "--queries", "80"]
    events = simulated(900, impressions=True, visits_per_second=0.5)
    text = run("log.jsonl", *flags, "--report", "report.html", events=events).output
    assert re.search(r"Configs compared: 2 configs +now.toml +next.toml +difference\n  Next item: HR@20 .* worse", text)
    assert "Shown lists, ordered: MRR" in text and "Click rate: log loss" in text
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 360, "height": 740})
        page.goto(Path("report.html").resolve().as_uri())
        assert "worse vs now.toml" in page.locator(".card").first.inner_text()
        assert page.locator("h2").first.inner_text().startswith("Configs compared")
        assert not page.evaluate(
            "[...document.querySelectorAll('html, .scroll')].some(e => e.scrollWidth > e.clientWidth)"
        )
