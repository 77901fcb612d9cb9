"""A run of feedback and impressions: nearly all of a site's events.

The feedback enters its users' histories all at once. It enters the shared models in its turn between the impressions,
and halts before each row that an example is made of.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress, count

import numpy as np

from freshrec.core.events import Event
from freshrec.core.intake import cut
from freshrec.core.settings import Settings
from freshrec.engine.activity import ActivityCounter
from freshrec.engine.failures import Failures, isolate
from freshrec.engine.feedback import FeedbackRun
from freshrec.engine.impressions import Impressions
from freshrec.engine.journal import Journal
from freshrec.engine.sampling import sample_rows
from freshrec.engine.user_cache import Users
from freshrec.online_models.users.baskets import BasketRules
from freshrec.online_models.users.recording import Rules
from freshrec.ranking.scoring import Scorer

BLEND_SAMPLE_FLOOR = 1 / 512
RUN_ITEMS = 2048  # in one run, which bounds the time between two pauses
BASKET_ROWS = 128  # that are applied at once, since a row of a large basket makes many pairs


def without(events: list[Event], times: Sequence[float], dropped: list[bool]) -> tuple[list[Event], list[float]]:
    kept = [not each for each in dropped]
    return list(compress(events, kept)), list(compress(times, kept))


class Traffic:
    """Applies feedback and impressions in order, and has the blend and the ranker learn from them."""

    def __init__(
        self,
        settings: Settings,
        scorer: Scorer,
        users: Users,
        journal: Journal,
        failures: Failures,
        pause: Callable[[], None],
    ) -> None:
        self._settings, self._scorer, self._users, self._journal = settings, scorer, users, journal
        self._failures, self._pause = failures, pause
        models, limits = scorer.models, settings.limits
        self._rules = Rules(models.kinds.weight, limits.history, settings.itemcf.window, float(limits.repeat_after))
        self._baskets = BasketRules.of(settings)
        self.types = frozenset([*models.kinds.code, "impression"])
        self.activity = ActivityCounter(models, journal)
        self.impressions = Impressions(settings, models, scorer, users, journal, self.activity)
        self.now = -math.inf  # the latest time seen
        self.horizon = math.inf  # no right time lies beyond this

    def rewind(self, time: float) -> None:
        self.now = min(self.now, time)
        self.impressions.join.rewind(time)

    def take(self, events: list[Event], times: Sequence[float]) -> int:
        """Applies the events, and returns how many were duplicates."""
        sizes = [len(event.items) if event.items else 1 for event in events]
        return sum(self._take_run(events[part], times[part]) for part in cut(sizes, RUN_ITEMS))

    def _take_run(self, given: list[Event], given_times: Sequence[float]) -> int:
        self._pause()
        is_list = [event.type == "impression" for event in given]
        # Each impression, with the number of feedback events before it.
        lists = [(given[place], given_times[place], place - n) for n, place in enumerate(compress(count(), is_list))]
        events, times = without(given, given_times, is_list) if lists else (given, given_times)
        if not events:
            return sum(self._show(event, time, None) for event, time, _ in lists)

        runs: list[FeedbackRun] = []
        models, rules = self._scorer.models, self._rules._replace(horizon=self.horizon)
        failed = isolate(
            lambda a, b: runs.append(FeedbackRun(events[a:b], times[a:b], self._users, models, rules, self._baskets)),
            0,
            len(events),
        )
        if len(runs) != 1 or failed:
            return self._take_without(given, given_times, {id(events[n]): error for n, error in failed.items()})

        run, rejected = runs[0], list[int]()
        nows, sampled = np.maximum.accumulate(run.rows["time"]), self._sample(run)
        start, duplicates, first_rows = 0, run.duplicates, run.first_rows() if lists else []
        for event, time, preceding in lists:
            rejected += self._learn(run, start, first_rows[preceding], nows, sampled)
            start = first_rows[preceding]
            duplicates += self._show(event, time, run.history_before(event.owner, start))
        rejected += self._learn(run, start, len(run.rows), nows, sampled)
        self.impressions.report_searches()
        if run.events:
            run.store(rejected)
            self.activity.count_feedback(run, rejected)
        kinds_taken = Counter([event.type for event in run.events])
        kinds_taken.subtract(run.events[row].type for row in rejected)
        for kind, number in kinds_taken.items():
            self._journal.count("events", kind, by=number)
        return duplicates

    def _take_without(self, events: list[Event], times: Sequence[float], failed: dict[int, Exception]) -> int:
        """Rejects the events that could not be read into a run, by their `id()`, and takes the others one by one."""
        duplicates = 0
        for event, time in zip(events, times, strict=True):
            if id(event) in failed:
                self._failures.add(event, failed[id(event)])
            else:
                duplicates += self._take_run([event], [time])
        return duplicates

    def _sample(self, run: FeedbackRun) -> np.ndarray:
        """Which rows the blend learns from."""
        sampled, first = np.empty(len(run.rows), np.bool_), self._scorer.models.feedback_count
        sample_rows(run.rows, first, self._settings.blend.budget, BLEND_SAMPLE_FLOOR, self._settings.seed, sampled)
        return sampled

    def _learn(self, run: FeedbackRun, start: int, stop: int, nows: np.ndarray, sampled: np.ndarray) -> list[int]:
        """Applies a range of rows to the shared models, and returns those that were rejected."""
        if start == stop:
            return []
        impressions, early, failed = self.impressions, set[int](), dict[int, Exception]()

        def join(row: int, _: int) -> None:
            if impressions.join_row(run, row, max(float(nows[row]), self.now)):
                early.add(row)

        def make_examples(row: int, _: int) -> None:
            if sampled[row]:
                self._scorer.learn_blend(run.user_state_before(row), run.events[row], run.rows["item"][row : row + 1])
            if row in early:
                impressions.note_early(run, row)

        def apply(first: int, last: int) -> None:
            self._journal.apply(run.change(first, last))
            impressions.report_clicks(first, last)

        for row in impressions.rows_to_join(run, start, stop):
            self._pause()
            failed |= isolate(join, row, row + 1)
        self.now = max(float(nows[stop - 1]), self.now)
        pauses = range(start + BASKET_ROWS, stop, BASKET_ROWS) if stop - start > BASKET_ROWS and run.has_baskets else ()
        for row in sorted(early.union(failed, pauses, (start + sampled[start:stop].nonzero()[0]).tolist())):
            if start < row:
                failed |= isolate(apply, start, row)
            self._pause()
            if row not in failed:
                failed |= isolate(make_examples, row, row + 1)
            start = row + (row in failed)
        if start < stop:
            failed |= isolate(apply, start, stop)
        for row, error in failed.items():
            impressions.clicks.pop(row, None)
            self._failures.add(run.events[row], error)
        return list(failed)

    def _show(self, event: Event, time: float, history: np.ndarray | None) -> int:
        """`history` is None where the cache has the user's. Returns 1 if the impression was a duplicate."""
        self._pause()
        self.now = max(self.now, time)
        with self._failures.rejecting(event):
            if history is None:
                history = self._users.state(event.owner).entries(self._rules.limit)
            if self._users.has_had(event) or not self.impressions.show(event, history, time, self.now, self.horizon):
                return 1
            self._journal.count("events", event.type)
            self.activity.add(time, "events")
        return 0
