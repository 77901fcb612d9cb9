"""The embedded recommender."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from freshrec.core.audience import DEFAULT_USERS, Audience, check_audience_query
from freshrec.core.clock import ClockName
from freshrec.core.config import load_settings, make_settings
from freshrec.core.definitions import Definition, DefinitionMethods, Table
from freshrec.core.intake import Receipt, check_events, read_rows
from freshrec.core.methods import Id, QueryMethods
from freshrec.core.queries import Kind, Result, check_query
from freshrec.core.settings import Settings
from freshrec.serving.answers import Answers
from freshrec.serving.definitions import check_scenarios
from freshrec.streams.runtime.embedded import EmbeddedRuntime


class Recommender(DefinitionMethods, QueryMethods):
    """The whole engine in this process: in memory, or durable in the folder `data`. Threads may share it.

    `settings` is a config file's path, or dicts shaped like one. By default they come from `FRESHREC_*` variables
    and `freshrec.toml`.

    >>> recommender = Recommender()
    >>> clicks = [("ann", "tides"), ("ann", "moon"), ("bo", "tides")]
    >>> recommender.ingest({"type": "click", "user": user, "item": item} for user, item in clicks).accepted
    3
    >>> [entry.item for entry in recommender.recommend("bo").items]
    ['moon']
    """

    def __init__(
        self,
        data: str | Path | None = None,
        *,
        clock: ClockName = "wall",
        settings: Settings | Mapping[str, Any] | str | Path | None = None,
    ) -> None:
        if not isinstance(settings, Settings):
            settings = make_settings(settings) if isinstance(settings, Mapping) else load_settings(settings)
        check_scenarios(settings)
        self.settings = settings
        self.runtime = EmbeddedRuntime(settings, data, clock)
        self._answers = Answers(self.runtime)
        self._feedback_types = frozenset(settings.weights)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ingest(self, events: Any) -> Receipt:
        """Takes a dict, dicts, or a Polars, pandas or Arrow table. With a folder, they are durable on return."""
        return self.runtime.ingest(check_events(read_rows(events), self._feedback_types), "ingest")

    def item(self, item: Id) -> dict[str, Any] | None:
        """An item's fields, exact lifetime counts and neighbours. None if it is unknown."""
        return self._answers.item(item)

    def user(self, user: Id) -> dict[str, Any] | None:
        """A user's fields, history and profile. None if they are unknown."""
        return self._answers.user(user)

    def definitions(self, table: Table) -> dict[str, Definition]:
        return self._answers.editor.definitions(table)

    def versions(self, table: Table, name: str) -> list[dict[str, Any]]:
        return self._answers.editor.versions(table, name)

    def define(self, table: Table, name: str, definition: Definition | None) -> None:
        self._answers.editor.define(table, name, definition)

    def audience(self, item: Id, n: int = DEFAULT_USERS) -> Audience:
        """The users whom an item suits best, of those who have given it no feedback."""
        return self._answers.audience(check_audience_query({"item": item, "n": n}))

    def close(self) -> None:
        self.runtime.close()

    def _ask(self, kind: Kind, options: dict[str, Any]) -> Result:
        return self._answers.answer(check_query(kind, options))
