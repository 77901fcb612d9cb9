"""Cuts a sequence into batches that are bounded in bytes."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def batches_by_size(values: Iterable[T], size_of: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """In order. A batch is larger than `limit` only if it is a single value."""
    batch: list[T] = []
    total = 0
    for value in values:
        size = size_of(value)
        if batch and total + size > limit:
            yield batch
            batch, total = [], 0
        batch.append(value)
        total += size
    if batch:
        yield batch
