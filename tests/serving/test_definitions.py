"""Scenarios and experiments that change while the site runs."""

import shutil
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from freshrec import Client, FreshrecError, InputError, Recommender
from freshrec.core.config import make_settings
from freshrec.serving.definitions import DefinitionEditor
from freshrec.serving.monitoring.status import variants_of
from freshrec.streams.admin.backup import back_up, restore
from freshrec.streams.admin.export import export_events
from freshrec.streams.admin.rebuild import rebuild
from freshrec.streams.runtime.scaled import ScaledRuntime
from tests.serving_support import KEYS, SITE, bearer, served
from tests.support import ids, impression
from tools.cluster import eventually

SEA, SKY = {"filter": {"category": "sea"}, "n": 1}, {"filter": {"category": "sky"}}
CONFIG = {"scenarios": {"home": SKY}}


@pytest.fixture(params=["python", "client"])
def site(request):
    if request.param == "python":
        with Recommender(settings=CONFIG) as recommender:
            recommender.ingest(SITE)
            yield recommender
    else:
        with served(settings=CONFIG) as server, Client(server.url) as client:
            yield client


def test_a_stored_scenario_replaces_the_configs_until_it_is_deleted(site):
    assert site.scenarios() == {"home": SKY}
    site.put_scenario("home", SEA)
    assert (ids(site.trending(scenario="home")), site.scenarios()) == (["tides"], {"home": SEA})
    site.delete_scenario("home")
    assert ids(site.trending(scenario="home")) == ["moon"]
    versions = site.scenario_versions("home")
    assert [(each["version"], each["definition"]) for each in versions] == [(1, SEA), (2, None)]
    site.put_scenario("home", versions[0]["definition"])
    assert ids(site.trending(scenario="home")) == ["tides"]


@pytest.mark.parametrize(
    ("method", "arguments", "error"),
    [
        ("put_scenario", ("x", {"filtre": {}}), "did you mean 'scenarios.x.filter'"),
        ("put_scenario", ("x", {"channels": ["hot"]}), "unknown channel 'hot'"),
        ("put_scenario", ("x", {"seen": {"bought": "1d"}}), "unknown feedback type"),
        ("put_scenario", ("x", {"filter": {"price": {"below": 3}}}), "unknown operator"),
        ("put_scenario", ("x", {"exclude": ["long id" * 30] * 400}), "larger than"),
        ("put_scenario", ("x", ["n"]), "must be"),
        ("put_scenario", ("x", None), "must be"),
        ("put_scenario", ("a/b", {}), "no slash"),
        ("put_scenario", ("test ?é%41", {}), "a scenario has that name too"),
        ("put_experiment", ("x", {"home": 1, "missing": 1}), "unknown scenario 'missing'"),
        ("put_experiment", ("x", {"home": 0}), "experiments.x"),
        ("delete_scenario", ("sea",), "unknown scenario 'sea'"),
        ("delete_scenario", ("home",), "is in the config"),
        ("delete_experiment", ("other",), "unknown experiment"),
    ],
)
def test_a_bad_change_is_refused_and_changes_nothing(site, method, arguments, error):
    site.put_scenario("sea", SEA)
    site.put_experiment("test ?é%41", {"sea": 1, "home": 1})
    with pytest.raises(InputError, match=error):
        getattr(site, method)(*arguments)
    assert (site.scenarios(), site.experiments()) == ({"home": SKY, "sea": SEA}, {"test ?é%41": {"sea": 1, "home": 1}})


def test_a_stored_experiment_splits_users_and_is_reported(open_site):
    site = open_site(**CONFIG)
    editor = DefinitionEditor(site.runtime)
    site.ingest(SITE)
    editor.put_scenario("sea", SEA)
    editor.put_experiment("test", {"sea": 3, "home": 1})
    results = {f"u{n}": site.recommend(f"u{n}", scenario="test") for n in range(40)}
    site.ingest([impression(user, ids(own), request=own.request, variant=own.variant) for user, own in results.items()])
    rows = [(row["experiment"], row["variant"], row["expected_share"]) for row in variants_of(site.runtime)]
    assert rows == [("test", "sea", 0.75), ("test", "home", 0.25)]


def test_servers_see_each_others_changes_and_check_against_them(cluster):
    with closing(ScaledRuntime(cluster)) as first, closing(ScaledRuntime(cluster)) as second:
        one, other = DefinitionEditor(first), DefinitionEditor(second)
        for number in range(10):
            (one, other)[number % 2].put_scenario("sea", {"n": number})
        eventually(lambda: one.scenarios() == {"sea": {"n": 9}})
        assert [each["version"] for each in one.scenario_versions("sea")] == list(range(1, 11))
        one.put_scenario("sky", SKY)
        other.put_experiment("test", {"sea": 1, "sky": 1})
        with pytest.raises(InputError, match=r"experiments\.test"):
            one.delete_scenario("sky")
    back_up(cluster, Path("backup.zip"))
    restore(make_settings({"data": "data"}), Path("backup.zip"))
    with Recommender("data") as restored:
        assert restored.experiments() == {"test": {"sea": 1, "sky": 1}}


def test_a_server_that_lags_checks_a_change_against_the_latest_definitions(cluster, monkeypatch):
    with closing(ScaledRuntime(cluster)) as first, closing(ScaledRuntime(cluster)) as second:
        entries, slowed = second.store.entries, threading.Event()
        monkeypatch.setattr(second.store, "entries", lambda *given: slowed.set() or time.sleep(1) or entries(*given))
        assert slowed.wait(60)
        DefinitionEditor(first).put_scenario("sky", SKY)
        DefinitionEditor(second).put_experiment("test", {"sky": 1})
        assert DefinitionEditor(second).experiments() == {"test": {"sky": 1}}


def test_they_survive_a_crash_a_backup_and_a_rebuild_and_stay_out_of_exports(cluster):
    with Recommender("running") as recommender:
        recommender.put_scenario("sea", SKY)
        recommender.put_scenario("sea", SEA)
        shutil.copytree("running", "crashed")
        back_up(make_settings({"data": "running"}), Path("backup.zip"))
    restore(make_settings({"data": "restored"}), Path("backup.zip"))
    rebuild(settings := make_settings({"data": "running"}), partial=False)
    assert b"".join(export_events(settings, {})) == b""
    for folder in ("crashed", "restored", "running"):
        with Recommender(folder) as recommender:
            assert [each["definition"] for each in recommender.scenario_versions("sea")] == [SKY, SEA]
    restore(cluster, Path("backup.zip"))
    with closing(ScaledRuntime(cluster)) as runtime:
        DefinitionEditor(runtime).put_scenario("sky", SKY)
        assert DefinitionEditor(runtime).scenarios() == {"sea": SEA, "sky": SKY}


def test_the_routes_need_an_admin_key_and_give_the_configs_keys():
    with served(**KEYS) as server:
        assert server.http.put("/v1/scenarios/sea", json=SEA, headers=bearer("read")).status_code == 403
        assert server.http.get("/v1/scenarios/sea", headers=bearer("admin")).status_code == 404
        assert server.http.delete("/v1/scenarios/sea", headers=bearer("admin")).status_code == 404
        assert server.http.put("/v1/scenarios/sea", json=SEA, headers=bearer("admin")).json() == SEA
        assert server.http.get("/v1/scenarios/sea", headers=bearer("admin")).json() == SEA
        with Client(server.url, "the-read-key") as client, pytest.raises(FreshrecError, match="403"):
            client.scenarios()
