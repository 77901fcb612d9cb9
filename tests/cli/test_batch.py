"""`freshrec batch` and `freshrec export --vectors`, beside a running site."""

import csv
import math
import random
import re
import time

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrec import Recommender
from freshrec.cli import main
from freshrec.core.config import make_settings
from freshrec.core.intake import check_events
from freshrec.core.keys import keys_of
from freshrec.serving.batch import lists
from freshrec.serving.batch.table_file import table_file
from freshrec.streams.runtime import embedded
from freshrec.streams.stores.model_store import fetch, publish
from tests.sites import scaled_runtime
from tests.support import ingested

NOW = int(time.time())
READERS = {"parquet": pl.read_parquet, "csv": pl.read_csv, "jsonl": pl.read_ndjson}
CONFIG = """
[scenarios.email]
n = 3
filter = { topic = "t0" }
[scenarios.plain]
[experiments.mail]
email = 50
plain = 50
"""


def events(users=40, clicks=4):
    draw = random.Random(0)
    items = [{"type": "item", "item": f"i{n}", "fields": {"topic": f"t{n % 3}"}, "time": NOW - 9000} for n in range(30)]
    return items + [
        {"type": "click", "user": f"u{user}", "item": f"i{draw.randrange(user % 3, 30, 3)}", "time": NOW - 8000 + user}
        for user in range(users)
        for _ in range(clicks)
    ]


def run(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def assert_same(frame, answer, names):
    assert sorted(set(frame[:, 0])) == sorted(names)
    for name in names:
        rows, entries = frame.filter(pl.nth(0) == name), answer(name).items
        assert rows["item"].to_list() == [entry.item for entry in entries]
        assert rows["position"].to_list() == list(range(len(entries)))
        assert rows["score"].to_list() == pytest.approx([entry.score for entry in entries], rel=1e-4)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "freshrec.toml").write_text(CONFIG)
    with Recommender("data", clock="events") as recommender:
        recommender.ingest(events())
        yield recommender


def test_lists_are_those_of_recommend_beside_a_running_site(open_site, tmp_path, monkeypatch):
    site = open_site(embedding={"enabled": False})
    site.ingest(events(), [{"type": "delete_user", "user": "u0"}], [{"type": "merge", "user": "u1", "from": "u2"}])
    site.ingest([{"type": "click", "user": "late", "item": "i1"}])
    redis = site.runtime.settings.redis
    monkeypatch.setenv("FRESHREC_EMBEDDING_ENABLED", "false")
    monkeypatch.setenv("FRESHREC_REDIS_PREFIX", redis.prefix)
    monkeypatch.setattr(lists, "PAGE", 4)
    monkeypatch.setattr(lists, "PART_ROWS", 50)
    monkeypatch.setattr(embedded, "CHECKPOINT_SECONDS", math.inf)  # or on a slow machine the site itself commits
    before, out = site.runtime.store.head(), tmp_path / "lists.parquet"
    place = ("--redis", redis.url) if redis.url else ("--data", tmp_path / "data")
    assert "39 lists, 390 rows" in run("batch", *place, "--out", out, "--processes", 2, "--at", NOW + 9000)
    users = ["late", "u1", *(f"u{n}" for n in range(3, 40))]
    assert_same(pl.read_parquet(out), lambda user: site.recommend(user, at=NOW + 9000), users)
    assert site.runtime.store.head() == before


@pytest.mark.parametrize("ending", READERS)
def test_chosen_users_with_a_scenario(shop, tmp_path, ending):
    shop.ingest({"type": "delete_user", "user": "u0"})
    (tmp_path / "users.txt").write_text("u7\n\nstranger\r\nu0\nu7\n")
    run("batch", "--data", "data", "--out", f"o.{ending}", "--users", "users.txt", "--scenario", "email", "--at", NOW)
    frame = READERS[ending](f"o.{ending}")
    assert frame.columns == ["user", "position", "item", "score"]
    assert_same(frame, lambda user: shop.recommend(user, scenario="email", at=NOW), ["u7", "stranger"])
    run("batch", "--data", "data", "--out", "again.csv", "--users", f"o.{ending}", "--scenario", "mail", "-n", 1)
    variants = [(user, shop.recommend(user, scenario="mail").variant) for user in ("u7", "stranger")]
    assert pl.read_csv("again.csv").select("user", "variant").rows() == variants


def test_a_stored_scenario(shop):
    shop._answers.editor.define("scenarios", "stored", {"n": 2, "filter": {"topic": "t1"}})
    assert "40 lists, 80 rows" in run("batch", "--data", "data", "--out", "o.csv", "--scenario", "stored")
    assert {int(item[1:]) % 3 for item in pl.read_csv("o.csv")["item"]} == {1}


