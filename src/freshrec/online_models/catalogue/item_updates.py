"""Applies `item` and `delete_item` events in the order of their times, whatever the order of their arrival."""

import msgspec
import numpy as np

from freshrec.core.events import Event, Fields
from freshrec.online_models.catalogue.item_row import DELETED, DESCRIBED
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

    def update(self, slot: int, fields: Fields, update: Fields, moment: Moment) -> Fields | None:
        """Returns the item's new fields, or None if the event is older than the item's deletion."""
        item = self._catalogue.items[slot]
        if not moment.overrides(cleared := float(item["cleared"])):
            return None
        times = self._times_of(slot, fields)
        update = newer_part(times, update, moment)
        fields, times = updated(fields, times, update, moment.time)
        self._catalogue.describe(slot, update)
        item["cleared"] = min(cleared, moment.time)
        if moment.overrides(float(item["updated"])):
            item["updated"] = moment.time
        self._keep_times(slot, fields, times)
        return fields

    def delete(self, slot: int, fields: Fields, moment: Moment) -> Fields:
        """Returns the fields that were set after the deletion. An item that was described after it stays."""
        item = self._catalogue.items[slot]
        if not moment.overrides(item["cleared"]):
            return fields
        item["cleared"] = moment.time
        if moment.overrides(item["updated"]):
            self._catalogue.delete(slot)
            self._keep_times(slot, {}, {})
            return {}
        (older, _), (fields, times) = split(fields, self._times_of(slot, fields), moment)
        self._catalogue.describe(slot, dict.fromkeys(older))
        self._keep_times(slot, fields, times)
        return fields

    def events(self, slot: int, fields: Fields) -> list[Event]:
        """The fewest events that give an item the same fields, times and deletion in another store."""
        item, name = self._catalogue.items[slot], self._catalogue.names[slot]
        known = sorted(float(item[column]) for column in ("first_seen", "cleared", "updated") if item[column] > NEVER)
        events = []
        if item["flags"] & DELETED or item["cleared"] > NEVER:
            events.append(Event("delete_item", item=name, time=max(float(item["cleared"]), known[0])))
        if item["flags"] & DESCRIBED:
            by_time: dict[float, Fields] = {max(float(item["updated"]), known[0]): {}}
            for field, time in self._times_of(slot, fields).items():
                by_time.setdefault(known[0] if time == NEVER else time, {})[field] = fields.get(field)
            events += [Event("item", item=name, time=time, fields=by_time[time]) for time in sorted(by_time)]
        return events

    def renumber(self, new_slot: np.ndarray) -> None:
        slots = self._catalogue.find(list(self._times))
        self._times = {name: times for (name, times), slot in zip(self._times.items(), slots, strict=True) if slot}

    def dump(self, size: int) -> State:
        return {"times": np.frombuffer(_encode(self._times), np.uint8)}

    def load(self, state: State, capacity: int) -> None:
        self._times = msgspec.msgpack.decode(state["times"].data)

    def _times_of(self, slot: int, fields: Fields) -> Times:
        times = dict.fromkeys(fields, float(self._catalogue.items[slot]["updated"]))
        packed = self._times.get(self._catalogue.names[slot])
        return times | _decode(packed) if packed else times

    def _keep_times(self, slot: int, fields: Fields, times: Times) -> None:
        name, latest = self._catalogue.names[slot], float(self._catalogue.items[slot]["updated"])
        if others := {field: time for field, time in times.items() if time != latest or field not in fields}:
            self._times[name] = _encode(others)
        else:
            self._times.pop(name, None)
