"""Retries and batching for whatever sends to a freshrec server: the client, and a replay."""

import random
from collections.abc import Callable, Iterable, Iterator
from time import sleep
from typing import NamedTuple

import httpx

from freshrec.core.errors import Unavailable
from freshrec.core.intake import Receipt, Rejected

# The server knows a repeat by its id among a user's latest 64 events other than feedback. A batch pushes no more
# than that through one user's memory, so a retry finds them all.
IDS_OF_A_USER = 64
_TRANSIENT = frozenset({408, 429, 502, 503, 504})


class Line(NamedTuple):
    """An encoded event, and its position among the caller's events."""

    position: int
    text: bytes
    user: str | None = None
    load: int = 0  # how many of the user's remembered ids it may displace


def with_retries(
    request: Callable[[], httpx.Response], pauses: Iterable[float], longest_pause: float, busy_seconds: float = 0
) -> httpx.Response:
    """The first answer that is not a transient failure. Raises `Unavailable`, with the cause alone, if none comes.

    Each retry takes the next of `pauses`, or the server's `Retry-After` if that is longer, up to `longest_pause`.
    For the first `busy_seconds` of waiting, `Retry-After` is followed as it is, and uses up none of `pauses`.
    """
    remaining, waited = iter(pauses), 0.0
    while True:
        asked = 0.0
        try:
            response = request()
        except httpx.TransportError as error:
            cause = str(error) or type(error).__name__
        else:
            if response.status_code not in _TRANSIENT:
                return response
            cause, header = f"{response.status_code}: {reason_of(response)}", response.headers.get("Retry-After", "")
            asked = max(float(header), 0.1) if header.isdecimal() else 0.0
        if asked and waited + asked <= busy_seconds:
            pause = asked
        elif (planned := next(remaining, None)) is not None:
            pause = min(max(planned, asked), longest_pause)
        else:
            raise Unavailable(cause)
        waited += pause
        sleep(pause * random.uniform(1, 1.25))


def reason_of(response: httpx.Response) -> str:
    """Returns the server's error message, or the status's name if something else answered."""
    try:
        return response.json()["error"]
    except (ValueError, LookupError, TypeError):
        return response.reason_phrase


def send_in_batches(
    lines: Iterable[Line], post: Callable[[bytes, int], Receipt], max_events: int, max_bytes: int
) -> Receipt:
    """Calls `post` with each batch's JSON Lines and their number. Rejections in the sum have the lines' positions."""
    total = Receipt()
    for batch in _batches(lines, max_events, max_bytes):
        receipt = post(b"\n".join(line.text for line in batch), len(batch))
        total.accepted += receipt.accepted
        total.duplicates += receipt.duplicates
        total.rejected += [Rejected(batch[index].position, reason) for index, reason in receipt.rejected]
    return total


def _batches(lines: Iterable[Line], max_events: int, max_bytes: int) -> Iterator[list[Line]]:
    batch: list[Line] = []
    size, loads = 0, dict[str | None, int]()
    for line in lines:
        is_full = len(batch) >= max_events or size + len(line.text) > max_bytes
        if batch and (is_full or loads.get(line.user, 0) + line.load > IDS_OF_A_USER):
            yield batch
            batch, size, loads = [], 0, {}
        batch.append(line)
        size += len(line.text) + 1
        loads[line.user] = loads.get(line.user, 0) + line.load
    if batch:
        yield batch
