"""What a trainer reads from users' own rows, because the stream does not carry it or has passed."""

import numpy as np

from freshrec.core.keys import key_of
from freshrec.core.ports import Store
from freshrec.core.settings import Settings
from freshrec.engine.users import TABLES, unpack
from freshrec.online_models.changes import FEEDBACK_ROW, PRECEDING, Feedback
from freshrec.online_models.feedback_types import FeedbackTypes
from freshrec.online_models.neural.content import USER_VECTOR, vector_cells
from freshrec.online_models.users import recording
from freshrec.online_models.users.history import ENTRY, NO_ID
from freshrec.online_models.users.recording import INCOMING, Recorded, Rules

MAX_USER_VECTORS = 200_000
MAX_CLICKS_A_USER = 200


def past_feedback(store: Store, settings: Settings, most: int) -> Feedback | None:
    """The histories of as many users as give about `most` clicks, in time order. It lacks item names and context."""
    keys: list[int] = []
    histories: list[np.ndarray] = []
    total = 0
    for page in store.scan("recent"):
        rows = store.read(TABLES, list(page))
        for place, user in enumerate(page):
            keys.append(key_of(user))
            histories.append(np.frombuffer(unpack(rows, place).history, ENTRY)[-MAX_CLICKS_A_USER:])
            total += len(histories[-1])
        if total >= most:
            break
    if not total:
        return None
    lengths, incoming = np.array([len(each) for each in histories]), np.zeros(total, INCOMING)
    incoming["entry"] = np.frombuffer(b"".join([each.tobytes() for each in histories]), ENTRY)
    incoming["entry"]["id"] = NO_ID
    incoming["person"] = np.repeat(np.arange(len(keys)), lengths)
    incoming["user"], incoming["model_time"] = np.array(keys, np.uint64)[incoming["person"]], incoming["entry"]["time"]
    incoming = incoming[np.argsort(incoming["model_time"], kind="stable")]
    limits, window = settings.limits, settings.itemcf.window
    rules = Rules(FeedbackTypes(settings.weights).weight, limits.history, window, float(limits.repeat_after))
    out = Recorded(np.empty(total, FEEDBACK_ROW), np.empty(total * window, PRECEDING), np.empty(total, np.uint64))
    recording.record(recording.spread([b""] * len(keys), lengths), incoming, np.zeros(0, np.uint64), rules, out)
    preceding, cohorts = out.preceding[: out.rows["preceding"].sum()], out.cohorts[: out.rows["cohorts"].sum()]
    return Feedback([], out.rows.tobytes(), preceding.tobytes(), cohorts.tobytes())


def user_vectors(store: Store) -> dict[int, bytes]:
    """The features of users' `embedding` fields, by their keys."""
    found: dict[int, bytes] = {}
    for page in store.scan("notes"):
        users = [user for user, row in page.items() if b"embedding" in row]
        rows = store.read(TABLES, users) if users else []
        for place, user in enumerate(users):
            notes = unpack(rows, place).notes
            if notes and len(cells := vector_cells(notes.fields.get("embedding"), USER_VECTOR)):
                found[key_of(user)] = cells.tobytes()
        if len(found) >= MAX_USER_VECTORS:
            break
    return found
