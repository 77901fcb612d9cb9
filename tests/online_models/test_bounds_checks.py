"""`make bounds` is worth something only if Numba's checks work with the options that kernels are compiled with."""

import os

import numpy as np
import pytest

from freshrec.online_models.structures.kernels import bulk_kernel, kernel


@kernel
def write(array, index):
    array[index] = 1


@bulk_kernel
def write_all(array, count):
    for index in range(count):
        write(array, index)


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="`make bounds` runs it")
@pytest.mark.parametrize("function", [write, write_all])
def test_a_write_past_the_end_raises(function):
    memory = np.zeros(8)
    with pytest.raises(IndexError):
        function(memory[:4], 5)
    assert not memory[4:].any()
