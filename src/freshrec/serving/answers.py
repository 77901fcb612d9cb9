"""Answers queries from a runtime. Python, HTTP and the serving agent all come through here."""

from collections.abc import Callable
from itertools import repeat
from typing import Any, NamedTuple

from freshrec.core.assignment import request_suffix
from freshrec.core.audience import Audience, AudienceQuery
from freshrec.core.errors import InputError, Unavailable
from freshrec.core.events import Event, check_id, checked
from freshrec.core.queries import Query, Result
from freshrec.engine.users import StoredUser
from freshrec.online_models.users.history import UserHistories
from freshrec.recall.request import UserState
from freshrec.recall.text.encoders import TextEncoders
from freshrec.serving.audience.finder import AudienceFinder
from freshrec.serving.definitions import DefinitionEditor, check_scenarios, draft_scenario
from freshrec.serving.lists.context import Page, Trace
from freshrec.serving.lists.diagnosis import Diagnosis, diagnose
from freshrec.serving.lists.id_warnings import comma_warnings
from freshrec.serving.lists.kinds import make_list
from freshrec.serving.lists.scenarios import Plan, Scenarios
from freshrec.serving.lookups import describe_item, describe_user
from freshrec.streams.runtime.protocol import Runtime


class Prepared(NamedTuple):
    """What has been done for a query ahead of its turn."""

    user: UserState
    now: float
    channels: dict[str, Any]


def can_prepare(query: Query) -> bool:
    return query.kind == "recommend" and bool(query.user) and not query.recent and query.at is None


class Answers:
    """The entry point of queries and lookups, for any thread. A bad query raises `InputError`."""

    def __init__(self, runtime: Runtime) -> None:
        check_scenarios(runtime.settings)
        self.runtime = runtime
        self.observer: Callable[[Query, Page], None] | None = None  # told of each list, for metrics
        self.audiences = AudienceFinder(runtime)
        self.editor = DefinitionEditor(runtime)
        self._parsed = runtime.settings, Scenarios(runtime.settings)
        self._history_limit = runtime.settings.limits.history

    @property
    def _scenarios(self) -> Scenarios:
        """Those in force, parsed again after each change."""
        parsed, settings = self._parsed, self.runtime.scorer.models.definitions.settings
        if parsed[0] is not settings:
            parsed = self._parsed = settings, Scenarios(settings)
        return parsed[1]

    def answer(self, query: Query) -> Result:
        return self.answer_with(query, self.read_user(query))

    def read_user(self, query: Query) -> StoredUser | None:
        """Reads the query's user, or returns None while the store is down. No other step waits for the store."""
        try:
            return self._stored_user(query)
        except Unavailable:
            return None

    def prepare(self, queries: list[Query]) -> list[Prepared]:
        """Reads the users of queries that `can_prepare`, and runs their towers, at once. Empty if the store is down."""
        runtime, names = self.runtime, [query.user or "" for query in queries]
        try:
            stored = runtime.stored_users(names)
        except Unavailable:
            return []
        now = runtime.now()
        users = [state.user_state(name, self._history_limit) for name, state in zip(names, stored, strict=True)]
        histories = UserHistories.of([user.key for user in users], [now] * len(users), [user.history for user in users])
        events = [Event(query.kind, query.user, time=now, context=query.context) for query in queries]
        recall = runtime.scorer.recall
        with runtime.lock, recall.open_batch(histories, events, [user.fields for user in users], lambda: None) as batch:
            return list(map(Prepared, users, repeat(now), recall.prepare_each(batch)))

    def answer_with(self, query: Query, state: StoredUser | None) -> Result:
        """Answers a query, given the `state` that `read_user` returned."""
        user_state = (state or StoredUser()).user_state(query.user, self._history_limit)
        now = self.runtime.now() if query.at is None else query.at
        return self.answer_prepared(query, Prepared(user_state, now, {}), degraded=state is None)

    def answer_prepared(self, query: Query, prepared: Prepared, degraded: bool = False) -> Result:
        runtime, (query, plan, variant) = self.runtime, self._scenarios.resolve(query)
        if self.needs_embedding(query):
            self.embed(query)
        with runtime.lock:
            page = make_list(runtime.scorer, query, plan, prepared.user, prepared.now, prepared=prepared.channels)
            warnings = comma_warnings(runtime.scorer.models.catalogue, query)
        if self.observer:
            self.observer(query, page)
        request = page.request + request_suffix(query.scenario) if variant and query.scenario else page.request
        return Result(request, page.entries, page.personal, variant, degraded, warnings)

    def preview(self, query: Query, definition: object) -> Result:
        """Answers a query under a scenario that is checked but not stored. No metric counts it."""
        plan = Plan.of(draft_scenario(self.runtime.settings, definition))
        page = self._unobserved_list(plan.complete(query), plan, self._stored_user(query))
        return Result(page.request, page.entries, page.personal)

    def why(self, query: Query, item: object) -> Diagnosis:
        """Makes the query's list, and says why the item is or is not in it. No metric counts it."""
        name, state, trace = _required_id("item", item), self._stored_user(query), Trace()
        query, plan, _ = self._scenarios.resolve(query)
        with self.runtime.lock:
            self._unobserved_list(query, plan, state, trace)
            return diagnose(name, trace)

    def _stored_user(self, query: Query) -> StoredUser:
        return self.runtime.stored_user(query.user) if query.user else StoredUser()

    def _unobserved_list(self, query: Query, plan: Plan, state: StoredUser, trace: Trace | None = None) -> Page:
        user_state = state.user_state(query.user, self._history_limit)
        now = self.runtime.now() if query.at is None else query.at
        with self.runtime.lock:
            return make_list(self.runtime.scorer, query, plan, user_state, now, trace)

    def needs_embedding(self, query: Query) -> bool:
        return query.kind == "search" and self.runtime.settings.text.model is not None

    def embed(self, query: Query) -> None:
        """Puts the vector of a search in its model's cache, so that the model does not run under the lock."""
        models = self.runtime.scorer.models
        encoders = models.attachments.get(TextEncoders.name)
        if found := encoders and encoders.for_search(models.text_vectors):
            found[0].query(query.text or "")

    def audience(self, query: AudienceQuery) -> Audience:
        """Raises `Unavailable` while the store is down."""
        return self.audiences.find(query)

    def item(self, item: object) -> dict[str, Any] | None:
        with self.runtime.lock:
            return describe_item(self.runtime.scorer, _required_id("item", item))

    def user(self, user: object) -> dict[str, Any] | None:
        """Describes a user. Raises `Unavailable` while the store is down."""
        name = _required_id("user", user)
        state = self.runtime.stored_user(name)
        with self.runtime.lock:
            user_state = state.user_state(name, self._history_limit)
            return describe_user(self.runtime.scorer, name, user_state, self.runtime.now()) if state.exists else None


def _required_id(name: str, value: object) -> str:
    if (found := checked({name: value}, name, check_id)) is None:
        raise InputError(f"{name}: is missing")
    return found
