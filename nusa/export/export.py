"""Build a pipeline's ONNX graph, check it against `predict`, and write it."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nusa.classifiers.stored_estimator import StoredEstimator
from nusa.data.reader import Batch
from nusa.detectors.nusa_auto import NuSAAuto
from nusa.detectors.registry import method_name
from nusa.export import auto, steps
from nusa.export.encoder import EncoderExport
from nusa.export.graph import PRODUCER, Graph
from nusa.export.image_encoder import ImageEncoderExport
from nusa.export.methods import GRAPHS
from nusa.export.text_encoder import TextEncoderExport
from nusa.io.numbers import unit_pattern
from nusa.monitoring.profile import TYPICAL, ColumnProfile
from nusa.pipeline import OpenSetPipeline
from nusa.prediction import NO_CLASS
from nusa.preprocessing.categories import missing_values
from nusa.preprocessing.column_encoder import MISSING, ColumnEncoder
from nusa.preprocessing.embedder import Embedder
from nusa.preprocessing.schema import UNSEEN, Schema
from nusa.support.arrays import Array, subsample_evenly
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.optional import import_optional
from nusa.support.output import Output

N_TRIALS = 600
MAX_LAYER_VALUES = 2**23  # of all trial samples, so there are fewer where the layers are wide
TOLERANCE = 1e-6
# A trial sample may fall within rounding of a tie between classes, or of a calibration score.
MAX_DISAGREEMENTS = 3
NOISE_RANGE = (0.01, 10)  # of the trial samples, in standard deviations
DIRTY_SHARE = 0.1  # of the trial samples that get a random category, and that get a missing value
ENCODER_TOLERANCE = 1e-2  # an encoder computes in float32, and its rounding depends on the batch

# By the schema's kind of input. Each is constructed from the model's embedder.
ENCODERS: dict[str, Callable[[Any], EncoderExport]] = {
    "text": TextEncoderExport,
    "image": ImageEncoderExport,
}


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

    assert pipeline.calibrator_ is not None
    metadata = {
        "classes": json.dumps(list(classes)),
        "columns": json.dumps(_describe_columns(pipeline.schema_)),
        "method": method,
        "false_alarm_rate": str(pipeline.calibrator_.false_alarm_rate),
    }
    content = _build_graph(pipeline, method).serialize(metadata)
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    trial_samples = _trial_samples(pipeline, profile)
    _check_agreement(session, pipeline, trial_samples)
    if encoder is not None:
        content = _build_graph(pipeline, method, encoder).serialize(metadata | encoder.metadata())
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        _check_encoder(session, pipeline, encoder, trial_samples)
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
    assert pipeline.calibrator_ is not None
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
    if isinstance(pipeline.detector_, NuSAAuto) and layers:
        added, logits = auto.read_layers(pipeline.detector_, layers, logits)
        raw_score += added
    predicted = logits.zero_if_nan().argmax()
    if isinstance(pipeline.estimator_, StoredEstimator):
        predicted = steps.estimator_classes(inputs, pipeline.estimator_)
    blank_or_noise = embedded.blank_or_noise if embedded else None
    distance = steps.guard_distance(x, pipeline.range_guard_, blank_or_noise)
    outlier, score, p_value = steps.decide(raw_score, predicted, distance, pipeline.calibrator_)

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


def _check_agreement(session: Any, pipeline: OpenSetPipeline, x: Array) -> None:
    assert pipeline.calibrator_ is not None
    x = subsample_evenly(x, MAX_LAYER_VALUES // max(sum(pipeline.layer_widths.values()), 1))
    layers = _trial_layers(pipeline, len(x))
    inputs = _as_inputs(x, pipeline.schema_)
    inputs |= {steps.layer_input_name(name): layer for name, layer in layers.items()}
    class_index, outlier, score, p_value = session.run(None, inputs)
    expected = pipeline.predict(Batch(x, layers=layers))
    score_std = pipeline.calibrator_.overall_threshold_.scores.std()
    agrees = (
        (class_index == expected.class_index)
        & (outlier == expected.outlier)
        & np.isclose(score, expected.score, rtol=TOLERANCE, atol=TOLERANCE * score_std)
        & np.isclose(p_value, expected.p_value)
    )
    if (~agrees).sum() > MAX_DISAGREEMENTS:
        raise InputError(
            f"The ONNX graph disagrees with predict on {(~agrees).sum()} of {len(x)} trial "
            "samples, so it was not written. Please report this."
        )


def _check_encoder(
    session: Any, pipeline: OpenSetPipeline, encoder: EncoderExport, trial_samples: Array
) -> None:
    """Check the scores from the encoder's inputs on. The rest was checked without the encoder."""
    assert pipeline.calibrator_ is not None
    inputs, embedded = encoder.trials()
    columns = trial_samples[: len(embedded.x), : len(pipeline.schema_.columns)]
    x = np.hstack([columns, embedded.x])
    column_inputs = _as_inputs(x, pipeline.schema_)
    del column_inputs[steps.MATRIX_INPUT]
    _, _, score, _ = session.run(None, column_inputs | inputs)
    expected = pipeline.predict(
        Batch(
            x,
            blank_or_noise=embedded.blank_or_noise,
            layers=embedded.layers,
            problems=dict(embedded.problems),
        )
    )
    tolerance = ENCODER_TOLERANCE * pipeline.calibrator_.overall_threshold_.scores.std()
    if not np.allclose(score, expected.score, ENCODER_TOLERANCE, tolerance, equal_nan=True):
        raise InputError(
            "With its encoder, the ONNX graph gives other scores than predict does, so it was not "
            "written. Please report this."
        )


