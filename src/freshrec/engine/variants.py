"""The counts behind A/B reports: each variant's users, what it showed them, and the feedback that followed.

A count's key is ("variant", label, what, group of users). A label is an experiment and a variant with `_SEPARATOR`
between them. The experiment is empty where it is not known. In format 1 a label is the variant alone.

Each user's total value is counted in a bin for its power of two, so that a report can cap the largest totals.
"""

import math
from collections.abc import Mapping

from freshrec.core.assignment import Experiments, experiments_with, request_suffix, variant_of
from freshrec.core.events import Event
from freshrec.core.keys import key_of
from freshrec.core.settings import Settings
from freshrec.engine.activity import earnings
from freshrec.engine.journal import OTHER, Journal
from freshrec.engine.users import Earned, Notes, ShownList
from freshrec.online_models.structures.field_times import NEVER

USER_GROUPS = 50  # variants are counted by group of users, which gives intervals that respect users
KEPT_LABELS = 16  # of a user's latest variants, besides those of the config
USERS = "(users)"
CONVERTED = "(converted)"
VALUE_USERS, VALUE_SUM = "(value users)", "(value sum)"  # each is followed by a bin's exponent
VALUE_UNITS = 1 << 32  # counts are whole numbers, so a bin's sum is in this fraction of its upper edge
_SEPARATOR = "\0"


def parse_label(label: str, experiments: Experiments) -> tuple[str | None, str]:
    """The experiment and the variant. A variant alone belongs to the config's experiment, if just one has it."""
    experiment, separator, variant = label.partition(_SEPARATOR)
    if separator:
        return experiment or None, variant
    owners = experiments_with(label, experiments)
    return owners[0] if len(owners) == 1 else None, label


def users_key(weights: Mapping[str, float]) -> str:
    """Users are counted apart for each split, so that a change of weights is not taken for a mismatch."""
    total = sum(weights.values())
    shares = [(name, round(weight / total, 9)) for name, weight in sorted(weights.items())]
    return f"{USERS}{key_of(repr(shares)) >> 32:08x}"


class Variants:
    """Counts users, impressions and feedback for each variant of each experiment."""

    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._experiments, self._journal = settings.experiments, journal
        self._configured = {
            name + _SEPARATOR + variant for name, weights in self._experiments.items() for variant in weights
        }

    def enrol(self, impression: Event, user: int, notes: Notes) -> str | None:
        """The label under which an impression is counted. It becomes the last of `notes.variants`."""
        if impression.variant is None:
            return None
        label = (self._experiment_of(impression, impression.variant) or "") + _SEPARATOR + impression.variant
        if label not in self._configured and self._journal.label("experiment", label) == OTHER:
            label = _SEPARATOR + OTHER
        if label not in notes.variants:
            self._count_user(label, user, notes, impression.time or 0.0)
        labels = [*(each for each in notes.variants if each != label), label]
        dropped = [each for each in labels if each not in self._configured][:-KEPT_LABELS]
        notes.variants = [each for each in labels if each not in dropped]
        if dropped:
            notes.earned = [each for each in notes.earned if each.label not in dropped]
        return label

    def count_feedback(self, event: Event, value: float, user: int, notes: Notes, shown: ShownList | None) -> bool:
        """Counts one item's purchase and value, which is NaN for none. Returns whether `notes` may have changed."""
        if not (added := earnings(event, value)):
            return False
        is_purchase, has_value = "conversions" in added, "value" in added
        if is_purchase:
            self._count_purchase(user, notes, shown)
        for earned in self._earned(user, notes):
            if (event.time or 0.0) < earned.since:
                continue
            if is_purchase and not earned.has_purchased:
                earned.has_purchased = True
                self.count(earned.label, earned.group, CONVERTED, 1)
            if has_value:
                self._count_value(earned, -1)
                earned.value += value
                self._count_value(earned, 1)
        return bool(notes.earned)

    def _earned(self, user: int, notes: Notes) -> list[Earned]:
        """The user's totals in each experiment. After a merge there may be two, and the later one is theirs."""
        totals = {self._test_of(each.label): each for each in notes.earned}
        for label in notes.variants:  # format 1 kept no totals
            if self._test_of(label) not in totals:
                totals[self._test_of(label)] = Earned(label, user % USER_GROUPS, NEVER)
        notes.earned = list(totals.values())
        return notes.earned

    def _test_of(self, label: str) -> str:
        """A user counts once in an experiment, and once in each variant that has none."""
        return parse_label(label, self._experiments)[0] or label

    def _count_value(self, earned: Earned, sign: int) -> None:
        if earned.value > 1e-6:
            fraction, exponent = math.frexp(earned.value)
            self.count(earned.label, earned.group, f"{VALUE_USERS}{exponent}", sign)
            self.count(earned.label, earned.group, f"{VALUE_SUM}{exponent}", sign * round(fraction * VALUE_UNITS))

    def _count_purchase(self, user: int, notes: Notes, shown: ShownList | None) -> None:
        """A purchase counts in each of the user's experiments: for the variant that showed it, or else the latest."""
        # In format 1 only the lists tell a user's variants.
        labels = [*(each.variant for each in notes.lists), *notes.variants, shown.variant if shown else None]
        latest = {parse_label(label, self._experiments)[0]: label for label in labels if label}
        for label in latest.values():
            self.count(label, user, "purchase", 1)

    def count(self, label: str | None, user: int, what: str, count: int) -> None:
        if label is None:
            return
        if _SEPARATOR not in label:  # a list of format 1 holds whatever name its impression gave
            label = self._journal.label("variant", label)
        self._journal.count("variant", label, what, str(user % USER_GROUPS), by=count)

    def _experiment_of(self, impression: Event, variant: str) -> str | None:
        """`scenario` may also be the name of a place on the site, or repeat the variant."""
        if impression.scenario in self._experiments:
            return impression.scenario
        owners = experiments_with(variant, self._experiments)
        for name in owners:
            if impression.request and impression.request.endswith(request_suffix(name)):
                return name
        if impression.scenario not in (None, variant):
            return impression.scenario
        if len(owners) > 1:
            owners = [name for name in owners if variant_of(name, self._experiments[name], impression.user) == variant]
        return owners[0] if len(owners) == 1 else None

    def _count_user(self, label: str, user: int, notes: Notes, time: float) -> None:
        """Once in an experiment. To count again those whom a merge moves to another variant would skew the split."""
        experiment, _ = parse_label(label, self._experiments)
        if experiment is None or all(parse_label(each, self._experiments)[0] != experiment for each in notes.variants):
            weights = self._experiments.get(experiment or "")
            self.count(label, user, users_key(weights) if weights else USERS, 1)
            notes.earned = [*notes.earned, Earned(label, user % USER_GROUPS, time)]
