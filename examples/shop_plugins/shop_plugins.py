"""A recall channel and a re-ranking rule for a shop."""

from collections import Counter
from collections.abc import Sequence

from freshrec.plugins import Entry, Request


class Accessories:
    """Recalls the items that the field `accessories` lists for the user's latest items."""

    name = "accessories"

    def __init__(self, latest: int = 5) -> None:
        self.latest = latest

    def recall(self, request: Request, n: int) -> dict[str, float]:
        scores: Counter[str] = Counter()
        for position, item in enumerate(request.history[: self.latest]):
            scores.update(dict.fromkeys(request.fields_of(item).get("accessories", []), 0.5**position))
        return dict(scores.most_common(n))


class Affordable:
    """Moves the items that cost more than the context's `budget` to the end."""

    name = "affordable"

    def rerank(self, request: Request, entries: Sequence[Entry]) -> Sequence[Entry]:
        if (budget := request.context.get("budget")) is None:
            return entries
        return sorted(entries, key=lambda entry: request.fields_of(entry.item).get("price", 0) > budget)
