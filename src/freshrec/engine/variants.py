"""The counts behind A/B reports: what each variant showed, and the feedback that followed."""

from freshrec.core.events import Event
from freshrec.core.settings import Settings
from freshrec.engine.journal import Journal
from freshrec.engine.users import Notes, ShownList

USER_GROUPS = 50  # variants are tallied by group of users, which gives intervals that respect users


class Variants:
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._settings, self._journal = settings, journal

    def enrol(self, impression: Event, user: int, notes: Notes) -> str | None:
        """The label under which an impression is counted. It may change `notes.variants`."""
        return impression.variant

    def count_feedback(self, kind: str, user: int, notes: Notes, shown: ShownList | None) -> None:
        """Feedback that no list drew, such as a later purchase, belongs to the variant that the user saw last."""
        label = shown.variant if shown else next((each.variant for each in notes.lists[::-1] if each.variant), None)
        self.count(label, user, kind, 1)

    def count(self, label: str | None, user: int, what: str, count: int) -> None:
        if label is not None:
            label = self._journal.label("variant", label)
            self._journal.count("variant", label, what, str(user % USER_GROUPS), by=count)
