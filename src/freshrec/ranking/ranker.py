"""The ranker: a logistic regression, learned by FTRL-Proximal (McMahan et al. 2013), that predicts click rates.

    click rate(j) = sigmoid(log(expected odds(j)) + slope * (the blend's log-odds + 4) + w · features(j))

The expected odds follow the item's corrected click rate, the user's affinity for its tags, and their fatigue with it.
The features are hashed. The position is a feature in training, and is held constant in serving.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from freshrec.core.events import Fields
from freshrec.core.keys import key_of
from freshrec.core.settings.models import RankerSettings
from freshrec.online_models.catalogue.cells import NUMBER, as_text, field_code, values_of
from freshrec.online_models.counts.click_rates import POSITIONS, bucket_of, item_rate
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.arena import ArenaArrays, prefetch_rows
from freshrec.online_models.structures.heap import EMPTY, NODE, push, reset
from freshrec.online_models.structures.kernels import bit_length, bulk_kernel, inner_kernel, kernel, mix, rough_log2
from freshrec.online_models.structures.ragged import joined
from freshrec.online_models.users.profile import LIKED, ProfileArrays, build_profile
from freshrec.ranking.features import FeatureMatrix, contributions, new_matrix, put, size_bucket
from freshrec.recall.candidates import Candidates
from freshrec.recall.channel import Signal
from freshrec.recall.exposure import (
    Exposure,
    eagerness,
    item_affinity,
    log_affinity,
    passes_of,
    surplus_clicks,
    tag_affinity,
)
from freshrec.recall.exposure_records import Exposures, exposure_at
from freshrec.recall.request import RequestContext
from freshrec.recall.request_batch import BatchArrays, RequestBatch, request_at

SERVING_POSITION = 0
MAX_ITEM_CELLS = 64
MAX_USER_VALUES = 16  # of the user's fields and of the context, each
CROSSED_USER_TAGS, CROSSED_ITEM_TAGS = 12, 3
COMMON = 1 / 64  # the share of the items that a tag must be on to be crossed with another
PRIOR_IMPRESSIONS = 8.0  # of an item's plain click rate
BLEND_SLOPE = 0.4  # how far it follows the blend before it has learned
HANDOVER = 150.0  # so many clicks halve that slope

_OTHER_FAMILIES = [
    "position",
    "blend",
    "click rate",
    "item",
    "item fields",
    "profile overlap",
    "past lists",
    "visitor",
    "crosses",
]
_POSITION, _BLEND, _RATE, _ITEM, _FIELDS, _OVERLAP, _PAST, _USER, CROSSES, _FIRST_SIGNAL = range(10)
_OTHER_FEATURES = 15 + CROSSED_USER_TAGS * CROSSED_ITEM_TAGS
_ITEM_LIFT, _AFFINITY, _FATIGUE = 101, 102, 103  # the hashes of the logs of the expected odds' three factors

# A user field or context value, crossed with the item itself, with one of its fields, or with nothing.
_USER_VALUE = np.dtype([("key", "u8"), ("field", "i8")])
_ALONE, _WITH_ITEM = -1, -2
_encode = msgspec.msgpack.Encoder().encode


class RankedItems(NamedTuple):
    """The items of one list."""

    candidates: Candidates
    keys: np.ndarray
    item_features: np.ndarray
    blend: np.ndarray  # log-odds
    positions: np.ndarray


class RequestFeatures(NamedTuple):
    signal_keys: np.ndarray
    fields: ArenaArrays
    field_rows: np.ndarray  # of each item in `fields`
    profile: ProfileArrays
    exposure: Exposure
    user_values: np.ndarray
    strong_tags: np.ndarray  # the common tags for which the user's affinity is furthest from 1, with its log
    site_rate: float
    blend_slope: float


class Ranker:
    def __init__(self, settings: RankerSettings, models: SharedModels, signals: list[Signal]) -> None:
        self.model, self._models, self._crosses = models.learners["ranker"], models, settings.crosses
        self._signal_keys = np.array([key_of(signal.name) for signal in signals], np.uint64)
        self._families = _OTHER_FAMILIES + [signal.name for signal in signals]
        self._cached_values = lru_cache(4096)(lambda packed: self._values_of(*msgspec.msgpack.decode(packed)))
        self._crosses_user = any("user" in cross for cross in self._crosses)

    def matrix(
        self, request: RequestContext, items: RankedItems, list_fields: ArenaArrays | None = None
    ) -> FeatureMatrix:
        """`list_fields` has a row for each of the items, and takes the place of the catalogue's fields."""
        state = request.user_state
        user_values = np.frombuffer(bytearray(self._user_values(state.fields, request.context, state.key)), _USER_VALUE)
        shared = self._shared(items, list_fields, request.profile.arrays, request.exposure, user_values)
        matrix = self._new_matrix(shared, len(user_values))
        _write(matrix, items, 0, len(items.keys), shared, len(request.taken.slots))
        return matrix

    def matrix_of_each(
        self,
        batch: RequestBatch,
        items: RankedItems,
        ends: np.ndarray,
        exposures: Exposures,
        list_fields: ArenaArrays | None,
    ) -> FeatureMatrix:
        """As `matrix`, for a list for each request."""
        packed = list(map(self._user_values, batch.user_fields, batch.contexts, batch.histories.users.tolist()))
        user_values, value_ends = joined(packed, _USER_VALUE)
        common = self._shared(items, list_fields, batch.scratch.profile.arrays, exposures.blank, user_values)
        matrix = self._new_matrix(common, max(map(len, packed)) // _USER_VALUE.itemsize)
        _write_each(matrix, items, ends, common, value_ends, batch.arrays, exposures)
        return matrix

    def explain(self, matrix: FeatureMatrix, example: int, of_blend: dict[str, float]) -> dict[str, float]:
        terms = contributions(matrix, self.model, example, self._families)
        for name, term in of_blend.items():
            terms[name] = terms.get(name, 0) + self._blend_slope() * term
        features = matrix.examples.features[slice(*matrix.examples.ends[example : example + 2])]
        for family, key in ((_RATE, _ITEM_LIFT), (_PAST, _AFFINITY), (_PAST, _FATIGUE)):  # these are in the offset too
            terms[self._families[family]] += float(features["value"][features["hash"] == key].sum())
        del terms["position"]  # held constant in serving
        return terms

    def _blend_slope(self) -> float:
        """The blend favours what was shown before. If its prior lasted, other items would never get to disprove it."""
        clicks = sum(self._models.click_rates.arrays.by_position["clicks"].tolist())
        return BLEND_SLOPE * HANDOVER / (HANDOVER + clicks)

    def _shared(
        self,
        items: RankedItems,
        list_fields: ArenaArrays | None,
        profile: ProfileArrays,
        exposure: Exposure,
        user_values: np.ndarray,
    ) -> RequestFeatures:
        fields, rows = self._models.fields.cells.arrays, items.candidates.slots
        if list_fields is not None:
            fields, rows = list_fields, np.arange(len(rows), dtype=rows.dtype)
        of_user = profile, exposure, user_values, np.empty(CROSSED_USER_TAGS, NODE)
        return RequestFeatures(self._signal_keys, fields, rows, *of_user, self._models.click_rate, self._blend_slope())

    def _new_matrix(self, shared: RequestFeatures, user_values: int) -> FeatureMatrix:
        """With room for so many values for any user."""
        size, cells = len(shared.field_rows), _count_cells(shared.fields, shared.field_rows)
        each = _OTHER_FEATURES + 2 * len(self._signal_keys) + user_values
        return new_matrix(size, size * each + cells * (5 + user_values * bool(self._crosses)))

    def _user_values(self, fields: Fields, context: Fields, user_key: int) -> bytes:
        """Many users have the same few fields and context, so those that are short are cached."""
        given = fields, context, user_key * self._crosses_user
        return self._cached_values(packed) if len(packed := _encode(given)) < 500 else self._values_of(*given)

    def _values_of(self, fields: Fields, context: Fields, user_key: int) -> bytes:
        """User fields and context count alone and crossed with the item; the config adds more crosses."""
        named = _labels("user.", fields) | _labels("context.", context)
        user_values = [(key, field) for keys in named.values() for key in keys for field in (_ALONE, _WITH_ITEM)]
        named["user"] = [user_key] if user_key else []
        for cross in self._crosses:
            user, other = sorted(cross, key=lambda name: name.startswith("item"))
            for key in named.get(user, []):
                if other.startswith("item"):
                    user_values.append((key ^ 1, _WITH_ITEM if other == "item" else field_code(other[len("item.") :])))
                else:
                    user_values += [(key_of(f"{key} {second}"), _ALONE) for second in named.get(other, [])]
        return np.array(user_values, _USER_VALUE).tobytes()


def _labels(prefix: str, fields: Fields) -> dict[str, list[int]]:
    labels: dict[str, list[int]] = {}
    pairs = [(name, value) for name in sorted(fields) if name != "embedding" for value in values_of(fields[name])]
    for name, value in pairs[:MAX_USER_VALUES]:
        is_measure = (isinstance(value, float) and not value.is_integer()) or (
            type(value) in (int, float) and value > 255
        )
        text = f"~{size_bucket(float(value), 2.0)}" if is_measure else as_text(value)
        labels.setdefault(prefix + name, []).append(key_of(f"{prefix}{name}\0{text}"))
    return labels


@kernel
def _count_cells(fields: ArenaArrays, rows: np.ndarray) -> int:
    count = 0
    for row in rows:
        count += min(fields.heads[row]["size"], MAX_ITEM_CELLS)
    return count


@bulk_kernel
def _write_each(
    matrix: FeatureMatrix,
    items: RankedItems,
    ends: np.ndarray,
    common: RequestFeatures,
    value_ends: np.ndarray,
    batch: BatchArrays,
    exposures: Exposures,
) -> None:
    """`common` has the user values of all the requests."""
    for number in range(len(batch.requests)):
        taken = request_at(batch, number).taken
        build_profile(common.profile, taken, exposures.sources.fields)
        shared = RequestFeatures(
            common.signal_keys,
            common.fields,
            common.field_rows,
            common.profile,
            exposure_at(exposures, number),
            common.user_values[value_ends[number] : value_ends[number + 1]],
            common.strong_tags,
            common.site_rate,
            common.blend_slope,
        )
        _write(matrix, items, ends[number], ends[number + 1], shared, len(taken.slots))


@kernel
def _write(
    matrix: FeatureMatrix, items: RankedItems, start: int, stop: int, shared: RequestFeatures, history: int
) -> None:
    """Writes the items of one list, for a user whose history is so long."""
    end, exposure, rates, depth = (
        matrix.examples.ends[start],
        shared.exposure,
        shared.exposure.rates,
        bit_length(history),
    )
    log_eagerness = math.log(eagerness(exposure))
    _pick_strong_tags(exposure, shared.strong_tags)
    for item in range(start, stop):
        prefetch_rows(shared.fields, shared.field_rows, item, 1)
        item_features, blend = items.item_features[item], max(items.blend[item], -10.0) + 4
        slot, row = items.candidates.slots[item], shared.field_rows[item]
        lift, passes = item_rate(rates, slot) / rates.base_rate[0], passes_of(exposure, items.keys[item])
        affinity, fatigue = item_affinity(exposure, shared.fields, row), rates.fatigue[passes]
        attention = rates.attention[bucket_of(POSITIONS, items.positions[item])]
        end = put(matrix, end, _POSITION, mix(1, size_bucket(items.positions[item], 3.0)), 1.0)
        end = put(matrix, end, _POSITION, mix(2, 0), 2.0)
        end = put(matrix, end, _POSITION, mix(13, 0), 2 * math.log(attention))
        end = put(matrix, end, _BLEND, mix(17, 0), blend / 3)
        end = put(matrix, end, _BLEND, mix(4, int(blend + 19)), 0.5)
        end = put(matrix, end, _RATE, np.uint64(_ITEM_LIFT), math.log(lift))
        plain = (item_features["picked"] + PRIOR_IMPRESSIONS * shared.site_rate) / (
            item_features["shown"] + PRIOR_IMPRESSIONS
        )
        end = put(matrix, end, _RATE, mix(16, 0), math.log(plain / shared.site_rate))
        end = put(matrix, end, _RATE, mix(7, size_bucket(item_features["shown"], 1.0)), 0.5)
        end = put(matrix, end, _ITEM, mix(8, items.keys[item]), 0.5)
        end = put(matrix, end, _ITEM, mix(9, size_bucket(item_features["age"] / 60, 1.0)), 0.5)
        end = put(matrix, end, _USER, mix(10, depth), 1.0)
        end = put(matrix, end, _USER, mix(11, 0), 2 * log_eagerness)
        end = put(matrix, end, _PAST, np.uint64(_AFFINITY), math.log(affinity))
        end = put(matrix, end, _PAST, np.uint64(_FATIGUE), math.log(fatigue))
        end = put(matrix, end, _PAST, mix(14, passes), 0.5)
        for signal in range(len(shared.signal_keys)):
            value = items.candidates.signals[item, signal]
            if value > 1e-6:
                level = int(rough_log2(value) + 20)
                end = put(matrix, end, _FIRST_SIGNAL + signal, shared.signal_keys[signal] + np.uint64(1 + level), 0.2)
        for place in range(len(shared.user_values)):
            user_value = shared.user_values[place]
            if user_value["field"] == _ALONE:
                end = put(matrix, end, _USER, user_value["key"], 1.0)
            elif user_value["field"] == _WITH_ITEM:
                end = put(matrix, end, CROSSES, mix(user_value["key"], items.keys[item]), 1.0)
        end = _write_tag_crosses(matrix, _write_fields(matrix, end, row, shared, depth), row, shared)
        odds = rates.base_rate[0] / (1 - min(rates.base_rate[0], 0.9))
        matrix.examples.offsets[item] = shared.blend_slope * blend + math.log(odds * lift * affinity * fatigue)
        matrix.examples.ends[item + 1] = end


@inner_kernel
def _write_fields(matrix: FeatureMatrix, end: int, row: int, shared: RequestFeatures, depth: int) -> int:
    """Each value, its crosses, and for each field how much of the user's profile lies on its tags."""
    head, cells = shared.fields.heads[row], shared.fields.cells
    stop, overlap, tags = head["start"] + min(head["size"], MAX_ITEM_CELLS), 0.0, 0
    first = head["start"]
    for place in range(head["start"], stop):
        cell = cells[place]
        if cell["tag"] >= 0 or cell["tag"] == NUMBER:
            hashed = mix(
                cell["field"], np.int64(cell["value"]) if cell["tag"] >= 0 else size_bucket(cell["value"], 2.0)
            )
            end = put(matrix, end, _FIELDS, hashed, 0.5)
            for index in range(len(shared.user_values)):
                if shared.user_values[index]["field"] == cell["field"]:
                    end = put(matrix, end, CROSSES, mix(shared.user_values[index]["key"], hashed), 1.0)
        if cell["tag"] >= 0:
            overlap += shared.profile.amounts[cell["tag"], LIKED]
            tags += 1
        if tags and (place + 1 == stop or cells[place + 1]["field"] != cell["field"]):
            end = put(matrix, end, _OVERLAP, mix(cell["field"], 1000 + size_bucket(overlap, 1.0)), 0.7)
            mean = size_bucket(4 * overlap / tags, 1.5)
            end = put(matrix, end, _OVERLAP, mix(cell["field"], 2000 + 16 * mean + depth), 0.6)
            affinity = log_affinity(shared.exposure, shared.fields, first, place + 1)
            end = put(matrix, end, _PAST, mix(cell["field"], 3001), 2 * affinity)
            if tags > 1:  # of one tag, the affinity says it all
                surplus = surplus_clicks(shared.exposure, shared.fields, first, place + 1)
                end = put(matrix, end, _PAST, mix(cell["field"], 3002), 4 * surplus)
            first, overlap, tags = place + 1, 0.0, 0
    return end


@inner_kernel
def _is_common(exposure: Exposure, tag: int) -> bool:
    return tag >= 0 and exposure.tag_sizes[tag] >= max(COMMON * exposure.items, 2)


@inner_kernel
def _pick_strong_tags(exposure: Exposure, heap: np.ndarray) -> None:
    reset(heap, 0.0)
    for tag in exposure.tags.tags[: exposure.tags.size[0]]:
        if _is_common(exposure, tag):
            strength = abs(math.log(tag_affinity(exposure, tag)))
            if strength > heap[0]["score"]:
                push(heap, strength, tag)
    for place in range(len(heap)):
        if heap[place]["id"] != EMPTY:
            heap[place]["score"] = math.log(tag_affinity(exposure, heap[place]["id"]))


@inner_kernel
def _write_tag_crosses(matrix: FeatureMatrix, end: int, row: int, shared: RequestFeatures) -> int:
    """A weight for each pair of tags, in either order, lets an affinity for one tag carry over to related ones.

    An item's common tags share one unit of evidence, since they tend to say the same thing.
    """
    head, crossed, common = shared.fields.heads[row], 0, 0
    for place in range(head["start"], head["start"] + head["size"]):
        common += _is_common(shared.exposure, shared.fields.cells[place]["tag"])
    for place in range(head["start"], head["start"] + head["size"]):
        tag = shared.fields.cells[place]["tag"]
        if crossed < CROSSED_ITEM_TAGS and _is_common(shared.exposure, tag):
            crossed += 1
            for index in range(len(shared.strong_tags)):
                other = shared.strong_tags[index]["id"]
                if other != EMPTY and other != tag:
                    pair = mix(mix(15, min(tag, other)), max(tag, other))
                    end = put(matrix, end, CROSSES, pair, 2 * shared.strong_tags[index]["score"] / common)
    return end
