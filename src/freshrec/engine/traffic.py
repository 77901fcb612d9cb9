"""A run of feedback and impressions: nearly all of a site's events.

The feedback enters its users' histories all at once, and is matched with their impressions. Then the run enters the
shared models a window at a time, each after its examples have been made.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, count

import numpy as np

from freshrec.core.events import Event
from freshrec.core.intake import cut
from freshrec.core.settings import Settings
from freshrec.engine.activity import ActivityCounter
from freshrec.engine.examples import ExampleMaker, change_of
from freshrec.engine.failures import Failures, isolate
from freshrec.engine.feedback import FeedbackRun
from freshrec.engine.impressions import Impression, Impressions, Match
from freshrec.engine.journal import Journal
from freshrec.engine.labels import Labeller
from freshrec.engine.sampling import sample_rows
from freshrec.engine.user_cache import Users
from freshrec.engine.windows import Step, Window, windows
from freshrec.online_models.users.baskets import BasketRules
from freshrec.online_models.users.impressions import mark_of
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
        self._impressions = Impressions(settings, models, users, journal, self.activity)
        self.labeller = Labeller(scorer, self._impressions, journal, self.activity)
        self._examples = ExampleMaker(scorer, users, self.labeller.join, self.labeller.list_trainer, pause)
        self.now = -math.inf  # the latest time seen
        self.horizon = math.inf  # no right time lies beyond this
        self.window = 1  # the most impressions and rows in one; see `windows`

    def rewind(self, time: float) -> None:
        self.now = min(self.now, time)
        self.labeller.join.rewind(time)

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
        viewers, runs = [event.user or "" for event, _, _ in lists], list[FeedbackRun]()
        sources = self._users, self._scorer.models, self._rules._replace(horizon=self.horizon), self._baskets
        if failed := isolate(lambda *_: runs.append(FeedbackRun(events, times, viewers, *sources)), 0, 1):
            if len(given) > 1:
                return sum(self._take_run([event], [time]) for event, time in zip(given, given_times, strict=True))
            self._failures.add(given[0], failed[0])
            return 0

        run, rejected = runs[0], dict[int, Exception]()
        whole, duplicates = self._match(run, lists, rejected)
        for window in windows(whole, self.window):
            self._take_window(run, window, rejected)
        self._impressions.report_searches()
        if run.events:
            run.store(list(rejected))
            self.activity.count_feedback(run, rejected)
        kinds_taken = Counter([event.type for event in run.events])
        for row, error in rejected.items():
            self._failures.add(run.events[row], error)
            kinds_taken[run.events[row].type] -= 1
        for kind, number in kinds_taken.items():
            self._journal.count("events", kind, by=number)
        return run.duplicates + duplicates

    def _match(
        self, run: FeedbackRun, lists: list[tuple[Event, float, int]], rejected: dict[int, Exception]
    ) -> tuple[Window, int]:
        """Returns the whole run as one window, and how many of its impressions were duplicates."""
        impressions, attempt, counters = self._impressions, self._failures.attempt, self._scorer.models.counters
        steps, early, duplicates, start = list[Step](), list[int](), 0, 0
        nows, first_rows = np.maximum.accumulate(run.rows["time"]).tolist(), run.first_rows() if lists else []

        def match_until(stop: int) -> None:
            for row in impressions.rows_to_match(run, start, stop):
                match = attempt(run.events[row], impressions.match, run, row, max(nows[row], self.now))
                if isinstance(match, Exception):
                    rejected[row] = match
                    continue
                steps.append(match)
                if not match.shown and match.list_key is not None and counters["lists",]:
                    early.append(row)
            self.now = max(nows[stop - 1], self.now) if stop else self.now

        for event, time, preceding in lists:
            match_until(first_rows[preceding])
            start, self.now = first_rows[preceding], max(self.now, time)
            impression = attempt(event, impressions.remember, event, time, self.now, start, self.horizon)
            duplicates += impression is None
            if isinstance(impression, Impression):
                steps.append(impression)
        match_until(len(run.rows))
        _mark(run, [step for step in steps if isinstance(step, Match)])
        shown = [step for step in steps if isinstance(step, Impression)]
        return Window(range(len(run.rows)), steps, shown, self._sample(run), early), duplicates

    def _sample(self, run: FeedbackRun) -> list[int]:
        """The rows that the blend learns from."""
        sampled, first = np.empty(len(run.rows), np.bool_), self._scorer.models.feedback_count
        sample_rows(run.rows, first, self._settings.blend.budget, BLEND_SAMPLE_FLOOR, self._settings.seed, sampled)
        return sampled.nonzero()[0].tolist()

    def _take_window(self, run: FeedbackRun, window: Window, rejected: dict[int, Exception]) -> None:
        """The ranker's examples come before the blend's, so that the blend has not learned their labels."""
        examples, steps = self._examples, window.steps
        self._pause()
        rejected |= _failing(partial(examples.save_early, run), window.early)
        lists = self._surviving(partial(examples.record, run), window.lists)
        if len(lists) < len(window.lists):
            kept = set(map(id, lists))
            steps = [step for step in steps if isinstance(step, Match) or id(step) in kept]
        rejected |= _failing(partial(examples.learn_blend, run), [row for row in window.sampled if row not in rejected])
        self._pause()
        for step in steps:
            outcome: object = self._failures.attempt(step.event, self.labeller.take, run, step)
            if isinstance(outcome, Exception) and isinstance(step, Match):
                rejected[step.row] = outcome
        self._pause()
        lists = self._surviving(lambda some: self._journal.apply(change_of(some)), lists)
        self._journal.count("events", "impression", by=len(lists))
        self._apply_feedback(run, window.rows, rejected)
        self.labeller.finish_window(rejected)

    def _surviving(self, work: Callable[[list[Impression]], None], lists: list[Impression]) -> list[Impression]:
        """Does the work on some impressions, and rejects those on which it raises. Returns the others."""
        failed = isolate(lambda start, stop: work(lists[start:stop]), 0, len(lists)) if lists else {}
        for place, error in failed.items():
            self._failures.add(lists[place].event, error)
        return [each for place, each in enumerate(lists) if place not in failed] if failed else lists

    def _apply_feedback(self, run: FeedbackRun, rows: range, rejected: dict[int, Exception]) -> None:
        pauses = rows[BASKET_ROWS::BASKET_ROWS] if len(rows) > BASKET_ROWS and run.has_baskets else ()
        start = rows.start
        for stop in sorted({*pauses, *(row for row in rejected if row in rows), rows.stop}):
            if start < stop:
                rejected |= isolate(lambda first, last: self._journal.apply(run.change(first, last)), start, stop)
                self._pause()
            start = stop + (stop in rejected)


def _mark(run: FeedbackRun, matches: list[Match]) -> None:
    """Marks the history with the list that drew each row, and finds the first feedback on each shown item."""
    if matches := [match for match in matches if match.list_key is not None]:
        marks = [mark_of(match.list_key or 0) for match in matches]
        for match, is_first in zip(matches, run.mark([match.row for match in matches], marks), strict=True):
            match.is_first = is_first and match.shown is not None
        run.rows["joined"][[match.row for match in matches if match.is_first]] = True


def _failing(work: Callable[[list[int]], None], rows: list[int]) -> dict[int, Exception]:
    """Does the work on some rows, and returns those on which it raised."""
    failed = isolate(lambda start, stop: work(rows[start:stop]), 0, len(rows)) if rows else {}
    return {rows[place]: error for place, error in failed.items()}
