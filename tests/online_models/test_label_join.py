"""What the label join writes to the store."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from freshrec.core.settings.models import FTRLSettings
from freshrec.online_models.linear.ftrl import FTRL, Examples
from freshrec.online_models.linear.label_join import LabelJoin, ListExamples, decode_row, user_of
from freshrec.online_models.structures.field_times import BY_ARRIVAL

USERS, KEYS, ITEMS = range(1, 3), range(2), [7, 8]
ACTIONS = st.sampled_from(["show", "show", "click", "click", "wait", "rewind", "remove", "commit", "commit", "restart"])
STEPS = st.lists(st.tuples(ACTIONS, *map(st.sampled_from, (USERS, KEYS, ITEMS))), max_size=40)


def new_join():
    return LabelJoin(FTRL(FTRLSettings(bits=8)), wait=10)


def examples(user, key):
    features, ends, offsets = Examples.of([dict.fromkeys(range(item, item + 50), 1.0) for item in ITEMS])
    packed = features.tobytes(), np.diff(ends).tobytes(), offsets.tobytes()
    return ListExamples(user, key, ITEMS, 0, *packed, [False, False], ["trending"] * 2)


def lists_of(join):
    return [join.list_of((user, key, ITEMS[0])) for user in USERS for key in KEYS]


@given(STEPS)
def test_the_stored_rows_give_the_same_join_and_none_outlives_its_list(steps):
    join, stored, now = new_join(), {}, 0
    for action, user, key, item in [*steps, ("commit", 0, 0, 0)]:
        if action == "show":
            join.show(examples(user, key), now)
        elif action == "click":
            join.click((user, key, item))
        elif action == "wait":
            join.advance(now := now + item)
        elif action == "rewind":
            join.rewind(now := now - item)
        elif action == "remove":
            join.remove(user, BY_ARRIVAL)
        else:
            stored = {name: row for name, row in (stored | join.take_rows()).items() if row}
            (loaded := new_join()).load(list(map(decode_row, stored.values())))
            assert lists_of(loaded) == lists_of(join)
            assert set(map(user_of, stored)) == {row.user for row in lists_of(join) if row}
            join = loaded if action == "restart" else join


def test_a_label_does_not_rewrite_the_features():
    (join := new_join()).show(examples(1, 0), 0)
    [whole] = join.take_rows().values()
    join.click((1, 0, 7))
    join.advance(10)
    [update] = join.take_rows().values()
    assert len(update) < 100 < 800 < len(whole)
