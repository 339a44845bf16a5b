"""How a model was fitted, so that a review can give the command that fits it again."""

import json
from collections.abc import Mapping
from typing import Any

from nusa.data.tables import DEFAULT_LABEL_NAMES
from nusa.detectors.registry import detector_class
from nusa.fitting import ModelConfig
from nusa.io.names import fold_case
from nusa.io.options import format_list
from nusa.preprocessing.schema import Schema
from nusa.support.errors import options_as_flags, spell_option

NEW_CLASS = "NEW"  # stands for the name that the user will choose
REFITTED_MODEL = "refitted.safetensors"
# The options of which a model holds only that they were given.
PLACEHOLDERS = {"estimator": "FILE.py:NAME", "outliers": "OUTLIERS"}


def fit_options(schema: Schema, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of `nusa fit` that fit a model again, on data with one more class.

    A word in capitals stands for what the model does not hold.
    """
    options = dict(metadata.get("data_options") or {})
    options.pop("no_label", None)  # two classes need labels
    is_table = bool(schema.names or schema.image_column)
    if is_table:
        options["label"] = options.get("label") or _guess_label(schema)
    if "data_options" not in metadata:
        options |= _options_from_schema(schema, options.get("label"))
    if known := options.get("known"):
        options["known"] = [*known, NEW_CLASS]
    options |= {name: word for name, word in PLACEHOLDERS.items() if name in metadata}
    placeholder = "TRAINING.csv" if is_table else "TRAINING"
    return {"features": options.pop("features", placeholder)} | options | _method_options(metadata)


def fit_command(options: Mapping[str, Any]) -> str:
    """Return the command `nusa fit` with these options."""
    with options_as_flags():
        flags = [
            spell_option(name, format_list(value) if isinstance(value, list) else value)
            for name, value in (dict(options) | {"out": REFITTED_MODEL}).items()
        ]
    return " ".join(["nusa fit", *flags])


def _unused_columns(schema: Schema) -> list[str]:
    used = {*schema.names, schema.image_column}
    return [name for name in schema.header if name and name not in used]


def _guess_label(schema: Schema) -> str:
    """Return the training table's label column, or the name for one that must be added."""
    unused = _unused_columns(schema)
    usual = [name for name in unused if fold_case(name) in DEFAULT_LABEL_NAMES]
    if usual:
        return usual[0]
    return unused[0] if len(unused) == 1 else "LABEL" if unused else DEFAULT_LABEL_NAMES[0]


def _options_from_schema(schema: Schema, label: str | None) -> dict[str, Any]:
    others = [name for name in _unused_columns(schema) if name != label]
    options = {
        "text": format_list(schema.text_columns),
        "images": schema.image_column,
        "no_header": schema.no_header,
        "drop": others if label in schema.header else [],
    }
    return {name: value for name, value in options.items() if value}


def _changed_parameters(method: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    defaults = detector_class(method).Parameters().model_dump(mode="json")
    return {
        name: value for name, value in parameters.items() if (name, value) not in defaults.items()
    }


def _method_options(metadata: Mapping[str, Any]) -> dict[str, Any]:
    defaults = ModelConfig().model_dump(mode="json")
    stored = metadata.get("settings", {})
    options = {
        name: stored[name]
        for name in defaults
        if stored.get(name, defaults[name]) != defaults[name]
    }
    if "parameters" in options:
        changed = _changed_parameters(stored["method"], options.pop("parameters"))
        if changed:
            options["parameters"] = json.dumps(changed)
    if "false_alarm_rate" in options:
        options["false_alarm"] = options.pop("false_alarm_rate")
    return options