def test_similar_for_every_item(shop):
    shop.ingest({"type": "delete_item", "item": "i29"})
    run("batch", "--data", "data", "--out", "o.jsonl", "--similar", "-n", 4, "--at", NOW)
    assert_same(pl.read_ndjson("o.jsonl"), lambda item: shop.similar(item, 4, at=NOW), [f"i{n}" for n in range(29)])


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_no_users_give_an_empty_table(tmp_path, ending):
    Recommender(tmp_path / "data").close()
    run("batch", "--data", tmp_path / "data", "--out", tmp_path / f"o.{ending}")
    assert READERS[ending](tmp_path / f"o.{ending}").shape == (0, 4)
    run("export", "--data", tmp_path / "data", "--vectors", tmp_path / f"o.{ending}")
    assert READERS[ending](tmp_path / f"o.{ending}").height == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "o.xlsx"], "o.xlsx: the name must end in"),
        (["--out", "nowhere/o.csv"], "nowhere/o.csv: No such file"),
        (["--users", "none.txt"], "none.txt: No such file"),
        (["--users", "two.csv"], "none is named user"),
        (["--users", "long.txt"], "long.txt: row 2: user:"),
        (["--scenario", "emial"], "email"),
        (["-n", "-1"], "n: must be a whole number"),
        (["--data", "elsewhere"], "not a freshrec data folder"),
    ],
)
def test_bad_input_leaves_the_earlier_file(shop, tmp_path, arguments, message):
    for name, text in {"o.csv": "earlier", "two.csv": "a,b\n", "long.txt": "u1\n" + "x" * 9000}.items():
        (tmp_path / name).write_text(text)
    before = set(tmp_path.iterdir())
    assert message in run("batch", "--data", "data", "--out", "o.csv", *arguments, code=1)
    assert (set(tmp_path.iterdir()), (tmp_path / "o.csv").read_text()) == (before, "earlier")


def test_a_process_that_dies_leaves_no_file(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(lists, "PAGE", 4)
    monkeypatch.setattr(lists, "_start", lambda _: lists.os._exit(1))
    assert "was killed" in run("batch", "--data", "data", "--out", "o.csv", "--processes", 2, code=1)
    assert not list(tmp_path.glob("*o.csv*"))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.text("=+-@'\";,\t\r\n 07a", min_size=1, max_size=5), min_size=1))
def test_csv_cells_are_never_formulas_and_ids_can_be_recovered(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("csv") / "o.csv"
    with table_file(path) as write:
        write([pl.DataFrame({"user": [*ids, "007"]})])
    with path.open(newline="") as file:
        cells = [row["user"] for row in csv.DictReader(file)]
    assert not any(part.lstrip(" ").startswith(tuple("=+-@")) for cell in cells for part in cell.split(";"))
    assert [re.sub("(^|;)'", r"\1", cell) for cell in cells] == [*ids, "007"]


@pytest.mark.slow
def test_the_trained_towers_make_the_lists_and_the_vectors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Recommender("data", clock="events") as recommender:
        recommender.ingest(events(users=700, clicks=6))
    with Recommender("data", clock="events") as recommender:
        recommender.ingest([{"type": "item", "item": "new", "fields": {"topic": "t1"}}])
        recommender.ingest({"type": "delete_item", "item": "i29"})
        (tmp_path / "users.txt").write_text("u1\nu2\n")
        run("batch", "--data", "data", "--out", "o.csv", "--users", "users.txt", "--at", NOW)
        assert_same(pl.read_csv("o.csv"), lambda user: recommender.recommend(user, at=NOW), ["u1", "u2"])
        towers = recommender.runtime.scorer.models.attachments["embedding"]
        assert towers.number > 0
        for ending, read in READERS.items():
            assert f"version {towers.number} " in run("export", "--data", "data", "--vectors", f"v.{ending}")
            frame = read(f"v.{ending}")
            assert sorted(frame["item"]) == sorted(["new", *(f"i{n}" for n in range(29))])
            vectors = frame[:, 1:].to_numpy() if ending == "csv" else np.array(frame["vector"].to_list())
            assert vectors == pytest.approx(towers.space.vectors_of(keys_of(frame["item"].to_list())), abs=1e-5)


def test_vectors_are_exported_from_redis(cluster, tmp_path, monkeypatch):
    site, settings = events(users=700, clicks=6), make_settings({"blend": {"budget": 0}})
    trained = ingested(site, "events", blend={"budget": 0}).runtime
    trained._neural._save()
    towers = trained.scorer.models.attachments["embedding"]
    with scaled_runtime(settings, cluster, tmp_path) as (runtime, settle):
        runtime.ingest(check_events(site[:30], settings.weights), "test")
        settle()
        publish(runtime.store, "embedding", fetch(trained.store, "embedding", trained._neural.labels["embedding"]), "")
    monkeypatch.setenv("FRESHREC_REDIS_PREFIX", cluster.redis.prefix)
    printed = run("export", "--redis", cluster.redis.url, "--vectors", "v.parquet")
    assert f"30 vectors, from version {towers.number} " in printed
    frame = pl.read_parquet("v.parquet")
    assert frame["vector"].to_numpy() == pytest.approx(
        towers.space.vectors_of(keys_of(frame["item"].to_list())), abs=1e-5
    )
