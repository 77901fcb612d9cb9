import pytest

from tests.support import click, impression, ingested
from tools.cluster import Cluster


@pytest.fixture(scope="session")
def compiled():
    """Fills Numba's cache, so that child processes do not each compile the kernels."""
    events = [click(f"u{n % 90}", f"i{n % 61}") for n in range(1500)]
    ingested([*events, impression("u1", ["i1", "i2"])]).recommend("u1")


@pytest.fixture
def cluster(cluster):
    cluster.kafka.partitions, cluster.kafka.session_timeout_ms = 4, 3000
    return cluster


@pytest.fixture
def running(cluster, compiled, tmp_path):
    with Cluster(cluster, tmp_path) as started:
        yield started
