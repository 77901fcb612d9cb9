"""Values, quantities and fields on the entries of `items`, and nested and missing fields."""

import math
from decimal import Decimal
from types import MappingProxyType

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshrec.core.errors import InputError
from freshrec.core.events import check_event, check_fields
from freshrec.core.intake import decode_events, encode_events, read_rows


def checked(kind="purchase", **keys):
    return check_event({"type": kind, "user": "u", **keys}, ["purchase"])


@pytest.mark.parametrize(
    ("raw", "value"),
    [
        (19, 19),
        (-4.5, -4.5),
        (0, 0),
        ("19.90", 19.9),
        (Decimal("2.5"), 2.5),
        (np.float32(2), 2),
        (math.nan, None),
        ("", None),
    ],
)
def test_a_value_and_a_quantity_are_read(raw, value):
    event = checked(item="a", value=raw, quantity=raw)
    assert event.value == event.quantity == value


def test_the_lines_of_a_basket_are_summed_by_item():
    event = checked(items=[{"item": 7, "value": 3, "quantity": 2}, "b", {"item": "7", "value": 1.5}, {"item": "c"}])
    assert (event.items, event.item_values, event.item_quantities) == (["7", "b", "7", "c"], {"7": 4.5}, {"7": 2})


def test_an_impression_keeps_the_fields_of_its_items():
    event = checked("impression", items=[{"item": "a", "fields": {"price": {"net": 71}, "stars": None}}, "b"])
    assert (event.items, event.item_fields) == (["a", "b"], {"a": {"price.net": 71}})


def test_only_feedback_has_a_value():
    assert checked("impression", items=[{"item": "a", "value": "red"}], value="red") == checked(
        "impression", items=["a"]
    )


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        *(({"item": "a", "value": bad}, "value: must be a finite") for bad in ("red", True, math.inf, [1], 10**400)),
        ({"items": [{"item": "a", "quantity": "two"}]}, "items: a: quantity: must be a finite number"),
        ({"items": [{"item": "a", "value": 1e308}] * 2}, "items: a: value: must be a finite number"),
        ({"items": ["a"], "_values": {"a": "red"}}, "items: a: value: must be a finite number"),
        ({"items": ["a", {"id": "b"}]}, "items: entry 1: item: is missing"),
        ({"kind": "impression", "items": [{"item": "a", "fields": 3}]}, "items: a: fields: must be an object"),
        (
            {"kind": "impression", "items": [{"item": n, "fields": {"text": "x" * 1000}} for n in range(300)]},
            "items: has more than 262144 bytes of fields",
        ),
        ({"kind": "user", "fields": {"a": {"b": {"c": {"d": {"e": 1}}}}}}, "fields: a.b.c.d: is nested more than 4"),
        ({"kind": "user", "fields": {"a": dict.fromkeys(range(201), 1)}}, "fields: has 201 fields"),
        ({"kind": "user", "fields": {"a": {"b": math.inf}}}, "fields: a.b: must be a finite number"),
    ],
)
def test_a_bad_detail_is_named(keys, reason):
    with pytest.raises(InputError) as error:
        checked(**keys)
    assert str(error.value).startswith(reason)


def test_a_nested_field_is_a_dotted_one_and_nan_is_not_given():
    fields = {"stock": {"north": 3, "south": None, "east": math.nan}, "a": np.float32("nan"), "b": Decimal("nan")}
    assert checked("item", item="a", fields=fields).fields == {"stock.north": 3, "stock.south": None}


def test_a_null_in_a_nested_struct_column_removes_nothing():
    table = pl.DataFrame({"fields": [{"stock": {"north": 3, "south": None}}, {"stock": {"north": None, "south": 1}}]})
    assert [row["fields"] for row in read_rows(table)] == [{"stock": {"north": 3}}, {"stock": {"south": 1}}]


amounts = st.none() | st.floats(-1e9, 1e9)
ids = st.sampled_from("abc")
entries = st.fixed_dictionaries(
    {"item": ids, "value": amounts, "quantity": amounts, "fields": st.dictionaries(ids, amounts)}
)


@given(st.sampled_from(["purchase", "impression"]), st.lists(ids | entries, min_size=1, max_size=5), amounts)
def test_an_event_comes_back_whole_from_the_log_and_from_kafka(kind, items, value):
    event = checked(kind, items=items, value=value)
    assert decode_events(encode_events([event])) == [event]
    assert check_event(msgspec.json.decode(msgspec.json.encode(event)), ["purchase"]) == event


ODD = [2**63 - 1, 2**63, -(2**63) - 1, 2**70, "\ud800", b"x", Decimal("2.5"), np.float64(2), (1, 2), {1}, [None], [[1]]]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.sampled_from(ODD)
NAMES = st.sampled_from(["a", "b", "", "é" * 64, "é" * 129, 7])


@given(
    st.dictionaries(NAMES, SCALARS | st.lists(SCALARS, max_size=2) | st.fixed_dictionaries({"c": SCALARS}), max_size=2)
)
def test_the_fields_of_a_dict_are_checked_as_those_of_any_mapping(fields):
    def outcome(given):
        try:
            return repr(check_fields(given))
        except InputError as error:
            return str(error)

    assert outcome(fields) == outcome(MappingProxyType(fields))


def test_checked_fields_share_no_list_with_the_caller():
    tags = ["a"]
    fields = check_fields({"tags": tags})
    tags.append("b")
    assert fields == {"tags": ["a"]}
