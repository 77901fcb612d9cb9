"""The ranker: a logistic regression, learned by FTRL-Proximal (McMahan et al. 2013), that predicts click rates.

    click rate(j) = sigmoid(logit(site's click rate) + 0.3 * (the blend's log-odds + 7) + w · features(j))

The features are hashed. The position is a feature in training, and is held constant in serving.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrec.core.events import Fields
from freshrec.core.keys import key_of
from freshrec.core.settings.models import RankerSettings
from freshrec.online_models.catalogue.fields import NUMBER, as_text, field_code, values_of
from freshrec.online_models.shared import SharedModels
from freshrec.online_models.structures.arena import ArenaArrays
from freshrec.online_models.structures.kernels import kernel, mix, rough_log2
from freshrec.online_models.users.profile import LIKED, ProfileArrays
from freshrec.ranking.exposure import Exposure, exposure_of, smoothed_rate, surprise, times_shown
from freshrec.ranking.features import FeatureMatrix, contributions, new_matrix, put, size_bucket
from freshrec.recall.candidates import Candidates
from freshrec.recall.channel import Signal
from freshrec.recall.request import RequestContext

SERVING_POSITION = 0
MAX_ITEM_CELLS = 64
MAX_USER_VALUES = 16  # of the user's fields and of the context, each
BLEND_SLOPE = 0.3  # how far it follows the blend before it has learned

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
_OTHER_FEATURES = 12

# A user field or context value, crossed with the item itself, with one of its fields, or with nothing.
_USER_VALUE = np.dtype([("key", "u8"), ("field", "i8")])
_ALONE, _WITH_ITEM = -1, -2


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
    profile: ProfileArrays
    exposure: Exposure
    user_values: np.ndarray
    base_rate: float
    depth: int


class Ranker:
    def __init__(self, settings: RankerSettings, models: SharedModels, signals: list[Signal]) -> None:
        self.model, self._models, self._crosses = models.learners["ranker"], models, settings.crosses
        self._signal_keys = np.array([key_of(signal.name) for signal in signals], np.uint64)
        self._families = _OTHER_FAMILIES + [signal.name for signal in signals]

    def matrix(self, request: RequestContext, items: RankedItems) -> FeatureMatrix:
        base_rate, fields = self._models.click_rate, self._models.fields.cells.arrays
        user_values = self._user_values(request)
        shared = RequestFeatures(
            self._signal_keys,
            fields,
            request.profile.arrays,
            exposure_of(self._models, request),
            user_values,
            base_rate,
            len(request.taken.slots).bit_length(),
        )
        cells = int(fields.heads["size"][items.candidates.slots].clip(max=MAX_ITEM_CELLS).sum())
        each = _OTHER_FEATURES + 2 * len(self._signal_keys) + len(user_values)
        matrix = new_matrix(
            len(items.keys), len(items.keys) * each + cells * (4 + int((user_values["field"] >= 0).sum()))
        )
        _write(matrix, items, shared)
        return matrix

    def explain(self, matrix: FeatureMatrix, example: int, of_blend: dict[str, float]) -> dict[str, float]:
        terms = contributions(matrix, self.model, example, self._families)
        for name, term in of_blend.items():
            terms[name] = terms.get(name, 0) + BLEND_SLOPE * term
        del terms["position"]  # held constant in serving
        return terms

    def _user_values(self, request: RequestContext) -> np.ndarray:
        """User fields and context count alone and crossed with the item; the config adds more crosses."""
        named = _labels("user.", request.user_state.fields) | _labels("context.", request.context)
        user_values = [(key, field) for keys in named.values() for key in keys for field in (_ALONE, _WITH_ITEM)]
        named["user"] = [request.user_state.key] if request.user_state.key else []
        for cross in self._crosses:
            user, other = sorted(cross, key=lambda name: name.startswith("item"))
            for key in named.get(user, []):
                if other.startswith("item"):
                    user_values.append((key ^ 1, _WITH_ITEM if other == "item" else field_code(other[len("item.") :])))
                else:
                    user_values += [(key_of(f"{key} {second}"), _ALONE) for second in named.get(other, [])]
        return np.array(user_values, _USER_VALUE)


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
def _write(matrix: FeatureMatrix, items: RankedItems, shared: RequestFeatures) -> None:
    end, base = 0, shared.base_rate
    for item in range(len(items.keys)):
        item_features, blend = items.item_features[item], max(items.blend[item], -14.0) + 7
        rate = smoothed_rate(item_features["picked"], item_features["shown"], base)
        lift, evidence = math.log(rate / base), size_bucket(item_features["shown"], 1.0)
        end = put(matrix, end, _POSITION, mix(1, size_bucket(items.positions[item], 3.0)), 1.0)
        end = put(matrix, end, _POSITION, mix(2, 0), 2.0)
        end = put(matrix, end, _BLEND, mix(3, 0), blend / 2)
        end = put(matrix, end, _BLEND, mix(4, int(blend + 16)), 1.0)
        end = put(matrix, end, _RATE, mix(5, 0), 2 * lift)
        end = put(matrix, end, _RATE, mix(6, int(4 * lift + 64)), 1.0)
        end = put(matrix, end, _RATE, mix(7, evidence), 1.0)
        end = put(matrix, end, _ITEM, mix(8, items.keys[item]), 1.0)
        end = put(matrix, end, _ITEM, mix(9, size_bucket(item_features["age"] / 60, 1.0)), 1.0)
        end = put(matrix, end, _USER, mix(10, shared.depth), 1.0)
        end = put(matrix, end, _USER, mix(11, 0), 2 * shared.exposure.eagerness)
        end = put(matrix, end, _PAST, mix(12, min(times_shown(shared.exposure, items.candidates.slots[item]), 6)), 1.0)
        for signal in range(len(shared.signal_keys)):
            value = items.candidates.signals[item, signal]
            if value > 1e-6:
                level = int(rough_log2(value) + 20)
                end = put(matrix, end, _FIRST_SIGNAL + signal, shared.signal_keys[signal] + np.uint64(1 + level), 0.5)
        for place in range(len(shared.user_values)):
            user_value = shared.user_values[place]
            if user_value["field"] == _ALONE:
                end = put(matrix, end, _USER, user_value["key"], 1.0)
            elif user_value["field"] == _WITH_ITEM:
                end = put(matrix, end, CROSSES, mix(user_value["key"], items.keys[item]), 1.0)
        end = _write_fields(matrix, end, items.candidates.slots[item], shared)
        matrix.examples.offsets[item] = BLEND_SLOPE * blend + math.log(base / (1 - min(base, 0.99)))
        matrix.examples.ends[item + 1] = end


@kernel
def _write_fields(matrix: FeatureMatrix, end: int, slot: int, shared: RequestFeatures) -> int:
    """Each value, its crosses, and for each field how much of the user's profile lies on its tags."""
    head, cells = shared.fields.heads[slot], shared.fields.cells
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
            end = put(matrix, end, _OVERLAP, mix(cell["field"], 1000 + size_bucket(overlap, 1.0)), 1.0)
            mean = size_bucket(4 * overlap / tags, 1.5)
            end = put(matrix, end, _OVERLAP, mix(cell["field"], 2000 + 16 * mean + shared.depth), 1.0)
            surprising = surprise(shared.exposure, shared.fields, first, place + 1)
            end = put(matrix, end, _PAST, mix(cell["field"], 3000), 4 * surprising)
            first, overlap, tags = place + 1, 0.0, 0
    return end
