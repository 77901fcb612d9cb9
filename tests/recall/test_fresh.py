"""New items get a bounded share of places, and keep it only by earning clicks."""

import time
from random import Random
from string import ascii_lowercase

import pytest

from tests.support import T0, click, ids, impression, ingested, item

OLD = [f"old{n}" for n in range(60)]


def site(**settings):
    """Its readers click one item in ten; sea items do far better than city items."""
    events = [item(name, T0, category="sea" if n % 2 else "city") for n, name in enumerate(OLD)]
    for n in range(120):
        shown = [OLD[(10 * n + place) % 60] for place in range(10)]
        events += [impression(f"u{n}", shown, T0 + n), click(f"u{n}", shown[1 + 2 * (n // 6 % 5)], T0 + n)]
    return ingested(events, clock="events", ranker={"budget": 0}, **settings)


def fresh_in(result):
    return [entry.item for entry in result.items if "fresh" in entry.channels]


def offered(recommender, name, readers=200):
    return sum(name in ids(recommender.recall(f"r{n}", channels=["fresh"])) for n in range(readers)) / readers


def test_new_items_get_their_share_of_places_and_no_more():
    recommender = site(scenarios={"half": {"fresh_share": 0.5}, "none": {"fresh_share": 0}})
    recommender.ingest([item(f"new{n}", published=T0) for n in range(30)])
    for scenario, places in ((None, 2), ("half", 10), ("none", 0)):
        result = recommender.recommend("reader", n=20, scenario=scenario)
        assert len(set(ids(result))) == 20
        assert fresh_in(result) == [name for name in ids(result) if name.startswith("new")]
        assert len(fresh_in(result)) == places
        assert ids(result)[0] in OLD
    counts = [len(fresh_in(recommender.recommend(f"r{n}", n=5))) for n in range(300)]
    assert max(counts) == 1
    assert 120 < sum(counts) < 180


def test_an_undated_import_is_not_fresh_but_one_new_item_is():
    recommender = site()
    assert ids(recommender.recall(channels=["fresh"])) == []
    recommender.ingest([item(f"import{n}", T0 + 200) for n in range(100)])
    recommender.ingest([item("single", T0 + 900), item("archive", published=T0 - 30 * 86_400)])
    assert ids(recommender.recall(channels=["fresh"])) == ["single"]
    assert ids(recommender.recall(channels=["fresh"], at=T0 + 3 * 86_400)) == []
    assert ids(recommender.recall(channels=["fresh"], exclude=["single"])) == []


def test_the_first_allowance_follows_the_fields():
    recommender = site()
    recommender.ingest([item(topic, category=topic, published=T0) for topic in ("sea", "city")])
    recommender.ingest(impression(f"x{n}", ["sea", "city"]) for n in range(60))
    assert offered(recommender, "sea") == 1
    assert offered(recommender, "city") < 0.05


def test_past_the_allowance_only_clicks_earn_more_up_to_the_last_tier():
    recommender = site(fresh={"allowance": 20, "tiers": 2})
    recommender.ingest([item(name, published=T0) for name in ("good", "poor")])
    for n in range(60):
        recommender.ingest([impression(f"x{n}", ["good", "poor"]), *[click(f"x{n}", "good")][: n % 2]])
    assert offered(recommender, "good") > 0.95
    assert offered(recommender, "poor") < 0.05
    recommender.ingest(impression(f"y{n}", ["good"]) for n in range(30))
    assert offered(recommender, "good") == 0


def test_where_places_are_too_few_the_newest_items_go_first():
    recommender = ingested([item(f"n{n}", T0 + n, published=T0 + n) for n in range(800)], clock="events")
    offered = [ids(recommender.recall(f"u{user}", n=1, channels=["fresh"]))[0] for user in range(100)]
    assert sum(int(name[1:]) >= 750 for name in offered) >= 90
    assert len(set(offered)) > 5


def topical_site(clock, field, topics, new_each):
    """Each reader clicks three items of one topic, and the first topic has the most readers. One more has none."""
    random = Random(0)
    words = [["".join(random.choices(ascii_lowercase, k=6)) for _ in range(15)] for _ in range(topics + 1)]

    def described(name, topic, **fields):
        own = random.sample(words[topic], 3)
        vector = [random.gauss(n == topic, 0.1) for n in range(topics + 1)]
        value = {"title": " ".join(["The", *own, *["news"][: random.randrange(2)]]), "tags": own, "embedding": vector}
        return item(name, **{field: value[field]}, **fields)

    readers = {f"r{n}": max(n % (topics + 2) - 2, 0) for n in range(200)}
    events = [described(f"{topic}-{n}", topic) for topic in range(topics) for n in range(40)]
    events += [click(user, f"{topic}-{n}", T0) for user, topic in readers.items() for n in random.sample(range(40), 3)]
    now = T0 if clock == "events" else time.time()
    events += [described(f"new {each}-{n}", each, published=now) for n in range(new_each) for each in range(topics + 1)]
    return ingested(events, clock, embedding={}), readers


@pytest.mark.parametrize("clock", ["wall", "events"])
@pytest.mark.parametrize(
    ("field", "topics", "new_each"), [("title", 2, 1), ("tags", 2, 1), ("title", 8, 10), ("embedding", 2, 1)]
)
def test_with_clicks_alone_a_place_goes_mostly_to_the_readers_topic(clock, field, topics, new_each):
    recommender, readers = topical_site(clock, field, topics, new_each)
    with recommender:
        got = [(own, fresh_in(recommender.recommend(user))) for user, own in readers.items()]
    assert all(len(names) == 1 for _, names in got)
    for group in ([0], range(1, topics)):
        suits = [names[0].startswith(f"new {own}-") for own, names in got if own in group]
        assert sum(suits) >= 0.8 * len(suits)
    assert any(not names[0].startswith(f"new {own}-") for own, names in got)


def test_a_list_of_new_items_holds_those_past_their_trial_and_no_old_ones():
    recommender = site(fresh={"allowance": 1, "tiers": 1})
    recommender.ingest([item(name, published=T0) for name in ("tried", "untried")] + [impression("x", ["tried"])] * 9)
    assert ids(recommender.recommend("me", channels=["fresh"])) == ["untried", "tried"]
    assert ids(recommender.recommend("me", channels=["fresh"], at=T0 + 3 * 86_400)) == []
    assert len(recommender.recommend("me", channels=["fresh", "itemcf"]).items) == 10
