"""The simulated site as a shop, where some clicks lead to an order: at once, or days later."""

from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np

from freshrec.simulator.traffic import Simulator, Visit, numbers_of
from freshrec.simulator.world import HOUR, Draw, Raw, World, attention

MEAN_DELAY = 48 * HOUR  # of the orders that are not placed at once, and of refunds
AT_ONCE = 0.5  # the share of orders
REFUNDED = 0.05
MEAN_CONVERSION = 0.15
_OTHER_LUCK = 1 << 40  # added to an item's number, for a draw that is independent of its quality


class Shop(Simulator):
    """Orders and refunds come among a visit's `arrivals` once they are due, and name no request.

    An item sells at its `price`. Its chance of an order after a click is hidden, and independent of its appeal.
    With `alike`, all items have the same chance and sell for 25, so that ordering by clicks is the best for value too.
    """

    def __init__(self, world: World | None = None, alike: bool = False) -> None:
        super().__init__(world)
        self._alike = alike
        self._due: list[tuple[float, str, str, float]] = []

    def visit(self, at: float | None = None) -> Visit:
        visit, orders = super().visit(at), []
        while self._due and self._due[0][0] <= visit.time:
            time, user, item, value = heappop(self._due)
            orders.append({"type": "purchase", "user": user, "item": item, "value": value, "time": round(time, 3)})
        return visit._replace(arrivals=orders + visit.arrivals)

    def react(
        self,
        user: str,
        shown_items: Sequence[str],
        request: str | None = None,
        context: Mapping[str, Any] | None = None,
        **impression: Any,
    ) -> list[Raw]:
        events, random = super().react(user, shown_items, request, context, **impression), self._random
        clicked = [event["item"] for event in events[1:]]
        for item, chance, price in zip(clicked, self.conversion(clicked), self.price(clicked).tolist(), strict=True):
            if random.random() < chance:
                time = self.now + (1.0 if random.random() < AT_ONCE else random.exponential(MEAN_DELAY))
                heappush(self._due, (time, user, item, price))
                if random.random() < REFUNDED:
                    heappush(self._due, (time + random.exponential(MEAN_DELAY), user, item, -price))
        return events

    def conversion(self, items: Sequence[str]) -> np.ndarray:
        """The true chance of an order after a click on each item."""
        luck = self.world.uniform(Draw.LUCK, numbers_of(items) + _OTHER_LUCK)
        return MEAN_CONVERSION * (np.ones(len(items)) if self._alike else 3 * luck**2)

    def price(self, items: Sequence[str]) -> np.ndarray:
        return np.full(len(items), 25.0) if self._alike else self.world.price(numbers_of(items))

    def expected(self, user: str, items: Sequence[str], context: Mapping[str, Any] | None = None) -> np.ndarray:
        """The clicks, orders and value less refunds that a list shown now would truly bring, on average."""
        clicks = self.appeal(user, items, context) * attention(len(items))
        orders = clicks * self.conversion(items)
        return np.array([clicks.sum(), orders.sum(), (1 - REFUNDED) * orders @ self.price(items)])
