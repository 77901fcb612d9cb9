"""Named sets of options and rules, and experiments that split users over them."""

from typing import Annotated, Any

import msgspec

from freshrec.core.events import check_id
from freshrec.core.filters import parse_filter
from freshrec.core.queries import MAX_N, Query, check_query
from freshrec.core.settings.section import Count, Positive, Section, Share


class Boost(Section):
    filter: dict[str, Any]
    factor: Positive

    def __post_init__(self) -> None:
        parse_filter(self.filter)


class Pin(Section):
    item: str | int
    position: Annotated[int, msgspec.Meta(ge=0, lt=MAX_N)] = 0

    def __post_init__(self) -> None:
        check_id(self.item)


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
    fresh_share: Share | None = None
    objective: str | None = None

    def __post_init__(self) -> None:
        self.options()
        if len({pin.position for pin in self.pins}) < len(self.pins):
            raise ValueError("pins: each needs a position of its own")

    def options(self) -> Query:
        names = ("n", "channels", "filter", "seen", "exclude", "fields", "objective")
        return check_query("recommend", {name: getattr(self, name) for name in names})


Experiment = Annotated[dict[str, Positive], msgspec.Meta(min_length=1)]  # each scenario's weight
