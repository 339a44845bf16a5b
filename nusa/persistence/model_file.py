"""The model file: named arrays under a JSON header, in safetensors."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nusa.calibration.calibrator import Rule
from nusa.calibration.conformal import Calibration
from nusa.calibration.range_guard import Guard
from nusa.decision import Decision, Scorer
from nusa.detectors.base import Savable
from nusa.detectors.registry import make_detector, method_name
from nusa.monitoring.profile import Profile
from nusa.persistence.backbone_migrations import migrate_backbone_header
from nusa.persistence.tensor_file import read_tensors, write_tensors
from nusa.pipeline import Stage
from nusa.preprocessing.backbone import Backbone
from nusa.preprocessing.column_encoder import ColumnEncoder
from nusa.preprocessing.embedder import Embedder
from nusa.preprocessing.schema import Column, Schema
from nusa.preprocessing.text_encoder import TextEncoder
from nusa.support.arrays import State
from nusa.support.errors import InputError, spell_option


class Contents(NamedTuple):
    classes: list[Any]
    schema: Schema
    decision: Decision
    embedder: Embedder | None
    about: dict[str, Any]


def write_model(path: Path, contents: Contents) -> None:
    scorer, guard, rule, profile = contents.decision
    header = {
        "classes": contents.classes,
        "layout": _stored(contents.schema),
        "embedder": contents.embedder and contents.embedder.header,
        "about": contents.about,
        "false_alarm_rate": rule.calibration.false_alarm_rate,
        "classical_threshold": rule.calibration.classical_threshold,
        "clump": rule.calibration.clump,
        "far_share": rule.far_share,
    }
    parts = {"calibration": rule.state(), "guard": guard.state() if guard else {}}
    parts["profile"] = profile._asdict() if profile else {}
    parts["backbone"] = contents.embedder.weights() if contents.embedder else {}
    for name, stage in {"scorer": scorer.stage, "classifier": scorer.beside}.items():
        header[name] = None
        if stage:
            header[name], parts[name] = _described(stage)
            parts[f"{name}-encoder"] = stage.encoder.state()
    arrays = {f"{part}/{k}": v for part, state in parts.items() for k, v in state.items()}
    write_tensors(path, "model", header, arrays)


def read_model(path: Path, device: str, backbone: str | None) -> Contents:
    """Nothing in the file is run or unpickled. `backbone` is a copy of its sentence model."""
    header, arrays = read_tensors(path, "model")
    parts: dict[str, State] = {}
    for key, array in arrays.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = array
    if header["format"] == 1:
        _from_format_1(header, parts)

    def stage(name: str) -> Stage:
        return restored(header[name], parts[name], ColumnEncoder(**parts[f"{name}-encoder"]))

    state = parts["calibration"]
    rates = header["false_alarm_rate"], header["classical_threshold"], header["clump"]
    calibration = Calibration(state["scores"], *rates)
    decision = Decision(
        Scorer(stage("scorer"), header["classifier"] and stage("classifier")),
        Guard(**parts["guard"]) if "guard" in parts else None,
        Rule(
            calibration, state["centres"], state["spreads"], state["nearest"], header["far_share"]
        ),
        Profile(**parts["profile"]) if "profile" in parts else None,
    )
    given, embedder = header["embedder"], None
    if given and "sentences" in given:
        embedder = TextEncoder(given | ({"sentences": backbone} if backbone else {}), device)
    elif backbone:
        raise InputError(f"{spell_option('backbone')} is for a model of text, and {path} is none.")
    schema = header["layout"]
    columns = [Column(c["name"], c["levels"] and tuple(c["levels"])) for c in schema["columns"]]
    return Contents(
        header["classes"],
        Schema(
            schema["width"],
            tuple(columns),
            schema["text"],
            tuple(schema["header"]),
            schema["no_header"],
        ),
        decision,
        embedder or (given and Backbone(given, parts["backbone"], device)),
        header["about"],
    )


def _stored(schema: Schema) -> dict[str, Any]:
    return {
        "width": schema.n_features,
        "columns": [{"name": c.name, "levels": c.categories} for c in schema.columns],
        "text": schema.text_column,
        "header": schema.header,
        "no_header": schema.no_header,
    }


def as_loaded(stage: Stage) -> Stage:
    """The stage as a file would give it back, without whatever only fitting needed."""
    return restored(*_described(stage), stage.encoder)


def restored(description: dict[str, Any], state: State, encoder: ColumnEncoder) -> Stage:
    method, seed = description["method"], description["seed"]
    detector = make_detector(method, seed=seed, **description["parameters"])
    if not isinstance(detector, Savable):
        raise InputError(f"The model names the method {method}, which cannot be saved.")
    detector.restore(state)
    return Stage(encoder, detector)


def _described(stage: Stage) -> tuple[dict[str, Any], State]:
    detector = stage.detector
    assert isinstance(detector, Savable)
    description = {
        "method": method_name(detector),
        "seed": detector.seed,
        "parameters": detector.parameters.model_dump(mode="json"),
    }
    return description, {k: np.array(v, order="C") for k, v in detector.state().items()}


def _from_format_1(header: dict[str, Any], parts: dict[str, State]) -> None:
    """It has numbers alone, no guard and no centring, and so keeps its scores."""
    for name in ("scorer", "classifier"):
        if state := parts.get(name):
            encoder = ColumnEncoder.scaling(state.pop("shift"), state.pop("spread"))
            parts[f"{name}-encoder"] = encoder.state()
    columns = tuple(map(Column, header["columns"] or ()))
    header["layout"] = _stored(Schema(len(parts["scorer-encoder"]["shift"]), columns))
    if header["scorer"]["method"] == "cosine-mean":
        parts["scorer"]["sharpness"] = np.array([np.nan])
    header |= {"clump": 1, "far_share": 0}
    ones = np.ones(len(header["classes"]))
    parts["calibration"] |= {"centres": 0 * ones, "spreads": ones, "nearest": np.zeros(0, int)}
    backbone = header["about"].pop("backbone", None)
    header["embedder"] = backbone and migrate_backbone_header(backbone, format_version=1)
