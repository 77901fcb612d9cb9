"""A log with no users still counts for its items and trains the ranker."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from freshrec import Recommender
from freshrec.cli import main
from freshrec.engine.users import TABLES

START = 1_600_000_000
LISTS = 30


def replay():
    result = CliRunner().invoke(main, ["replay", "log.csv", "--to", "data"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(autouse=True)
def log():
    """Each request shows a and b, and b is clicked. Then come clicks on c and on d that belong to no request."""
    rows = ["type,item,position,request,time"]
    for n in range(LISTS):
        time = START + 600 * n
        rows += [f"impression,a,0,r{n},{time}", f"impression,b,1,r{n},{time}", f"click,b,,r{n},{time + 1}"]
        rows += [f"click,c,,,{time + 2}", f"click,d,,,{time + 2}"]
    Path("log.csv").write_text("\n".join(rows))
    assert f"{5 * LISTS} accepted, 0 rejected" in replay()


def test_clicks_join_their_impressions_and_count_for_their_items():
    with Recommender("data") as recommender:
        models = recommender.runtime.scorer.models
        assert (models.counters["shown",], models.counters["picked",]) == (2 * LISTS, LISTS)
        assert models.quality["ranker"].report()["outcomes"] >= LISTS
        assert recommender.item("b")["counts"] == {"impression": LISTS, "click": LISTS}
        assert recommender.item("c")["counts"] == {"click": LISTS}
        assert [recommender.item(item)["neighbours"] for item in "bcd"] == [[], [], []]
    assert "1 files sent before" in replay()


def test_one_off_users_are_not_stored():
    with Recommender("data") as recommender:
        assert [recommender.runtime.store.count(table) for table in TABLES] == [0, 0, 0]
