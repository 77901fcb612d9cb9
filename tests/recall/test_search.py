"""Search: word matches from item text, and what the query tower learns from clicks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec import Recommender
from freshrec.core.config import make_settings
from freshrec.core.errors import InputError
from freshrec.core.keys import key_of
from freshrec.core.settings.search import SearchSettings
from freshrec.online_models.catalogue.fields import ItemFields
from freshrec.online_models.catalogue.vocabulary import terms_of
from freshrec.online_models.catalogue.word_index import WordIndex
from freshrec.online_models.shared import SharedModels
from freshrec.training.samples import Samples
from tests.support import T0, click, ids, impression, ingested, item

SHELF = [
    item("tides", title="Tide tables", category="sea", price=4),
    item("times", title="Time tables", category="rail", price=9),
    item("moon", title="The moon", body="It pulls the tide.", category="sky", price=12),
    item("cafe", title="Café photography", url="https://example.com/zebra"),
    item("weather", title="北京今天的天气预报"),
    item("duck", title="北京烤鸭的做法"),
    item("phone", title="iPhone15手机壳"),
]


@pytest.fixture(params=[{}, {"enabled": False}], ids=["towers", "no towers"])
def site(request):
    return ingested(SHELF, embedding=request.param)


def test_terms_are_words_or_characters_and_their_pairs():
    assert terms_of("Ocean's CAFÉ, 2-手机") == ["oceans", "cafe", "2", "手", "机", "手机"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tide", ["tides", "moon"]),
        ("TIDES", ["tides", "moon"]),
        ("tdie", ["tides", "moon"]),
        ("time tabels", ["times", "tides"]),
        ("fotography", ["cafe"]),
        ("photo", ["cafe"]),
        ("cafe", ["cafe"]),
        ("rail", ["times"]),
        ("天气", ["weather"]),
        ("北京烤鸭", ["duck", "weather"]),
        ("天汽预报", ["weather"]),
        ("iphone 手机", ["phone"]),
        ("zebra", []),
        (" ?! ", []),
        ("", []),
    ],
)
def test_it_works_from_item_text_before_any_event(site, text, expected):
    assert ids(site.search(text)) == expected


def test_a_search_needs_a_text_and_no_catalogue():
    assert ingested([]).search("tide").items == []
    with pytest.raises(InputError, match="text"):
        ingested([]).search(None)


def test_relevance_beats_popularity_and_the_user_orders_ties(site):
    site.ingest([click(f"u{n}", name) for n in range(300) for name in ("moon", "times")])
    site.ingest([click(f"v{n}", name) for n in range(40) for name in ("duck", "tides")] + [click("me", "duck")])
    assert ids(site.search("tide tables"))[0] == ids(site.search("tide"))[0] == "tides"
    assert ids(site.search("tables")) == ["times", "tides"]
    assert ids(site.search("tables", "me")) == ["tides", "times"]


def test_the_gate_holds_but_seen_items_stay(site):
    site.ingest(click("me", "tides"))
    assert ids(site.search("tide", "me")) == ["tides", "moon"]
    assert ids(site.search("tide", "me", seen={"click": "1d"})) == ["moon"]
    assert ids(site.search("tide", n=1, filter={"price": {"gt": 10}})) == ["moon"]
    site.ingest(item("moon", hidden=True))
    assert site.search("tide", exclude=["tides"]).items == []


def test_a_change_of_text_shows_at_once(site):
    assert ids(site.search("tide")) == ["tides", "moon"]
    site.ingest([item("tides", title="Ebb"), {"type": "delete_item", "item": "moon"}, item("new", title="Red tide")])
    assert [ids(site.search(text)) for text in ("tide", "ebb", "moon")] == [["new"], ["tides"], []]


def test_pages_cover_every_match_once():
    site = ingested([item(f"i{n}", title=f"{('red', 'blue')[n % 2]} hat {n}") for n in range(900)])
    pages = [site.search("red", n=150)]
    while pages[-1].items:
        pages.append(site.search("red", n=150, after=pages[-1].request))
    assert sorted(name for page in pages for name in ids(page)) == sorted(f"i{n}" for n in range(0, 900, 2))


def test_rules_apply_and_entries_say_why():
    rules = {"pins": [{"item": "duck", "position": 0}], "boosts": [{"filter": {"category": "sky"}, "factor": 5}]}
    pinned, boosted, plain = (
        ingested(SHELF, scenarios={"box": rules}).search("tide", scenario="box", explain=True).items
    )
    assert [pinned.item, boosted.item, plain.item] == ["duck", "moon", "tides"]
    assert (pinned.channels, plain.channels) == (["pinned"], ["words"])
    assert plain.explanation.contributions["words"] > boosted.explanation.contributions["words"] > 0


def test_the_settings_choose_the_fields():
    site = ingested(SHELF, search={"fields": ["price"]})
    assert [ids(site.search(text)) for text in ("tide", "12")] == [["tides"], ["moon"]]


@pytest.mark.parametrize("preload", [False, True])
def test_the_index_follows_evictions_and_a_restart(tmp_path, preload):
    settings = {"limits": {"items": 1000}, "search": {"preload": preload}, "embedding": {"enabled": False}}
    with Recommender(tmp_path, settings=settings) as site:
        site.ingest(SHELF)
        assert ids(site.search("moon")) == ["moon"]
        site.ingest([item(f"i{n}", T0, title=f"Part {n}") for n in range(1500)])
        assert (ids(site.search("moon")), ids(site.search("1400"))) == ([], ["i1400"])
    with Recommender(tmp_path, settings=settings) as site:
        assert ids(site.search("part 1400")) == ["i1400"]


def test_a_stored_index_is_loaded_unless_the_settings_have_changed(monkeypatch):
    def found_after_loading(**search):
        models = SharedModels(make_settings({"search": search}))
        models.load(snapshot)
        return [[models.catalogue.names[slot] for slot in models.word_index.match(text)[0]] for text in ("pulls", "9")]

    snapshot = ingested(SHELF).runtime.scorer.models.dump()
    assert found_after_loading(fields=["price"]) == [[], ["times"]]
    monkeypatch.delattr(WordIndex, "update")
    assert found_after_loading() == [["moon"], []]


TITLES = st.lists(st.sampled_from(["red", "hat", "hats", "hatter", "x1"]), max_size=3).map(" ".join)


@given(st.lists(st.tuples(st.integers(1, 9), TITLES, TITLES, st.integers(0, 1))))
def test_an_index_that_followed_changes_equals_one_made_at_once(steps):
    """Each long body brings new terms, so that the vocabulary fills and drops the unused ones."""
    fields = ItemFields(10)
    followed, at_once = WordIndex(fields, SearchSettings()), WordIndex(fields, SearchSettings())
    for step, (slot, title, note, is_long) in enumerate(steps):
        body = " ".join(f"w{step}x{n}" for n in range(100 * is_long))
        followed.update(new := {slot: {"title": title, "note": note, "body": body} if title else {}})
        fields.put(new)
    at_once.load({}, 10)
    for text in ("red", "red hats", "hatt", "1"):
        found, expected = (dict(zip(*words.match(text), strict=True)) for words in (followed, at_once))
        assert found == pytest.approx(expected)


@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_text_gives_the_terms_that_it_does_among_other_scripts(text):
    assert [*terms_of(text), "ω"] == terms_of(text + " ω")


KINDS = {"sofa": "couch", "lamp": "light", "desk": "书桌", "rug": "carpet", "vase": None, "clock": None}


@pytest.fixture(scope="module")
def shop():
    """Simulated shoppers keep to one colour, and search in words that no title has. Half report it on the list."""
    random, kinds = np.random.default_rng(0), list(KINDS)
    names = [(kind, colour, n) for kind in kinds for colour in ("red", "blue") for n in range(3)]
    events = [item(f"{kind}-{colour}-{n}", T0, title=f"{colour} {kind}") for kind, colour, n in names]
    for at in range(6000):
        user, kind = int(random.integers(1000)), kinds[random.integers(len(kinds))]
        name, query = f"{kind}-{('red', 'blue')[user % 2]}-{random.integers(3)}", KINDS[kind] if at % 4 == 0 else None
        if query and kind in ("sofa", "lamp"):
            events += [impression(user, [name], T0 + at, query=query), click(user, name, T0 + at)]
        else:
            events.append(click(user, name, T0 + at, query=query))
    return ingested(events, "events", embedding={}, blend={"budget": 0}, search={"ranking": 0})


@pytest.mark.parametrize(("text", "kind"), [("couch", "sofa"), ("carpet", "rug"), ("书桌", "desk"), ("carpett", "rug")])
def test_it_learns_a_synonym_known_only_from_clicks(shop, text, kind):
    entries = shop.search(text, n=20).items
    assert len(entries) == 6 and all(entry.item.startswith(kind) for entry in entries)
    assert entries[0].channels == ["embedding"]


def test_the_query_tower_knows_the_user(shop):
    for colour in ("red", "blue"):
        assert ids(shop.search("couch", recent=[f"vase-{colour}-0", f"clock-{colour}-1"]))[0].startswith(
            f"sofa-{colour}"
        )


def test_the_query_tower_adds_nothing_to_a_text_that_it_has_not_learned(shop):
    assert shop.search("zebra", 1).items == []
    assert {name.split("-")[0] for name in ids(shop.search("vase", 1, 20))} == {"vase"}


def test_a_deleted_users_searches_are_not_learned_from():
    events = [click(user, "a", T0, query="couch") for user in ("stays", "goes")] + [
        {"type": "delete_user", "user": "goes"}
    ]
    site, samples = ingested([], "events"), Samples(1024, 5, False)
    site.runtime.scorer.models.listeners.append(samples.record)
    site.ingest(events)
    samples.absorb(*samples.take())
    assert [search.user for search in samples.searches] == [key_of("stays")]
