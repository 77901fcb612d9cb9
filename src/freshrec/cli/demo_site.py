"""The demo's simulated site. It uses the server as a real one would, over HTTP."""

import time
from collections.abc import Iterator

import click

from freshrec.client import Client
from freshrec.core.assignment import variant_of
from freshrec.core.queries import Entry
from freshrec.core.times import HOUR
from freshrec.simulator import Simulator, World

VISITS_A_SECOND = 40  # at most
HISTORY_EVENTS = 6000
LIST_LENGTH = 8
BAD_EVENT_EVERY = 1000  # visits; so that the dashboard has a rejection to show
EXPERIMENT, VARIANTS = "demo", {"personal": 3.0, "most-read": 1.0}
NEW_USER = "newcomer"


class SimulatedSite:
    def __init__(self, client: Client, seed: int) -> None:
        self._client = client
        self._simulator = Simulator(World(seed=seed, start=time.time() - HOUR))
        self.visits = 0

    def load_history(self) -> int:
        chunks = (*self._simulator.catalogue(), *self._simulator.stream(HISTORY_EVENTS))
        return sum(self._client.ingest(chunk).accepted for chunk in chunks)

    def show_a_click(self) -> Iterator[str]:
        """The lines that show a new visitor's list before and after one click."""
        before = self._new_users_list()
        chosen = before[-1]
        started = time.perf_counter()
        self._client.ingest({"type": "click", "user": NEW_USER, "item": chosen.item})
        after = self._new_users_list()
        took = time.perf_counter() - started

        yield "A new simulated visitor is offered what is popular:"
        yield from (f"    {_line(entry)}" for entry in before)
        yield "\nThey click the last one, and their list becomes:"
        old = {entry.item for entry in before}
        for entry in after:
            yield f"    {_line(entry)}" if entry.item in old else click.style(f"  + {_line(entry)}", fg="green")
        yield f"\nFrom the click to the new list, over HTTP: {click.style(f'{took * 1000:.1f} ms', bold=True)}"

    def visit(self) -> None:
        """One visitor gets a list from their side of an A/B test, and reacts to it."""
        user, _, context, arrivals = self._simulator.visit(at=time.time())
        variant = variant_of(EXPERIMENT, VARIANTS, user)
        ask = self._client.recommend if variant == "personal" else self._client.trending
        result = ask(user=user, n=LIST_LENGTH, context=context)
        shown = [entry.item for entry in result.items]
        reaction = self._simulator.react(user, shown, result.request, context, scenario=EXPERIMENT, variant=variant)
        events = arrivals + reaction
        if self.visits % BAD_EVENT_EVERY == 0:
            events.append({"type": "clik", "user": user, "item": "a1"})
        self._client.ingest(events)
        self.visits += 1

    def _new_users_list(self) -> list[Entry]:
        return self._client.recommend(NEW_USER, n=5, fields=["title", "category"]).items


def _line(entry: Entry) -> str:
    fields = entry.fields or {}
    return f"{fields['title']:<46} {fields['category']:<10} {', '.join(entry.channels)}"
