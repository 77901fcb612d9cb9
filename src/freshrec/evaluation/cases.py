"""The first pass over the log, which samples the baskets and shown lists to score and finds their labels."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from heapq import heappush, heappushpop, nlargest
from operator import itemgetter
from random import Random
from typing import Generic, TypeVar

from freshrec.core.events import MAX_ITEMS, Event, Fields
from freshrec.core.keys import key_of
from freshrec.engine.variants import USER_GROUPS

REMEMBERED_LISTS = 50_000
_EXTRA_CASES = 50  # so that even a tiny sample finds enough of its cases after the warm-up


@dataclass(eq=False)
class Case:
    """A point in the log at which the recommenders are tested."""

    position: int  # of its first event in the log; it is scored just before
    event: Event

    @property
    def user(self) -> str:
        return self.event.user or ""

    @property
    def group(self) -> int:
        return key_of(self.user) % USER_GROUPS


@dataclass(eq=False)
class Basket(Case):
    """All the positive feedback that one user gave at one time."""

    items: set[str] = field(default_factory=set)


@dataclass(eq=False)
class ShownList(Case):
    """An impression, with the position of each item and the items that were clicked."""

    places: dict[str, int] = field(default_factory=dict)
    fields: dict[str, Fields] = field(default_factory=dict)  # those that the list gave, by item
    clicked: set[str] = field(default_factory=set)
    shown_again: set[str] = field(default_factory=set)  # feedback with no request joins the later list


C = TypeVar("C", bound=Case)


class Sample(Generic[C]):
    """A seeded, uniform sample of the end of a stream of unknown length: the cases with the highest random keys.

    Taking every k-th case would fall in step with any rhythm in the log.
    """

    def __init__(self, size: int, warm_up: float) -> None:
        self._size, self._warm_up = size, warm_up
        self._capacity = int((2 * size + _EXTRA_CASES) / (1 - warm_up))
        self._random, self._offered = Random(0), 0
        self.kept: list[tuple[float, int, C]] = []  # a heap of each case's random key and number

    def offer(self, case: C) -> C | None:
        """Adds a case, and returns the case that is evicted, which may be this one."""
        entry = (self._random.random(), self._offered, case)
        self._offered += 1
        if len(self.kept) == self._capacity:
            return heappushpop(self.kept, entry)[2]
        heappush(self.kept, entry)
        return None

    def chosen(self) -> list[C]:
        late = (entry for entry in self.kept if entry[1] >= int(self._offered * self._warm_up))
        return [case for _, _, case in sorted(nlargest(self._size, late), key=itemgetter(1))]


class Cases:
    """The sampled cases: up to `size` baskets and as many lists, from those after the share `warm_up` of each."""

    def __init__(self, events: Iterable[Event], weights: Mapping[str, float], size: int, warm_up: float) -> None:
        self.events = 0
        self.start: float | None = None  # the time of the first feedback
        self._baskets, self._lists = Sample[Basket](size, warm_up), Sample[ShownList](size, warm_up)
        self._basket_time: float | None = None
        self._open_baskets: dict[str, Basket | None] = {}  # of that time, by user; None if not sampled
        self._known_lists: OrderedDict[tuple[str, str | float], ShownList | None] = OrderedDict()
        self._lists_of: defaultdict[str, list[ShownList]] = defaultdict(list)  # the sampled ones, by user
        for event in events:
            if event.type == "impression":
                self._show(event, event.user or "")
            elif weights.get(event.type, 0) > 0:
                self._fill_basket(event, event.user or "")
                self._label(event, event.user or "")
            self.events += 1
        self.baskets, self.lists = self._baskets.chosen(), self._lists.chosen()

    def _fill_basket(self, event: Event, user: str) -> None:
        if self.start is None:
            self.start = event.time
        if event.time is not None and event.time != self._basket_time:
            self._basket_time, self._open_baskets = event.time, {}
        baskets = {} if event.time is None else self._open_baskets
        if user not in baskets:
            new = Basket(self.events, event)
            baskets[user] = None if self._baskets.offer(new) is new else new
        if (basket := baskets[user]) and len(basket.items) < MAX_ITEMS:
            basket.items.update(event.named_items)

    def _show(self, event: Event, user: str) -> None:
        """Rows with the same user and request, or with no request the same time, are one list."""
        key = (user, event.request or (self.events if event.time is None else event.time))
        if key not in self._known_lists:
            self._lists_of[user].append(new := ShownList(self.events, event))
            if gone := self._lists.offer(new):
                self._lists_of[gone.user].remove(gone)
                if not self._lists_of[gone.user]:
                    del self._lists_of[gone.user]
            self._remember(key, None if gone is new else new)
        shown = self._known_lists[key]
        for earlier in self._lists_of.get(user, ()):
            if earlier is not shown:
                earlier.shown_again.update(earlier.places.keys() & event.named_items)
        if shown:
            first = len(shown.places) if event.position is None else event.position
            for place, item in enumerate(event.named_items[: MAX_ITEMS - len(shown.places)], first):
                shown.places.setdefault(item, place)
            shown.fields = (event.item_fields or {}) | shown.fields

    def _label(self, event: Event, user: str) -> None:
        if event.request and (user, event.request) not in self._known_lists:
            self._remember((user, event.request), None)  # If the list is yet to come, the models will know its label.
        for shown in self._lists_of.get(user, ()):
            if event.request is None:
                shown.clicked.update((shown.places.keys() & event.named_items) - shown.shown_again)
            elif event.request == shown.event.request:
                shown.clicked.update(shown.places.keys() & event.named_items)

    def _remember(self, key: tuple[str, str | float], shown: ShownList | None) -> None:
        self._known_lists[key] = shown
        if len(self._known_lists) > REMEMBERED_LISTS:
            self._known_lists.popitem(last=False)
