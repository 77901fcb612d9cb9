"""Replays a log through one engine for each config, and scores each case just before the engines learn of it."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass

from freshrec.core.errors import InputError, unknown
from freshrec.core.events import Event
from freshrec.core.intake import Intake
from freshrec.core.settings import Settings
from freshrec.core.times import format_duration
from freshrec.evaluation.cases import Cases
from freshrec.evaluation.next_item import LAGS, NextItem
from freshrec.evaluation.report import BASELINES, TRENDING, Report
from freshrec.evaluation.shown_lists import ShownLists
from freshrec.recall.plugin_calls import plugin_failures
from freshrec.recommender import Recommender
from freshrec.serving.monitoring.status import variants_of

BATCH_EVENTS = 4096


@dataclass(frozen=True)
class Options:
    n: int = 20
    queries: int = 5000  # the most baskets that are scored, and the most shown lists
    warm_up: float = 0.5  # the share of them that is learned from but not scored
    scenario: str | None = None


def evaluate(read: Callable[[], Iterable[Event]], configs: Mapping[str, Settings], options: Options) -> Report:
    """Evaluates each config on a log. The first config decides which feedback is positive.

    `read` gives the log in time order, and is called twice.
    """
    for name, settings in configs.items():
        if name in BASELINES:
            raise InputError(f"{name}: a baseline has that name; rename the config")
        if options.scenario and options.scenario not in (known := [*settings.scenarios, *settings.experiments]):
            raise InputError(f"{name}: {unknown('scenario', options.scenario, known)}")
    cases = Cases(read(), next(iter(configs.values())).weights, options.queries, options.warm_up)
    if not cases.baskets:
        raise InputError(f"nothing to score: none of the log's {cases.events:,} valid events is positive feedback")
    lags, earlier_failures = _lags_within(cases), Counter(plugin_failures())
    with ExitStack() as stack:
        recommenders = {
            name: stack.enter_context(Recommender(clock="events", settings=settings))
            for name, settings in configs.items()
        }
        next_item, shown = (
            NextItem(recommenders, options.n, options.scenario),
            ShownLists(recommenders, options.scenario),
        )
        _replay(read(), cases, lags, _Batcher(recommenders.values()), next_item, shown)
        report = Report(
            configs=list(configs),
            n=options.n,
            events=cases.events,
            next_item=next_item.tables(),
            staleness=next_item.staleness(),
            shown_lists=shown.orders(),
            earnings=next_item.earnings.table([TRENDING, next(iter(configs))]),
            click_rate=shown.click_rate(),
            calibration=shown.calibration(),
            variants=variants_of(next(iter(recommenders.values())).runtime),
        )
    if missing := [format_duration(lag) for lag in LAGS if lag not in lags]:
        report.notes.append(f"the warm-up spans too little time to test state that is {' or '.join(missing)} old")
    for name, count in (Counter(plugin_failures()) - earlier_failures).items():
        report.notes.append(f"the plug-in {name} failed {count:,} times, and those lists were made without it")
    return report


def _lags_within(cases: Cases) -> list[float]:
    """Returns the lags for which even the first basket has some state that old."""
    first = next((basket.event.time for basket in cases.baskets if basket.event.time is not None), None)
    return [] if first is None or cases.start is None else [lag for lag in LAGS if first - lag >= cases.start]


class _Batcher:
    """Collects events into batches, which are ingested when full or before a query."""

    def __init__(self, recommenders: Iterable[Recommender]) -> None:
        self._runtimes = [recommender.runtime for recommender in recommenders]
        self._waiting: list[Event] = []

    def add(self, event: Event) -> None:
        self._waiting.append(event)
        if len(self._waiting) >= BATCH_EVENTS:
            self.flush()

    def flush(self) -> None:
        for runtime in self._runtimes if self._waiting else ():
            runtime.ingest(Intake(self._waiting), "evaluate")
        self._waiting = []


def _replay(
    events: Iterable[Event], cases: Cases, lags: list[float], batcher: _Batcher, next_item: NextItem, shown: ShownLists
) -> None:
    baskets, lists = ({case.position: case for case in cases.baskets}, {case.position: case for case in cases.lists})
    timed = [(basket.event.time, basket) for basket in cases.baskets if basket.event.time is not None]
    early = deque(sorted(((time - lag, lag, basket) for time, basket in timed for lag in lags), key=lambda ask: ask[0]))
    for position, event in enumerate(events):
        while early and event.time is not None and early[0][0] < event.time:
            batcher.flush()
            _, lag, basket = early.popleft()
            next_item.ask_early(basket, lag)
        if position in baskets:
            batcher.flush()
            next_item.score(baskets[position])
        elif position in lists:
            batcher.flush()
            shown.score(lists[position])
        next_item.earnings.observe(event)
        batcher.add(event)
    batcher.flush()
