"""The filter language against a plain evaluation of it."""

import operator

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrec import InputError, Recommender
from freshrec.core.filters import parse_filter
from freshrec.core.times import HOUR, format_time
from freshrec.online_models.catalogue.cells import field_code, text_code
from freshrec.recall import filter_index
from freshrec.recall.eligibility import Eligibility, ExclusionMask
from tests.support import T0, click, ids, ingested, item

COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
NAMES = st.sampled_from(["tags", "price", "shop_id", "title"])
NUMBERS = st.sampled_from([-1, 0, 1, 1.0, 2.5, 7])
SCALARS = NUMBERS | st.booleans() | st.sampled_from(["sea", "Sea", " SEA ", "", "7", "007", "2.5", "x" * 70, "X" * 70])
VALUES = SCALARS | st.lists(SCALARS, max_size=3, unique=True)
BOUNDS = st.dictionaries(st.sampled_from(list(COMPARISONS)), NUMBERS, min_size=1, max_size=2)
TESTS = VALUES | st.builds(
    operator.or_,
    BOUNDS | st.just({}),
    st.fixed_dictionaries({}, optional={"all": st.lists(SCALARS, max_size=2), "not": VALUES | BOUNDS}),
)


def filters_of(depth):
    flat = st.dictionaries(NAMES, TESTS, max_size=2)
    if not depth:
        return flat
    groups = st.dictionaries(st.sampled_from(["$or", "$and"]), st.lists(filters_of(depth - 1), min_size=1, max_size=3))
    return flat | groups | st.builds(operator.or_, flat, groups)


def listed(value):
    return value if isinstance(value, list) else [value]


def plain(field, value):
    """A number saved as text is that number, and a boolean is no number."""
    if isinstance(value, str) and field != "shop_id":
        value = value.strip().lower()
    return str(value) if isinstance(value, bool) else {"7": 7, "2.5": 2.5}.get(value, value)


def holds(field, test, values):
    if not isinstance(test, dict):
        return any(plain(field, each) in values for each in listed(test))
    bounds = [(COMPARISONS[name], limit) for name, limit in test.items() if name in COMPARISONS]
    numbers = [value for value in values if not isinstance(value, str)]
    return (
        (not bounds or any(all(compare(number, limit) for compare, limit in bounds) for number in numbers))
        and all(holds(field, each, values) for each in test.get("all", []))
        and not ("not" in test and holds(field, test["not"], values))
    )


def passes(wanted, fields):
    return all(
        {"$or": any, "$and": all}[field](passes(branch, fields) for branch in test)
        if field.startswith("$")
        else holds(field, test, [plain(field, each) for each in listed(fields.get(field)) if each is not None])
        for field, test in wanted.items()
    )


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 7), st.dictionaries(NAMES, VALUES | st.none())), min_size=4, max_size=16),
    st.lists(filters_of(2), min_size=1, max_size=5),
)
def test_a_filter_selects_what_a_plain_evaluation_does(updates, filters):
    recommender = ingested([item(f"i{n}", **fields) for n, fields in updates] + [click("u", "i0")])
    catalogue = {"i0": {}}
    for n, fields in updates:
        catalogue.setdefault(f"i{n}", {}).update(fields)
    for wanted in filters:
        expected = {name for name, fields in catalogue.items() if passes(wanted, fields)}
        assert set(ids(recommender.recommend(filter=wanted))) == expected
        assert set(ids(recommender.rank(None, list(catalogue), filter=wanted))) == expected
        assert pool_of(recommender, wanted) == expected


def pool_of(recommender, wanted):
    """The items that the indexes find."""
    models = recommender.runtime.scorer.models
    pool = Eligibility(models, False, ExclusionMask(), T0, parse_filter(wanted)).pool().slots
    return {models.catalogue.names[slot] for slot in pool.tolist()}


def test_a_wide_condition_beside_a_narrow_one_is_left_to_the_check(monkeypatch):
    monkeypatch.setattr(filter_index, "QUICK", 10)
    monkeypatch.setattr(filter_index, "CHECK_COST", 10)
    recommender = ingested([item(f"i{n}", price=n, shelf=n % 100) for n in range(200)])
    wanted = {"price": {"gte": 100}, "shelf": 7}
    assert (pool_of(recommender, wanted), ids(recommender.trending(filter=wanted))) == ({"i7", "i107"}, ["i107"])


