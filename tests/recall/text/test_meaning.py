"""What a real text model does for lists, embedded and scaled out."""

import time

import numpy as np
import pytest

from freshrec import Recommender
from freshrec.core.keys import keys_of
from tests.support import T0, click, ids, ingested, item
from tools.cluster import eventually

SHOP = {
    "sofa": "Leather sofa",
    "armchair": "Velvet armchair",
    "shirt": "Funny couch potato slogan printed on a cotton T-shirt",
    "laptop": "Laptop, 14 inch",
    "mouse": "Wireless mouse",
    "trowel": "Garden trowel",
    "spade": "Digging spade",
    "tea": "Earl Grey tea",
}
TOPICS = (
    ["Striker scores twice", "Goalkeeper saves penalty", "Midfielder signs for United", "Referee shows red card"],
    ["Slow-cooked lamb stew", "Easy lemon cheesecake", "Creamy mushroom risotto", "Homemade sourdough bread"],
)
NEW = ("Football: World Cup final ends level", "Recipe: baked pasta with tomato sauce")


def shop():
    return [item(name, title=title, price=number) for number, (name, title) in enumerate(SHOP.items())]


def wait_for_vectors(site, count):
    eventually(lambda: site.runtime.scorer.models.attachments["text"].status()["items"] == count)


def test_search_and_similar_follow_the_meaning_of_changing_items(open_site, text_model):
    site = open_site(text={"model": text_model})
    site.ingest(shop())
    wait_for_vectors(site, len(SHOP))
    found = site.search("couch", explain=True).items
    assert [entry.item for entry in found] == ["shirt", "sofa", "armchair"]
    assert found[1].channels == ["text"] and found[1].explanation.contributions["meaning"] > 0
    assert ids(site.search("couch", filter={"price": 1})) == ["armchair"]
    assert ids(site.search("notebook computer"))[0] == "laptop"
    assert ids(site.search("quantum physics")) == ids(site.search("1234")) == []
    assert ids(site.similar("sofa"))[0] == "armchair" and ids(site.similar("trowel"))[0] == "spade"

    site.ingest([item("sofa", title="Coffee beans"), item("armchair", hidden=True), item("new", title="Corner sofa")])
    eventually(lambda: ids(site.search("couch")) == ["shirt", "new"])
    site.ingest([item("new", title=None), {"type": "delete_item", "item": "tea"}])
    wait_for_vectors(site, len(SHOP) - 1)
    assert ids(site.search("couch")) == ["shirt"]


def test_nothing_goes_by_meaning_unless_a_model_is_named():
    assert ids(ingested(shop()).search("couch")) == ["shirt"]


def test_an_item_with_all_the_words_is_ahead_of_any_with_fewer(text_model):
    titles = {"exact": "Poster of a dog asleep on a red couch in a sunny room", "near": "Red sofa", "far": "Red mug"}
    events = [item(name, title=title) for name, title in titles.items()] + shop()
    site = ingested(events, "events", text={"model": text_model})
    found = ids(site.search("red couch"))
    assert found[:2] == ["exact", "near"] and "far" in found


def test_a_field_that_is_kept_out_of_search_is_not_found_by_its_meaning(text_model):
    events = [item("a", title="Oslo", note="sofa"), item("b", title="Bergen", kind="sofa")]
    assert ids(ingested(events, "events", text={"model": text_model}, search={"fields": ["kind"]}).search("couch")) == [
        "b"
    ]


def test_supplied_vectors_come_before_the_meaning_in_similar(text_model):
    vectors = [item("sofa", embedding=[1, 0]), item("tea", embedding=[1, 0.1]), item("armchair", embedding=[0, 1])]
    assert ids(ingested(shop() + vectors, "events", text={"model": text_model}).similar("sofa"))[0] == "tea"


def test_the_slot_for_a_new_item_follows_a_topic_that_shares_no_word(text_model):
    now, events = time.time(), []
    for topic, titles in enumerate(TOPICS):
        events += [item(f"{topic} {n}", now, title=titles[n % 4], published=0) for n in range(40)]
    events += [click(f"u{n}", f"{n % 2} {(3 * n + 7 * step) % 40}", now) for n in range(100) for step in range(5)]
    events += [item(f"new {topic}", now, title=title, published=now) for topic, title in enumerate(NEW)]

    def suited(**settings):
        site = ingested(events, "events", **settings)
        lists = [ids(site.recommend(f"u{n}")) for n in range(100)]
        return sum(f"new {n % 2}" in own and f"new {1 - n % 2}" not in own for n, own in enumerate(lists))

    assert suited(text={"model": text_model}) >= 80 > 65 > suited()


def test_the_item_tower_places_an_item_by_its_meaning(text_model):
    with ingested(shop(), text={"model": text_model}) as site:
        wait_for_vectors(site, len(SHOP))
        towers = site.runtime.scorer.models.attachments["embedding"]
        eventually(lambda: not towers.changed)
        with site.runtime.lock:
            live = towers.space.vectors_of(keys_of(list(SHOP)))
        towers.install(None)  # from a snapshot of the catalogue, as the trainer sees it
        assert np.allclose(live, towers.space.vectors_of(keys_of(list(SHOP))))
    plain = ingested(shop(), "events")
    plain.recommend(recent=["tea"])
    assert not np.allclose(
        live, plain.runtime.scorer.models.attachments["embedding"].space.vectors_of(keys_of(list(SHOP)))
    )


@pytest.mark.parametrize("size", [1, 7])
def test_a_replay_repeats_whatever_the_batch_size(text_model, size):
    events = [event | {"time": T0} for event in shop()[:4]] + [click("a", "sofa", T0), click("a", "laptop", T0)]
    events += [*shop()[4:], item("sofa", title="Settee"), click("b", "tea", T0 + 1), click("b", "spade", T0 + 1)]
    whole = ingested(events, "events", text={"model": text_model})
    parts = Recommender(clock="events", settings={"text": {"model": text_model}})
    for start in range(0, len(events), size):
        parts.ingest(events[start : start + size])
    assert parts.recommend("a").items == whole.recommend("a").items
    assert parts.search("couch").items == whole.search("couch").items != []
