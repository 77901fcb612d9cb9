"""The demo's simulated site. It uses the server as a real one would, over HTTP."""

import re
import time
from collections.abc import Iterator

import click

from freshrec.client import Client
from freshrec.core.errors import InputError
from freshrec.core.queries import Entry
from freshrec.simulator import Shop, World

VISITS_A_SECOND = 40  # at most
HISTORY_EVENTS, HISTORY_SECONDS = 6000, 1140  # those events take a little less than this time
LIST_LENGTH = 8
BAD_EVENT_EVERY = 1000  # visits; so that the dashboard has a rejection to show
SCENARIOS: dict[str, dict] = {"most-read": {"n": LIST_LENGTH, "channels": ["trending"]}, "personal": {"n": LIST_LENGTH}}
EXPERIMENT, WEIGHTS = "demo", {"most-read": 1.0, "personal": 3.0}
NEW_USER = "newcomer"


class SimulatedSite:
    def __init__(self, client: Client, seed: int) -> None:
        self._client = client
        self._simulator = Shop(World(seed=seed, start=time.time() - HISTORY_SECONDS))
        self.visits = 0
        for name, definition in SCENARIOS.items():
            client.put_scenario(name, definition)
        client.put_experiment(EXPERIMENT, WEIGHTS)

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
        try:
            result = self._client.recommend(user, context=context, scenario=EXPERIMENT)
            labels = {"scenario": EXPERIMENT, "variant": result.variant}
        except InputError:  # the experiment was deleted in the console
            result, labels = self._client.recommend(user, n=LIST_LENGTH, context=context), {}
        # The simulator knows only its own items, and others can be sent from the API's reference.
        shown = [entry.item for entry in result.items if re.fullmatch(r"a\d{1,9}", entry.item)]
        reaction = self._simulator.react(user, shown, result.request, context, **labels)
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
