"""Many nets of one shape trained at once by batched matrix products, on any device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from nusa.classifiers.autograd_trainer import forward
from nusa.classifiers.projection import length_ratio, null_space_dimension
from nusa.classifiers.training import Training, Weights
from nusa.support.arrays import Array
from nusa.support.compiled import BETA1, BETA2, EPSILON


@torch.enable_grad()
def train_stacked(trainings: Sequence[Training], device: str) -> list[Weights[Array] | None]:
    """What the autograd trainer gives for each, or None for a net that became degenerate.

    The trainings share their hyperparameters, columns and number of classes, but not their rows.
    """
    x = torch.tensor(np.concatenate([t.x for t in trainings]), device=device)
    y = torch.tensor(np.concatenate([t.y for t in trainings]), dtype=torch.int64, device=device)
    rows, rates = (torch.tensor(plan, device=device) for plan in _plans(trainings))
    starts = zip(*(training.start() for training in trainings), strict=True)
    net = Weights(*(torch.tensor(np.stack(w), device=device, requires_grad=True) for w in starts))
    means, squares = ([torch.zeros_like(w) for w in net] for _ in range(2))
    ratio_weight = trainings[0].hyperparameters.ratio_weight

    for step, (batch, rate) in enumerate(zip(rows, rates, strict=True), 1):
        inputs, real = x[batch], batch >= 0
        hidden, logits = forward(net, inputs)
        losses = cross_entropy(logits.mT, y[batch], reduction="none")  # (nets, batch)
        if ratio_weight:
            losses = losses + ratio_weight * (_ratio(net.w1, inputs) + _ratio(net.w2, hidden))
        loss = ((losses * real).sum(1) / real.sum(1).clamp(min=1)).sum()
        gradients = torch.autograd.grad(loss, net)
        # Adam by hand, because each net has its own rate: zero once it has had its last step.
        with torch.no_grad():
            for w, gradient, mean, square in zip(net, gradients, means, squares, strict=True):
                mean.lerp_(gradient, 1 - BETA1)
                square.lerp_(gradient * gradient, 1 - BETA2)
                size = rate.view(-1, *[1] * (w.ndim - 1)) / (1 - BETA1**step)
                w -= size * mean / ((square / (1 - BETA2**step)).sqrt() + EPSILON)

    nets = [Weights(*one) for one in zip(*(w.detach().cpu().numpy() for w in net), strict=True)]
    return [one if all(np.isfinite(w).all() for w in one) else None for one in nets]


def _ratio(weight: Tensor, x: Tensor) -> Tensor | float:
    """Eq. 4 through Eq. 5 as it stands: batched QR is slow on a GPU."""
    if not null_space_dimension(*weight.shape[1:]):
        return 1.0
    coordinates = torch.linalg.solve_ex(weight @ weight.mT, weight @ x.mT).result
    return length_ratio(coordinates.mT @ weight, x)


def _plans(trainings: Sequence[Training]) -> tuple[Array, Array]:
    """Rows (steps, nets, batch), with -1 where a batch is short, and rates (steps, nets)."""
    size = trainings[0].hyperparameters.batch_size
    steps = max(training.epochs * training.steps_per_epoch for training in trainings)
    rows = np.full((steps, len(trainings), size), -1, np.int32)
    rates = np.zeros((steps, len(trainings)))
    offset = 0
    for n, training in enumerate(trainings):
        for epoch, (order, rate) in enumerate(training.epoch_plans()):
            span = slice(epoch * len(rate), (epoch + 1) * len(rate))
            filled = np.pad(order + offset, (0, -len(order) % size), constant_values=-1)
            rows[span, n], rates[span, n] = filled.reshape(-1, size), rate
        offset += len(training.x)
    return rows, rates
