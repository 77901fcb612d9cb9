"""The replay buffer of labelled lists from which a deep ranker is trained."""

from collections import OrderedDict

from freshrec.online_models import changes
from freshrec.online_models.changes import LabelledList, LateClick
from freshrec.online_models.linear.labelled_lists import erased, size_of, with_clicks


class ReplayBuffer:
    """The latest labelled lists, up to `capacity` examples."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._size = capacity, 0
        self._lists: OrderedDict[int, LabelledList] = OrderedDict()
        self.recorded = 0  # all examples that ever came

    def record(self, change: changes.AnyChange) -> None:
        match change:
            case LabelledList(key) if key not in self._lists:
                self._lists[key] = change
                self._size += size_of(change)
                self.recorded += size_of(change)
                while self._size > self._capacity:
                    self._size -= size_of(self._lists.popitem(last=False)[1])
            case LateClick(key, place) if key in self._lists:
                self._lists[key] = with_clicks(self._lists[key], place)
            case changes.UserDeletion(user):
                for labelled in [each for each in self._lists.values() if each.user == user]:
                    self._lists[labelled.key] = erased(labelled)

    def copy(self) -> list[LabelledList]:
        """The lists, oldest first. It needs the same lock as `record`."""
        return [labelled for labelled in self._lists.values() if labelled.features]
