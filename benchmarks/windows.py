"""What the ranker and the blend lose by making a window's examples from one state: test-then-learn log loss.

python -m benchmarks.windows [LOG and the flags of replay]
"""

from collections import defaultdict
from unittest.mock import patch

import click
import numpy as np
from msgspec.structs import replace

from benchmarks.common import chunks, report, with_events
from freshrec import Recommender
from freshrec.online_models.changes import Outcomes
from freshrec.streams.runtime import writer


def log_losses(settings, events):
    """Of each model's second half of examples. The towers are off, since on the live clock their training varies."""
    chances = defaultdict(list)

    def note(change):
        if isinstance(change, Outcomes):
            chances[change.model].extend(np.where(change.labels, change.predictions, 1 - np.array(change.predictions)))

    with Recommender(settings=replace(settings, embedding=replace(settings.embedding, enabled=False))) as recommender:
        recommender.runtime.scorer.models.listeners.append(note)
        for chunk in chunks(events, 1000):
            recommender.ingest(chunk)
    return {model: -np.log(np.clip(own[len(own) // 2 :], 1e-15, 1)).mean() for model, own in chances.items()}


@click.command()
@with_events(default=60_000, impressions=True)
def main(settings, events):
    for size in (1, writer.LIVE_WINDOW):
        with patch.object(writer, "LIVE_WINDOW", size):
            for model, loss in log_losses(settings, events).items():
                report(f"{model}, windows of {size}: log loss, in thousandths", 1000 * loss)


if __name__ == "__main__":
    main()
