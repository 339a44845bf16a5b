"""Build a model's graph, check it against `predict`, and write it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nusa.arrays import Array
from nusa.data.layout import UNSEEN, Layout
from nusa.detectors.registry import method_name
from nusa.errors import InputError, listed
from nusa.extras import optional
from nusa.files import claim, replacing
from nusa.model.decision import Decision
from nusa.model.export import stages
from nusa.model.export.graph import Graph
from nusa.model.export.methods import GRAPHS

TRIALS, TOLERANCE = 600, 1e-6


def export_model(path: Path, decision: Decision, layout: Layout, classes: Sequence[Any]) -> None:
    """Nothing is written unless onnxruntime gives the model's own answers."""
    stage = decision.scorer.stage
    if (method := method_name(stage.detector)) not in GRAPHS:
        raise InputError(f"{method} does not export. These do: {listed(GRAPHS, 20)}.")
    runtime, graph = optional("onnxruntime", "onnx", "Export"), Graph()
    claim(path, "an export", _is_export)
    if path.suffix != ".onnx":
        raise InputError(f"{path} must be named *.onnx.")

    x = stages.coded_rows(graph, layout)
    bad = stages.unusable(x, len(layout.columns) if decision.guard else 0)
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

    _check(runtime.InferenceSession(content, providers=["CPUExecutionProvider"]), decision, layout)
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\x12\x04nusa" in file.read(16)  # the producer's name


def _check(session: Any, decision: Decision, layout: Layout) -> None:
    x, names = _trial_rows(decision, layout), stages.input_names(layout)
    feed = {"x": x[:, len(layout.columns) :]} if len(names) > len(layout.columns) else {}
    for position, (name, column) in enumerate(zip(names, layout.columns, strict=False)):
        feed[name] = x[:, position].copy()
        if column.levels is not None:
            texts = np.array([*column.levels, "", "\tunseen"], object)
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


def _trial_rows(decision: Decision, layout: Layout) -> Array:
    """Made-up coded rows, from usual to far, since a model holds none of its own."""
    rng, encoder = np.random.default_rng(0), decision.scorer.stage.encoder
    count, guard = len(encoder.numbers), decision.guard
    centre, spread = np.zeros((2, TRIALS, layout.width))
    centre[:, encoder.numbers] = guard.mean if guard else encoder.shift[:count]
    spread[:, encoder.numbers] = (
        np.nan_to_num(guard.spread, posinf=0) if guard else encoder.spread[:count]
    )
    if decision.profile:
        usual = decision.profile.usual[rng.integers(len(decision.profile.usual), size=TRIALS)]
        centre[:, : usual.shape[2]] = np.nan_to_num(usual[:, 1])
    x = centre + spread * rng.normal(size=centre.shape) * np.geomspace(0.01, 10, TRIALS)[:, None]
    for position, levels in layout.categories.items():
        drawn = rng.integers(UNSEEN, len(levels), TRIALS)
        x[:, position] = np.where(rng.random(TRIALS) < 0.1, drawn, centre[:, position])
    if guard and layout.columns:
        rows = rng.integers(TRIALS, size=TRIALS // 10)
        x[rows, rng.integers(len(layout.columns), size=len(rows))] = np.nan
    return x
