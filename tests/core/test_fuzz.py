"""No JSON value and no bytes make `ingest` or a query raise anything but `InputError`."""

import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrec import InputError
from freshrec.core.events import BUILT_IN_TYPES
from freshrec.core.intake import read_json
from freshrec.core.queries import OPTIONS
from freshrec.core.settings import DEFAULT_WEIGHTS
from freshrec.core.settings.sources import EVENT_KEYS
from tests.support import T0, click, ingested, item

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

IDS = st.sampled_from(["a", "b", "u", 7])
TIMES = st.sampled_from([0, -1, T0, T0 + 1e7, -6e10, 9e10, "0001-01-01T00:00+23:59", "9999-12-31T23:59-23:59"])
WORDS = st.sampled_from(["now", "-48h", "+", "-", "²", "٣", "1e999", "9" * 400, "2027-13-45", "forever", "\ud800", "r"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | IDS | TIMES | WORDS
KEYS = st.sampled_from(["tags", "price", "hidden", "published", "expires", "embedding", "gte", "not", "all", "click"])
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS | st.text(), inner), max_leaves=6)
FIELDS = st.dictionaries(KEYS, SCALARS | st.lists(SCALARS, max_size=3), max_size=2)


def spoiled(plausible, keys):
    """Mostly valid, since a value that is refused at the door tests nothing behind it."""
    return st.builds(dict.__or__, plausible, st.dictionaries(st.sampled_from(keys), JSON, max_size=1))


EVENTS = spoiled(
    st.fixed_dictionaries(
        {"type": st.sampled_from(sorted([*BUILT_IN_TYPES, *DEFAULT_WEIGHTS])), "user": IDS, "item": IDS, "from": IDS},
        optional={"time": TIMES, "id": IDS, "request": IDS, "variant": IDS, "fields": FIELDS, "context": FIELDS},
    ),
    EVENT_KEYS,
)
QUERIES = spoiled(
    st.fixed_dictionaries(
        {"user": IDS},
        optional={
            "at": TIMES,
            "n": st.sampled_from([0, 1, 1000]),
            "recent": st.lists(IDS),
            "context": FIELDS,
            "explain": st.booleans(),
            "scenario": st.just("ruled"),
            "filter": st.dictionaries(KEYS, FIELDS, max_size=1),
        },
    ),
    [name for name in OPTIONS if name != "items"],
)
RULED = {"ruled": {"diversity": 0.5, "at_most": {"tags": 1}, "pins": [{"item": "b"}]}}


def assert_sound(result):
    assert all(math.isfinite(entry.score) for entry in result.items)
    assert len({entry.item for entry in result.items}) == len(result.items)


@settings(max_examples=200)
@given(st.lists(EVENTS | JSON | EVENTS, max_size=12), st.sampled_from(["wall", "events"]))
def test_any_events_are_taken_or_rejected_and_leave_state_that_answers(events, clock):
    recommender = ingested([], clock)
    receipt = recommender.ingest(events)
    assert receipt.accepted + receipt.duplicates + len(receipt.rejected) == len(events)
    for name in "abu":
        assert_sound(recommender.recommend(name, explain=True, seen={"click": 0}))
        assert_sound(recommender.similar(name))
        assert b"null" not in msgspec.json.encode((recommender.item(name) or {}).get("neighbours", []))
        assert (recommender.user(name) or {"user": name})["user"] == name


@pytest.fixture(scope="module")
def site():
    events = [item(name, T0, tags=["sea", name], price=1) for name in "abcd"]
    return ingested(
        events + [click(user, name, T0) for user, name in ("ua", "va", "vb", "vc")], "events", scenarios=RULED
    )


@settings(max_examples=300)
@given(st.binary() | st.builds(bytes.__add__, st.sampled_from([b'{"type":"click","user":', b"[{", b'"']), st.binary()))
def test_any_bytes_are_read_or_rejected(site, payload):
    documents = read_json(payload)
    assert len(site.ingest(documents).rejected) == len(documents)


@settings(max_examples=400)
@given(st.sampled_from(["recommend", "recall", "trending", "rank", "similar"]), QUERIES, st.lists(IDS) | JSON)
def test_any_query_is_answered_or_refused(site, kind, options, items):
    subject = {"rank": {"items": items}, "similar": {"item": items}}.get(kind, {})
    try:
        assert_sound(getattr(site, kind)(**options, **subject))
    except InputError as error:
        assert str(error).encode()


@given(JSON)
def test_any_value_in_place_of_events_or_an_id_is_refused_cleanly(site, value):
    for call in (ingested([]).ingest, site.item, site.user):
        try:
            call(value)
        except InputError as error:
            assert str(error)
