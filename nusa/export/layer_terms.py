"""The terms of `nusa-auto` that read an encoder's layers, as parts of an ONNX graph."""

from collections.abc import Mapping

import numpy as np

from nusa.detectors.auto import defects as defect
from nusa.detectors.auto import early_layers as early
from nusa.detectors.auto import middle_layer as middle
from nusa.detectors.auto import word_counts as words
from nusa.export.graph import Value
from nusa.preprocessing.patches import COLOURS, N_CHANNELS, N_PATCHES, PATCHES
from nusa.preprocessing.text_encoder import MIDDLE_LAYER, WORDS_LAYER


def early_layers(term: early.EarlyLayers, layers: Mapping[str, Value], predicted: Value) -> Value:
    """Mirror `EarlyLayers.score`."""
    x = predicted.graph.column_stack(*(layers[name] for name in term.widths_))
    scaled = x * term.scale_
    centred = _arcsinh(scaled * early.STEEPNESS_AT_ZERO) + scaled * early.TAIL_SLOPE - term.centre_
    z = (((centred @ term.whitening_).squared_length() + 1.0).log() - term.mean_) / term.std_
    return ((z - early.HINGE_STARTS) * early.SOFTPLUS_BETA).softplus() @ term.hinge_weights_[
        :, None
    ]


def _arcsinh(x: Value) -> Value:
    """Return arcsinh(x). onnxruntime's own operator takes only float32."""
    return x.op("Sign") * (x.op("Abs") + (x * x + 1.0).sqrt()).log()


def middle_layer(term: middle.MiddleLayer, layers: Mapping[str, Value], predicted: Value) -> Value:
    """Mirror `MiddleLayer.score`."""
    _, n_classes, rank = term.bases_.shape
    projected = (layers[MIDDLE_LAYER] - term.mean_).normalize_rows() @ term.directions
    by_class = (projected * projected).op("Reshape", [-1, n_classes, rank])
    shares = 1.0 - by_class.op("ReduceSum", [2], keepdims=0)
    own = shares.op("GatherElements", predicted, axis=1)
    rival = predicted.op("Equal", np.arange(n_classes)).where(1.0, shares).min()
    return own * middle.OWN_WEIGHT - rival * middle.RIVAL_WEIGHT


def word_counts(term: words.WordCounts, layers: Mapping[str, Value], predicted: Value) -> Value:
    """Mirror `WordCounts.score`."""
    return _word_outputs(term, layers).op("GatherElements", predicted, axis=1) * -words.WEIGHT


def word_logits(term: words.WordCounts, layers: Mapping[str, Value], logits: Value) -> Value:
    """Mirror `WordCounts.revise_logits`."""
    return (logits * term.head_weight_ + _word_outputs(term, layers)) * term.inverse_temperature_


def _word_outputs(term: words.WordCounts, layers: Mapping[str, Value]) -> Value:
    return (layers[WORDS_LAYER] * term.idf_).normalize_rows() @ term.coef_ + term.intercept_


def defects(term: defect.Defects, layers: Mapping[str, Value], predicted: Value) -> Value:
    """Mirror `Defects.score`."""
    classes = predicted.op("Squeeze", [1])
    tokens = layers[PATCHES] - classes.index_into(term.token_means_).cast(np.float64)
    in_null_space = _reshaped(tokens, len(term.null_basis_)) @ term.null_basis_.astype(np.float64)

    colours = layers[COLOURS] - classes.index_into(term.colour_means_).cast(np.float64)
    colours = _reshaped(_reshaped(colours, N_CHANNELS) @ defect.DIMMING, term.widths_[COLOURS])
    axes = term.colour_axes_.astype(np.float64)
    unexplained = _reshaped(colours - colours @ axes.T @ axes, N_CHANNELS)

    scores = predicted.graph.column_stack(
        _worst_patches(in_null_space), _worst_patches(unexplained)
    )
    z = ((scores + defect.OFFSETS).log() - term.mean_) / term.std_
    return (z.columns([0]) + (z.columns([1]) * defect.COLOUR_SLOPE).softplus()) * defect.WEIGHT


def _reshaped(values: Value, width: int) -> Value:
    return values.op("Reshape", [-1, width])


def _worst_patches(patches: Value) -> Value:
    """Return each photo's mean of its largest squared lengths, given a row for each patch."""
    lengths = _reshaped(patches.squared_length(), N_PATCHES)
    worst = lengths.op("GatherElements", lengths.largest_positions(defect.N_WORST), axis=1)
    return worst.sum() / float(defect.N_WORST)
