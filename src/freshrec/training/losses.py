"""Losses of one positive against many negatives.

The softmax gives one for each example, the others one for each pair.
`positive` is [example] and `negatives` is [example, negative]. A negative that scores `ABSENT` does not count.
"""

import torch
from torch import Tensor
from torch.nn.functional import relu, softplus

ABSENT = -60.0  # low enough to vanish, high enough that its exponential is no denormal number, which is slow


def sampled_softmax(positive: Tensor, negatives: Tensor) -> Tensor:
    """The caller subtracts log Q from each score (Bengio and Senécal 2008; Yi et al. 2019)."""
    return -torch.log_softmax(torch.cat([positive[:, None], negatives], 1), 1)[:, 0]


def bpr(positive: Tensor, negatives: Tensor) -> Tensor:
    """Bayesian Personalized Ranking (Rendle et al. 2009)."""
    return softplus(negatives - positive[:, None])


def hinge(positive: Tensor, negatives: Tensor, margin: float) -> Tensor:
    """The triplet loss."""
    return relu(negatives - (positive[:, None] - margin))
