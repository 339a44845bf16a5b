"""The terms of `nusa-auto` that read an encoder's layers, as parts of an ONNX graph."""

from collections.abc import Mapping

from nusa.detectors.auto import early_layers as early
from nusa.export.graph import Value


def early_layers(term: early.EarlyLayers, layers: Mapping[str, Value], predicted: Value) -> Value:
    """Mirror `EarlyLayers.score`."""
    x = predicted.graph.column_stack(*(layers[name] for name in term.widths_))
    centres = predicted.op("Squeeze", [1]).index_into(term.centres_)
    z = (((x @ term.whitening_ - centres).squared_length() + 1.0).log() - term.mean_) / term.std_
    return ((z - early.START) * early.SHARPNESS).softplus() * early.WEIGHT
