"""The query methods that `Recommender` and `Client` share."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict, Unpack

from freshrec.core.queries import Kind, Result

Id = str | int


class Options(TypedDict, total=False):
    at: float | str | datetime | None
    recent: Sequence[Id] | None
    channels: Sequence[str] | None
    exclude: Sequence[Id] | None
    seen: Mapping[str, str | float] | None
    fields: Sequence[str] | None
    filter: Mapping[str, Any] | None
    context: Mapping[str, Any] | None
    scenario: str | None
    after: str | None
    explain: bool
    objective: str | None
    boosts: Sequence[Mapping[str, Any]] | None
    pins: Sequence[Mapping[str, Any]] | None
    at_most: Mapping[str, int] | None
    diversity: float | None
    frequency_cap: Mapping[str, Any] | None


class QueryMethods:
    def _ask(self, kind: Kind, options: dict[str, Any]) -> Result:
        raise NotImplementedError

    def recommend(self, user: Id | None = None, n: int | None = None, **options: Unpack[Options]) -> Result:
        """The best n items (10 by default) for a user, or for the `recent` items of someone unknown."""
        return self._ask("recommend", {"user": user, "n": n, **options})

    def recall(self, user: Id | None = None, n: int | None = None, **options: Unpack[Options]) -> Result:
        """Candidates (200 by default) before ranking. Named `channels` answer alone, with no fallback."""
        return self._ask("recall", {"user": user, "n": n, **options})

    def rank(
        self,
        user: Id | None,
        items: Sequence[Id | Mapping[str, Any]],
        n: int | None = None,
        *,
        ordered: bool | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """The caller's own candidates, best first and each once.

        An item may be {"item": ID, "fields": {...}}, with fields that hold for this list alone. `ordered` says that
        the given order is evidence.
        """
        return self._ask("rank", {"user": user, "items": items, "n": n, "ordered": ordered, **options})

    def similar(
        self, item: Id | Sequence[Id], n: int | None = None, user: Id | None = None, **options: Unpack[Options]
    ) -> Result:
        """Items like one item, or like several such as a cart. A `user` only keeps their seen items out."""
        return self._ask("similar", {"items": item, "n": n, "user": user, **options})

    def together(
        self,
        item: Id | Sequence[Id],
        n: int | None = None,
        user: Id | None = None,
        feedback: str = "purchase",
        **options: Unpack[Options],
    ) -> Result:
        """What is bought with one item or with a cart, or shares its baskets of another `feedback` type."""
        return self._ask("together", {"items": item, "n": n, "user": user, "feedback": feedback, **options})

    def search(self, text: str, user: Id | None = None, n: int | None = None, **options: Unpack[Options]) -> Result:
        """Items that match a text, most relevant first. A `user` orders near ties, and their seen items stay in."""
        return self._ask("search", {"text": text, "user": user, "n": n, **options})

    def trending(self, n: int | None = None, user: Id | None = None, **options: Unpack[Options]) -> Result:
        """What is hot now, steered by `context`. A `user` keeps their seen items out."""
        return self._ask("trending", {"n": n, "user": user, **options})
