"""Takes a window's impressions and clicks in their order: labels the ranker's examples, and counts them all."""

from collections import Counter, defaultdict

import numpy as np

from freshrec.core.keys import key_of
from freshrec.core.times import MINUTE
from freshrec.engine.activity import ActivityCounter
from freshrec.engine.feedback import FeedbackRun
from freshrec.engine.impressions import LIST_ITEMS, Impression, Impressions, Match
from freshrec.engine.journal import Journal
from freshrec.engine.list_examples import ListTrainer
from freshrec.engine.users import ShownList
from freshrec.online_models.changes import CLICK_ROW, Clicks, LabelledList
from freshrec.online_models.linear.label_join import LabelJoin
from freshrec.online_models.linear.labelled_lists import erased, outcomes_of
from freshrec.ranking.scoring import Scorer


class Labeller:
    def __init__(self, scorer: Scorer, impressions: Impressions, journal: Journal, activity: ActivityCounter) -> None:
        self._scorer, self._models, self._impressions = scorer, scorer.models, impressions
        self._journal, self._activity = journal, activity
        self.join = LabelJoin(self._models.learners["ranker"], scorer.settings.ranker.wait)
        self.list_trainer = ListTrainer(self._models, journal)
        # What the window has brought so far.
        self._clicks: list[tuple[int, tuple[int, int, float]]] = []  # the feedback row or -1, and a `CLICK_ROW`
        self._shown = self._picked = 0
        self._channels_shown: defaultdict[float, list[str]] = defaultdict(list)  # by minute, one for each item
        self._channels_picked: defaultdict[float, list[str]] = defaultdict(list)

    def take(self, run: FeedbackRun, step: Impression | Match) -> None:
        if isinstance(step, Impression):
            self._show(step)
        elif shown := step.shown:
            if step.earns:
                row = self.join.list_of((step.user, shown.key, step.item))
                channel, value = row.channels[row.items.index(step.item)] if row else None, run.plain_rows[step.row][-1]
                self._activity.count_attributed(step.event, value, shown, channel, self._impressions.sampled_share)
            if step.is_first:
                self._click(step, shown)

    def finish_window(self, rejected: dict[int, Exception]) -> None:
        """Call it once the window's feedback has been applied, so that the catalogue has the clicked items."""
        journal = self._journal
        if clicks := [click for row, click in self._clicks if row not in rejected]:
            journal.apply(Clicks(np.array(clicks, CLICK_ROW).tobytes()))
        journal.count("shown", by=self._shown)
        journal.count("picked", by=self._picked)
        self._count_channels(self._channels_shown, "shown", "impressions")
        self._count_channels(self._channels_picked, "picked", "clicks")
        self._clicks, self._shown, self._picked = [], 0, 0

    def report(self, now: float) -> None:
        """Learns from all examples that are due, and reports how well they were predicted."""
        self.join.advance(now)
        self.join.train()
        self.list_trainer.train()
        self._journal.report("ranker", self.join.predictions, self.join.labels)
        self.join.predictions, self.join.labels = [], []
        labelled_lists, self.join.labelled_lists = self.join.labelled_lists, []
        if labelled_lists and (deep := self._scorer.deep):
            # Examples are large, so they enter the stream only if their trainer is another process.
            apply = self._models.apply if deep.trained_here else self._journal.apply
            deleted = self._models.deleted_users
            for labelled in labelled_lists:
                if isinstance(labelled, LabelledList) and labelled.time <= deleted.get(labelled.user, -np.inf):
                    labelled = erased(labelled)
                apply(labelled)
            self._journal.report(deep.name, *outcomes_of(labelled_lists))

    def _show(self, impression: Impression) -> None:
        shown, size, happened = impression.shown, len(impression.items), impression.event.time or 0.0
        shown.weight, shown.buckets = impression.weight, (shown.buckets + impression.buckets)[-LIST_ITEMS:]
        self._shown += size
        self._activity.add(impression.time, "events")
        self._activity.add(happened, "impressions", size, shown.scenario)
        if shown.variant is not None:
            self._impressions.variants.count(shown.variant, impression.user, "shown", size)
        for place in impression.clicked:
            self._clicks.append((-1, (key_of(impression.items[place]), impression.buckets[place], shown.weight)))
            self._count_click(shown, impression.user, happened)
            self._activity.add(happened, "matched_later")
        if row := impression.examples:
            self.join.advance(impression.now)
            self.join.show(row, impression.now)
            self._channels_shown[happened // MINUTE] += row.channels
            for place in impression.clicked:
                self._channels_picked[happened // MINUTE].append(row.channels[place])
                self.list_trainer.click(row, place, True)

    def _click(self, match: Match, shown: ShownList) -> None:
        if match.back <= len(shown.buckets):  # a list of format 1 has none
            self._clicks.append((match.row, (match.item, shown.buckets[-match.back], shown.weight)))
        self._count_click(shown, match.user, shown.time)
        if not match.event.request:
            self._activity.add(shown.time, "clicks_without_request")
        self.join.advance(match.now)
        if labelled := self.join.click((match.user, shown.key, match.item)):
            row, place = labelled
            self._channels_picked[shown.time // MINUTE].append(row.channels[place])
            self.list_trainer.click(row, place, bool(match.event.request))

    def _count_click(self, shown: ShownList, user: int, time: float) -> None:
        self._picked += 1
        self._activity.add(time, "clicks", 1, shown.scenario)
        if shown.variant is not None:
            self._impressions.variants.count(shown.variant, user, "picked", 1)

    def _count_channels(self, by_minute: dict[float, list[str]], counter: str, activity: str) -> None:
        """Counts them, and empties `by_minute`."""
        share = self._impressions.sampled_share
        for minute, channels in by_minute.items():
            for channel, count in Counter(channels).items():
                self._journal.count("channel", channel, counter, by=count)
                self._activity.add_channel(minute * MINUTE, activity, channel, count, share)
        by_minute.clear()
