"""Contract tests for plug-ins. Subclass `ChannelContract` or `RuleContract` in a pytest suite; see docs/plugins.md."""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from numbers import Real
from typing import Any, get_args

import pytest

from freshrec.core.config import make_settings
from freshrec.core.plugins import Request, installed_names, load_plugins
from freshrec.core.queries import Entry, Kind
from freshrec.core.settings import Settings
from freshrec.recall.plugin_calls import plugin_failures
from freshrec.recommender import Recommender

USER, UNKNOWN_USER, UNKNOWN_ITEM = "known-user", "unknown-user", "unknown-item"
NOW = 1_800_000_000.0


class _Contract:
    """The tests that channels and rules share. A subclass sets `plugin_class`, and may replace the sample data."""

    plugin_class: Any
    options: Mapping[str, Any] = {}  # for the constructor
    items: Mapping[str, Mapping[str, Any]] = {
        f"item{n}": {"title": f"Item {n}", "category": f"category{n % 3}", "price": 20 - n} for n in range(20)
    }
    history: Sequence[str] = ("item1", "item0")  # what the known user liked, newest first
    user_fields: Mapping[str, Any] = {}
    context: Mapping[str, Any] = {}

    @pytest.fixture
    def settings(self) -> Settings:
        """Settings in which this plug-in is the only one."""
        path = f"{self.plugin_class.__module__}:{self.plugin_class.__qualname__}"
        plugins: dict[str, Any] = {name: {"enabled": False} for name in installed_names()}
        plugins[self.plugin_class(**self.options).name] = {"class": path, "options": dict(self.options)}
        return make_settings({"plugins": plugins, "embedding": {"enabled": False}})

    @pytest.fixture
    def plugin(self) -> Any:
        return self.plugin_class(**self.options)

    @pytest.fixture
    def recommender(self, settings: Settings) -> Iterator[Recommender]:
        """A recommender in memory that holds the sample data."""
        events: list[dict[str, Any]] = [{"type": "user", "user": USER, "fields": dict(self.user_fields)}]
        events += [{"type": "item", "item": item, "fields": dict(fields)} for item, fields in self.items.items()]
        events += [{"type": "click", "user": USER, "item": item} for item in reversed(self.history)]
        with Recommender(clock="events", settings=settings) as recommender:
            receipt = recommender.ingest(event | {"time": NOW - len(events) + n} for n, event in enumerate(events))
            assert not receipt.rejected, f"the sample data is not valid: {receipt.rejected}"
            yield recommender

    def make_request(self, **changes: Any) -> Request:
        """Returns the known user's request, with some fields changed."""
        request = Request(
            user=USER,
            history=tuple(self.history),
            user_fields=dict(self.user_fields),
            context=dict(self.context),
            now=NOW,
            fields_of=lambda item: deepcopy(self.items.get(item, {})),
        )
        return replace(request, **changes)

    def checked_answer(self, plugin: Any, request: Request) -> list[tuple[str, float]]:
        """Calls the plug-in, checks its answer against the protocol, and returns the items with their scores."""
        raise NotImplementedError

    def test_a_known_user(self, plugin: Any) -> None:
        assert self.checked_answer(plugin, self.make_request()), (
            "the answer is empty, so these tests would show little: set `items`, `history`, `user_fields` or `context`"
        )

    def test_an_unknown_user(self, plugin: Any) -> None:
        self.checked_answer(plugin, self.make_request(user=UNKNOWN_USER, history=(), user_fields={}))

    def test_no_user_and_no_context(self, plugin: Any) -> None:
        self.checked_answer(plugin, self.make_request(user=None, history=(), user_fields={}, context={}))

    def test_an_empty_history(self, plugin: Any) -> None:
        self.checked_answer(plugin, self.make_request(history=()))

    def test_an_unknown_item_in_the_history(self, plugin: Any) -> None:
        self.checked_answer(plugin, self.make_request(history=(UNKNOWN_ITEM, *self.history)))

    def test_items_without_fields(self, plugin: Any) -> None:
        self.checked_answer(plugin, self.make_request(fields_of=lambda item: {}))

    @pytest.mark.parametrize("kind", get_args(Kind))
    def test_each_kind_of_query(self, plugin: Any, kind: Kind) -> None:
        self.checked_answer(plugin, self.make_request(kind=kind))

    def test_the_same_request_gets_the_same_answer(self, plugin: Any) -> None:
        first = self.checked_answer(plugin, self.make_request())
        self.checked_answer(plugin, self.make_request(user=UNKNOWN_USER, history=()))
        assert self.checked_answer(plugin, self.make_request()) == first, "a second call answers otherwise"
        other = self.plugin_class(**self.options)
        assert self.checked_answer(other, self.make_request()) == first, "a second instance answers otherwise"

    def test_it_never_fails_in_a_recommender(self, request: pytest.FixtureRequest) -> None:
        items, earlier_failures = list(self.items), plugin_failures()
        recommender: Recommender = request.getfixturevalue("recommender")  # learning calls channels too
        for user in (USER, UNKNOWN_USER, None):
            recommender.recommend(user, context=self.context)
            recommender.recall(user, context=self.context)
            recommender.rank(user, [*items[:100], UNKNOWN_ITEM], context=self.context)
            recommender.similar(items[0], user=user, context=self.context)
            recommender.trending(user=user, context=self.context)
            recommender.search("item", user, context=self.context)
        assert plugin_failures() == earlier_failures, "the plug-in failed; the captured log has the cause"


