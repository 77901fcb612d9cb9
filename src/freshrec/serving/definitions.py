"""Checks changes to scenarios and experiments, and stores them through the runtime."""

import threading
from copy import copy
from typing import Any

import msgspec

from freshrec.core.clock import wall_time
from freshrec.core.config import make_settings
from freshrec.core.definitions import Definition, DefinitionMethods, Table, encode_definition
from freshrec.core.errors import InputError, Unavailable, unknown
from freshrec.core.ports import Conflict
from freshrec.core.settings import Settings
from freshrec.core.settings.scenarios import Scenario
from freshrec.core.times import format_duration
from freshrec.online_models.changes import Defined
from freshrec.online_models.definitions import Definitions
from freshrec.recall.retriever import channel_names
from freshrec.streams.runtime.protocol import Runtime

MAX_NAMES = 200  # stored in each table
_ATTEMPTS = 5


def check_scenarios(settings: Settings) -> None:
    """The checks of a config that need to know the channels."""
    for name, scenario in settings.scenarios.items():
        for channel in set(scenario.channels or ()) - set(known := channel_names(settings)):
            raise InputError(f"setting scenarios.{name}.channels: {unknown('channel', channel, known)}")


def draft_scenario(settings: Settings, definition: object) -> Scenario:
    """Checks a scenario that is not to be stored."""
    proposed = copy(settings)
    proposed.scenarios = make_settings({"feedback": settings.feedback, "scenarios": {"preview": definition}}).scenarios
    check_scenarios(proposed)
    return proposed.scenarios["preview"]


class DefinitionEditor(DefinitionMethods):
    """A change is checked together with all other definitions, so none can leave an experiment without a scenario."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._editing = runtime, threading.Lock()

    @property
    def _model(self) -> Definitions:
        return self._runtime.scorer.models.definitions

    def definitions(self, table: Table) -> dict[str, Definition]:
        with self._runtime.lock:
            in_force, stored = getattr(self._model.settings, table), self._model.stored(table)
        return _as_json({name: stored.get(name, _given_keys(each)) for name, each in in_force.items()})

    def versions(self, table: Table, name: str) -> list[dict[str, Any]]:
        with self._runtime.lock:
            return _as_json(self._model.versions[table].get(name, []))

    def define(self, table: Table, name: str, definition: Definition | None) -> None:
        text = "null" if definition is None else encode_definition(definition).decode()
        with self._editing:
            for _ in range(_ATTEMPTS):
                self._runtime.wait_for_definitions()
                with self._runtime.lock:
                    revision = self._model.revision
                    _check(self._model, table, name, msgspec.json.decode(text))
                try:
                    return self._runtime.define(Defined(table, name, text, wall_time()), revision)
                except Conflict:
                    continue
        raise Unavailable("other servers are changing scenarios and experiments; try again")


def _check(model: Definitions, table: Table, name: str, definition: dict[str, Any] | None) -> None:
    config, stored = model.config, model.stored(table)
    tables: dict[str, dict[str, Any]]
    tables = {"scenarios": dict(model.settings.scenarios), "experiments": dict(model.settings.experiments)}
    if definition is not None:
        if name not in stored and len(stored) >= MAX_NAMES:
            raise InputError(f"{table}: at most {MAX_NAMES} can be stored; delete one first")
        tables[table][name] = definition
    elif name in stored:
        del tables[table][name]
        for each, definitions in tables.items():
            if name in getattr(config, each):
                definitions[name] = getattr(config, each)[name]
    elif name in tables[table]:
        raise InputError(f"{table}.{name}: is in the config, so it can be replaced here but not deleted")
    else:
        raise unknown(table.removesuffix("s"), name, stored)
    parsed, proposed = make_settings({"feedback": config.feedback, **tables}), copy(config)
    proposed.scenarios = parsed.scenarios
    check_scenarios(proposed)


def _given_keys(configured: object) -> object:
    if not isinstance(configured, Scenario):
        return configured
    defaults = msgspec.structs.asdict(Scenario())
    return {key: value for key, value in msgspec.structs.asdict(configured).items() if value != defaults[key]}


def _as_json(value: object) -> Any:
    """A copy made of JSON's types, so that Python and HTTP give the same answer."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=format_duration))
