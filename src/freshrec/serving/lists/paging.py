"""Reads the items of earlier pages from a request id."""

import numpy as np

from freshrec.core.errors import InputError
from freshrec.core.request_ids import read_request

NOTHING_SERVED = np.zeros(0, "<u4")


def served_before(request: str | None) -> np.ndarray:
    """Returns four bytes of each item's key."""
    if request is None:
        return NOTHING_SERVED
    if (records := read_request(request)) is None:
        raise InputError("after: must be the `request` of an earlier result")
    return records["key"].copy()
