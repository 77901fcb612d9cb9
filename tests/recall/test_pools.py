"""A remembered pool is always the one that the indexes would give now."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from freshrec.core.filters import parse_filter
from freshrec.core.settings import Settings
from freshrec.core.settings.models import Limits
from freshrec.online_models.changes import ItemDeletion, ItemUpdate, Shown
from freshrec.online_models.shared import SharedModels
from freshrec.recall import pools
from freshrec.recall.eligibility import Eligibility, ExclusionMask
from freshrec.recall.pools import RecentPools
from tests.support import T0

FILTERS = [{"colour": "red"}, {"colour": {"not": "red"}}, {"published": {"gte": "-1h"}}]
NAMES = st.sampled_from("abcdefghijkl")
FIELDS = st.fixed_dictionaries({"colour": st.sampled_from(["red", "Red", "blue"]), "published": st.just(T0)})
CHANGES = st.one_of(
    st.builds(ItemUpdate, NAMES, FIELDS, st.just(T0)),
    st.builds(ItemDeletion, NAMES, st.just(T0)),
    st.builds(Shown, st.just(1), st.lists(NAMES, min_size=1), st.just(T0), st.just([])),
)


@pytest.fixture(scope="module", autouse=True)
def small_pools_are_kept():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pools, "KEPT_SIZES", range(100))
        yield


def pool_of(models, wanted, now=T0, recent=None):
    return Eligibility(models, False, ExclusionMask(), now, parse_filter(wanted), recent).pool()


@given(st.lists(CHANGES))
@example([Shown(1, list(names), T0, []) for names in ("abcdefgh", "i")] + [ItemUpdate("i", {"colour": "red"}, T0)])
def test_a_remembered_pool_follows_every_change(changes):
    recent = RecentPools(models := SharedModels(Settings(limits=Limits(items=8))))
    for change in changes:
        models.apply(change)
        for wanted in FILTERS:
            for now in (T0, T0 + 7200):
                assert (
                    pool_of(models, wanted, now, recent).slots.tolist() == pool_of(models, wanted, now).slots.tolist()
                )


def test_the_pools_that_were_used_last_are_remembered():
    recent = RecentPools(models := SharedModels(Settings()))
    used, unused = (pool_of(models, wanted, recent=recent) for wanted in FILTERS[:2])
    for price in range(pools.KEPT_POOLS):
        pool_of(models, {"price": price}, recent=recent)
        assert pool_of(models, FILTERS[0], recent=recent) is used
    assert pool_of(models, FILTERS[1], recent=recent) is not unused
