"""The keys and tombstones of a source topic."""

import struct
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from freshrec import Recommender
from freshrec.cli import main
from freshrec.core.errors import InputError
from tests.registry_support import T0, read, reader_of

PRODUCTS = {"type": "item", "map": {"item": "sku"}}


def deleted(item, number=0):
    return {"type": "delete_item", "item": item, "time": T0 + number, "_undated": True}


@pytest.mark.parametrize(
    ("key", "expression", "settings", "item"),
    [
        ("007", "_key", {}, "007"),
        ("1.50", "_key", {}, "1.50"),
        ("café", "_key", {}, "café"),
        ('"a"', "_key", {}, "a"),
        ("{6F9619FF}", "_key", {}, "{6F9619FF}"),
        ('"a"', "_key", {"key_format": "text"}, '"a"'),
        ({"shop": "n", "id": 7}, "_key.id", {}, "7"),
        ({"shop": "n", "id": 7}, "CONCAT(_key.shop, ':', _key.id)", {}, "n:7"),
        ("product:007", "REPLACE(_key, 'product:', '')", {}, "007"),
        (struct.pack(">q", 2**53 + 1), "_key", {"key_format": "integer"}, "9007199254740993"),
    ],
)
def test_a_key_names_the_item_that_its_tombstone_deletes(key, expression, settings, item):
    reader = reader_of({"type": "item", "map": {"item": expression, "fields.title": "name"}, **settings})
    described = {"type": "item", "item": item, "time": T0, "_undated": True, "fields": {"title": "Tea"}}
    assert read(reader, (key, {"name": "Tea"}), (key, None)) == ([described, deleted(item, 1)], [])


@pytest.mark.parametrize(
    ("expression", "value", "key", "item"),
    [
        ("sku", {"sku": "a"}, "a", "a"),
        ("sku", {"sku": 7}, "7", "7"),
        ("sku", {"sku": 7}, {"id": 7}, "7"),
        ("after.sku", {"after": {"sku": "a"}}, {"shop": "n", "sku": "a"}, "a"),
        ("payload.sku", {"payload": {"sku": "a"}}, {"schema": {}, "payload": {"sku": "a"}}, "a"),
        ("payload.sku", {"payload": {"sku": "a"}}, {"schema": {}, "payload": "a"}, "a"),
        ("CONCAT(shop, ':', sku)", {"shop": "n", "sku": "a"}, {"shop": "n", "sku": "a"}, "n:a"),
        ("CONCAT(shop, ':', sku)", {"shop": "n", "sku": "a"}, "n:a", "n:a"),
        (None, {"item": "a"}, "a", "a"),
    ],
)
def test_an_id_that_is_mapped_from_the_value_is_found_in_the_tombstone_s_key(expression, value, key, item):
    source = {"type": "item", "map": {"item": expression} if expression else {}}
    events, rejections = read(reader_of(source), (key, value), (key, None))
    assert ([event["item"] for event in events], events[1], rejections) == ([item, item], deleted(item, 1), [])
    assert read(reader_of(source), (key, None)) == ([deleted(item)], [])


def test_keys_that_are_not_ids_delete_nothing_and_say_so(caplog):
    reader = reader_of(PRODUCTS)
    read(reader, ("1", {"sku": "2"}), ("2", {"sku": "3"}))
    read(reader, ("3", {"sku": "4"}))
    events, (rejection,) = read(reader, ("2", None))
    assert events == [] and rejection.reason.startswith("tombstone: the keys of source s0 are not its item ids")
    assert [record.message for record in caplog.records] == ["tombstones will be rejected"]


def test_the_keys_of_feedback_on_the_same_topic_are_not_compared_with_item_ids():
    reader = reader_of(PRODUCTS | {"where": "sku IS NOT NULL"}, {"type": "click", "where": "sku IS NULL"})
    events, rejections = read(reader, ("u", {"user": "u", "item": "a"}), ("a", None))
    assert (events[-1], rejections) == (deleted("a", 1), [])


def test_one_stray_key_does_not_stop_deletions():
    events, rejections = read(reader_of(PRODUCTS), ("a", {"sku": "a"}), ("x", {"sku": "b"}), ("a", None))
    assert (events[-1], rejections) == (deleted("a", 2), [])


@pytest.mark.parametrize(
    ("source", "event"),
    [
        ({"type": "user", "map": {"user": "id"}}, {"type": "delete_user", "user": "7", "time": T0, "_undated": True}),
        ({"map": {"type": "CASE WHEN op = 'd' THEN 'delete_item' ELSE 'item' END", "item": "id"}}, deleted("7")),
        ({"tombstones": "delete_item"}, deleted("7")),
        (PRODUCTS | {"where": "price IS NOT NULL", "since": "2030-01-01"}, deleted("7")),
        (PRODUCTS | {"where": "_key LIKE 'p%'"}, None),
        (PRODUCTS | {"tombstones": "ignore"}, None),
    ],
)
def test_what_a_tombstone_means(source, event):
    assert read(reader_of(source), ("7", None)) == ([event] if event else [], [])


