"""Applies `item` and `delete_item` events in the order of their times, whatever the order of their arrival."""

import msgspec
import numpy as np

from freshrec.core.events import Event, Fields
from freshrec.online_models.catalogue.item_row import DELETED, DESCRIBED, ItemRow
from freshrec.online_models.catalogue.items import Catalogue
from freshrec.online_models.model import Model
from freshrec.online_models.structures.field_times import NEVER, Moment, Times, newer_part, split, updated
from freshrec.online_models.structures.slots import State

_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Times).decode


class ItemUpdates(Model):
    """Keeps the time of each field that does not date from its item's latest event, which the catalogue holds."""

    stored_name = "field_times"

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._times: dict[str, bytes] = {}  # by item

    def update(self, name: str, item: ItemRow, fields: Fields, update: Fields, moment: Moment) -> Fields | None:
        """Changes the row. Returns the item's new fields, or None if the event is older than the item's deletion."""
        if not moment.overrides(item.cleared):
            return None
        times = self._times_of(name, item, fields)
        update = newer_part(times, update, moment)
        fields, times = updated(fields, times, update, moment.time)
        item.describe(update)
        item.cleared = min(item.cleared, moment.time)
        if moment.overrides(item.updated):
            item.updated = moment.time
        self._keep_times(name, item, fields, times)
        return fields

    def delete(self, name: str, item: ItemRow, fields: Fields, moment: Moment) -> Fields:
        """Returns the fields that were set after the deletion. An item that was described after it stays."""
        if not moment.overrides(item.cleared):
            return fields
        item.cleared = moment.time
        if moment.overrides(item.updated):
            item.delete()
            self._keep_times(name, item, {}, {})
            return {}
        (older, _), (fields, times) = split(fields, self._times_of(name, item, fields), moment)
        item.describe(dict.fromkeys(older))
        self._keep_times(name, item, fields, times)
        return fields

    def events(self, name: str, item: ItemRow, fields: Fields) -> list[Event]:
        """The fewest events that give an item the same fields, times and deletion in another store."""
        earliest = min(time for time in (item.first_seen, item.cleared, item.updated) if time > NEVER)
        events = []
        if item.flags & DELETED or item.cleared > NEVER:
            events.append(Event("delete_item", item=name, time=max(item.cleared, earliest)))
        if item.flags & DESCRIBED:
            by_time: dict[float, Fields] = {max(item.updated, earliest): {}}
            for field, time in self._times_of(name, item, fields).items():
                by_time.setdefault(earliest if time == NEVER else time, {})[field] = fields.get(field)
            events += [Event("item", item=name, time=time, fields=by_time[time]) for time in sorted(by_time)]
        return events

    def renumber(self, new_slot: np.ndarray) -> None:
        slots = self._catalogue.find(list(self._times))
        self._times = {name: times for (name, times), slot in zip(self._times.items(), slots, strict=True) if slot}

    def dump(self, size: int) -> State:
        return {"times": np.frombuffer(_encode(self._times), np.uint8)}

    def load(self, state: State, capacity: int) -> None:
        self._times = msgspec.msgpack.decode(state["times"].data)

    def _times_of(self, name: str, item: ItemRow, fields: Fields) -> Times:
        times, packed = dict.fromkeys(fields, item.updated), self._times.get(name)
        return times | _decode(packed) if packed else times

    def _keep_times(self, name: str, item: ItemRow, fields: Fields, times: Times) -> None:
        if others := {field: time for field, time in times.items() if time != item.updated or field not in fields}:
            self._times[name] = _encode(others)
        else:
            self._times.pop(name, None)
