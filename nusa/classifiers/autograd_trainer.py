"""Train one network on Eq. 8 with torch: the reference for the quick trainer."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from nusa.classifiers.projection import row_space_ratio
from nusa.classifiers.training import Training, Weights
from nusa.support.arrays import Array


def forward(net: Weights[Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """The hidden activations and the logits of rows (..., batch, inputs)."""
    hidden = torch.sigmoid(x @ net.w1.mT + net.b1.unsqueeze(-2))
    return hidden, hidden @ net.w2.mT + net.b2.unsqueeze(-2)


def nusa_loss(net: Weights[Tensor], x: Tensor, y: Tensor, ratio_weight: float) -> Tensor:
    """Eq. 8, averaged over the batch."""
    hidden, logits = forward(net, x)
    loss = cross_entropy(logits, y)
    if ratio_weight:
        ratios = row_space_ratio(net.w1, x) + row_space_ratio(net.w2, hidden)
        loss = loss + ratio_weight * ratios.mean()
    return loss


@torch.enable_grad()
def train(training: Training) -> Weights[Array]:
    """Adam with autograd. In float64, so that rounding does not steer the result."""
    net = Weights(*(torch.tensor(w, requires_grad=True) for w in training.start()))
    x, y = torch.tensor(training.x), torch.tensor(training.y, dtype=torch.int64)
    optimizer = torch.optim.Adam(net)
    for order, rates in training.epoch_plans():
        batches = torch.from_numpy(order).split(training.hyperparameters.batch_size)
        for rows, rate in zip(batches, rates.tolist(), strict=True):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            nusa_loss(net, x[rows], y[rows], training.hyperparameters.ratio_weight).backward()
            optimizer.step()
    return Weights(*(w.detach().numpy() for w in net))
