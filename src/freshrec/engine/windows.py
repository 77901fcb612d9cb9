"""Cuts a run of traffic into windows, whose examples are all made from the models as they stood before the window.

On the live clock a window holds many events, so that their examples are made in a few kernel calls. Where a window
ends then depends on where a batch does, so a replay gives each example a window of its own.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from freshrec.engine.impressions import Impression, Match

LIVE_WINDOW = 512  # impressions and feedback rows

Step = Impression | Match


class Window(NamedTuple):
    rows: range  # of feedback
    steps: list[Step]  # in the order of their events
    lists: list[Impression]
    sampled: list[int]  # the rows that the blend learns from
    early: list[int]  # the rows that name a list which is yet to come


def windows(whole: Window, size: int) -> Iterator[Window]:
    """Each window but the first begins at an impression or at a row that an example is made of."""
    list_rows = [each.row for each in whole.lists]
    list_places = [row + number for number, row in enumerate(list_rows)]  # among the lists and the rows together
    match_rows = [step.row for step in whole.steps if type(step) is Match]
    cuts, free_from = [0], 0
    for place in sorted(
        [*list_places, *(row + bisect_left(list_rows, row + 1) for row in whole.sampled + whole.early)]
    ):
        if place >= free_from:
            cuts, free_from = cuts + [place] * (place > 0), place + size
    for start, stop in pairwise([*cuts, len(whole.rows) + len(list_rows)]):
        first, last = bisect_left(list_places, start), bisect_left(list_places, stop)
        rows = range(start - first, stop - last)
        steps = whole.steps[first + bisect_left(match_rows, rows.start) : last + bisect_left(match_rows, rows.stop)]
        yield Window(rows, steps, whole.lists[first:last], _within(whole.sampled, rows), _within(whole.early, rows))


def _within(rising: list[int], rows: range) -> list[int]:
    return rising[bisect_left(rising, rows.start) : bisect_left(rising, rows.stop)]
