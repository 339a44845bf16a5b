"""The paper's network: inputs → sigmoid layer → logits."""

from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from nusa.arrays import Array

T = TypeVar("T", Array, Tensor)


class Weights(NamedTuple, Generic[T]):
    """One net's weights, or with a leading axis, a stack's."""

    w1: T  # (hidden, inputs)
    b1: T  # (hidden,)
    w2: T  # (classes, hidden)
    b2: T  # (classes,)


def forward(net: Weights[Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """The hidden activations and the logits of rows (..., batch, inputs)."""
    hidden = torch.sigmoid(x @ net.w1.mT + net.b1.unsqueeze(-2))
    return hidden, hidden @ net.w2.mT + net.b2.unsqueeze(-2)
