"""Item events leave the same catalogue and indexes, whichever of them are applied together."""

import math

from hypothesis import example, given
from hypothesis import strategies as st

from freshrec import Recommender
from freshrec.core.settings import Settings
from freshrec.core.settings.models import Limits
from freshrec.online_models.catalogue.cells import NUMBER, field_code
from freshrec.online_models.catalogue.fields import value_group
from freshrec.online_models.changes import ItemBatch, ItemDeletion, ItemUpdate, Shown, decode_changes, encode_changes
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.field_times import Moment
from tests.support import T0, item

WORDS = ["red", "hat", "hats", "x1", "1"]
FIELDS = st.fixed_dictionaries(
    {},
    optional={
        "title": st.none() | st.lists(st.sampled_from(WORDS), max_size=3).map(" ".join),
        "tags": st.none() | st.lists(st.sampled_from(["red", "Red", "1", 1]), max_size=3),
        "price": st.none() | st.sampled_from([1, 2.5, "2.5"]),
        "published": st.none() | st.sampled_from([T0, T0 + 5, 0.0]),
        "hidden": st.booleans(),
    },
)


def change(name, fields, second=0):
    time = T0 + second
    moment = Moment(time, math.inf)
    return ItemDeletion(name, time, moment) if fields is None else ItemUpdate(name, fields, time, moment)


CHANGES = st.lists(st.builds(change, st.sampled_from("abcdefghijklmn"), st.none() | FIELDS | FIELDS, st.integers(0, 5)))
RED = {"tags": ["red"], "published": T0}


def applied(batches, budget, feedback_count):
    """The state, and each item's fields as a listener found them after each change."""
    models, heard = SharedModels(Settings(limits=Limits(items=budget))), []
    catalogue, fields = models.catalogue, models.fields
    models.apply(Shown(1, ["a", "b", "c"], T0, [0]))
    models.feedback_count = feedback_count
    models.listeners.append(lambda each: heard.append((each, fields.of(catalogue.find([each.item])[0]))))
    for each in decode_changes(encode_changes(batches)):
        models.apply(each)
    return {
        "heard": heard,
        "rows": (list(catalogue.names), catalogue.items[: len(catalogue)].tolist(), catalogue.listed),
        "events": [models.item_events(name) for name in catalogue.names],
        "tags": {tag: fields.postings[number].tolist() for tag, number in fields.number_of.items()},
        "cells": [sorted(fields.tags[tag] for tag in fields.tags_of(slot)) for slot in range(len(catalogue))],
        "prices": fields.values.ids(value_group(field_code("price"), NUMBER), 0, 9).tolist(),
        "words": [dict(zip(*models.word_index.match(word), strict=True)) for word in WORDS],
        "new": models.new_items.ring[: models.new_items.arrivals].tolist(),
    }


@given(CHANGES, st.sampled_from([8, 1000]), st.integers(0, 1))
@example([change("d", RED), change("a", RED)], 1000, 1)
@example([change("a", RED), change("d", RED), change("a", {"tags": None})], 1000, 1)
@example([change("a", RED), *(change(f"new {n}", RED) for n in range(40))], 1000, 1)
def test_a_batch_equals_its_changes_one_by_one(changes, budget, feedback_count):
    assert applied([ItemBatch(changes)], budget, feedback_count) == applied(changes, budget, feedback_count)


def test_a_tag_that_moves_to_another_item_of_the_batch_is_kept():
    moved = [change("a", {"tags": None}, 1), change("b", {"tags": ["1", 1]}, 1)]
    assert applied([change("a", {"tags": ["1", "red"]}), ItemBatch(moved)], 1000, 0)["tags"] == {("tags", "1"): [2]}


def test_large_items_are_applied_a_few_at_a_time(monkeypatch):
    sizes, apply = [], SharedModels.apply

    def counting(models, each):
        sizes.extend([len(each.changes)] if isinstance(each, ItemBatch) else [])
        apply(models, each)

    monkeypatch.setattr(SharedModels, "apply", counting)
    with Recommender() as recommender:
        recommender.ingest([item(f"a{n}", text="word " * 4000) for n in range(3)] + [item("b"), item("c")])
    assert sizes == [1, 1, 1, 2]
