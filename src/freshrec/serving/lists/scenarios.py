"""Finds a query's scenario, and fills in the options that the query leaves open."""

from typing import NamedTuple

from msgspec.structs import replace

from freshrec.core.assignment import variant_of
from freshrec.core.errors import unknown
from freshrec.core.filters import Condition, parse_filter
from freshrec.core.queries import Query
from freshrec.core.settings import Settings
from freshrec.core.settings.scenarios import Scenario


class Plan(NamedTuple):
    rules: Scenario
    options: Query
    boosts: list[tuple[list[Condition], float]]

    @classmethod
    def of(cls, rules: Scenario) -> "Plan":
        return cls(rules, rules.options(), [(parse_filter(boost.filter), boost.factor) for boost in rules.boosts])

    def complete(self, query: Query) -> Query:
        """The query's own options win, but both filters must hold and both lists of items stay out."""
        own = self.options
        return replace(
            query,
            n=own.n if query.n is None else query.n,
            channels=query.channels or own.channels,
            fields=query.fields or own.fields,
            objective=query.objective or own.objective,
            filter=own.filter + query.filter,
            exclude=own.exclude + query.exclude,
            seen=own.seen | query.seen,
        )


class Scenarios:
    def __init__(self, settings: Settings) -> None:
        self.plans = {name: Plan.of(rules) for name, rules in settings.scenarios.items()}
        self._experiments = settings.experiments
        self._plain = Plan.of(Scenario())

    def resolve(self, query: Query) -> tuple[Query, Plan, str | None]:
        """Also returns the variant, if the scenario named is an experiment."""
        name = query.scenario
        if name is None:
            return query, self._plain, None
        variant = variant_of(name, self._experiments[name], query.user) if name in self._experiments else None
        if (plan := self.plans.get(variant or name)) is None:
            raise unknown("scenario", name, [*self.plans, *self._experiments])
        return plan.complete(query), plan, variant
