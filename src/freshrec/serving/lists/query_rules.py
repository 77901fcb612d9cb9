"""Combines a query's rules with its scenario's, and fills in the conditions that compare with the query's items."""

from msgspec.structs import replace

from freshrec.core.errors import InputError
from freshrec.core.events import MAX_VALUES, check_id
from freshrec.core.filters import Condition, field_conditions, parse_filter
from freshrec.core.queries import FROM_ITEMS, Query
from freshrec.online_models.catalogue.cells import values_of
from freshrec.online_models.shared import SharedModels
from freshrec.serving.lists.scenarios import Plan


def with_query_rules(models: SharedModels, query: Query, plan: Plan) -> tuple[Query, Plan]:
    """All boosts apply. Otherwise the query wins: for each position and item of a pin, and each field of a cap."""
    if query.boosts or plan.boosts:
        boosts = plan.boosts + [(parse_filter(boost.filter), boost.factor) for boost in query.boosts]
        plan = plan._replace(boosts=[(_filled(models, query, "boosts", each), factor) for each, factor in boosts])
    if query.pins or query.at_most or query.diversity is not None:
        own, positions, items = plan.rules, {pin.position for pin in query.pins}, {check_id(p.item) for p in query.pins}
        pins = [pin for pin in own.pins if pin.position not in positions and check_id(pin.item) not in items]
        diversity = own.diversity if query.diversity is None else query.diversity
        rules = replace(own, pins=(*pins, *query.pins), at_most=own.at_most | query.at_most, diversity=diversity)
        plan = plan._replace(rules=rules)
    if query.filter:
        query = replace(query, filter=_filled(models, query, "filter", query.filter))
    return query, plan


def _filled(models: SharedModels, query: Query, option: str, conditions: list[Condition]) -> list[Condition]:
    """Gives each `same` condition the values that any of the query's items has in its field."""
    if not (names := [condition.field for condition in field_conditions(conditions) if condition.same]):
        return conditions
    if query.kind not in FROM_ITEMS:
        kinds = " and ".join(FROM_ITEMS)
        raise InputError(f"{option}: {names[0]}: same needs an item to compare with, so it works only in {kinds}")
    items = [models.fields.of(slot) for slot in set(models.catalogue.find(query.items).tolist())]
    # With its type, because True is not 1.
    typed = {name: {(type(v), v) for fields in items for v in values_of(fields.get(name))} for name in set(names)}
    if sum(len(typed[name]) for name in names) > MAX_VALUES:
        raise InputError(f"{option}: same stands for more than {MAX_VALUES} values")

    def fill(condition: Condition) -> Condition:
        if condition.same:
            return condition._replace(values=tuple(value for _, value in typed[condition.field]), same=False)
        return condition._replace(branches=tuple(list(map(fill, branch)) for branch in condition.branches))

    return list(map(fill, conditions))
