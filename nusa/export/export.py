"""Build a model's graph, check it against `predict`, and write it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nusa.decision import Decision
from nusa.detectors.registry import method_name
from nusa.export import stages
from nusa.export.graph import Graph
from nusa.export.methods import GRAPHS
from nusa.preprocessing.schema import UNSEEN, Schema
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names
from nusa.support.files import atomic_write, check_overwrite
from nusa.support.optional import import_optional

TRIALS, TOLERANCE = 600, 1e-6


def export_model(path: Path, decision: Decision, schema: Schema, classes: Sequence[Any]) -> None:
    """Nothing is written unless onnxruntime gives the model's own answers."""
    stage = decision.scorer.stage
    if (method := method_name(stage.detector)) not in GRAPHS:
        raise InputError(f"{method} does not export. These do: {format_names(GRAPHS, 20)}.")
    runtime, graph = import_optional("onnxruntime", "onnx", "Export"), Graph()
    check_overwrite(path, "an export", _is_export)
    if path.suffix != ".onnx":
        raise InputError(f"{path} must be named *.onnx.")

    x = stages.coded_rows(graph, schema)
    bad = stages.unusable(x, len(schema.columns) if decision.guard else 0)
    raw, logits = GRAPHS[method](stage.detector, stages.encoded(x, stage.encoder))
    nearest = logits.zero_if_nan().op("ArgMax", axis=1)
    outlier, score, p_value = stages.verdict(
        raw, nearest, stages.distance(x, decision.guard), decision.rule
    )
    values = (
        bad.op("Where", -1, nearest),
        outlier.op("Or", bad),
        *(bad.op("Where", np.nan, v) for v in (score, p_value)),
    )
    for name, value, dtype in zip(
        stages.OUTPUTS, values, (np.int64, bool, float, float), strict=True
    ):
        graph.output(name, value.op("Squeeze", [1]), dtype)
    metadata = {"classes": json.dumps(list(classes)), "method": method}
    metadata["false_alarm_rate"] = str(decision.rule.calibration.false_alarm_rate)
    content = graph.model(metadata).SerializeToString()

    _check(runtime.InferenceSession(content, providers=["CPUExecutionProvider"]), decision, schema)
    with atomic_write(path) as scratch:
        scratch.write_bytes(content)


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\x12\x04nusa" in file.read(16)  # the producer's name


def _check(session: Any, decision: Decision, schema: Schema) -> None:
    x, names = _trial_rows(decision, schema), stages.input_names(schema)
    feed = {"x": x[:, len(schema.columns) :]} if len(names) > len(schema.columns) else {}
    for position, (name, column) in enumerate(zip(names, schema.columns, strict=False)):
        feed[name] = x[:, position].copy()
        if column.categories is not None:
            texts = np.array([*column.categories, "", "\tunseen"], object)
            feed[name] = texts[np.nan_to_num(x[:, position], nan=-2).astype(int)]
    nearest, outlier, score, p_value = session.run(None, feed)
    own, _, verdict = decision.decide(x)
    spread = decision.rule.calibration.scores.std()
    agree = (nearest == own) & np.isclose(score, verdict.score, TOLERANCE, TOLERANCE * spread)
    agree &= (outlier == verdict.outlier) & np.isclose(p_value, verdict.p_value)
    # A row may fall within rounding of a tie between classes, or of a calibration score.
    if (~agree).sum() > TRIALS // 200:
        raise InputError(
            f"The ONNX graph disagrees with predict on {(~agree).sum()} of {TRIALS} trial rows, so "
            "it was not written. Please report this."
        )


def _trial_rows(decision: Decision, schema: Schema) -> Array:
    """Made-up coded rows, from usual to far, since a model holds none of its own."""
    rng, encoder = np.random.default_rng(0), decision.scorer.stage.encoder
    count, guard = len(encoder.numbers), decision.guard
    centre, spread = np.zeros((2, TRIALS, schema.n_features))
    centre[:, encoder.numbers] = guard.mean if guard else encoder.shift[:count]
    spread[:, encoder.numbers] = (
        np.nan_to_num(guard.spread, posinf=0) if guard else encoder.spread[:count]
    )
    if decision.profile:
        usual = decision.profile.usual[rng.integers(len(decision.profile.usual), size=TRIALS)]
        centre[:, : usual.shape[2]] = np.nan_to_num(usual[:, 1])
    x = centre + spread * rng.normal(size=centre.shape) * np.geomspace(0.01, 10, TRIALS)[:, None]
    for position, levels in schema.categorical.items():
        drawn = rng.integers(UNSEEN, len(levels), TRIALS)
        x[:, position] = np.where(rng.random(TRIALS) < 0.1, drawn, centre[:, position])
    if guard and schema.columns:
        rows = rng.integers(TRIALS, size=TRIALS // 10)
        x[rows, rng.integers(len(schema.columns), size=len(rows))] = np.nan
    return x
