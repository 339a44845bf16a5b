"""The classifier and the detector of each exportable method, as part of an ONNX graph.

Each function mirrors its detector's `_score_output`, which has the explanation. It takes the
encoded samples, and returns their scores and values whose largest is at the predicted class.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nusa.classifiers.base import LayeredClassifier
from nusa.classifiers.network import NetworkHead
from nusa.detectors import logits, mahalanobis, nusa, nusa_kernel, nusa_plus, vim
from nusa.export import auto, kernel
from nusa.export.graph import Value
from nusa.support.arrays import Array

ScoresAndLogits = tuple[Value, Value]


def _forward(classifier: LayeredClassifier, x: Value) -> tuple[Value, Value]:
    """Return the last layer's input, and the logits."""
    hidden = x
    if isinstance(classifier, NetworkHead):
        # onnxruntime's own Sigmoid is not exact for doubles.
        activation = x @ classifier.weights_.w1.T + classifier.weights_.b1
        hidden = x.graph.op("Div", 1.0, (-activation).exp() + 1.0)
    weight, bias = classifier.last_layer()
    return hidden, hidden @ weight.T + bias


def _log_sum_exp(values: Value) -> Value:
    largest = values.max()
    return (values - largest).exp().sum().log() + largest


def _one_minus_ratio(weight: Array, x: Value) -> Value:
    """Return 1 − `row_space_ratio(weight, x)`."""
    n_outputs, n_inputs = weight.shape
    if n_outputs >= n_inputs:
        return x.zero_column()
    _, _, right_vectors = np.linalg.svd(weight, full_matrices=False)
    row_basis = right_vectors[: np.linalg.matrix_rank(weight)]
    return 1.0 - (x.normalize_rows() @ row_basis.T).length()


def _nusa(detector: nusa.Plain, x: Value) -> ScoresAndLogits:
    network = detector.classifier_.weights_
    hidden, outputs = _forward(detector.classifier_, x)
    first_weight, second_weight = map(float, detector.parameters.layer_weights)
    first = _one_minus_ratio(network.w1, x) * first_weight
    second = _one_minus_ratio(network.w2, hidden) * second_weight
    return first + second, outputs


def _msp(detector: logits.MSP, x: Value) -> ScoresAndLogits:
    _, outputs = _forward(detector.classifier_, x)
    _, bias = detector.classifier_.last_layer()
    is_largest = outputs.argmax().op("Equal", np.arange(len(bias)))
    odds_against = is_largest.where(0.0, (outputs - outputs.max()).exp()).sum()
    return odds_against / (odds_against + 1.0), outputs


def _max_logit(detector: logits.MaxLogit, x: Value) -> ScoresAndLogits:
    _, outputs = _forward(detector.classifier_, x)
    return -outputs.max(), outputs


def _energy(detector: logits.Energy, x: Value) -> ScoresAndLogits:
    _, outputs = _forward(detector.classifier_, x)
    return -_log_sum_exp(outputs), outputs


def _vim(detector: vim.ViM, x: Value) -> ScoresAndLogits:
    _, outputs = _forward(detector.classifier_, x)
    residual = (x - detector.origin_) @ detector.residual_space_
    return residual.length() * detector.alpha_ - _log_sum_exp(outputs), outputs


def _nusa_plus(detector: nusa_plus.NuSAPlus, x: Value) -> ScoresAndLogits:
    _, outputs = _forward(detector.classifier_, x)
    null_part = x.normalize_rows() @ detector.null_basis_
    class_means = outputs.argmax(keepdims=False).index_into(detector.null_means_)
    whitened = (null_part - class_means) @ detector.null_whitening_
    components = x.graph.column_stack(
        (x.length() > 0.0).where(null_part.length(), 1.0),
        -((x - detector.mean_) @ detector.class_directions_.T).max(),
        (whitened.squared_length() + nusa_plus.EPSILON).log(),
    )
    twice_z = (components - detector.component_mean_) / detector.component_std_ * 2.0
    return twice_z.softplus() @ np.array(detector.parameters.weights, float)[:, None], outputs


def _mahalanobis(detector: mahalanobis.Mahalanobis, x: Value) -> ScoresAndLogits:
    classifier = detector.classifier_
    if classifier.unit_length_[0]:
        x = x.normalize_rows()
    centre = classifier.means_.mean(axis=0)
    means = (classifier.means_ - centre) @ classifier.whitening_
    whitened = (x - centre) @ classifier.whitening_
    nearness = -whitened.squared_distances(means)
    # That product loses digits where classes lie far apart, so the nearest is measured again.
    nearest_means = nearness.argmax(keepdims=False).index_into(means)
    return (whitened - nearest_means).squared_length(), nearness


def _nusa_kernel(detector: nusa_kernel.NuSAKernel, x: Value) -> ScoresAndLogits:
    output = kernel.forward(detector.classifier_, x)
    return kernel.score(detector, x, output), output.logits


GRAPHS: dict[str, Callable[[Any, Value], ScoresAndLogits]] = {
    "nusa-auto": auto.nusa_auto,
    "nusa-kernel": _nusa_kernel,
    "nusa": _nusa,
    "plain": _nusa,
    "nusa-plus": _nusa_plus,
    "msp": _msp,
    "max-logit": _max_logit,
    "energy": _energy,
    "vim": _vim,
    "mahalanobis": _mahalanobis,
}
