"""A simulated search page: users look through a result list with quoted prices, touch some items, and click one.

>>> page = SearchPage(SearchWorld(seed=1))
>>> search = page.search()  # `search.touches` is the feedback that comes before the list
>>> [event["type"] for event in page.react(search)]
['impression', 'click']
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Event = dict[str, Any]
TOUCH_TYPES = ("view", "like", "cart")
_MEMORY = 90.0  # seconds in which a user loses half of their place in a list
_START = 1.7e9


@dataclass(frozen=True)
class SearchWorld:
    """The effects are in log-odds."""

    seed: int = 0
    items: int = 20_000
    queries: int = 400  # each matches its own share of the items
    size: int = 25  # of a list
    order_quality: float = 0.6  # how well the site's order follows the items' quality, from 0 to 1
    position_bias: float = 1.2  # attention falls as this power of the position
    price_effect: float = 1.5  # of a price that is e times lower; below zero, users want the dearer items
    touches: float = 0.7  # the mean number of items that are touched before a click
    revisit: tuple[float, float, float, float] = (1.5, 2.0, 2.5, 0.5)  # of a fresh view, like, cart and click
    locality: float = 0.7  # the share of attention that stays near the item touched last
    refine: float = 0.3  # the chance of a new list before a click


class Search(NamedTuple):
    touches: list[Event]
    user: str
    items: list[dict[str, Any]]  # in the site's order, as `rank` and impressions take them
    time: float


@dataclass
class _Session:
    user: str
    matches: np.ndarray
    prices: np.ndarray  # these two are by match
    appeal: np.ndarray
    given: np.ndarray  # the matches in the list
    touched: dict[int, tuple[float, float]] = field(default_factory=dict)  # the time and effect of the last touch


class SearchPage:
    """Call `search` and `react` in turn. No item is ever described."""

    def __init__(self, world: SearchWorld) -> None:
        self.world, self._random = world, np.random.default_rng(world.seed)
        self._quality = self._random.normal(0, 0.6, world.items)
        self._log_prices = self._random.normal(0, 0.4, world.items) + 0.2 * self._quality
        self._price_levels = self._random.normal(4.5, 0.8, world.queries)
        self._time, self._sessions, self._lists = _START, 0, 0
        self._session = self._new_session()

    def search(self) -> Search:
        random, world = self._random, self.world
        if random.random() < 0.5:
            self._session = self._new_session()
        session, touches = self._session, []
        for _ in range(random.geometric(1 / (1 + world.touches)) - 1):
            self._time += random.lognormal(2.5, 1)
            kind = int(random.choice(3, p=[0.7, 0.2, 0.1]))
            match = self._choose(session.given, revisits=False)
            for _ in range(1 + random.poisson(0.5 * np.exp(min(session.appeal[match], 2) / 2))):
                self._time += random.exponential(4)
                touches.append(self._touch(match, TOUCH_TYPES[kind], world.revisit[kind]))
        self._time += random.lognormal(3, 1.4)
        if random.random() < world.refine:
            session.given = self._results(session.matches)
        items = [{"item": self._name(n), "fields": {"price": int(session.prices[n])}} for n in session.given]
        return Search(touches, session.user, items, round(self._time, 3))

    def react(self, search: Search, shown: list[str] | None = None, request: str | None = None) -> list[Event]:
        """The impression and its click. `shown` is the order on the page, which by default is the site's."""
        places = {entry["item"]: place for place, entry in enumerate(search.items)}
        order = list(places.values()) if shown is None else [places[item] for item in shown]
        self._lists += 1
        shared = {"user": search.user, "request": request or f"list-{self._lists}", "time": search.time}
        click = self._touch(self._choose(self._session.given[order], revisits=True), "click", self.world.revisit[3])
        return [{"type": "impression", "items": [search.items[place] for place in order]} | shared, click | shared]

    def _new_session(self) -> _Session:
        random, world = self._random, self.world
        self._sessions += 1
        query = int(world.queries * random.random() ** 3)
        matches = np.arange(query, world.items, world.queries)
        log_prices = self._log_prices[matches] + random.normal(0, 0.2, len(matches))
        taste = random.normal(0, 0.7, len(matches))
        appeal = self._quality[matches] + taste - world.price_effect * random.gamma(2, 0.5) * log_prices
        prices = 1 + np.exp(log_prices + self._price_levels[query])
        return _Session(f"u{self._sessions}", matches, prices, appeal, self._results(matches))

    def _results(self, matches: np.ndarray) -> np.ndarray:
        share, noise = self.world.order_quality, self._random.normal(0, 0.6, len(matches))
        return np.argsort(-share * self._quality[matches] - (1 - share) * noise)[: self.world.size]

    def _choose(self, shown: np.ndarray, revisits: bool) -> int:
        session, world, places = self._session, self.world, np.arange(len(shown))
        attention = (1.0 + places) ** -world.position_bias
        attention /= attention.sum()
        effects = np.zeros(len(shown))
        for back, (match, (time, effect)) in enumerate(reversed(session.touched.items())):
            focus = _MEMORY / (_MEMORY + self._time - time)
            effects[shown == match] = revisits * effect * (0.3 + 0.7 * focus) / (1 + 0.5 * back)
            if back == 0 and match in shown:
                steps = places - int((shown == match).argmax())
                near = np.where(steps >= 0, 0.65, 0.3) ** np.abs(steps)
                attention += world.locality * focus * (near / near.sum() - attention)
        noise = self._random.gumbel(size=len(shown))
        return int(shown[np.argmax(np.log(attention) + session.appeal[shown] + effects + noise)])

    def _touch(self, match: int, kind: str, effect: float) -> Event:
        session = self._session
        session.touched.pop(match, None)
        session.touched[match] = self._time, effect
        return {"type": kind, "user": session.user, "item": self._name(match), "time": round(self._time, 3)}

    def _name(self, match: int) -> str:
        return f"h{self._session.matches[match]}"
