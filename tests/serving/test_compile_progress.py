"""What the first start shows while it compiles."""

import logging

import numba

from freshrec.serving.compile_progress import compile_progress


def test_compiling_is_logged_and_running_is_not(caplog):
    caplog.set_level(logging.INFO)
    double = numba.njit(lambda value: 2 * value)
    for _ in range(2):
        with compile_progress():
            assert double(2) == 4
    assert [record.compiled for record in caplog.records] == [1]
