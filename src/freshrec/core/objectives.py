"""The names of the objectives that a list can be ordered by."""

from collections.abc import Collection

from freshrec.core.errors import InputError, unknown

CLICK, VALUE = "click", "value"


def check_objective(objective: str | None, feedback_types: Collection[str], place: str = "objective") -> None:
    if objective not in (None, VALUE) and objective not in feedback_types:
        raise InputError(f"{place}: {unknown('objective', objective, [*feedback_types, VALUE])}")
