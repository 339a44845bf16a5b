"""Train many networks of one shape at once, by batched matrix products on any device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from nusa.classifiers.autograd_trainer import forward
from nusa.classifiers.projection import norm_ratio, null_space_dimension
from nusa.classifiers.training import Training, Weights
from nusa.support.arrays import Array
from nusa.support.compiled import BETA1, BETA2, EPSILON

NO_SAMPLE = -1  # fills a short batch, and the batches after a network's last step


@torch.enable_grad()
def train_stacked(trainings: Sequence[Training], device: str) -> list[Weights[Array] | None]:
    """Return what `autograd_trainer.train` does for each, or None where it is not finite.

    The trainings have the same hyperparameters and numbers of features and classes. Their samples
    may differ.
    """
    x = torch.tensor(np.concatenate([training.x for training in trainings]), device=device)
    labels = np.concatenate([training.y for training in trainings])
    y = torch.tensor(labels, dtype=torch.int64, device=device)
    batches, learning_rates = (torch.tensor(a, device=device) for a in _schedule(trainings))
    ratio_weight = trainings[0].hyperparameters.ratio_weight
    weights = _stack([training.initial_weights() for training in trainings], device)
    optimizer = _StackedAdam(weights)
    for batch, learning_rate in zip(batches, learning_rates, strict=True):
        loss = _total_loss(weights, x[batch], y[batch], batch != NO_SAMPLE, ratio_weight)
        optimizer.step(torch.autograd.grad(loss, weights), learning_rate)
    return [
        network if all(np.isfinite(w).all() for w in network) else None
        for network in _unstack(weights)
    ]


def _stack(networks: list[Weights[Array]], device: str) -> Weights[Tensor]:
    """Return trainable weights with a leading axis for the networks."""
    stacked = (np.stack(arrays) for arrays in zip(*networks, strict=True))
    return Weights(*(torch.tensor(w, device=device, requires_grad=True) for w in stacked))


def _unstack(weights: Weights[Tensor]) -> list[Weights[Array]]:
    """Return the weights of each network."""
    stacked = (w.detach().cpu().numpy() for w in weights)
    return [Weights(*arrays) for arrays in zip(*stacked, strict=True)]


def _schedule(trainings: Sequence[Training]) -> tuple[Array, Array]:
    """Return the batches (steps, networks, batch size) and learning rates (steps, networks).

    A batch holds indices into the samples of all trainings, one training after another.
    """
    batch_size = trainings[0].hyperparameters.batch_size
    n_steps = max(training.n_epochs * training.steps_per_epoch for training in trainings)
    batches = np.full((n_steps, len(trainings), batch_size), NO_SAMPLE, np.int32)
    learning_rates = np.zeros((n_steps, len(trainings)))
    first_sample = 0
    for network, training in enumerate(trainings):
        padding = (0, -len(training.x) % batch_size)
        for epoch in training.epochs():
            steps = slice(epoch.steps_before, epoch.steps_before + training.steps_per_epoch)
            order = np.pad(first_sample + epoch.order, padding, constant_values=NO_SAMPLE)
            batches[steps, network] = order.reshape(-1, batch_size)
            learning_rates[steps, network] = epoch.learning_rates
        first_sample += len(training.x)
    return batches, learning_rates


def _total_loss(
    weights: Weights[Tensor], x: Tensor, y: Tensor, is_sample: Tensor, ratio_weight: float
) -> Tensor:
    """Return the sum over the networks of `nusa_loss`, for `x` (networks, batch, features)."""
    hidden, logits = forward(weights, x)
    losses = cross_entropy(logits.mT, y, reduction="none")  # (networks, batch)
    if ratio_weight != 0:
        ratios = _row_space_ratio(weights.w1, x) + _row_space_ratio(weights.w2, hidden)
        losses = losses + ratio_weight * ratios
    n_samples = is_sample.sum(dim=1).clamp(min=1)
    return ((losses * is_sample).sum(dim=1) / n_samples).sum()


def _row_space_ratio(weight: Tensor, x: Tensor) -> Tensor | float:
    """Return Eq. 4 with P(W) = Wᵀ (W Wᵀ)⁻¹ W (Eq. 5), because batched QR is slow on a GPU."""
    _, n_outputs, n_inputs = weight.shape
    if null_space_dimension(n_outputs, n_inputs) == 0:
        return 1.0
    coefficients = torch.linalg.solve_ex(weight @ weight.mT, weight @ x.mT).result
    return norm_ratio(coefficients.mT @ weight, x)


class _StackedAdam:
    """Adam with a learning rate for each network, which is zero after the network's last step."""

    def __init__(self, weights: Weights[Tensor]) -> None:
        self.weights = weights
        self.first_moments = [torch.zeros_like(w) for w in weights]
        self.second_moments = [torch.zeros_like(w) for w in weights]
        self.n_steps = 0

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], learning_rates: Tensor) -> None:
        """Update the weights in place."""
        self.n_steps += 1
        for weight, gradient, first_moment, second_moment in zip(
            self.weights, gradients, self.first_moments, self.second_moments, strict=True
        ):
            first_moment.lerp_(gradient, 1 - BETA1)
            second_moment.lerp_(gradient * gradient, 1 - BETA2)
            broadcast_shape = [-1] + [1] * (weight.ndim - 1)
            step_size = learning_rates.view(broadcast_shape) / (1 - BETA1**self.n_steps)
            denominator = (second_moment / (1 - BETA2**self.n_steps)).sqrt() + EPSILON
            weight -= step_size * first_moment / denominator
