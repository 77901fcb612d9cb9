"""Feedback types as the 16-bit codes that histories store."""

import numpy as np

from freshrec.core.errors import InputError
from freshrec.core.keys import key_of


def kind_code(name: str) -> int:
    """A type's code. It is a hash, so that it outlives any change to the config's list of types."""
    return key_of(name) & 0xFFFF


class FeedbackTypes:
    """The code and weight of each feedback type in the config."""

    def __init__(self, weights: dict[str, float]) -> None:
        self.code = {name: kind_code(name) for name in weights}
        self.name = {code: name for name, code in self.code.items()}
        for name, code in self.code.items():
            if self.name[code] != name:
                raise InputError(f"setting feedback: {name!r} and {self.name[code]!r} hash alike; rename one")
        self.weight = np.zeros(1 << 16, np.float32)
        self.weight[list(self.code.values())] = list(weights.values())
