"""Plug-ins in a whole recommender: eligibility, the blend, `evaluate` and metrics."""

from random import Random

import httpx

from freshrec.core.config import make_settings
from freshrec.core.intake import check_events
from freshrec.core.settings import DEFAULT_WEIGHTS
from freshrec.evaluation import Options, evaluate
from freshrec.evaluation.page import as_html
from freshrec.evaluation.text import as_text
from freshrec.serving.http.probes import serve_probes
from freshrec.streams.runtime.protocol import Health
from tests.plugin_support import Broken, Drop, Picks, table
from tests.serving_support import served
from tests.support import T0, click, ids, impression, ingested, item

ITEMS = [f"i{n}" for n in range(300)]


def wishes(user, salt):
    return Random(f"{salt} {user}").sample(ITEMS, 5)


class Useful:
    """Knows the five items of which each user will click two."""

    name = "useful"

    def recall(self, request, n):
        return dict.fromkeys(wishes(request.user, self.name)[:n], 1.0)


class Useless(Useful):
    name = "useless"


def simulated_log(users):
    clicks = [(f"u{n}", wish) for n in range(users) for wish in Random(n).sample(wishes(f"u{n}", "useful"), 2)]
    return [item(name, T0) for name in ITEMS] + [click(*each, T0 + n) for n, each in enumerate(clicks)]


def test_a_channel_s_items_pass_filters_seen_items_exclusions_and_deletions():
    events = [item(name, price=price) for price, name in enumerate(["seen", "gone", "barred", "good", "dear", "other"])]
    events += [click("ann", "seen"), {"type": "delete_item", "item": "gone"}]
    recommender = ingested(events, plugins=table(Picks, items=["seen", "gone", "barred", "unknown", "dear", "good"]))
    assert ids(recommender.recall("bo", channels=["picks"])) == ["seen", "barred", "dear", "good"]
    options = {"exclude": ["barred"], "filter": {"price": {"lte": 3}}}
    assert ids(recommender.recall("ann", channels=["picks"], **options)) == ["good"]
    [entry] = recommender.recommend("ann", **options).items
    assert entry.item == "good" and "picks" in entry.channels


def test_the_blend_learns_to_put_a_useful_channel_above_a_useless_one():
    def useful_share(recommender):
        """Of the two channels' items, the share of the useful one among the first five."""
        firsts = []
        for user in (f"new{n}" for n in range(40)):
            candidates = Random(user).sample(both := wishes(user, "useful") + wishes(user, "useless"), len(both))
            firsts += [name in wishes(user, "useful") for name in ids(recommender.rank(user, candidates, 5))]
        return sum(firsts) / len(firsts)

    plugins, events = table(Useless) | table(Useful), simulated_log(800)
    assert useful_share(ingested(events, "events", plugins=plugins, blend={"budget": 0})) < 0.65
    assert useful_share(ingested(events, "events", plugins=plugins)) > 0.95


def test_evaluate_scores_each_channel_alone_and_the_config_without_each_rule():
    plugins = table(Useful) | table(Useless) | table(Drop, items=ITEMS[:150]) | table(Broken)
    without = plugins | {"drop": plugins["drop"] | {"enabled": False}}
    trees = {"ours": plugins, "plain": without}
    configs = {name: make_settings({"embedding": {"enabled": False}, "plugins": tree}) for name, tree in trees.items()}
    events = simulated_log(150)
    report = evaluate(lambda: check_events(events, DEFAULT_WEIGHTS).events, configs, Options(n=5, queries=60))
    rows = {(row.name, row.part): row for row in report.next_item["all"].rows}
    hit_rates = {system: row.metrics["hr"]["value"] for system, row in rows.items()}
    assert hit_rates["plain", "useful"] == 1 and hit_rates["plain", "useless"] < 0.1
    assert hit_rates["ours", "without drop"] == hit_rates["plain", None]
    assert hit_rates["ours", "without broken"] == hit_rates["ours", None] < hit_rates["plain", None]
    assert rows["ours", "without drop"].differences["ours"]["hr"]["low"] > 0
    for shown in (as_text(report), as_html(report, ["log"])):
        assert "useful" in shown and "without drop" in shown and "the plug-in broken failed" in shown


def test_metrics_show_channels_and_count_failures():
    def metrics(site):
        lines = (line.rpartition(" ") for line in site.http.get("/metrics").text.splitlines() if line[0] != "#")
        return {name.removeprefix("freshrec_"): float(value) for name, _, value in lines}

    with served(settings={"plugins": table(Picks, items=["lamp"]) | table(Drop) | table(Broken)}) as site:
        before = metrics(site)
        site.http.post("/v1/events", json=[item("lamp"), impression("ed", ["lamp"]), click("ed", "lamp")])
        assert "lamp" in site.http.get("/v1/recommend?user=bo").text
        after = metrics(site)
    assert after['offered_entries_total{channel="picks"}'] == 1
    assert after['channel_shown_items_total{channel="picks"}'] == 1
    failures = 'plugin_failures_total{{plugin="{}"}}'.format
    assert after[failures("broken")] == before[failures("broken")] + 1 and after[failures("drop")] == 0


def test_a_worker_s_probes_count_failures_too():
    ingested([item("lamp")], plugins=table(Broken)).recommend()
    with serve_probes(make_settings({"server": {"port": 0}}), lambda: Health(ready=True)) as probes:
        text = httpx.get(f"http://127.0.0.1:{probes.server_port}/metrics").text
        probes.shutdown()
    assert 'freshrec_plugin_failures_total{plugin="broken"}' in text
