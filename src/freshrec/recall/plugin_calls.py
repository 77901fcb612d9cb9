"""What the adapters of plug-in channels and rules share: the public `Request`, and the handling of failures."""

import logging
import math
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from numbers import Real

from freshrec.core.events import Fields
from freshrec.core.plugins import Request
from freshrec.online_models.shared import SharedModels
from freshrec.recall.request import RequestContext

logger = logging.getLogger(__name__)
_failures: Counter[str] = Counter()
_failures_lock = threading.Lock()


def public_request(models: SharedModels, request: RequestContext) -> Request:
    """Returns what a plug-in is told. It holds copies, so a plug-in cannot change the user's state."""
    return Request(
        kind=request.kind,
        user=request.user,
        history=tuple(models.catalogue.names[slot] for slot in request.liked["slot"].tolist()),
        user_fields=_copied(request.user_state.fields),
        context=_copied(request.context),
        now=request.now,
        fields_of=lambda item: models.fields.of(models.catalogue.find([item])[0]),
    )


def checked_score(item: str, score: object) -> float:
    if not isinstance(score, Real) or not math.isfinite(score):
        raise ValueError(f"the score of {item!r} must be a finite number, but is {score!r}")
    return float(score)


@contextmanager
def guarded(name: str) -> Iterator[None]:
    """Suppresses and counts a plug-in's exception. Its first, tenth, hundredth failure and so on are logged."""
    try:
        yield
    except Exception:
        with _failures_lock:
            count = _failures[name] = _failures[name] + 1
        if str(count).rstrip("0") == "1":
            logger.exception("a plug-in failed, and was skipped", extra={"plugin": name, "failures": count})


def plugin_failures() -> dict[str, int]:
    """Returns the number of failed calls of each plug-in in this process."""
    with _failures_lock:
        return dict(_failures)


def _copied(fields: Fields) -> Fields:
    return {name: copy(value) for name, value in fields.items()}
