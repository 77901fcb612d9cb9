"""A kernel that takes named tuples gets a version for each type of argument, whichever comes first."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba.core.errors import TypingError

from freshrec.online_models.structures.kernels import kernel


class Values(NamedTuple):
    array: np.ndarray
    factor: float


class Swapped(NamedTuple):
    factor: float
    array: np.ndarray


class Nested(NamedTuple):
    values: Values
    offset: float


@kernel
def total(values: Values) -> float:
    found = 0.0
    for value in values.array.flat:
        found += float(value) * values.factor
    return found


@kernel
def shifted_total(nested: Nested) -> float:
    return total(nested.values) + nested.offset


@kernel
def first_counts(values: Values) -> None:
    values.array[0]["count"] = values.factor


@kernel
def clear(values: Values) -> None:
    values.array[0] = 0


GRID = np.arange(-6, 6).reshape(3, 4)
ARRAYS = [
    GRID,
    GRID.T,
    GRID[0],
    GRID[:, 1],
    GRID[:1, 1],
    GRID[0] / 2,
    GRID[0, ::-1],
    np.abs(GRID[0]).astype("u8") << 60,
]


@given(st.sampled_from(ARRAYS), st.sampled_from([2, 0.5]))
def test_each_layout_dtype_and_kind_of_number_gives_its_own_result(array, factor):
    assert total(Values(array, factor)) == array.astype(float).sum() * factor


def test_tuples_are_told_apart_by_their_class_and_by_what_they_nest():
    assert total(Values(GRID[0], 2)) == total(Swapped(2, GRID[0])) == -36
    assert [shifted_total(Nested(Values(GRID[0], factor), 1)) for factor in (2, 0.5)] == [-35, -8]


def test_records_are_told_apart_by_their_fields():
    for names in (["count", "other"], ["other", "count"]):
        records = np.zeros(1, [(name, "i4") for name in names])
        first_counts(Values(records, 3))
        assert (records["count"][0], records["other"][0]) == (3, 0)


def test_a_read_only_array_is_not_written():
    clear(Values(np.ones(2), 0))
    with pytest.raises(TypingError):
        clear(Values(np.frombuffer(np.ones(2).tobytes()), 0))
