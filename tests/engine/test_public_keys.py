"""What the holder of a feedback key cannot do."""

import random
import time

import pytest

from freshrec.core.times import DAY, HOUR, MINUTE
from tests.support import click, ids, impression, ingested, item

CATALOGUE = [item(f"i{n}", category=n % 7) for n in range(200)]


def clicks(count, seconds):
    """Simulated, over the last `seconds`, with a few items far more popular than the rest."""
    draw, now = random.Random(0), time.time()
    names = draw.choices(range(150), [1 / (1 + n) for n in range(150)], k=count)
    return [click(f"u{draw.randrange(500)}", f"i{n}", now - seconds * (1 - at / count)) for at, n in enumerate(names)]


def buys(name, user, **rest):
    return click(user, name, type="purchase", **rest)


@pytest.mark.parametrize("described", [200, 990, 1000])
def test_invented_ids_never_evict_the_catalogue(open_site, described):
    site = open_site(limits={"items": 1000}, require_catalogue=True, blend={"budget": 0})
    site.ingest([item(f"i{n}") for n in range(described - 1)])
    site.ingest_public([click(f"u{n % 50}", f"fake {n}") for n in range(5000)], [impression("u", ["fake", "sham"])])
    site.ingest([item(f"i{described - 1}")])
    assert len(ids(site.trending(n=1000))) == described
    assert len(site.runtime.scorer.models.catalogue) <= 1126


def test_an_invented_id_is_in_no_list_until_the_site_names_it(open_site):
    site = open_site(blend={"budget": 0})
    site.ingest(CATALOGUE, clicks(3000, DAY))
    site.ingest_public([click(f"new {n}", None, type="purchase", items=["i0", "fake"]) for n in range(20)])
    site.ingest_public([impression("new 0", ["fake", "sham"])])
    lists = site.recommend("u1", n=300), site.trending(n=300), site.similar("i0", n=300), site.recall(recent=["i0"])
    assert not {"fake", "sham"} & {name for result in lists for name in ids(result)}
    assert set(ids(site.rank("u1", ["fake", "i1"]))) == {"fake", "i1"}
    site.ingest([click("u2", "fake"), item("sham")])
    assert {"fake", "sham"} <= set(ids(site.trending(n=300)))


def test_a_site_with_no_catalogue_learns_its_items_from_a_feedback_key(open_site):
    site = open_site()
    site.ingest_public([click("ann", "tides"), click("ann", "moon"), click("bo", "tides")])
    assert ids(site.recommend("bo")) == ["moon"]


@pytest.mark.parametrize("days", [range(50), range(49, -1, -1)])
def test_backdating_earns_nothing(open_site, days):
    site, now = open_site(), time.time()
    site.ingest_public([click("honest", None, now, "purchase", items=["a", "b"])])
    site.ingest_public([click("cheat", None, now - day * DAY, "purchase", items=["c", "d"]) for day in days])
    scores = {entry.item: entry.score for entry in site.trending().items}
    assert scores["c"] <= 1.01 * scores["a"]
    assert site.item("c")["counts"] == {"purchase": 50}
    cheat, honest = (site.similar(name, explain=True).items[0].explanation.contributions for name in "ca")
    assert cheat["together"] <= 1.01 * honest["together"]


@pytest.mark.parametrize("claimed_age", [0, 50 * MINUTE])
def test_a_few_new_users_do_not_take_over_trending(open_site, claimed_age):
    site = open_site(blend={"budget": 0})
    site.ingest(CATALOGUE, clicks(5000, 6 * HOUR))
    site.ingest_public([click(f"new {n}", "i0", time.time() - claimed_age) for n in range(20)])
    site.ingest_public([buys("i199", f"new {n}") for n in range(20)])
    assert "i199" not in ids(site.trending()) + ids(site.recommend("stranger"))
    site.ingest_public([buys("i198", f"u{n}") for n in range(20)])  # users whom the site has long known
    assert ids(site.trending())[0] == "i198"


def test_an_item_that_earned_nothing_has_no_outsize_similarity():
    now = time.time()
    public = {"_public_arrival": now}
    recommender = ingested([buys("a", "u", time=now - 2 * HOUR, **public), click("u", "b", now, **public)])
    recommender.ingest(click("u", "c", now))
    assert [0 < each["similarity"] <= 1 for each in recommender.item("c")["neighbours"]] == [True, True]
