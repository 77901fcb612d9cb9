"""Visits to the simulated site, as events."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from freshrec.simulator.words import vocabulary
from freshrec.simulator.world import Draw, Raw, World, attention

VISITS_A_SESSION = 3
OPEN_SESSIONS = 20
_BLOCK = 2048  # visits that are drawn at once
_DEVICES = ("desktop", "phone")


class Visit(NamedTuple):
    """One request of a simulated user for a list."""

    user: str
    time: float
    context: dict[str, str]
    arrivals: list[Raw]  # events for the items and users that are new since the last visit


class Simulator:
    """Generates events, the same for the same world and calls. `now` is the time of the latest visit."""

    def __init__(self, world: World | None = None) -> None:
        self.world = world or World()
        self.now = self.world.start
        self._visits = 0
        self._announced = (self.world.items, self.world.users)
        self._arrivals: deque[Raw] = deque()  # kept here, so that a stream that ends among them loses none
        self._random = np.random.default_rng(self.world.seed)
        self._topics = [name for name, _ in vocabulary(self.world.topics)]

    def catalogue(self, chunk: int = 10_000) -> Iterator[list[Raw]]:
        """An event for each item and each user that exists at the start."""
        world = self.world
        for count, describe in ((world.items, world.item_events), (world.users, world.user_events)):
            for first in range(0, count, chunk):
                yield _stamped(describe(np.arange(first, min(first + chunk, count))), world.start)

    def stream(self, events: int, impressions: bool = False, chunk: int = 10_000) -> Iterator[list[Raw]]:
        """The next `events` events in time order: clicks, and the items and users that arrive meanwhile.

        The lists are the site's own: mostly new items, and half of them on the visitor's topics.
        With `impressions` those are reported too, and each click carries its list's `request`.
        """
        flow = islice(self._flow(impressions), events)
        while batch := list(islice(flow, chunk)):
            yield batch

    def visit(self, at: float | None = None) -> Visit:
        """The next visitor. `at` sets the time, for a site that runs on another clock; it never goes back."""
        users, phone = self._visitors(np.array([self._visits]))
        self._visits += 1
        self.now = max(self.now, at) if at is not None else self.now + 1 / self.world.visits_per_second
        self._announce(int(self.world.items_by(np.array(self.now))), int(users[0]) + 1)
        arrivals = _stamped(list(self._arrivals), round(self.now, 3))
        self._arrivals.clear()
        return Visit(f"u{users[0]}", round(self.now, 3), {"device": _DEVICES[int(phone[0])]}, arrivals)

    def react(
        self,
        user: str,
        shown_items: Sequence[str],
        request: str | None = None,
        context: Mapping[str, Any] | None = None,
        **impression: Any,
    ) -> list[Raw]:
        """The impression of a list, then the clicks that it draws. Further keys, such as `variant`, go on the first."""
        if not shown_items:
            return []
        chances = self.appeal(user, shown_items, context) * attention(len(shown_items))
        clicked = np.flatnonzero(self._random.random(len(shown_items)) < chances).tolist()
        shared = {"user": user, "time": round(self.now, 3), "request": request, "context": context and dict(context)}
        shared = {key: value for key, value in shared.items() if value is not None}
        clicks = [{"type": "click", "item": shown_items[position], **shared} for position in clicked]
        return [{"type": "impression", "items": list(shown_items), **shared, **impression}, *clicks]

    def topic(self, item: str) -> str:
        return self._topics[self.world.topic(numbers_of([item]))[0]]

    def quality(self, item: str) -> float:
        return float(self.world.quality(numbers_of([item]))[0])

    def tastes(self, user: str) -> tuple[str, str]:
        """The user's lasting topic, and the passing one of this moment."""
        lasting, passing = self.world.tastes(numbers_of([user]), np.array(self.now))
        return self._topics[lasting[0]], self._topics[passing[0]]

    def appeal(self, user: str, items: Sequence[str], context: Mapping[str, Any] | None = None) -> np.ndarray:
        """The true chance of a click on each item, were it first in a list now."""
        phone = np.array((context or {}).get("device") == "phone")
        return self.world.appeal(numbers_of([user]), numbers_of(items), np.array(self.now), phone)

    def _visitors(self, visits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Who makes each visit, and whether on a phone. Sessions interleave, and newer users are more active."""
        world = self.world
        sessions = np.maximum(visits // VISITS_A_SESSION - world.pick(Draw.SESSION, visits, OPEN_SESSIONS), 0)
        newest = world.users_by(world.start + sessions * VISITS_A_SESSION / world.visits_per_second) - 1
        users = newest - (world.users * world.uniform(Draw.VISITOR, sessions) ** 1.5).astype(np.int64)
        return users, world.uniform(Draw.PHONE, sessions) < 0.6

    def _announce(self, items: int, users: int) -> None:
        """Queues events for those of the first `items` items and `users` users that have had none."""
        known_items, known_users = self._announced
        self._announced = (max(items, known_items), max(users, known_users))
        if items > known_items:
            self._arrivals += self.world.item_events(np.arange(known_items, items))
        if users > known_users:
            self._arrivals += self.world.user_events(np.arange(known_users, users))

    def _lists(self, visits: np.ndarray, users: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The site's own list for each visit. A slot that would repeat an item holds -1."""
        world = self.world
        slots = visits[:, None] * world.list_length + np.arange(world.list_length)
        lasting, passing = world.tastes(users[:, None], times[:, None])
        quarter, random = np.divmod(world.pick(Draw.SHOWN_TOPIC, slots, 4 * world.topics), world.topics)
        topics = np.select([quarter == 0, quarter == 1], [lasting, passing], random)
        newest = world.items_by(times)[:, None] - 1
        ages = (world.items // world.topics * world.uniform(Draw.SHOWN_AGE, slots) ** 3).astype(np.int64)
        items = newest - (newest - topics) % world.topics - ages * world.topics
        repeats = np.tril(items[:, :, None] == items[:, None, :], -1).any(axis=2)
        return np.where(repeats, -1, items)

    def _flow(self, impressions: bool) -> Iterator[Raw]:
        world = self.world
        while True:
            visits = self._visits + np.arange(_BLOCK)
            times = self.now + (1 + np.arange(_BLOCK)) / world.visits_per_second
            users, phone = self._visitors(visits)
            items = self._lists(visits, users, times)
            looked_at = attention(world.list_length)[np.cumsum(items >= 0, axis=1) - 1] * (items >= 0)
            chances = world.appeal(users[:, None], items, times[:, None], phone[:, None]) * looked_at
            clicked = (
                world.uniform(Draw.CLICK, visits[:, None] * world.list_length + np.arange(world.list_length)) < chances
            )
            clicks = iter(items[clicked].tolist())
            columns = (times, times.round(3), users, phone, world.items_by(times), clicked.sum(axis=1))
            rows = zip(*(column.tolist() for column in columns), strict=True)
            for row, (now, time, number, on_phone, published, count) in enumerate(rows):
                self.now = now
                self._visits += 1
                if published > self._announced[0] or number >= self._announced[1]:
                    self._announce(published, number + 1)
                while self._arrivals:
                    yield self._arrivals.popleft() | {"time": time}
                shared = {"user": f"u{number}", "time": time}
                if impressions:
                    shared |= {"request": f"r{self._visits}", "context": {"device": _DEVICES[on_phone]}}
                    shown = [f"a{item}" for item in items[row].tolist() if item >= 0]
                    yield {"type": "impression", "items": shown, **shared}
                for item in islice(clicks, count):
                    yield {"type": "click", "item": f"a{item}", **shared}


def _stamped(events: list[Raw], time: float) -> list[Raw]:
    for event in events:
        event["time"] = time
    return events


def numbers_of(ids: Sequence[str]) -> np.ndarray:
    try:
        return np.array([int(each[1:]) for each in ids], np.int64)
    except ValueError:
        raise ValueError(f"not all ids of the simulated site, such as u7 and a7: {list(ids)[:10]}") from None
