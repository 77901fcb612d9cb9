"""Arrays in a file that is mapped copy-on-write."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from freshrec import StateError
from freshrec.online_models.structures.array_file import map_arrays, preload, with_room, write_arrays

TYPES = st.sampled_from(["u1", "i4", "f8", "U3", [("key", "u8"), ("flag", "?"), ("sums", "f4", 3)]]).map(np.dtype)
ARRAYS = arrays.arrays(TYPES, arrays.array_shapes(min_dims=0, max_dims=3, min_side=0))


@given(st.dictionaries(st.text(max_size=5), ARRAYS | ARRAYS.map(np.transpose), max_size=4))
def test_any_arrays_come_back_as_they_were(written):
    (path := Path("arrays")).unlink(missing_ok=True)
    write_arrays(path, written)
    preload(found := map_arrays(path))
    assert {name: (each.dtype, each.shape, each.tobytes()) for name, each in found.items()} == {
        name: (each.dtype, each.shape, each.tobytes()) for name, each in written.items()
    }


def test_an_array_grows_in_place_and_no_change_reaches_the_file_or_its_neighbour():
    rows = np.arange(60_000).reshape(-1, 3)
    write_arrays(Path("arrays"), {"first": rows, "second": -rows})
    mapped = map_arrays(Path("arrays"))
    grown, copied = with_room(mapped["first"], 2 * len(rows)), with_room(mapped["second"], 3 * len(rows))
    assert np.shares_memory(grown, mapped["first"]) and not np.shares_memory(copied, mapped["second"])
    for each, stored in ((grown, rows), (copied, -rows)):
        assert (each[: len(rows)] == stored).all() and not each[len(rows) :].any()
    assert not np.shares_memory(grown, with_room(grown[: len(rows)], len(rows)))
    grown[:] = 7
    assert (mapped["second"] == -rows).all() and (map_arrays(Path("arrays"))["first"] == rows).all()


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_file_that_was_cut_short_is_refused(kept):
    write_arrays(path := Path("arrays"), {"rows": np.arange(1000)})
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(StateError, match=r"^arrays .*restore a backup"):
        map_arrays(path)
