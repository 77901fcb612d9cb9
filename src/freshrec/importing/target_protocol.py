"""What a replay needs of the place that it sends events to."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from freshrec.core.intake import Receipt
from freshrec.core.keys import key_of

Place = Callable[[int], str]
Mark = tuple[str, int]
Subject = tuple[str, str]  # ("user", its id) or ("item", its id)


class Target(Protocol):
    records: Path  # the folder that says what was sent here
    batch_events: int = 20_000

    def send(self, events: list[object], place: Place, mark: Mark | None) -> Receipt:
        """Sends a batch. Its events are durable on return."""

    def visible_items(self) -> list[str]: ...

    def reached(self, name: str) -> int | None:
        """The latest mark of this name that was stored with its events; None if the target stores no marks."""
        return None

    def has_forgotten(self, subjects: Sequence[Subject]) -> bool:
        """Whether all of these, which it was once sent, are unknown to it."""
        return False


def local_records(target: str) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "freshrec" / "replays" / f"{key_of(target):016x}"
