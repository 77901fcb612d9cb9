"""Joins `Weights` to torch's autograd: a model computes its loss on a tape, and `descend` takes one step."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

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
        self._squares = {name: np.zeros_like(array) for name, array in weights.dense.items()}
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

    def read(self, loss: Tensor) -> float:
        """Ends a pass without learning from it, and returns its loss."""
        self._embedded.clear()
        return loss.item()

    def descend(self, loss: Tensor) -> None:
        """Takes a step against a loss that is a sum over examples: Adagrad for the table, RMSProp for dense weights."""
        settings = self._settings
        loss.backward()
        for bags, sums, pace in self._embedded:
            if sums.grad is not None:
                self.weights.table.learn(bags, sums.grad.contiguous().numpy(), pace * settings.rate, settings.decay)
        self._embedded.clear()
        self._steps += 1
        for name, tensor in self.dense.items():
            if tensor.grad is not None:
                gradient, squares, tensor.grad = tensor.grad.numpy(), self._squares[name], None
                squares += max(1 - _DENSE_MEMORY, 1 / self._steps) * (gradient * gradient - squares)
                self.weights.dense[name] -= settings.dense_rate * gradient / (np.sqrt(squares) + 1e-6)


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
