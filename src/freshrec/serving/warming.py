"""Compiles or loads the kernels, so that no real request waits for them."""

from typing import Any, get_args

from msgspec.structs import replace

from freshrec.core.intake import check_events
from freshrec.core.plugins import load_plugins
from freshrec.core.queries import Kind, check_query
from freshrec.core.settings import Settings
from freshrec.core.settings.plugins import PluginSettings
from freshrec.core.settings.scenarios import Scenario
from freshrec.core.settings.section import Seconds
from freshrec.core.times import HOUR
from freshrec.engine.sampling import WARM_UP
from freshrec.ranking.scoring import RANKER_MINIMUM
from freshrec.serving.answers import Answers
from freshrec.serving.compile_progress import compile_progress
from freshrec.streams.runtime.embedded import EmbeddedRuntime

_SUBJECTS: dict[str, dict[str, Any]] = {
    "rank": {"items": ["0", "1"]},
    "similar": {"item": "0"},
    "together": {"item": "0"},
    "search": {"text": "alll aall"},
}


@compile_progress()
def warm_up(settings: Settings) -> None:
    """Takes each kind of event and answers each kind of query, in a runtime that is then thrown away."""
    items = [str(number) for number in range(12)]
    events: list[dict[str, Any]] = [
        {"type": "item", "item": item, "fields": {"title": "a", "tags": [item, "all"], "price": 1}} for item in items
    ]
    # One basket ends the blend's warm-up, in too few events for any neural model to start training.
    events.append({"type": "view", "user": "first", "items": [f"old {number}" for number in range(WARM_UP)]})
    for user in range(8):
        shown = {"user": user, "request": f"r{user}", "time": user * HOUR, "context": {"device": "phone"}}
        events.append({"type": "user", "user": user, "fields": {"country": "PT"}})
        events.append({"type": "impression", "items": items, **shown})
        events += [{"type": "click", "item": item, **shown} for item in items[user % 4 : user % 4 + 3]]
    events.append({"type": "purchase", "user": 2, "items": items[:3]})
    vector = {"title": "a", "embedding": [1, 2]}
    events += [{"type": "item", "item": item, "fields": vector} for item in ("0", "new", "newer")]
    events += [{"type": kind, "user": 0, "item": "9"} for kind, weight in settings.weights.items() if weight < 0]
    events += [{"type": "merge", "user": 0, "from": 1}, {"type": "delete_item", "item": items[-1]}]

    ranker = replace(settings.ranker, wait=Seconds(1))  # so that impressions are learned
    hasty = replace(settings, ranker=ranker, scenarios={"varied": Scenario(diversity=0.5)}, experiments={})
    with EmbeddedRuntime(_without_plugins(hasty), clock="events") as runtime:
        runtime.ingest(check_events(events, settings.weights), "warm-up")
        answers = Answers(runtime)
        for kind in get_args(Kind):
            options = {"user": 0, "n": 10, **_SUBJECTS.get(kind, {})}
            first = answers.answer(check_query(kind, options))
            options |= {"filter": {"tags": "all", "price": {"lte": 2}}, "after": first.request, "explain": True}
            answers.answer(check_query(kind, options | {"scenario": "varied"}))
        for user in range(2, 8):  # the slots for fresh items ignore some users' taste
            answers.answer(check_query("recommend", {"user": user}))
        answers.prepare([check_query("recommend", {"user": user}) for user in range(3)])
        runtime.scorer.models.counters["picked",] = RANKER_MINIMUM
        answers.answer(check_query("recommend", {"user": 2, "filter": {"tags": "all"}}))  # now with the ranker
        page = [{"item": item, "fields": {"offer": "a"}} for item in items]
        shown = {"user": 7, "request": answers.answer(check_query("rank", {"items": page, "ordered": True})).request}
        events = [{"type": "impression", "items": page[::-1], **shown}, {"type": "click", "item": "1", **shown}]
        runtime.ingest(check_events(events, settings.weights), "warm-up")  # for the list ranker
        answers.item(0)
        answers.user(0)
        for learner in runtime.scorer.models.learners.values():
            learner.add_steps(learner.take_steps())


def _without_plugins(settings: Settings) -> Settings:
    """Plug-ins have no kernels, and should not be asked about made-up users and items."""
    names = [plugin.name for group in load_plugins(settings) for plugin in group]
    disabled = {name: replace(settings.plugins.get(name, PluginSettings()), enabled=False) for name in names}
    return replace(settings, plugins=settings.plugins | disabled)
