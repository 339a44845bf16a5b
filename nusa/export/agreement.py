"""Check an exported graph against `predict`, on made-up samples."""

from typing import Any

import numpy as np

from nusa.data.batch import Batch
from nusa.export import steps
from nusa.export.encoder import EncoderExport
from nusa.monitoring.profile import TYPICAL, ColumnProfile
from nusa.pipeline import OpenSetPipeline
from nusa.preprocessing.column_encoder import MISSING, ColumnEncoder
from nusa.preprocessing.schema import UNSEEN, Schema
from nusa.support.arrays import Array, subsample_evenly
from nusa.support.errors import InputError

N_TRIALS = 600
MAX_LAYER_VALUES = 2**23  # of all trial samples, so there are fewer where the layers are wide
TOLERANCE = 1e-6
# A trial sample may fall within rounding of a tie between classes, or of a calibration score.
MAX_DISAGREEMENTS = 3
NOISE_RANGE = (0.01, 10)  # of the trial samples, in standard deviations
DIRTY_SHARE = 0.1  # of the trial samples that get a random category, and that get a missing value
ENCODER_TOLERANCE = 1e-2  # an encoder computes in float32, and its rounding depends on the batch


def check_agreement(session: Any, pipeline: OpenSetPipeline, x: Array) -> None:
    """Raise `InputError` unless the graph in the session gives these samples their predictions."""
    x = subsample_evenly(x, MAX_LAYER_VALUES // max(sum(pipeline.layer_widths.values()), 1))
    layers = _trial_layers(pipeline, len(x))
    inputs = _as_inputs(x, pipeline.schema_)
    inputs |= {steps.layer_input_name(name): layer for name, layer in layers.items()}
    class_index, outlier, score, p_value = session.run(None, inputs)
    expected = pipeline.predict(Batch(x, layers=layers))
    score_std = pipeline.fitted_calibrator().overall_threshold_.scores.std()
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


def check_encoder(
    session: Any, pipeline: OpenSetPipeline, encoder: EncoderExport, trial_samples: Array
) -> None:
    """Check the scores from the encoder's inputs on. The rest was checked without the encoder."""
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
    tolerance = ENCODER_TOLERANCE * pipeline.fitted_calibrator().overall_threshold_.scores.std()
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


def make_trial_samples(pipeline: OpenSetPipeline, profile: ColumnProfile | None) -> Array:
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
