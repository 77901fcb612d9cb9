"""The items that a user was shown, packed small so that a frequency cap can look far back."""

import numpy as np

# `item` is the low half of a key, `time` is in whole seconds, and `mark` is as in a history.
IMPRESSION = np.dtype([("item", "<u4"), ("time", "<u4"), ("mark", "<u2")])


def mark_of(list_key: int) -> int:
    """The mark that a list leaves on the history entries of the feedback that it drew."""
    return list_key % 0xFFFF + 1


def pack_list(list_key: int, keys: bytes, time: float) -> bytes:
    rows = np.empty(len(keys) // 8, IMPRESSION)
    rows["item"], rows["mark"] = np.frombuffer(keys, "<u4")[::2], mark_of(list_key)
    rows["time"] = int(min(max(time, 0), 2**32 - 1))
    return rows.tobytes()


def merged(first: bytes, second: bytes) -> bytes:
    """Joins two runs of impressions that are each in time order."""
    rows, middle = np.frombuffer(packed := first + second, IMPRESSION), len(first) // IMPRESSION.itemsize
    if not (first and second) or rows["time"][middle - 1] <= rows["time"][middle]:
        return packed
    return rows[np.argsort(rows["time"], kind="stable")].tobytes()


def ignored_items(impressions: np.ndarray, history: np.ndarray, since: float, times: int) -> np.ndarray:
    """The short keys of the items that had at least so many impressions since a time which drew no feedback."""
    recent = impressions[impressions["time"] >= np.floor(since)]
    drew = np.isin(_with_marks(recent), _with_marks(history))
    items, counts = np.unique(recent["item"][~drew], return_counts=True)
    return items[counts >= times]


def _with_marks(rows: np.ndarray) -> np.ndarray:
    return rows["item"].astype(np.uint32).astype(np.int64) << 16 | rows["mark"]
