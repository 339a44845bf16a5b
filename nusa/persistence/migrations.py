"""Bring model and weights files of earlier formats up to the current one, as they are loaded.

Each step turns one format into the next, using only the stored keys and arrays. A migrated model
gives the same outputs as it did in the release that wrote it. No other module knows of an earlier
format.
"""

from typing import Any

import numpy as np

from nusa.persistence.tensor_file import TensorFile
from nusa.support.arrays import State

Header = dict[str, Any]
Parts = dict[str, State]  # the arrays "part/name", by part and then by name

# Format 1 did not store its preprocessing: a central crop, and 16-bit grey at its full range.
FORMAT_1_PREPROCESSING = {"crop": True, "bits": 16}

# Format 2's names for arrays, and format 3's. An array that is not listed keeps its name.
ENCODER_KEYS = {
    "numbers": "numeric_columns",
    "fill": "fill_values",
    "marked": "indicator_columns",
    "categories": "categorical_columns",
    "starts": "one_hot_offsets",
    "slots": "one_hot_table",
    "shift": "mean",
    "spread": "scale",
}
RANGE_GUARD_KEYS = {
    "numbers": "numeric_columns",
    "spread": "std",
    "usual_length": "typical_length",
    "low": "lower_bounds",
    "high": "upper_bounds",
    "unit": "margins",
    "gaps": "complete_columns",
    "categories": "closed_columns",
    "featureless": "flagged_kinds",
}
CALIBRATION_KEYS = {"spreads": "scales", "nearest": "classes"}
DETECTOR_KEYS = {
    "nusa-kernel": {
        "towards": "class_directions",
        "own_weight": "backbone_weight",
        "own_bias": "backbone_bias",
    },
    "nusa-plus": {
        "null": "null_basis",
        "centre": "mean",
        "towards": "class_directions",
        "whiten": "null_whitening",
    },
    "hotelling": {"whiten": "whitening"},
    "ocsvm": {"support": "support_vectors", "coefficients": "dual_coef"},
    **{name: {"rows": "train_samples"} for name in ("knn", "lof", "cosine-knn", "knn-ratio")},
}
# Format 2 stored a classifier's arrays among its method's. These are all of each classifier's.
CLASSIFIER_KEYS = {
    "kernel": {
        "landmarks": "landmarks",
        "labels": "landmark_labels",
        "dual": "dual_coef",
        "sharpness": "inverse_temperature",
        "unit_length": "unit_length",
        "centre": "mean",
        "directions": "eigenvectors",
        "shrink": "shrinkage",
        "unit": "bandwidth",
    },
    "network": {"w1": "w1", "b1": "b1", "w2": "w2", "b2": "b2"},
    "linear": {"weight": "weight", "bias": "bias"},
    "mahalanobis": {"means": "means", "whiten": "whitening"},
    "cosine-mean": {
        "origin": "origin",
        "directions": "directions",
        "sharpness": "inverse_temperature",
    },
}


def migrate_backbone(file: TensorFile) -> tuple[Header, State]:
    """Return the header and the weights of a backbone file, in the current format."""
    header = file.header
    if file.format_version == 1:
        header = header | FORMAT_1_PREPROCESSING
        if header.get("source", "").startswith("CIFAR-10"):
            del header["bits"]  # CIFAR-10 has no 16-bit images, so no depth was ever assumed
    return header, file.arrays


def migrate_model(file: TensorFile) -> tuple[Header, Parts]:
    """Return the header and the arrays by part of a model file, in the current format."""
    header = file.header
    parts: Parts = {}
    for key, array in file.arrays.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = array
    for step in (_model_1_to_2, _model_2_to_3)[file.format_version - 1 :]:
        header, parts = step(header, parts)
    return header, parts


def _model_1_to_2(header: Header, parts: Parts) -> tuple[Header, Parts]:
    """Format 1 has only numeric columns, no range guard and no scaling of scores by class."""
    parts = {name: dict(state) for name, state in parts.items()}
    nothing = np.zeros(0, int)
    for name in ("scorer", "classifier"):
        if name in parts:
            shift = parts[name].pop("shift")
            parts[f"{name}-encoder"] = {
                "numbers": np.arange(len(shift)),
                "fill": shift,
                "shift": shift,
                "spread": parts[name].pop("spread"),
                **dict.fromkeys(("marked", "categories", "starts", "slots"), nothing),
            }
    if header["scorer"]["method"] == "cosine-mean":
        parts["scorer"]["sharpness"] = np.array([np.nan])  # it gave no probabilities
    n_classes = len(header["classes"])
    parts["calibration"] |= {
        "centres": np.zeros(n_classes),
        "spreads": np.ones(n_classes),
        "nearest": nothing,
    }

    about = dict(header["about"])
    backbone = about.pop("backbone", None)
    layout = {
        "width": len(parts["scorer-encoder"]["shift"]),
        "columns": [{"name": name, "levels": None} for name in header["columns"] or ()],
        "text": None,
        "header": [],
        "no_header": False,
    }
    added = {
        "layout": layout,
        "about": about,
        "embedder": backbone | FORMAT_1_PREPROCESSING if backbone else None,
        "clump": 1,
        "far_share": 0.0,
    }
    return header | added, parts


