"""The query tower's loss: logistic, so that a score tells a match from the nearest of many items that do not match."""

import numpy as np
from torch import Tensor
from torch.nn.functional import softplus

from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.online_models.neural.bags import unpacked
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.two_tower.query_tower import BIAS, PERSONAL
from freshrec.training.loop import TrainingData
from freshrec.training.tape import Tape
from freshrec.training.tower_loss import on_device, towers

BATCH, NEGATIVES = 128, 256
ANONYMOUS = 0.5  # how often a query goes without its user, so that the text alone learns what matches
# The negatives together weigh as much as 2% of the catalogue, up to 32 items. So an item has even odds once it
# draws 2% of a query's clicks, or fewer in a large catalogue.
NEGATIVE_SHARE, MAX_NEGATIVE_WEIGHT = 0.02, 32


def query_loss(tape: Tape, data: TrainingData, settings: EmbeddingSettings) -> Tensor:
    """On a draw of the remembered searches, of which there must be some."""
    searches, catalogue, random = data.samples.searches, data.catalogue, data.random
    drawn = [searches[place] for place in random.integers(len(searches), size=min(BATCH, len(searches))).tolist()]
    samples = np.frombuffer(bytearray().join(search.sample for search in drawn), data.samples.dtype)
    positives, negatives = catalogue.find(samples["item"]), random.integers(1, catalogue.size, NEGATIVES)
    users, items, _ = towers(tape, data, settings, samples, np.concatenate([positives, negatives]), len(drawn))
    personal = on_device(np.float32(PERSONAL) * (random.random((len(drawn), 1)) >= ANONYMOUS))
    queries = tape.embed(unpacked([search.cells for search in drawn])).to(users.device) + personal * users.detach()
    own, others = (queries * items[: len(drawn)]).sum(1) - BIAS, queries @ items[len(drawn) :].T - BIAS
    weight = min(NEGATIVE_SHARE * catalogue.size, MAX_NEGATIVE_WEIGHT)
    each = softplus(-own) + weight * softplus(others).mean(1)
    return (each * on_device(positives != NOBODY)).sum()
