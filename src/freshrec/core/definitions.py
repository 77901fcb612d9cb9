"""The methods that change scenarios and experiments without a restart, shared by `Recommender` and `Client`."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from freshrec.core.errors import InputError
from freshrec.core.events import check_id

MAX_BYTES = 64 << 10  # of one definition's JSON
DEFINITION = "(definition)"  # the type of the event that holds such a change in the embedded log

Table = Literal["scenarios", "experiments"]
Definition = Mapping[str, Any]  # the keys of a scenario or an experiment, as in the config


def check_name(name: object) -> str:
    """Checks the name of a stored scenario or experiment, which must fit into one segment of a URL's path."""
    try:
        text = check_id(name)
    except InputError as error:
        raise InputError(f"name: {error}") from None
    if "/" in text or not text.isprintable() or not text.strip(". "):
        raise InputError("name: must be printable, have no slash, and be more than dots and spaces")
    return text


def check_definition(definition: object) -> Definition:
    if not isinstance(definition, Mapping):
        raise InputError(f"definition: must be an object, not {type(definition).__name__}")
    return definition


def encode_definition(definition: Definition) -> bytes:
    try:
        text = msgspec.json.encode(dict(definition))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"definition: cannot be written as JSON: {error}") from None
    if len(text) > MAX_BYTES:
        raise InputError(f"definition: is larger than {MAX_BYTES} bytes")
    return text


class DefinitionMethods:
    """Over HTTP, each of these needs an admin key."""

    def definitions(self, table: Table) -> dict[str, Definition]:
        raise NotImplementedError

    def versions(self, table: Table, name: str) -> list[dict[str, Any]]:
        raise NotImplementedError

    def define(self, table: Table, name: str, definition: Definition | None) -> None:
        raise NotImplementedError

    def scenarios(self) -> dict[str, Definition]:
        """Every scenario that is in force, by name."""
        return self.definitions("scenarios")

    def put_scenario(self, name: str, definition: Definition) -> None:
        """Checks and stores a scenario. It replaces any of that name, also one in the config."""
        self.define("scenarios", check_name(name), check_definition(definition))

    def delete_scenario(self, name: str) -> None:
        """Removes a stored scenario. If the config has one of that name, that one applies again."""
        self.define("scenarios", check_name(name), None)

    def scenario_versions(self, name: str) -> list[dict[str, Any]]:
        """A scenario's stored versions, oldest first, each with its `version`, `time` and `definition`."""
        return self.versions("scenarios", check_name(name))

    def experiments(self) -> dict[str, Definition]:
        """Every experiment that is in force, by name, as the weight of each of its scenarios."""
        return self.definitions("experiments")

    def put_experiment(self, name: str, weights: Mapping[str, float]) -> None:
        """Checks and stores an experiment. Its first scenario is the baseline."""
        self.define("experiments", check_name(name), check_definition(weights))

    def delete_experiment(self, name: str) -> None:
        """Removes a stored experiment. Its counts stay."""
        self.define("experiments", check_name(name), None)

    def experiment_versions(self, name: str) -> list[dict[str, Any]]:
        """As `scenario_versions`."""
        return self.versions("experiments", check_name(name))
