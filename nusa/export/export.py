"""Build a pipeline's ONNX graph, and write it once it agrees with `predict`."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nusa.classifiers.stored_estimator import StoredEstimator
from nusa.detectors.registry import method_name
from nusa.export import auto, steps
from nusa.export.agreement import check_agreement, check_encoder, make_trial_samples
from nusa.export.encoder import EncoderExport
from nusa.export.graph import PRODUCER, Graph, Value
from nusa.export.image_encoder import ImageEncoderExport
from nusa.export.methods import GRAPHS
from nusa.export.text_encoder import TextEncoderExport
from nusa.io.numbers import unit_pattern
from nusa.monitoring.profile import ColumnProfile
from nusa.pipeline import OpenSetPipeline
from nusa.prediction import NO_CLASS
from nusa.preprocessing.categories import missing_values
from nusa.preprocessing.column_encoder import ColumnEncoder
from nusa.preprocessing.embedder import Embedder
from nusa.preprocessing.schema import Schema
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.optional import import_optional
from nusa.support.output import Output

# By the schema's kind of input. Each is constructed from the model's embedder.
ENCODERS: dict[str, Callable[[Any], EncoderExport]] = {
    "text": TextEncoderExport,
    "image": ImageEncoderExport,
}
# For each method that reads an encoder's layers: what those add to the score, and the new logits.
LAYER_GRAPHS: dict[str, Callable[..., tuple[Value, Value]]] = {"nusa-auto": auto.read_layers}


def encoder_to_export(schema: Schema, embedder: Embedder | None) -> EncoderExport:
    """Return the model's encoder as the start of a graph, or raise `InputError`."""
    if embedder is None or schema.kind not in ENCODERS:
        raise InputError(
            f"{spell_option('with_encoder', True)} is for a model that embeds "
            f"{' or '.join(ENCODERS)} input itself, and this one does not."
        )
    return ENCODERS[schema.kind](embedder)


def export_pipeline(
    path: Path,
    pipeline: OpenSetPipeline,
    profile: ColumnProfile | None,
    classes: Sequence[Any],
    encoder: EncoderExport | None = None,
) -> None:
    """Write the pipeline as an ONNX file, unless onnxruntime disagrees with `predict`."""
    method = method_name(pipeline.detector_)
    if method not in GRAPHS:
        raise InputError(
            f"{method} does not export. These do: {format_names(GRAPHS, len(GRAPHS))}."
        )
    runtime = import_optional("onnxruntime", "onnx", "Export")
    if path.suffix != ".onnx":
        raise InputError(f"{path} must be named *.onnx.")
    output = Output.for_file(path, "an export", _is_export)
    output.check(path)

    metadata = {
        "classes": json.dumps(list(classes)),
        "columns": json.dumps(_describe_columns(pipeline.schema_)),
        "method": method,
        "false_alarm_rate": str(pipeline.fitted_calibrator().false_alarm_rate),
    }
    content = _build_graph(pipeline, method).serialize(metadata)
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    trial_samples = make_trial_samples(pipeline, profile)
    check_agreement(session, pipeline, trial_samples)
    if encoder is not None:
        content = _build_graph(pipeline, method, encoder).serialize(metadata | encoder.metadata())
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        check_encoder(session, pipeline, encoder, trial_samples)
    output.write({path: content})


def _describe_columns(schema: Schema) -> dict[str, dict[str, Any]]:
    """Return what a caller needs to turn a table's cells into the graph's inputs, by input name."""
    return {
        input_name: {
            "name": column.name,
            "categories": column.categories,
            "missing": sorted(missing_values(column.only_empty_is_missing)),
            "unit": unit_pattern(column.unit) if column.unit else "",
        }
        for input_name, column in zip(steps.column_input_names(schema), schema.columns, strict=True)
    }


def _build_graph(
    pipeline: OpenSetPipeline, method: str, encoder: EncoderExport | None = None
) -> Graph:
    assert isinstance(pipeline.encoder_, ColumnEncoder)
    graph = Graph()
    embedded = encoder.add_to(graph) if encoder else None
    embedding = embedded.x.cast(np.float64) if embedded else None
    inputs = steps.read_inputs(graph, pipeline.schema_, embedding)
    x = steps.codes_to_missing(inputs, pipeline.corrupt_cells_, pipeline.schema_.n_features)
    features = steps.encode(x, pipeline.encoder_, pipeline.detector_.encoder_output)
    raw_score, logits = GRAPHS[method](pipeline.detector_, features)
    layers = {}
    for name, width in pipeline.layer_widths.items():
        if embedded:
            layers[name] = embedded.layers[name].cast(np.float64)
        else:
            layers[name] = graph.input(steps.layer_input_name(name), np.float64, width)
    if layers:
        added, logits = LAYER_GRAPHS[method](pipeline.detector_, layers, logits)
        raw_score += added
    predicted = logits.zero_if_nan().argmax()
    if isinstance(pipeline.estimator_, StoredEstimator):
        predicted = steps.estimator_classes(inputs, pipeline.estimator_)
    blank_or_noise = embedded.blank_or_noise if embedded else None
    distance = steps.guard_distance(x, pipeline.range_guard_, blank_or_noise)
    calibrator = pipeline.fitted_calibrator()
    outlier, score, p_value = steps.calibrate(raw_score, predicted, distance, calibrator)

    has_problem = steps.has_problem(inputs, pipeline.schema_)
    for layer in layers.values():
        has_problem = has_problem.op("Or", steps.has_invalid_value(layer))
    if embedded and embedded.has_problem:
        has_problem = has_problem.op("Or", embedded.has_problem)
    graph.output("nearest_class", has_problem.where(NO_CLASS, predicted), np.int64)
    graph.output("outlier", outlier.op("Or", has_problem), bool)
    graph.output("score", has_problem.where(np.nan, score), float)
    graph.output("p_value", has_problem.where(np.nan, p_value), float)
    return graph


def _is_export(path: Path) -> bool:
    producer_field = b"\x12" + bytes([len(PRODUCER)]) + PRODUCER.encode()  # in protobuf's encoding
    with path.open("rb") as file:
        return producer_field in file.read(16)
