"""Each method that exports, as a graph from encoded rows to its score and its logits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nusa.classifiers.base import LayeredHead
from nusa.classifiers.kernel import FADE, FAR_VOTE, FARTHEST
from nusa.classifiers.network import NetworkHead
from nusa.detectors import logits, mahalanobis, nusa, nusa_kernel, nusa_plus, vim
from nusa.export.graph import Value
from nusa.support.arrays import Array

Scored = tuple[Value, Value]


def _hidden(head: LayeredHead, x: Value) -> Value:
    if not isinstance(head, NetworkHead):
        return x
    falling = (-(x @ head.weights.w1.T + head.weights.b1)).exp()
    return x.graph.op("Div", 1.0, falling + 1.0)


def _logits(head: LayeredHead, x: Value) -> Value:
    weight, bias = head.last_layer()
    return _hidden(head, x) @ weight.T + bias


def _log_sum_exp(values: Value) -> Value:
    top = values.max()
    return (values - top).exp().sum().log() + top


def _squared_distances(x: Value, points: Array) -> Value:
    return x @ (-2 * points.T) + x.squared_length() + (points**2).sum(1)


def _null_share(weight: Array, x: Value) -> Value:
    """1 − Eq. 4."""
    if weight.shape[0] >= weight.shape[1]:
        return x.length() * 0.0
    rank = np.linalg.matrix_rank(weight)
    return -(x.unit() @ np.linalg.svd(weight, full_matrices=False)[2][:rank].T).length() + 1.0


def _nusa(detector: nusa.Plain, x: Value) -> Scored:
    head, (first, second) = detector.head, map(float, detector.parameters.layer_weights)
    shares = _null_share(head.weights.w1, x), _null_share(head.weights.w2, _hidden(head, x))
    return shares[0] * first + shares[1] * second, _logits(head, x)


def _msp(detector: logits.MSP, x: Value) -> Scored:
    outputs = _logits(detector.head, x)
    positions = np.arange(len(detector.head.last_layer()[1]))
    is_top = outputs.op("ArgMax", axis=1).op("Equal", positions)
    others = is_top.op("Where", 0.0, (outputs - outputs.max()).exp()).sum()
    return others / (others + 1.0), outputs


def _max_logit(detector: logits.MaxLogit, x: Value) -> Scored:
    return -(outputs := _logits(detector.head, x)).max(), outputs


def _energy(detector: logits.Energy, x: Value) -> Scored:
    return -_log_sum_exp(outputs := _logits(detector.head, x)), outputs


def _vim(detector: vim.ViM, x: Value) -> Scored:
    outputs, residual = _logits(detector.head, x), (x - detector.origin) @ detector.residual_space
    return residual.length() * detector.alpha - _log_sum_exp(outputs), outputs


def _nusa_plus(detector: nusa_plus.NuSAPlus, x: Value) -> Scored:
    outputs, unseen = _logits(detector.head, x), x.unit() @ detector.null
    nearest = outputs.op("ArgMax", axis=1, keepdims=0)
    white = (unseen - nearest.picks(detector.null_means)) @ detector.whiten
    signs = x.graph.joined(
        (x.length() > 0.0).op("Where", unseen.length(), 1.0),
        -((x - detector.centre) @ detector.towards.T).max(),
        (white.squared_length() + 1e-12).log(),
    )
    z = (signs - detector.usual[0]) / detector.usual[1] * 2.0
    softplus = z.at_least(0.0) + ((-z.op("Abs")).exp() + 1.0).log()
    return softplus @ np.array(detector.parameters.weights, float)[:, None], outputs


def _mahalanobis(detector: mahalanobis.Mahalanobis, x: Value) -> Scored:
    x, centre = x.unit() if detector.parameters.unit_length else x, detector.means.mean(0)
    means = (detector.means - centre) @ detector.whiten
    white = (x - centre) @ detector.whiten
    nearness = -_squared_distances(white, means)
    # The product above loses digits where classes lie far apart; the nearest is measured anew.
    nearest = nearness.op("ArgMax", axis=1, keepdims=0)
    return (white - nearest.picks(means)).squared_length(), nearness


def _kernel(detector: nusa_kernel.NuSAKernel, x: Value) -> Scored:
    head, metric = detector.head, detector.head.metric
    centred = (x.unit() if metric.unit_length[0] else x) - metric.centre
    points = (
        centred - (centred @ metric.directions * metric.shrink) @ metric.directions.T
    ) / metric.unit
    squared = _squared_distances(points, head.landmarks).at_least(0.0)
    k = (-squared).at_least(-FARTHEST).exp()
    outputs = k @ head.dual
    # L⁻¹ is triangular. In panels, the file holds little more than its half.
    inverse, inside = head.features(np.eye(len(head.landmarks))), k.sum() * 0.0
    for start in range(0, len(inverse), 256):
        stop = min(start + 256, len(inverse))
        inside += (k.op("Slice", [0], [stop], [1]) @ inverse[:stop, start:stop]).squared_length()
    error = (outputs.squared_length() - outputs.max() * 2.0 + 1.0).at_least(0.0)
    floors = nusa_kernel.FLOORS
    signs = x.graph.joined(
        (-inside + 1.0).at_least(floors[0]).log(),
        (-(-squared).max() + floors[1]).log(),
        (error + floors[2]).op("Sqrt"),
        (-(x.unit() @ detector.towards.T).max() + 1.0 + floors[3]).log(),
        -(x @ detector.own_weight.T + detector.own_bias).max(),
    )
    score = (signs - detector.usual[0]) / detector.usual[1] @ nusa_kernel.WEIGHTS[:, None]
    voted = (
        squared.op("ArgMin", axis=1).picks(head.labels).op("Equal", np.arange(head.dual.shape[1]))
    )
    return score, outputs + voted.cast(np.float64) * (-k.max() + 1.0).op("Pow", FADE) * FAR_VOTE


GRAPHS: dict[str, Callable[[Any, Value], Scored]] = {
    "nusa-kernel": _kernel,
    "nusa": _nusa,
    "plain": _nusa,
    "nusa-plus": _nusa_plus,
    "msp": _msp,
    "max-logit": _max_logit,
    "energy": _energy,
    "vim": _vim,
    "mahalanobis": _mahalanobis,
}
