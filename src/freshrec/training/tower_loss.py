"""The towers' loss on a batch. Features are looked up on the CPU, and the rest runs on a GPU if torch finds one."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

from freshrec.core.settings.neural import EmbeddingSettings
from freshrec.online_models.neural.bags import padded, unpacked
from freshrec.online_models.structures.slots import NOBODY
from freshrec.recall.two_tower.sequence import POOLS, describe_history, encode
from freshrec.recall.two_tower.towers import id_bags, item_tower
from freshrec.training import losses
from freshrec.training.loop import TrainingData
from freshrec.training.mining import Batch
from freshrec.training.tape import Tape

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
CONTENT_PACE = 0.2  # an item has many features, which all move at once
ID_DROPOUT = 0.5  # how often an item with content goes without its id, so that content alone learns to place it


def embed_items(
    tape: Tape, data: TrainingData, slots: np.ndarray, learning: int
) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """The vectors of the distinct items, the row of each slot, and which rows went without their ids.

    The first `learning` slots may gain an id's vector.
    """
    catalogue = data.catalogue
    items, rows = distinct(slots, catalogue.size)
    has_id = tape.weights.table.slots.find(catalogue.keys[items]) != NOBODY
    has_id[rows[:learning]] = True
    dropped = np.zeros(len(items), np.bool_)
    if described := catalogue.digests[items].any():
        contents = unpacked([data.contents[slot] for slot in items.tolist()])
        if learning:
            dropped = (np.diff(contents.ends) > 0) & (data.random.random(len(items)) < ID_DROPOUT)
    vectors = tape.embed(id_bags(catalogue.keys[items], has_id & ~dropped & (items != NOBODY)))
    if described:
        vectors = vectors + tape.embed(contents, CONTENT_PACE)
    return vectors, rows, dropped


def embed_cohorts(tape: Tape, samples: np.ndarray) -> Tensor:
    return tape.embed(padded(samples["cohorts"], samples["cohorts"] != 0))


def gathered(tape: Tape, vectors: Tensor, rows: np.ndarray) -> Tensor:
    """As `vectors[rows]`, with a faster gradient."""
    ones = np.ones((rows.size, 1, 1), np.float32)
    return tape.pool(vectors, np.ascontiguousarray(rows).reshape(-1, 1), ones).reshape(*rows.shape, vectors.shape[1])


def on_device(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).to(DEVICE)


def weighted_sum(each: Tensor, samples: np.ndarray) -> Tensor:
    return each @ torch.from_numpy(samples["weight"] / samples["weight"].mean()).to(each.device)


def towers(
    tape: Tape, data: TrainingData, settings: EmbeddingSettings, samples: np.ndarray, slots: np.ndarray, learning: int
) -> tuple[Tensor, Tensor, np.ndarray]:
    """The vectors of the samples' users and of some items, and which of those items went without their ids.

    Dropout is on if any slots are `learning`.
    """
    present = samples["weights"] > 0
    history = data.catalogue.find(samples["items"][present])
    sums, rows, dropped = embed_items(tape, data, np.concatenate([slots, history]), learning)
    vectors = item_tower(sums.to(DEVICE), settings.user_length > 0)
    context = embed_cohorts(tape, samples)
    if data.user_vectors:
        supplied = [data.user_vectors.get(user, b"") for user in samples["user"].tolist()]
        context = context + tape.embed(unpacked(supplied))

    shape = len(samples), POOLS, present.shape[1]
    shares, gates, items = np.empty(shape, np.float32), np.empty(shape, np.int64), np.zeros(present.shape, np.int64)
    describe_history(np.ascontiguousarray(samples["weights"]), np.ascontiguousarray(samples["gaps"]), shares, gates)
    items[present] = rows[len(slots) :]
    used = np.flatnonzero(shares)  # most histories are short, so the empty places are left out
    bags, places = np.divmod(used, shape[2])
    pooled_rows, starts = on_device(items[bags // POOLS, places]), np.searchsorted(bags, np.arange(shape[0] * POOLS))

    def pool(factors: Tensor) -> Tensor:
        pooled = embedding_bag(pooled_rows, vectors, on_device(starts), mode="sum", per_sample_weights=factors)
        return pooled.reshape(len(samples), POOLS, -1)

    layers = {name: each.to(DEVICE) for name, each in tape.dense.items()}
    shares_used, gates_used = on_device(shares.take(used)), on_device(gates.take(used))
    drop = partial(dropout, settings.dropout if learning else 0, data.random)
    users = encode(layers, pool, shares_used, gates_used, context.to(DEVICE), settings.user_length, drop)
    return users, embedding(on_device(rows[: len(slots)]), vectors), dropped[rows[: len(slots)]]


def dropout(rate: float, random: np.random.Generator, values: Tensor) -> Tensor:
    """The mask comes from the training step's own generator, so a replay repeats and torch's is left to its user."""
    if not rate:
        return values
    return values * on_device((random.random(values.shape, np.float32) >= rate) * np.float32(1 / (1 - rate)))


def batch_loss(tape: Tape, data: TrainingData, settings: EmbeddingSettings, batch: Batch, learns: bool) -> Tensor:
    size, has_hard = len(batch.positives), batch.hard.any()
    parts = [batch.positives, batch.negatives, batch.hard][: 2 + has_hard]
    users, items, dropped = towers(tape, data, settings, batch.samples, np.concatenate(parts), size * learns)
    positives, negatives, *hard = items.split([len(part) for part in parts])
    own, shared = np.zeros(size, np.float32), np.zeros(len(batch.negatives), np.float32)
    if settings.loss == "softmax":
        # An item that plays a new one goes without its popularity too, so content learns to predict that as well.
        known = batch.offsets - batch.log_popularity * dropped[: len(batch.log_popularity)]
        own, shared = known[:size], known[size:] + np.log(batch.draws)
    positive, others = (users * positives).sum(1) + on_device(own), torch.addmm(on_device(shared), users, negatives.T)
    # A negative that is the example's own positive does not count.
    places = batch.negatives.searchsorted(batch.positives).clip(max=len(batch.negatives) - 1)
    rows, draws = np.flatnonzero(batch.negatives[places] == batch.positives), batch.draws
    others.detach()[on_device(rows), on_device(places[rows])] += losses.ABSENT  # a constant needs no gradient
    if has_hard:
        offsets = own + (batch.hard == NOBODY) * np.float32(losses.ABSENT)
        others = torch.cat([others, ((users * hard[0]).sum(1) + on_device(offsets))[:, None]], 1)
        draws = np.append(draws, np.float32(1))
    if settings.loss == "softmax":
        return weighted_sum(losses.sampled_softmax(positive, others), batch.samples)
    pairs = losses.bpr(positive, others) if settings.loss == "bpr" else losses.hinge(positive, others, settings.margin)
    return weighted_sum(pairs @ on_device(draws / draws.sum()), batch.samples)


def distinct(slots: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct slots, and the place of each given one among them. Faster than sorting."""
    places, order = np.empty(size, np.int32), np.arange(len(slots), dtype=np.int32)
    places[slots] = order
    found = slots[places[slots] == order]
    places[found] = order[: len(found)]
    return found, places[slots]
