"""The work behind `Model.inspect` and `Model.summary`: describe a fitted model."""

import math
from copy import deepcopy
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from nusa.calibration.range_guard import RangeGuard
from nusa.calibration.summary import CalibrationSummary
from nusa.persistence.model_file import ModelContents, model_to_state
from nusa.preprocessing.schema import FeatureColumn
from nusa.support.disclosure import Disclosure, DisclosureLevel, disclosure_of
from nusa.support.errors import InputError

if TYPE_CHECKING:
    from nusa.api.model import Model

NAMES = Disclosure(
    "single values",
    "The names of the classes, of the training data's file and columns, and of every category.",
)
ADVICE: dict[DisclosureLevel, str] = {
    "samples": "It holds training samples. Share it only as you would share the data.",
    "unknown": "It may hold training samples. Share it only as you would share the data.",
    "mixtures": "It holds mixtures of a few training samples each, which can be close to them.",
    "single values": "It holds summaries of the training samples, and some single values.",
}
UNMASKED = (
    " An earlier release fitted it, so values that neighbouring samples repeat are not masked. Fit "
    "it again before you share it."
)


def inspect_model(model: "Model", contents: ModelContents) -> dict[str, Any]:
    """Return the description of a model, given what its file would hold."""
    header, parts = model_to_state(contents)
    calibrator = model.calibrator
    threshold = calibrator.overall_threshold_
    metadata = model.metadata
    options = metadata.get("data_options", {})
    embedder = header["embedder"] or {}
    description = {
        "kind": model.schema.kind,
        "columns": _describe_columns(model),
        "n_features": model.schema.n_features,
        "backbone": embedder.get("backbone") or embedder.get("sentences"),
        "classes": model.classes,
        "label": options.get("label"),
        "method": model.method,
        "parameters": header["detector"]["parameters"],
        "classifier": "estimator" if "estimator" in parts else header["classifier"],
        "false_alarm_rate": float(calibrator.false_alarm_rate),
        "false_alarm_interval": list(calibrator.rate_interval()),
        "threshold": calibrator.threshold,
        "per_class": calibrator.per_class,
        "calibration_samples": len(threshold.scores),
        "design_effect": threshold.design_effect,
        "calibrated_again": metadata.get("calibrated_again"),
        "source": metadata.get("features", {}).get("source"),
        "versions": metadata.get("environment", {}),
        "training_data": _describe_training_data(model, parts),
    }
    return deepcopy(description)


def summary_frame(counts: CalibrationSummary | None, classes: list[Any]) -> pd.DataFrame:
    """Return the table of `Model.summary`."""
    if counts is None:
        raise InputError("This model was saved without a summary. Fit it again to get one.")
    n_samples = pd.Series(counts.n_samples, index=pd.Index(classes, name="class"))
    frame = pd.DataFrame({"rows": n_samples, "false_alarms": counts.n_flagged / n_samples})
    if counts.n_correct is not None:
        frame["accuracy"] = counts.n_correct / n_samples
    return frame


def _describe_columns(model: "Model") -> list[dict[str, Any]]:
    schema = model.schema
    guard = model.pipeline.range_guard_
    columns = []
    for index, column in enumerate(schema.columns):
        is_complete = guard is not None and index in guard.complete_columns_
        described = {"name": column.name, **_describe_values(column, index, guard)}
        columns.append(described | {"may_be_missing": schema.allows_missing and not is_complete})
    columns += [{"name": name, "type": "text"} for name in schema.text_columns]
    if schema.image_column:
        columns.append({"name": schema.image_column, "type": "image"})
    return columns


def _describe_values(column: FeatureColumn, index: int, guard: RangeGuard | None) -> dict[str, Any]:
    if column.categories is not None:
        return {
            "type": "category",
            "categories": list(column.categories),
            "may_be_new": guard is None or index not in guard.closed_columns_,
        }
    bounds = [-math.inf, math.inf]
    if guard is not None:
        [position] = np.flatnonzero(guard.numeric_columns_ == index)
        bounds = [float(guard.lower_bounds_[position]), float(guard.upper_bounds_[position])]
    accepted = bounds if all(map(math.isfinite, bounds)) else None
    return {"type": "number", "unit": column.unit, "range": accepted}


def _describe_training_data(model: "Model", parts: dict[str, Any]) -> dict[str, Any]:
    """Return the statement of each part that has arrays in the file, the most revealing first."""
    entries: list[dict[str, Any]] = [{"part": "names", **NAMES._asdict(), "bytes": 0}]
    for name, state in parts.items():
        if n_bytes := sum(array.nbytes for array in state.values()):
            disclosure = disclosure_of(_find_part(model, name))
            entries.append({"part": name, **disclosure._asdict(), "bytes": n_bytes})
    entries.sort(key=lambda entry: -get_args(DisclosureLevel).index(entry["level"]))
    level = entries[0]["level"]
    text = ADVICE[level]
    if level == "mixtures" and not model.metadata.get("masked", True):
        text += UNMASKED
    return {"level": level, "text": text, "parts": entries}


def _find_part(model: "Model", name: str) -> object:
    """Return the part whose arrays a model file holds under this name, or None."""
    renamed = {"calibration": model.calibrator, "backbone": model.embedder}
    return renamed.get(name) or getattr(model.pipeline, f"{name}_", getattr(model, name, None))