def _model_2_to_3(header: Header, parts: Parts) -> tuple[Header, Parts]:
    """Format 3 stores each step of the pipeline once, under the names that the code uses."""
    about = dict(header["about"])
    counts = about.pop("calibration", None)
    detector_state = dict(parts["scorer"])
    # A method that does not classify was stored with a second one that does.
    owner = "classifier" if header["classifier"] else "scorer"
    owner_state = dict(parts["classifier"]) if header["classifier"] else detector_state
    classifier_name, classifier_state = _take_classifier(owner_state, header[owner]["parameters"])

    new_header = {
        "classes": header["classes"],
        "schema": _schema_2_to_3(header, has_range_guard="guard" in parts),
        "embedder": header["embedder"],
        "scale": _scale_2_to_3(about),
        "classifier": classifier_name,
        "detector": header["scorer"],
        "calibration": {
            "false_alarm_rate": header["false_alarm_rate"],
            "classical_threshold": header["classical_threshold"],
            "design_effect": header["clump"],
            "out_of_range_share": header["far_share"],
            "summary": _summary_2_to_3(counts) if counts else None,
        },
        "metadata": about | {"masked": False},  # the kernel head did not yet mask repeated values
    }
    new_parts = {
        "corrupt_cells": {"code_columns": np.zeros(0, int), "code_values": np.zeros(0)},
        # The two encoders differed only if the method's was uncentred, which either one can give.
        "encoder": _renamed(parts[f"{owner}-encoder"], ENCODER_KEYS),
        "classifier": classifier_state,
        "detector": _detector_2_to_3(header["scorer"]["method"], detector_state),
        "range_guard": _renamed(parts.get("guard", {}), RANGE_GUARD_KEYS),
        "calibration": _calibration_2_to_3(parts["calibration"]),
        "profile": _renamed(parts.get("profile", {}), {"usual": "usual_values"}),
        "backbone": parts.get("backbone", {}),
    }
    return new_header, {name: state for name, state in new_parts.items() if state}


def _take_classifier(state: State, parameters: dict[str, Any]) -> tuple[str | None, State]:
    """Remove the classifier's arrays from a method's state, and return its name and them."""
    for name, keys in CLASSIFIER_KEYS.items():
        if keys.keys() <= state.keys():
            taken = {new: state.pop(old) for old, new in keys.items()}
            if name == "mahalanobis":
                taken["unit_length"] = np.array([parameters.get("unit_length", False)])
            return name, taken
    return None, {}


def _detector_2_to_3(method: str, state: State) -> State:
    state = _renamed(state, DETECTOR_KEYS.get(method, {}))
    if "usual" in state:
        state["component_mean"], state["component_std"] = state.pop("usual")
    return state


def _calibration_2_to_3(state: State) -> State:
    """Format 2 has the predicted classes only where each class has a threshold of its own."""
    state = _renamed(state, CALIBRATION_KEYS)
    return state | {"predicted": state["classes"]}


def _schema_2_to_3(header: Header, has_range_guard: bool) -> dict[str, Any]:
    layout = header["layout"]
    if layout["text"]:
        kind = "text"
    elif layout["columns"]:
        kind = "table"
    elif header["embedder"] or "backbone" in header["about"].get("features", {}):
        kind = "image"
    else:
        kind = "array"
    return {
        "n_features": layout["width"],
        "columns": [_column_2_to_3(column) for column in layout["columns"]],
        "text_column": layout["text"],
        "header": layout["header"],
        "no_header": layout["no_header"],
        "kind": kind,
        "image_column": None,
        "decimal": None,  # it was detected in each table
        "delimiter": ",",
        # Format 1, the only one without a range guard, never learned to fill a missing value.
        "allows_missing": has_range_guard,
    }


def _column_2_to_3(column: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": column["name"],
        "categories": column["levels"],
        "only_empty_is_missing": False,
        "unit": None,
        "digits": None,
    }


def _scale_2_to_3(about: dict[str, Any]) -> str:
    """Format 1 stored the option as it was given, if at all. No output depends on it."""
    scale = about.get("settings", {}).get("scale", "auto")
    if scale == "auto":
        return about.get("features", {}).get("scale", "standard")
    return scale


def _summary_2_to_3(counts: dict[str, Any]) -> dict[str, Any]:
    return {
        "n_samples": counts["rows"],
        "n_flagged": counts["flagged"],
        "n_correct": counts["correct"],
        "out_of_fold": counts["out_of_fold"],
    }


def _renamed(state: State, new_keys: dict[str, str]) -> State:
    return {new_keys.get(key, key): array for key, array in state.items()}
