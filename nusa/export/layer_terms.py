"""The terms of `nusa-auto` that read an encoder's layers, as parts of an ONNX graph."""

from collections.abc import Mapping

from nusa.detectors.auto import early_layers as early
from nusa.export.graph import Value


def early_layers(term: early.EarlyLayers, layers: Mapping[str, Value], predicted: Value) -> Value:
    """Mirror `EarlyLayers.score`."""
    x = predicted.graph.column_stack(*(layers[name] for name in term.widths_))
    scaled = x * term.scale_
    centred = _arcsinh(scaled * early.STEEPNESS_AT_ZERO) + scaled * early.TAIL_SLOPE - term.centre_
    z = (((centred @ term.whitening_).squared_length() + 1.0).log() - term.mean_) / term.std_
    return ((z - early.HINGE_STARTS) * early.SHARPNESS).softplus() @ term.hinge_weights_[:, None]


def _arcsinh(x: Value) -> Value:
    """Return arcsinh(x). onnxruntime's own operator takes only float32."""
    return x.op("Sign") * (x.op("Abs") + (x * x + 1.0).sqrt()).log()
