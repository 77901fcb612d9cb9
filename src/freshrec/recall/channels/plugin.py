"""The adapter that makes a channel of a user's plug-in (see `core.plugins`).

    signal(item) = score(item) / sum of the plug-in's best `FIRST_DEPTH` scores

So the scale of the scores does not matter, and the blend learns the signal's share as it does any other's.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from freshrec.core import plugins
from freshrec.core.settings import Settings
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.candidates import Candidates
from freshrec.recall.channel import Channel, Signal
from freshrec.recall.plugin_calls import checked_score, guarded, public_request
from freshrec.recall.request import RequestContext

FIRST_DEPTH, MAX_DEPTH = 200, 12_800  # items asked of the plug-in


class Proposal(NamedTuple):
    """A plug-in's answer to one call."""

    depth: int  # the number of items that were asked for
    has_more: bool  # whether a deeper call may return more
    signals: dict[int, float]  # by slot, best first, without unknown items


class PluginChannel(Channel):
    def __init__(self, plugin: plugins.Channel, models: SharedModels, settings: Settings, column: int, bit: int):
        super().__init__(models, settings, column, bit)
        self._plugin, self.name = plugin, plugin.name
        self.own_signals = [Signal(f"plug-in {self.name}", share=0.1, likeness=1e-4)]

    def gather(self, request: RequestContext) -> None:
        request.channel_state[self.name] = self._ask(request, FIRST_DEPTH) or Proposal(0, False, {})

    def offer(self, request: RequestContext, k: int) -> None:
        """Offers the k best eligible items, and asks the plug-in for more while too few are eligible."""
        proposal: Proposal = request.channel_state[self.name]
        while True:
            slots = np.fromiter(proposal.signals, np.int32)
            slots = slots[request.eligibility.allows(slots)]
            if len(slots) >= k or not proposal.has_more:
                break
            deeper = self._ask(request, 8 * proposal.depth)
            proposal = request.channel_state[self.name] = deeper or proposal._replace(has_more=False)
        request.candidate_set.offer(slots[:k], request.eligibility.arrays, self.bit)

    def score(self, request: RequestContext, candidates: Candidates) -> None:
        signals = request.channel_state[self.name].signals
        candidates.signals[:, self.column] = [signals.get(slot, 0.0) for slot in candidates.slots.tolist()]

    def _ask(self, request: RequestContext, depth: int) -> Proposal | None:
        """Returns None if the plug-in fails."""
        with guarded(self.name):
            scores = _checked(self._plugin.recall(public_request(self.models, request), depth))
            items = sorted(scores, key=lambda item: -scores[item])[:depth]
            values = np.array([scores[item] for item in items])
            values = values / values[0] if values.any() else np.ones(len(values))
            values /= values[:FIRST_DEPTH].sum()
            signals = dict(zip(self.models.catalogue.find(items).tolist(), values.tolist(), strict=True))
            signals.pop(NOBODY, None)
            return Proposal(depth, len(items) == depth < MAX_DEPTH, signals)
        return None


def _checked(answer: object) -> dict[str, float]:
    if not isinstance(answer, Mapping):
        raise TypeError(f"recall must return a mapping of item ids to scores, but returned {type(answer).__name__}")
    for item, score in answer.items():
        if not isinstance(item, str):
            raise TypeError(f"an item id must be a string, but one is {item!r}")
        if checked_score(item, score) < 0:
            raise ValueError(f"the score of {item!r} must be zero or more, but is {score!r}")
    return {item: float(score) for item, score in answer.items()}
