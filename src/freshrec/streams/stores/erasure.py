"""Which events of a log belong to deleted users. The embedded log and exports share this rule."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import TypeVar

from freshrec.core.events import Event

Place = TypeVar("Place", bound=Hashable)


def deleted_events(events: Iterable[tuple[Place, Event]]) -> set[Place]:
    """Follows events, given in the order of their arrival, through the merges and deletions that are dated after them.

    An event with no time of its own counts as later than all that arrived before it.
    """
    dated, latest = [], 0.0
    for place, event in events:
        time = max(latest, event.time or 0.0) if event.undated or event.time is None else event.time
        latest = max(latest, time)
        dated.append((time, place, event))
    held: defaultdict[str, list[Place]] = defaultdict(list)
    deleted: set[Place] = set()
    for _, place, event in sorted(dated, key=lambda each: each[0]):
        held[event.owner].append(place)
        if event.type == "merge":
            moved = held.pop(event.owner)
            held[event.user or ""] += moved
        elif event.type == "delete_user":
            deleted.update(held.pop(event.owner))
    return deleted


def with_merged_ids(users: Iterable[str], merges: Iterable[Event]) -> set[str]:
    """The users, and every id that was merged into one of them, directly or through others."""
    sources: defaultdict[str, list[str]] = defaultdict(list)
    for merge in merges:
        sources[merge.user or ""].append(merge.owner)
    found, waiting = set[str](), list(users)
    while waiting:
        if (user := waiting.pop()) not in found:
            found.add(user)
            waiting += sources[user]
    return found