def _as_inputs(x: Array, schema: Schema) -> dict[str, Array]:
    """Return the schema's matrix as the graph's inputs, with categories as text."""
    inputs = {}
    if schema.n_features > len(schema.columns):
        inputs[steps.MATRIX_INPUT] = x[:, len(schema.columns) :]
    for position, name in enumerate(steps.column_input_names(schema)):
        inputs[name] = x[:, position].copy()
        if (categories := schema.columns[position].categories) is not None:
            texts = dict(enumerate(categories)) | {MISSING: "", UNSEEN: "\tunseen"}
            codes = np.nan_to_num(x[:, position], nan=MISSING).astype(int)
            inputs[name] = np.array([texts[code] for code in codes], object)
    return inputs


def _trial_samples(pipeline: OpenSetPipeline, profile: ColumnProfile | None) -> Array:
    """Return made-up samples, from ordinary to far out, since a model holds no real ones."""
    rng = np.random.default_rng(0)
    schema = pipeline.schema_
    centres = np.zeros((N_TRIALS, schema.n_features))
    std = np.zeros(schema.n_features)
    centres[:, schema.numeric], std[schema.numeric] = _numeric_mean_and_std(pipeline)
    if profile is not None:
        labels = rng.integers(len(pipeline.classes_), size=N_TRIALS)
        centres[:, : profile.n_columns] = np.nan_to_num(profile.usual_values_[labels, TYPICAL])

    noise_levels = np.geomspace(*NOISE_RANGE, N_TRIALS)[:, None]
    x = centres + std * rng.normal(size=centres.shape) * noise_levels
    for column, categories in schema.categorical.items():
        random_codes = rng.integers(UNSEEN, len(categories), N_TRIALS)
        x[:, column] = np.where(
            rng.random(N_TRIALS) < DIRTY_SHARE, random_codes, centres[:, column]
        )
    codes = pipeline.corrupt_cells_
    x[rng.integers(N_TRIALS, size=len(codes.code_columns_)), codes.code_columns_] = (
        codes.code_values_
    )
    if schema.allows_missing and schema.columns:
        rows = rng.integers(N_TRIALS, size=int(DIRTY_SHARE * N_TRIALS))
        x[rows, rng.integers(len(schema.columns), size=len(rows))] = np.nan
    return x


def _trial_layers(pipeline: OpenSetPipeline, n_trials: int) -> dict[str, Array]:
    """Return made-up values of the layers that the detector reads, for the trial samples."""
    rng = np.random.default_rng(1)
    noise_levels = np.geomspace(*NOISE_RANGE, n_trials)[:, None]
    return {
        name: rng.normal(size=(n_trials, width)) * noise_levels
        for name, width in pipeline.layer_widths.items()
    }


def _numeric_mean_and_std(pipeline: OpenSetPipeline) -> tuple[Array, Array]:
    if pipeline.range_guard_ is not None:
        statistics = pipeline.range_guard_.statistics_
        return statistics.mean_, np.nan_to_num(statistics.std_, posinf=0)
    assert isinstance(pipeline.encoder_, ColumnEncoder)
    n_numeric = len(pipeline.encoder_.numeric_columns_)
    return pipeline.encoder_.mean_[:n_numeric], pipeline.encoder_.scale_[:n_numeric]
