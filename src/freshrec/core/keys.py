"""Stable 64-bit hashes of ids. They are stored, so they must never change."""

from array import array
from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest


def key_of(text: str) -> int:
    return xxh3_64_intdigest(text.encode())


def keys_of(texts: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, texts)), np.uint64, len(texts))


def packed_keys(texts: Sequence[str]) -> bytes:
    """The bytes of `keys_of`, which for a few texts are quicker to make."""
    return array("Q", map(xxh3_64_intdigest, map(str.encode, texts))).tobytes()


def shards_of(owners: Sequence[str], shards: int) -> list[int]:
    """Returns the shard, and so the Kafka partition, that owns each user or item."""
    return ((keys_of(owners) >> 32) % shards).tolist()


def shard_of_key(key: int, shards: int) -> int:
    """Returns the shard that owns the user or item with this key."""
    return (key >> 32) % shards