def test_the_indexes_follow_evictions_a_restart_and_later_changes(tmp_path):
    with Recommender(tmp_path, settings={"limits": {"items": 1000}}) as recommender:
        recommender.ingest([item(f"i{n}", price=n % 500, tags=[f"t{n % 7}"]) for n in range(1600)])
    with Recommender(tmp_path, settings={"limits": {"items": 1000}}) as recommender:
        recommender.ingest([item("i1505", price=99), item("i1599", price=5, tags=["t0"])])
        assert pool_of(recommender, {"price": {"gt": 4, "lt": 7}}) == {"i1005", "i1006", "i1506", "i1599"}
        assert pool_of(recommender, {"price": {"gt": 4, "lt": 7}, "tags": "t0"}) == {"i1599"}


@pytest.mark.parametrize("field", ["published", "updated"])
@pytest.mark.parametrize("form", [int, format_time, lambda time: int(time * 1000)], ids=["s", "iso", "ms"])
def test_times_compare_as_times_in_any_form(field, form):
    times = {"old": T0 - 49 * HOUR, "new": T0 - HOUR, "coming": T0 + HOUR}
    recommender = ingested([item(name, T0, **{field: form(time)}) for name, time in times.items()], clock="events")

    def within(at=None, **bounds):
        return sorted(ids(recommender.trending(filter={field: bounds}, at=at)))

    assert within(gte="-48h", lte="now") == ["new"]
    assert within(gte="-48h", at=T0 + 48 * HOUR) == ["coming"]
    assert within(gt="+30m") == ([] if field == "published" else ["coming"])  # no list has an unpublished item
    assert within(lt=format_time(T0 - HOUR)) == ["old"]


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"price": {"ltee": 1}}, "filter: price: unknown operator 'ltee'; did you mean 'lte'"),
        ({"price": None}, "filter: price: must be a value"),
        ({"price": {"gte": "soon"}}, "filter: price: 'soon' is neither"),
        ({"tags": {"not": {"all": ["a"]}}}, "filter: tags: not takes"),
        (["price"], "filter: must be an object"),
        ({"$or": []}, r"filter: \$or: must be a list of one or more filters"),
        ({"$or": {"a": 1}}, r"filter: \$or: must be a list of one or more filters"),
        ({"$or": [{"a": 1}, {"b": {"ltee": 1}}]}, r"filter: \$or: 1: b: unknown operator"),
        ({"$or": [{"$or": [{"$and": [{"$or": [{"$or": [{"a": 1}]}]}]}]}]}, "nested too deeply; the limit is 4"),
        ({"$or": [{"a": list(range(600))}] * 2}, "filter: has more than 1000 values"),
        ({"brand": {"same": "yes"}}, "filter: brand: same: must be true or false"),
        ({"$or": [{"brand": {"same": True}}]}, "filter: brand: same needs an item to compare with"),
    ],
)
def test_a_bad_filter_names_its_place(wanted, message):
    with pytest.raises(InputError, match=message):
        ingested([]).recommend(filter=wanted)


def test_large_ids_in_a_field_are_told_apart():
    recommender = ingested([item("ours", shop_id=2**60), item("theirs", shop_id=2**60 + 1)])
    assert ids(recommender.trending(filter={"shop_id": 2**60})) == ["ours"]


def test_a_list_can_hold_both_one_and_true():
    assert ids(ingested([item("a", flags=[1, True])]).trending(filter={"flags": True})) == ["a"]


def test_text_in_a_snapshot_of_format_1_matches_in_any_case():
    recommender = ingested([item("a", brand="Acme ", title="Tide Tables", price=2), item("b", brand="B", title="Maps")])
    fields = recommender.runtime.scorer.models.fields
    state = fields.cells.dump(3)
    titles = state["cells"]["field"] == field_code("title")
    state["cells"]["value"][titles] = text_code("Tide Tables"), text_code("Maps")
    lists = [list(fields.packed[:3]), fields.tags, [fields.postings[tag].tobytes() for tag in range(2)], []]
    fields.__init__(capacity := len(fields.packed))
    fields.load(state | {"lists": np.frombuffer(msgspec.msgpack.encode(lists), np.uint8)}, capacity)
    for wanted in ({"brand": "acme"}, {"title": "tide tables"}, {"title": "Tide Tables"}, {"price": {"lt": 3}}):
        assert ids(recommender.trending(filter=wanted)) == ["a"]


def test_a_nested_field_is_named_with_dots():
    recommender = ingested([item("a", stock={"north": 3, "south": 0}), item("b", stock={"north": 0, "south": 2})])
    assert ids(recommender.trending(filter={"stock.north": {"gt": 0}})) == ["a"]
