"""The NuSA ratio: how much of a layer's input lies in the row space of its weight."""

import torch
from torch import Tensor


def null_space_dimension(outputs: int, inputs: int) -> int:
    """The dimension of the null space of a full-rank (outputs, inputs) weight."""
    return max(inputs - outputs, 0)


def project(weight: Tensor, x: Tensor) -> Tensor:
    """P(W) x, Eq. 5 and 6, for a weight (out, in) and inputs (..., in)."""
    basis, triangle = torch.linalg.qr(weight.mT)
    pivots = triangle.diagonal().abs()
    if pivots.min() <= pivots.max() * max(weight.shape) * torch.finfo(weight.dtype).eps:
        # QR would fill the basis up with directions that dependent rows do not span.
        return x @ weight.mT @ torch.linalg.pinv(weight).mT
    return x @ basis @ basis.mT


def length_ratio(part: Tensor, whole: Tensor) -> Tensor:
    """‖part‖ / ‖whole‖ along the last axis, and 0 where `whole` is zero."""
    length = torch.linalg.vector_norm(whole, dim=-1)
    return torch.linalg.vector_norm(part, dim=-1) / torch.where(length > 0, length, 1)


def row_space_ratio(weight: Tensor, x: Tensor) -> Tensor:
    """‖P(W) x‖ / ‖x‖, Eq. 4, differentiable in the weight (out, in) and the inputs (..., in).

    A layer that does not narrow has no null space, and its ratio is 1. Otherwise a zero input,
    which the layer cannot tell from its null space, has ratio 0.
    """
    if not null_space_dimension(*weight.shape):
        return x.new_ones(x.shape[:-1])
    return length_ratio(project(weight, x), x)
