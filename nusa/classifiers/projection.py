"""The NuSA ratio (Eq. 4 of the paper): how much of a layer's input is in its weight's row space."""

import torch
from torch import Tensor
from torch.linalg import vector_norm


def row_space_ratio(weight: Tensor, x: Tensor) -> Tensor:
    """Return the NuSA ratio ‖P(W) x‖ / ‖x‖ of a linear layer (Eq. 4 of the paper).

    P(W) projects onto the row space of the weight W. The rest of x is in the null space of W, and
    has no effect on the layer's output. Training raises the ratio of the known classes, so a low
    ratio marks an outlier. The ratio is differentiable in both arguments.

    Parameters
    ----------
    weight : Tensor of shape (n_outputs, n_inputs)
        The layer's weight W.
    x : Tensor of shape (..., n_inputs)
        The layer's inputs.

    Returns
    -------
    Tensor of shape (...)
        A ratio from 0 to 1 for each input, which is 0 for a zero input. A layer with at least as
        many outputs as inputs has no null space, and all its ratios are 1.

    Examples
    --------
    >>> import torch
    >>> from nusa import row_space_ratio
    >>> weight = torch.tensor([[1.0, 0.0]])  # the layer ignores the second input
    >>> row_space_ratio(weight, torch.tensor([[3.0, 4.0], [0.0, 1.0]]))
    tensor([0.6000, 0.0000])
    """
    if null_space_dimension(*weight.shape) == 0:
        return x.new_ones(x.shape[:-1])
    return norm_ratio(project(weight, x), x)


def project(weight: Tensor, x: Tensor) -> Tensor:
    """Return P(W) x, for a weight W (n_outputs, n_inputs) and inputs x (..., n_inputs).

    P(W) = Wᵀ (W Wᵀ)⁻¹ W (Eq. 5) is computed as Q Qᵀ (Eq. 6), where Wᵀ = Q R.
    """
    q, r = torch.linalg.qr(weight.mT)
    pivots = r.diagonal().abs()
    rank_tolerance = pivots.max() * max(weight.shape) * torch.finfo(weight.dtype).eps
    if pivots.min() <= rank_tolerance:
        # The rows of W are dependent, so Q has directions that they do not span.
        return x @ weight.mT @ torch.linalg.pinv(weight).mT
    return x @ q @ q.mT


def norm_ratio(projection: Tensor, x: Tensor) -> Tensor:
    """Return ‖projection‖ / ‖x‖ along the last axis, and 0 where x is zero."""
    norm = vector_norm(x, dim=-1)
    return vector_norm(projection, dim=-1) / torch.where(norm > 0, norm, 1)


def null_space_dimension(n_outputs: int, n_inputs: int) -> int:
    """Return the dimension of the null space of a full-rank weight (n_outputs, n_inputs)."""
    return max(n_inputs - n_outputs, 0)
