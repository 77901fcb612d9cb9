"""When queries queue up on the event loop, the first does for those behind it what is cheaper in bulk."""

from collections import OrderedDict
from itertools import count, islice

from freshrec.core.queries import Query
from freshrec.serving.answers import Answers, Prepared, can_prepare

FEWEST, MOST = 3, 32  # queries that are prepared together


class LookAhead:
    """For the event loop alone. All is read after a query has arrived, so it reflects what was acknowledged by then."""

    def __init__(self) -> None:
        self._tickets = count()
        self._waiting: OrderedDict[int, Query] = OrderedDict()
        self._prepared: dict[int, Prepared] = {}

    def enter(self, query: Query) -> int:
        ticket = next(self._tickets)
        if can_prepare(query):
            self._waiting[ticket] = query
        return ticket

    def prepared(self, ticket: int, answers: Answers) -> Prepared | None:
        """Call it under the runtime's lock."""
        if ticket in self._waiting and len(self._waiting) >= FEWEST:
            tickets = list(islice(self._waiting, MOST))
            queries = list(map(self._waiting.pop, tickets))
            self._prepared.update(zip(tickets, answers.prepare(queries), strict=False))
        return self._prepared.get(ticket)

    def is_in_short_queue(self, ticket: int) -> bool:
        return ticket in self._prepared and len(self._prepared) + len(self._waiting) <= MOST

    def leave(self, ticket: int) -> None:
        self._waiting.pop(ticket, None)
        self._prepared.pop(ticket, None)
