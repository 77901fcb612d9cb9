"""backup, restore, rebuild, export and inspect, from the command line."""

import json
import zipfile
from pathlib import Path

from click.testing import CliRunner

from freshrec import Recommender
from freshrec.cli import main
from tests.support import T0, click, item
from tools.cluster import Feed, eventually, expected_counts, known_stream, stored_counts

SETTINGS = {"limits": {"users": 4000}}


def run(*arguments, fails=False):
    result = CliRunner().invoke(main, list(arguments), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result.output


def view(recommender):
    return [recommender.item(f"i{n}")["counts"] for n in range(60)], [
        recommender.user(f"u{n}")["history"] for n in range(50)
    ]


def view_of(folder):
    with Recommender(folder, settings=SETTINGS) as recommender:
        return view(recommender)


def test_a_running_folder_goes_to_redis_and_back(cluster, monkeypatch):
    monkeypatch.setenv("FRESHREC_REDIS_PREFIX", cluster.redis.prefix)
    events = known_stream(3210)
    with Recommender("data", settings=SETTINGS) as recommender:
        recommender.ingest(events)
        run("backup", "first.zip", "--data", "data")
        original = view(recommender)
        assert json.loads(run("inspect", "--data", "data", "--item", "i3"))["counts"] == original[0][3]
    run("restore", "first.zip", "--redis", cluster.redis.url)
    assert stored_counts(cluster) == expected_counts(events)
    assert json.loads(run("inspect", "--redis", cluster.redis.url, "--user", "u3"))["history"] == original[1][3]
    assert "already holds state" in run("restore", "first.zip", "--redis", cluster.redis.url, fails=True)
    run("backup", "second.zip", "--redis", cluster.redis.url)
    run("restore", "second.zip", "--data", "again")
    assert view_of("again") == original


def test_a_backup_under_load_and_kafka_since_then_restore_everything(running, monkeypatch):
    settings, workers = running.settings, (running.start(), running.start())
    running.wait_for_shares(*workers)
    with Feed(running, pause=0.01, limit=30_000) as feed:
        eventually(lambda: running.store.count("recent") > 1500)
        monkeypatch.setenv("FRESHREC_REDIS_PREFIX", settings.redis.prefix)
        run("backup", "state.zip", "--redis", settings.redis.url)
        feed.wait_for(1000)
    for worker in workers:
        worker.kill()
    settings.redis.prefix += "-restored"
    monkeypatch.setenv("FRESHREC_REDIS_PREFIX", settings.redis.prefix)
    run("restore", "state.zip", "--redis", settings.redis.url)
    assert 0 < stored_counts(settings)[0].total() < len(feed.sent)
    running.start()
    eventually(lambda: stored_counts(settings) == expected_counts(feed.sent))


def test_a_backup_and_the_embedded_log_since_then_restore_everything():
    events = known_stream(2400)
    with Recommender("data", settings=SETTINGS) as recommender:
        recommender.ingest([*events[:1234], click("leaver", "x", T0)])
        run("backup", "state.zip", "--data", "data")
        recommender.ingest([*events[1234:], {"type": "delete_user", "user": "leaver"}])
        original = view(recommender)
    Path("data/state.db").unlink()
    run("restore", "state.zip", "--data", "data")
    assert view_of("data") == original
    assert "'leaver' is unknown" in run("inspect", "--data", "data", "--user", "leaver", fails=True)


def test_a_rebuild_takes_new_settings_and_an_export_replays_to_the_same_state(monkeypatch):
    with Recommender("data", settings=SETTINGS) as recommender:
        recommender.ingest([item("i1", tags=["a"]), click("leaver", "x"), *known_stream(2000)])
        recommender.ingest([{"type": "delete_user", "user": "leaver"}, {"type": "click"}])
        original, exported = view(recommender), run("export", "--data", "data")
    assert "leaver" not in exported
    assert json.loads(run("inspect", "--data", "data"))["rejected"] == {"user": 1}
    copy = Recommender(settings=SETTINGS)
    assert copy.ingest(map(json.loads, exported.splitlines())).accepted == 2001
    assert view(copy) == original
    monkeypatch.setenv("FRESHREC_USERCF_HISTORY", "5")
    run("rebuild", "--data", "data")
    with Recommender("data") as rebuilt:
        assert view(rebuilt) == original


def test_an_import_is_still_known_after_a_restore(monkeypatch):
    monkeypatch.setenv("FRESHREC_EMBEDDING_ENABLED", "false")  # a replay would wait for the towers to train
    Path("log.csv").write_text("user,item\n" + "".join(f"u,i{n % 60}\n" for n in range(3000)))
    run("replay", "log.csv", "--type", "click", "--to", "data")
    run("backup", "state.zip", "--data", "data")
    run("restore", "state.zip", "--data", "again")
    run("replay", "log.csv", "--type", "click", "--to", "again")
    assert json.loads(run("inspect", "--data", "again"))["events"] == {"click": 3000}


def test_bad_backups_are_refused_before_anything_is_written():
    Recommender("data", settings=SETTINGS).close()
    run("backup", "good.zip", "--data", "data")
    Path("cut.zip").write_bytes(Path("good.zip").read_bytes()[:-40])
    with zipfile.ZipFile("newer.zip", "w") as archive:
        archive.writestr("header.json", '{"format": 99}')
    assert "not a whole freshrec backup" in run("restore", "cut.zip", "--data", "target", fails=True)
    assert "has format 99" in run("restore", "newer.zip", "--data", "target", fails=True)
    assert "not a freshrec data folder" in run("backup", "x.zip", "--data", "target", fails=True)
    assert not Path("target").exists()