class ChannelContract(_Contract):
    """The tests that every recall channel must pass."""

    def checked_answer(self, plugin: Any, request: Request, n: int = 50) -> list[tuple[str, float]]:
        scores = plugin.recall(request, n)
        assert isinstance(scores, Mapping), f"recall must return a mapping, not {type(scores).__name__}"
        assert len(scores) <= n, f"recall returned {len(scores)} items where n is {n}"
        for item, score in scores.items():
            assert isinstance(item, str), f"the id {item!r} is not a string"
            assert _is_finite(score) and score >= 0, f"the score of {item!r} must be zero or more, not {score!r}"
        return sorted(scores.items())

    def test_it_loads_as_a_channel(self, settings: Settings) -> None:
        assert [type(each) for each in load_plugins(settings).channels] == [self.plugin_class]

    @pytest.mark.parametrize("n", [0, 1, 2, 8000])
    def test_it_returns_at_most_n_items(self, plugin: Any, n: int) -> None:
        self.checked_answer(plugin, self.make_request(), n)

    def test_a_recommender_shows_its_unseen_items(self, plugin: Any, recommender: Recommender) -> None:
        eligible = plugin.recall(self.make_request(kind="recall"), 1000).keys() & (
            self.items.keys() - set(self.history)
        )
        assert eligible, "it recalls none of `items` that is not in `history`"
        entries = recommender.recall(USER, 1000, at=NOW, channels=[plugin.name], context=self.context).items
        shown = {entry.item for entry in entries if plugin.name in entry.channels}
        assert shown and shown <= eligible, f"it recalls {sorted(eligible)}, but the list has {sorted(shown)}"


class RuleContract(_Contract):
    """The tests that every re-ranking rule must pass."""

    def checked_answer(
        self, plugin: Any, request: Request, items: Sequence[str] | None = None
    ) -> list[tuple[str, float]]:
        given = list(self.items if items is None else items)
        candidates = [
            Entry(item, 1 / (n + 2), ["trending"], dict(request.fields_of(item))) for n, item in enumerate(given)
        ]
        entries = list(plugin.rerank(request, candidates))
        for entry in entries:
            assert isinstance(entry, Entry), f"rerank must return entries, not {type(entry).__name__}"
            assert entry.item in given, f"rerank added {entry.item!r}, which is not a candidate"
            assert _is_finite(entry.score), f"the score of {entry.item!r} must be a finite number, not {entry.score!r}"
        assert len({entry.item for entry in entries}) == len(entries), "rerank returned an item twice"
        return [(entry.item, entry.score) for entry in entries]

    def test_it_loads_as_a_rule(self, settings: Settings) -> None:
        assert [type(each) for each in load_plugins(settings).rules] == [self.plugin_class]

    @pytest.mark.parametrize("count", [0, 1, 2])
    def test_few_candidates(self, plugin: Any, count: int) -> None:
        self.checked_answer(plugin, self.make_request(), list(self.items)[:count])

    def test_an_unknown_candidate(self, plugin: Any) -> None:
        self.checked_answer(plugin, self.make_request(kind="rank"), [UNKNOWN_ITEM, *self.items])


def _is_finite(score: object) -> bool:
    return isinstance(score, Real) and math.isfinite(score)
