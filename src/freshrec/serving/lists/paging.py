"""A request id that carries the items of its page and of those before it, so that paging needs no state."""

import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode

import numpy as np

from freshrec.core.assignment import SUFFIX_MARK
from freshrec.core.errors import InputError

MAX_PAGED_ITEMS = 1500
_NONCE_BYTES = 8
NOTHING_SERVED = np.zeros(0, "<u4")


def new_request(served: np.ndarray, keys: np.ndarray) -> str:
    """Four bytes of each item's key. Past the limit, the earliest are forgotten."""
    short = (served.tobytes() + keys.astype("<u4").tobytes())[-4 * MAX_PAGED_ITEMS :]
    return "r" + urlsafe_b64encode(secrets.token_bytes(_NONCE_BYTES) + short).rstrip(b"=").decode()


def served_before(request: str | None) -> np.ndarray:
    if request is None:
        return NOTHING_SERVED
    try:
        if request[0] == "r":
            packed = request[1:].partition(SUFFIX_MARK)[0]
            return np.frombuffer(urlsafe_b64decode(packed + "=="), "<u4", offset=_NONCE_BYTES)
    except ValueError:
        pass
    raise InputError("after: must be the `request` of an earlier result")
