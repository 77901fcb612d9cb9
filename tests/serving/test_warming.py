"""A server compiles its kernels before it answers, since a compilation holds the models' lock for seconds."""

import subprocess
import sys

import pytest

SITE = """
from numba.core.dispatcher import Dispatcher

from freshrec import Recommender
from freshrec.core.config import make_settings
from freshrec.serving.warming import warm_up
from freshrec.simulator import Simulator, World

warm_up(make_settings({}))
site, add_overload = Simulator(World(users=50, items=200)), Dispatcher.add_overload
Dispatcher.add_overload = lambda kernel, code: print(kernel.__module__, kernel.__name__) or add_overload(kernel, code)
with Recommender(settings={"embedding": {"warm_up": 100_000}}) as recommender:
    for batch in [*site.catalogue(), *site.stream(1500, impressions=True)]:
        recommender.ingest(batch)
    assert recommender.runtime.scorer.ranker_is_ready
    for options in ({}, {"filter": {"category": "garden"}}, {"explain": True}):
        recommender.recommend("u1", **options)
        recommender.search("seed", user="u1", **options)
        recommender.rank("u1", ["a1", "a2"], **options)
        recommender.similar("a1", **options)
        recommender.together("a1", **options)
"""


@pytest.mark.slow
def test_no_event_or_query_needs_a_kernel_that_the_warm_up_left_out():
    kernels = subprocess.check_output([sys.executable, "-c", SITE], text=True).splitlines()
    assert [kernel for kernel in kernels if not kernel.startswith("freshrec.training")] == []
