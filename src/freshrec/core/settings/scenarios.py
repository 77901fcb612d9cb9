"""Named sets of options and rules, and experiments that split users over them."""

from typing import Annotated, Any

import msgspec

from freshrec.core.events import checked
from freshrec.core.queries import Query, check_query
from freshrec.core.rules import Boost, Pin, check_positions
from freshrec.core.settings.section import Count, Positive, Section, Share


class Scenario(Section):
    n: int | None = None
    channels: list[str] | None = None
    filter: dict[str, Any] | None = None
    seen: dict[str, Any] | None = None
    exclude: list[str | int] | None = None
    fields: list[str] | None = None
    boosts: tuple[Boost, ...] = ()
    pins: tuple[Pin, ...] = ()
    at_most: dict[str, Count] = {}
    diversity: Share = 0.0
    frequency_cap: dict[str, Any] | None = None
    fresh_share: Share | None = None
    objective: str | None = None

    def __post_init__(self) -> None:
        self.options()
        checked({"pins": self.pins}, "pins", check_positions)

    def options(self) -> Query:
        names = ("n", "channels", "filter", "seen", "exclude", "fields", "objective", "frequency_cap")
        return check_query("recommend", {name: getattr(self, name) for name in names})


Experiment = Annotated[dict[str, Positive], msgspec.Meta(min_length=1)]  # each scenario's weight
