"""The request id of a result. It carries the items served, so that paging and learning need no state.

It is a letter, and then in Base64 a nonce and a record for each item: four bytes of its key and, if the caller gave an
ordered list, the position that it had there.
"""

import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode

import numpy as np

from freshrec.core.assignment import SUFFIX_MARK

MAX_RECORD_BYTES = 6000
PLAIN, ORDERED = np.dtype([("key", "<u4")]), np.dtype([("key", "<u4"), ("given", "<u2")])
_LAYOUTS = {"r": PLAIN, "o": ORDERED}
_NONCE_BYTES = 8


def new_request(served: np.ndarray, keys: np.ndarray, given: np.ndarray | None = None) -> str:
    """`served` holds the short keys of earlier pages. Past the limit, the earliest are forgotten."""
    letter = "r" if given is None else "o"
    records = np.zeros(len(served) + len(keys), _LAYOUTS[letter])
    records["key"][: len(served)], records["key"][len(served) :] = served, keys
    if given is not None:
        records["given"][len(served) :] = given
    packed = secrets.token_bytes(_NONCE_BYTES) + records.tobytes()[-MAX_RECORD_BYTES:]
    return letter + urlsafe_b64encode(packed).rstrip(b"=").decode()


def read_request(request: str) -> np.ndarray | None:
    """Returns the records, as PLAIN or ORDERED, or None if the text cannot be the id of a result."""
    if len(request) <= _NONCE_BYTES or request[0] not in _LAYOUTS:
        return None
    try:
        packed = urlsafe_b64decode(request[1:].partition(SUFFIX_MARK)[0] + "==")
        return np.frombuffer(packed, _LAYOUTS[request[0]], offset=_NONCE_BYTES)
    except ValueError:
        return None
