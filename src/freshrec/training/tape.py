"""Joins `Weights` to torch's autograd: a model computes its loss on a tape, and `descend` takes one step."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.rmsprop import rmsprop

from freshrec.core.settings.neural import TrainingSettings
from freshrec.online_models.neural.bags import Bags
from freshrec.online_models.neural.pooling import pool, unpool
from freshrec.online_models.neural.weights import Weights

_DENSE_MEMORY = 0.99


class Tape:
    """Records a forward pass for autograd. Its tensors share their memory with the weights."""

    def __init__(self, weights: Weights, settings: TrainingSettings) -> None:
        if torch.get_num_threads() != settings.threads:
            torch.set_num_threads(settings.threads)
        self.weights, self._settings = weights, settings
        self.dense = {name: torch.nn.Parameter(torch.from_numpy(array)) for name, array in weights.dense.items()}
        self._squares = {name: torch.zeros_like(tensor) for name, tensor in self.dense.items()}
        self._steps = 0
        self._embedded: list[tuple[Bags, Tensor, float]] = []

    def embed(self, bags: Bags, pace: float = 1.0) -> Tensor:
        """The weighted sum of each bag's vectors. `pace` scales the learning rate of these features."""
        sums = torch.from_numpy(self.weights.table.embed(bags)).requires_grad_()
        self._embedded.append((bags, sums, pace))
        return sums

    def pool(self, vectors: Tensor, rows: np.ndarray, shares: np.ndarray) -> Tensor:
        """Weighted sums of rows of `vectors`, as in `pooling.pool`."""
        return _Pool.apply(vectors, rows, shares)

    def descend(self, loss: Tensor) -> None:
        """Takes a step against a loss that is a sum over examples: Adagrad for the table, RMSProp for dense weights."""
        settings = self._settings
        loss.backward()
        for bags, sums, pace in self._embedded:
            if sums.grad is not None:
                self.weights.table.learn(bags, sums.grad.contiguous().numpy(), pace * settings.rate, settings.decay)
        self._embedded.clear()
        self._step_dense()

    @torch.no_grad()
    def _step_dense(self) -> None:
        """Uses torch's functional optimiser, since its `Optimizer` classes import torch's whole compiler."""
        self._steps += 1
        gradients = {name: tensor.grad for name, tensor in self.dense.items() if tensor.grad is not None}
        rmsprop(
            [self.dense[name] for name in gradients],
            list(gradients.values()),
            [self._squares[name] for name in gradients],
            grad_avgs=[],
            momentum_buffer_list=[],
            state_steps=[torch.zeros(()) for _ in gradients],  # RMSProp counts them, but never reads them
            foreach=False,
            lr=self._settings.dense_rate,
            alpha=min(_DENSE_MEMORY, 1 - 1 / self._steps),  # a plain mean at first, so that early steps are not large
            eps=1e-6,
            weight_decay=0,
            momentum=0,
            centered=False,
        )
        for name in gradients:
            self.dense[name].grad = None


class _Pool(torch.autograd.Function):
    """`embedding_bag` with a faster gradient; `benchmarks/optimisers.py` compares the two."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, rows: np.ndarray, shares: np.ndarray) -> Tensor:
        context.lists, context.shape = (rows, shares), vectors.shape
        sums = np.zeros((*shares.shape[:2], vectors.shape[1]), np.float32)
        pool(vectors.detach().numpy(), rows, shares, sums)
        return torch.from_numpy(sums)

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor, None, None]:
        (rows, shares), of_vectors = context.lists, np.zeros(context.shape, np.float32)
        unpool(gradients.contiguous().numpy(), rows, shares, of_vectors)
        return torch.from_numpy(of_vectors), None, None
