"""Counts traffic by the minute in which it happened, for `online_models.activity`."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from freshrec.core.clock import SKEW
from freshrec.core.events import Event
from freshrec.core.times import DAY, MINUTE
from freshrec.engine.feedback import FeedbackRun
from freshrec.engine.journal import Journal
from freshrec.engine.users import ShownList
from freshrec.online_models.activity import LONGEST, PendingCounts
from freshrec.online_models.catalogue.item_row import DESCRIBED
from freshrec.online_models.shared import SharedModels

LATE = 10 * MINUTE  # an event that is older than this on arrival may come from a wrong clock
IMPORTED = DAY  # and one that is older than this is taken for imported history


def clock_counts(events: list[Event], arrivals: float | np.ndarray) -> dict[str, int]:
    """Compares the times of users' events with their arrival. Call it before the events are stamped."""
    times = np.array([(event.time if event.user else None) for event in events], np.float64)
    ages = arrivals - times
    tests = {"ahead": ages < -SKEW, "behind": (ages > LATE) & (ages <= IMPORTED), "imported": ages > IMPORTED}
    return {"arrived": len(events)} | {name: int(np.count_nonzero(test)) for name, test in tests.items()}


def earnings(event: Event, value: float) -> dict[str, float]:
    """What one item of a feedback event adds to the conversions and the value. A feedback key cannot refund."""
    earned = {"conversions": 1.0} if event.type == "purchase" and not value < 0 else {}
    return earned | {"value": value} if value > 0 or (value < 0 and event.public_arrival is None) else earned


class ActivityCounter:
    """Counts nothing that is too old to be shown, and so nothing in a replay that follows the events' clock."""

    def __init__(self, models: SharedModels, journal: Journal) -> None:
        self._models, self._journal, self._pending = models, journal, PendingCounts()
        self._since = math.inf

    def start(self, horizon: float) -> None:
        self._since = horizon - LONGEST

    def finish(self) -> None:
        if change := self._pending.take():
            self._journal.apply(change)

    def count_intake(self, time: float, counts: Mapping[str, int]) -> None:
        """Counts what a worker finds outside a step."""
        for name, count in counts.items():
            if count:
                self._pending.add(time, name, count)
        self.finish()

    def add(self, time: float, name: str, by: float = 1, scenario: str | None = None) -> None:
        """Adds to the total, and to the scenario's count if there is one."""
        if by and time >= self._since:
            self._pending.add(time, name, by)
            if scenario:
                self._pending.add(time, name, by, scenario)

    def add_channel(self, time: float, name: str, channel: str, by: float, sampled_share: float) -> None:
        """Channels are known for a sample of impressions, so their counts are scaled up."""
        if time >= self._since:
            self._pending.add(time, name, by / sampled_share, channel=channel)

    def scenario_of(self, impression: Event, time: float) -> str | None:
        """The name under which an impression counts. Only so many names that are not defined get their own."""
        if (name := impression.scenario or impression.variant) is None or time < self._since:
            return None
        defined = self._models.definitions.settings
        is_defined = name in defined.scenarios or name in defined.experiments
        return name if is_defined else self._journal.label("scenario", name)

    def count_attributed(
        self, event: Event, value: float, shown: ShownList, channel: str | None, sampled_share: float
    ) -> None:
        """Credits a conversion and its value to the scenario and the channel that showed the item."""
        if (time := event.time or 0.0) >= self._since and time - shown.time <= self._models.conversions.window:
            for name, amount in earnings(event, value).items():
                if shown.scenario:
                    self._pending.add(time, name, amount, shown.scenario)
                if channel:
                    self.add_channel(time, name, channel, amount, sampled_share)

    def count_feedback(self, run: FeedbackRun, rejected: Collection[int]) -> None:
        """Call it once the run has been applied, so that the catalogue knows its items."""
        times, catalogue = run.rows["time"], self._models.catalogue
        if not len(times) or times.max() < self._since:
            return
        minutes = (times // MINUTE * MINUTE).tolist()
        for row in rejected:
            minutes[row] = -math.inf
        described = (catalogue.items["flags"][catalogue.slots.find(run.rows["item"].copy())] & DESCRIBED).tolist()
        named = [event.request is not None for event in run.events]
        for (minute, is_described, is_named), count in Counter(zip(minutes, described, named, strict=True)).items():
            self.add(minute, "events", count)
            self.add(minute, "feedback", count)
            self.add(minute, "undescribed", 0 if is_described else count)
            self.add(minute, "with_request", count * is_named)
        values = run.attribution.values
        may_earn = (run.rows["kind"] == self._models.kinds.code.get("purchase")) | ~np.isnan(values)
        for row in may_earn.nonzero()[0].tolist():
            for name, amount in earnings(run.events[row], values.item(row)).items():
                self.add(minutes[row], name, amount)
