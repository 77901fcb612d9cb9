"""What a web page may ask and see. These are allow-lists, so a new kind of query or option starts closed to pages."""

from collections.abc import Mapping
from typing import Any

from freshrec.core.filters import field_conditions
from freshrec.core.queries import Kind, Query, Result, check_query
from freshrec.core.settings import Settings
from freshrec.serving.http.access import Refusal

# `rank` is not here because it keeps unknown ids and drops hidden ones, which tells them apart.
PAGE_KINDS = frozenset({"recommend", "similar", "together", "trending", "search"})
PAGE_OPTIONS = frozenset(
    {"n", "item", "items", "text", "recent", "exclude", "fields", "filter", "context", "scenario", "after"}
    | {"diversity", "feedback"}
)
TOKEN_OPTIONS = PAGE_OPTIONS | {"user", "channels", "seen", "frequency_cap"}


class PagePolicy:
    """Limits the queries and results of a page key or a user token."""

    def __init__(self, settings: Settings) -> None:
        self._fields = frozenset(settings.server.page_fields)
        searched = settings.search.fields
        self._may_search = searched is not None and self._fields.issuperset(searched)

    def check_query(self, kind: Kind, options: Mapping[str, Any], user: str | None) -> Query:
        """Returns the query as the token's `user`, or as nobody. Raises `Refusal` for what a page may not ask."""
        query = check_query(kind, options)
        given = {name for name, value in options.items() if value is not None}
        if barred := given - (TOKEN_OPTIONS if user else PAGE_OPTIONS):
            needed = "a user token" if min(barred) in TOKEN_OPTIONS else "a read key, on the site's servers"
            raise Refusal(403, f"{min(barred)}: needs {needed}")
        if query.user not in (None, user):
            raise Refusal(403, "user: a token reads only as its own user")
        filtered = [condition.field for condition in field_conditions(query.filter)]
        for option, names in (("fields", query.fields or ()), ("filter", filtered)):
            if private := set(names) - self._fields:
                raise Refusal(403, f"{option}: {min(private)!r} is not in server.page_fields")
        if kind == "search" and not self._may_search:
            raise Refusal(403, "a page may search only if search.fields is set, and all are in server.page_fields")
        query.user = user
        return query

    def redact(self, result: Result) -> None:
        """Removes the private fields that a scenario asked for, and the scores, which tell rates and margins.

        Warnings go too, because they tell which ids the catalogue knows, hidden ones included.
        """
        result.warnings = []
        for entry in result.items:
            entry.score = 0.0
            if entry.fields:
                entry.fields = {name: value for name, value in entry.fields.items() if name in self._fields}
