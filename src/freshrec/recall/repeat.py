"""Buy again: the user's own items, by how often and how lately they took each."""

from freshrec.core.settings import Settings
from freshrec.core.times import DAY
from freshrec.online_models.kernels import kernel
from freshrec.online_models.profile import Trail
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.tally import Tally, TallyArrays, touch
from freshrec.recall.visit import Visit

HALF_LIFE = 90 * DAY


class Repeat(Channel):
    """Its items are all seen, so it offers only those that a query's `seen` lets back in."""

    name = "repeat"
    by_default = False
    is_padded = False

    @classmethod
    def signals(cls, settings: Settings) -> list[Signal]:
        return [Signal("taken before", share=0.3)]

    def gather(self, visit: Visit, tally: Tally) -> None:
        if len(visit.taken.slots):
            _gather(visit.taken, tally.arrays, self.column)


@kernel
def _gather(trail: Trail, tally: TallyArrays, column: int) -> None:
    total, newest = 0.0, trail.ages[-1]
    for place in range(len(trail.slots)):
        total += trail.weights[place] / (1 + abs(trail.ages[place] - newest) / HALF_LIFE)
    for place in range(len(trail.slots)):
        weight = trail.weights[place]
        if weight > 0:
            share = weight / (1 + abs(trail.ages[place] - newest) / HALF_LIFE) / total
            tally.signals[touch(tally, trail.slots[place]), column] += share