@pytest.mark.parametrize(
    ("sources", "key", "value", "reason"),
    [
        ([{"type": "click"}], "7", None, "tombstone: no source says what it deletes"),
        ([{}], "7", None, "tombstone: no source says what it deletes"),
        ([PRODUCTS, {"type": "user"}], "7", None, "tombstone: could mean an item or a user"),
        ([PRODUCTS], None, None, "tombstone: has no key"),
        ([PRODUCTS], {"a": 1, "b": 2}, None, "tombstone: its key gives source s0 no id"),
        ([PRODUCTS], b"\xff", None, "key: is not UTF-8"),
        ([PRODUCTS], struct.pack(">i", 7), None, "key: starts with a zero byte"),
        ([PRODUCTS | {"key_format": "integer"}], "7", None, "key: has 1 bytes"),
        ([{"type": "item", "map": {"item": "_key"}}], b"\xff", {}, "key: is not UTF-8"),
        ([PRODUCTS], "7", b"", "value: is empty"),
        ([PRODUCTS, PRODUCTS], "7", b"\0\0\0\0\1\2a", "value: starts with a zero byte"),
    ],
)
def test_a_record_that_cannot_be_used_is_rejected_once(sources, key, value, reason):
    events, (rejection,) = read(reader_of(*sources), (key, value))
    assert events == [] and rejection.reason.startswith(reason) and rejection.place == "t/0 offset 0 #0"


def test_sources_share_a_topic_by_its_keys():
    def source(kind):
        return {"type": kind, "where": f"_key.kind = '{kind}'", "map": {kind: "_key.id"}}

    reader = reader_of(source("item"), source("item"), source("user"), {"type": "click"})
    events, rejections = read(reader, ({"kind": "item", "id": 7}, None), ({"kind": "user", "id": 8}, None))
    assert (events, rejections) == (
        [deleted("7"), {"type": "delete_user", "user": "8", "time": T0 + 1, "_undated": True}],
        [],
    )


def test_sources_of_one_topic_must_decode_it_alike():
    with pytest.raises(InputError, match="sources s0 and s1 read one topic, so they need the same key_format"):
        reader_of(PRODUCTS, PRODUCTS | {"key_format": "text"})


def test_a_key_that_no_mapping_reads_cannot_reject_its_record():
    assert read(reader_of(PRODUCTS), (b"\0\xff", {"sku": "a"})) == (
        [{"type": "item", "item": "a", "time": T0, "_undated": True}],
        [],
    )


def test_a_message_s_own_member_named_key_comes_first():
    (event,), _ = read(reader_of({"type": "item", "map": {"item": "_key"}}), ("record", {"_key": "own"}))
    assert event["item"] == "own"


@given(st.lists(st.none() | st.binary(max_size=9) | st.text(max_size=5) | st.dictionaries(st.just("a"), st.integers())))
def test_each_tombstone_deletes_or_is_rejected(keys):
    events, rejections = read(reader_of(PRODUCTS), *((key, None) for key in keys))
    assert len(events) + len(rejections) == len(keys)


def test_a_deleted_product_is_not_served_until_it_is_described_again():
    records = [("a", {"sku": "a"}), ("b", {"sku": "b"}), ("a", None), ("a", {"sku": "a"})]
    events, _ = read(reader_of(PRODUCTS), *records)
    recommender = Recommender()
    recommender.ingest(
        [*events[:3], *({"type": "click", "user": "v", "item": item, "time": T0, "_undated": True} for item in "ab")]
    )
    assert [entry.item for entry in recommender.recommend("u").items] == ["b"]
    recommender.ingest(events[3:])
    assert sorted(entry.item for entry in recommender.recommend("u").items) == ["a", "b"]


def test_saved_messages_carry_their_keys_into_a_dry_run_that_needs_no_registry():
    source = 'topic = "t"\ntype = "item"\nmap.item = "_key.sku"\nregistry = "http://127.0.0.1:8081"'
    Path("freshrec.toml").write_text(f"[sources.shop]\n{source}")
    Path("saved.jsonl").write_text('{"_key": {"sku": "a17"}}')
    result = CliRunner().invoke(main, ["replay", "saved.jsonl", "--source", "shop", "--dry-run"])
    assert result.exit_code == 0 and '"item":"a17"' in result.output.replace(" ", "")
