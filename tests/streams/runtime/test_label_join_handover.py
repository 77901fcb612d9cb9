"""An impression waits for its clicks in the store, so that the ranker learns the same after a change of worker."""

import numpy as np
import pytest

from freshrec.core.keys import shards_of
from freshrec.streams.stores.replica import Replica
from tests.support import click, impression, ingested, item
from tools.cluster import T0


@pytest.mark.parametrize("change", ["restart", "rebalance"])
def test_a_click_after_a_change_of_worker_still_labels_its_impression(running, change):
    items = [item(name, T0) for name in "abc"]
    shown = [impression("u", list("abc"), T0 + 1 + n, request=f"r{n}") for n in range(3)]
    clicks = [click("u", "b", T0 + 5, request="r0"), click("u", "a", T0 + 6, request="r2")]
    clicks.append(click("u", "c", T0 + 86_400))  # it ends every wait
    workers = [running.start() for _ in range(1 if change == "restart" else 2)]
    running.wait_for_shares(*workers)
    for events in (items, shown):
        running.send(events)
        running.drain()
    [shard] = shards_of(["u"], running.settings.kafka.partitions)
    next(worker for worker in workers if shard in running.shards_of(worker)).kill()
    if change == "restart":
        running.start()
    running.send(clicks)
    running.drain()
    with ingested(items + shown + clicks) as undisturbed:
        expected = undisturbed.runtime.scorer.models.learners["ranker"].dump()["steps"]
    learned = Replica(running.settings, running.store).models.learners["ranker"].dump()["steps"]
    assert len(learned) == len(expected) > 0
    for column in expected.dtype.names:
        np.testing.assert_allclose(learned[column], expected[column], rtol=1e-4, atol=1e-6)
