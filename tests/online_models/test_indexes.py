"""The flat indexes against Python's sets."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from freshrec.online_models.catalogue.postings import Postings
from freshrec.online_models.catalogue.slot_sets import add_slots, all_slots, no_slots, slots_in
from freshrec.online_models.catalogue.sorted_index import ENTRY, SortedIndex
from freshrec.online_models.structures.slots import renumbering

STEPS = st.lists(st.sampled_from(["add", "add", "remove", "remove most", "evict", "reload"]), max_size=10)
SLOTS = 900


def evicting(random):
    return renumbering(np.append(0, np.flatnonzero(random.random(SLOTS - 1) < 0.8) + 1), SLOTS)


def some_of(held, step, random):
    return [each for each in sorted(held) if random.random() < (0.3 if step == "remove" else 0.999)]


@given(STEPS, st.integers(0, 2**32))
def test_postings_hold_what_was_added_in_order(steps, seed):
    random, postings, held = np.random.default_rng(seed), Postings(), set()
    for step in steps:
        if step == "add":
            new = {(int(random.zipf(2)) % 20, int(random.integers(2, 2 * SLOTS))) for _ in range(400)} - held
            postings.add(*np.array(list(new), np.int32).T.copy())
            held |= new
        elif step.startswith("remove"):
            gone = some_of(held, step, random)
            postings.remove(*np.array(gone, np.int32).reshape(-1, 2).T.copy())
            held -= set(gone)
        elif step == "evict":
            postings.renumber(new_slot := evicting(random), shift=1)
            held = {(each, 2 * new_slot[value >> 1] + value % 2) for each, value in held if new_slot[value >> 1]}
        else:
            state, postings = postings.dump("a"), Postings()
            postings.load("a", state)
        assert [(each, value) for each in range(20) for value in postings[each].tolist()] == sorted(held)


@given(STEPS, st.integers(0, 2**32))
def test_a_sorted_index_finds_each_range(steps, seed):
    random, index, held = np.random.default_rng(seed), SortedIndex(), set()
    for step in steps:
        if step == "add":
            columns = random.choice([0, 2**32 - 1], 900), random.integers(1, SLOTS, 900), random.integers(-4, 5, 900)
            new = list(zip(*(column.tolist() for column in columns), strict=True))
            index.add(np.array(new, ENTRY))
            held |= set(new)
        elif step.startswith("remove"):
            gone = some_of(held, step, random)
            index.remove(np.array([*gone, (0, SLOTS, 1)], ENTRY))
            held -= set(gone)
        elif step == "evict":
            index.renumber(new_slot := evicting(random))
            held = {(group, new_slot[slot], value) for group, slot, value in held if new_slot[slot]}
        else:
            state, index = index.dump("a"), SortedIndex()
            index.load("a", state)
        for group, low, high in [(0, -math.inf, math.inf), (1, -9, 9), (2**32 - 1, *random.integers(-5, 6, 2))]:
            expected = sorted((value, slot) for own, slot, value in held if own == group and low <= value <= high)
            assert index.ids(group, low, high).tolist() == [slot for _, slot in expected]


@given(st.integers(1, 200), st.lists(st.integers(0, 199)))
def test_a_bitmap_gives_back_its_slots(size, slots):
    slots, bits = [slot for slot in slots if slot < size], no_slots(size)
    add_slots(bits, np.array(slots, np.int32))
    assert slots_in(bits).tolist() == sorted(set(slots))
    assert slots_in(all_slots(size)).tolist() == list(range(1, size))
