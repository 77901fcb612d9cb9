"""Takes item events into the catalogue one by one, and indexes the fields of many items together."""

from dataclasses import dataclass, field

from freshrec.core.events import Fields
from freshrec.online_models.catalogue.fields import ItemFields
from freshrec.online_models.catalogue.item_row import DATED, DESCRIBED
from freshrec.online_models.catalogue.item_updates import ItemUpdates
from freshrec.online_models.catalogue.items import Catalogue
from freshrec.online_models.catalogue.new_items import Arrival, NewItems
from freshrec.online_models.catalogue.word_index import WordIndex
from freshrec.online_models.changes import ItemChange, ItemDeletion, ItemUpdate
from freshrec.online_models.structures.field_times import NEVER
from freshrec.online_models.structures.slots import NOBODY


@dataclass
class ItemWriter:
    """The result does not depend on which changes come together."""

    catalogue: Catalogue
    fields: ItemFields
    words: WordIndex
    updates: ItemUpdates
    new_items: NewItems
    _unindexed: dict[int, Fields] = field(default_factory=dict)  # the new fields, by slot
    _unrated: list[Arrival] = field(default_factory=list)  # new items whose promise waits for the indexes

    def apply(self, changes: list[ItemChange], has_feedback: bool) -> int:
        """Stops before an item that comes again or finds no room. Returns how many changes it took."""
        taken: set[str] = set()
        for change in changes:
            if change.item in taken:
                break
            if (slot := self.catalogue.admit_one(change.item, change.time, change.moment.horizon > NEVER)) == NOBODY:
                break
            taken.add(change.item)
            if self._unrated and slot < self._unrated[-1].items:  # it may be a peer, as it was before this change
                self._index()
            if isinstance(change, ItemDeletion):
                self._delete(slot, change)
            else:
                self._describe(slot, change, has_feedback)
        self._index()
        return len(taken)

    def _delete(self, slot: int, change: ItemDeletion) -> None:
        item = self.catalogue.row(slot)
        self._unindexed[slot] = self.updates.delete(change.item, item, self.fields.of(slot), change.moment)
        self.catalogue.put_row(slot, item)

    def _describe(self, slot: int, change: ItemUpdate, has_feedback: bool) -> None:
        item = self.catalogue.row(slot)
        was_described, published = item.flags & DESCRIBED, item.published
        fields = self.updates.update(change.item, item, self.fields.of(slot), change.fields, change.moment)
        if fields is None:
            return
        self._unindexed[slot] = fields
        self.catalogue.put_row(slot, item)
        # Undated items that come before any feedback are the catalogue that the site starts from.
        if (not was_described or item.published != published) and (has_feedback or item.flags & DATED):
            arrival = self.new_items.add(slot, item, change.time, self.catalogue)
            if arrival and has_feedback:
                self._unrated.append(arrival)

    def _index(self) -> None:
        if self._unindexed:
            self.words.update(self._unindexed)
            self.fields.put(self._unindexed)
        for arrival in self._unrated:
            self.new_items.rate(arrival, self.catalogue, self.fields)
        self._unindexed, self._unrated = {}, []
