"""Train the paper's network with torch's autograd. The other trainers are tested against this."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from nusa.classifiers.projection import row_space_ratio
from nusa.classifiers.training import Training, Weights
from nusa.support.arrays import Array


def forward(weights: Weights[Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the hidden activations and the logits of samples (..., batch, n_features)."""
    hidden = torch.sigmoid(x @ weights.w1.mT + weights.b1.unsqueeze(-2))
    logits = hidden @ weights.w2.mT + weights.b2.unsqueeze(-2)
    return hidden, logits


def nusa_loss(weights: Weights[Tensor], x: Tensor, y: Tensor, ratio_weight: float) -> Tensor:
    """Return Eq. 8, averaged over a batch: cross-entropy + ratio_weight Σₗ ‖P(Wₗ) xₗ‖ / ‖xₗ‖."""
    hidden, logits = forward(weights, x)
    loss = cross_entropy(logits, y)
    if ratio_weight == 0:
        return loss
    ratios = row_space_ratio(weights.w1, x) + row_space_ratio(weights.w2, hidden)
    return loss + ratio_weight * ratios.mean()


@torch.enable_grad()
def train(training: Training) -> Weights[Array]:
    """Return the weights that Adam finds. It runs in float64, since training amplifies rounding."""
    hyperparameters = training.hyperparameters
    weights = Weights(*(torch.tensor(w, requires_grad=True) for w in training.initial_weights()))
    x = torch.tensor(training.x)
    y = torch.tensor(training.y, dtype=torch.int64)
    optimizer = torch.optim.Adam(weights)
    for epoch in training.epochs():
        batches = torch.from_numpy(epoch.order).split(hyperparameters.batch_size)
        for batch, learning_rate in zip(batches, epoch.learning_rates.tolist(), strict=True):
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.zero_grad()
            nusa_loss(weights, x[batch], y[batch], hyperparameters.ratio_weight).backward()
            optimizer.step()
    return Weights(*(w.detach().numpy() for w in weights))
