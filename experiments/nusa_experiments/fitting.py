"""Fit and calibrate a model on the data that the settings name."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nusa.arrays import identical_rows
from nusa.errors import InputError
from nusa.files import protect_inputs
from nusa.model import Model
from nusa.tensor_file import digest, read_tensors
from nusa_experiments.backbones.extraction import weights_beside
from nusa_experiments.data.classes import Classes, Split
from nusa_experiments.data.dataset import Dataset, Part
from nusa_experiments.data.division import divide
from nusa_experiments.data.loading import choose_scale, features_path, load_dataset
from nusa_experiments.description import environment
from nusa_experiments.devices import choose_device
from nusa_experiments.engine import network_trainer
from nusa_experiments.feedback import SILENT, Feedback
from nusa_experiments.methods import (
    changed_parameters,
    describe_null_spaces,
    plain_schedule,
    resolve_method,
)
from nusa_experiments.settings import Settings
from nusa_experiments.splits import split_seed

FIT_SHARES = {"train": 0.8, "val": 0.2}


@dataclass(frozen=True)
class Fitted:
    """A model, and for each class its calibration rows: all, flagged and classified correctly."""

    model: Model
    counts: dict[str, tuple[int, int, int]]


def fit_model(settings: Settings, out: Path, feedback: Feedback = SILENT) -> Fitted:
    """Fit, calibrate and save."""
    choose_device(settings.device)
    changed_parameters(settings)
    features = features_path(settings)
    protect_inputs(out, features, weights_beside(features))
    if out.suffix != ".safetensors" or out.is_dir():
        raise InputError(f"--out {out} must name a .safetensors file.")
    dataset = load_dataset(settings, feedback, FIT_SHARES)
    fitted = fit_dataset(settings, dataset, feedback)
    if expected := dataset.meta.get("weights"):
        path = weights_beside(features)
        header, weights = read_tensors(path, "backbone") if path.exists() else ({}, {})
        if digest(weights) == expected:
            header.pop("trained_on", None)
            fitted.model.about["backbone"], fitted.model.backbone_weights = header, weights
        else:
            feedback.say(f"{path} does not hold the backbone, so the model will not take images.")
    fitted.model.save(out)
    return fitted


def fit_dataset(settings: Settings, dataset: Dataset, feedback: Feedback = SILENT) -> Fitted:
    """Fit on the training rows of the known classes, and calibrate on their validation rows."""
    method = resolve_method(settings.method, settings)
    if method.code is not None:
        raise InputError(f"{method.kind} cannot be saved: a model file holds no code.")
    classes = dataset.classes
    known, outlier_class = _classes(settings, classes)
    if line := describe_null_spaces(method, dataset.n_columns, [len(known)]):
        feedback.say(line)
    train = dataset.parts["train"].of(known)
    if absent := set(known) - set(train.y.tolist()):
        raise InputError(f"The class '{classes.name[min(absent)]}' has no training rows.")
    if "val" in dataset.parts:
        val = dataset.parts["val"].of(known)
    else:
        groups = identical_rows(train.x)
        rows = divide(train.y, groups, FIT_SHARES, settings.division_seed, classes.name)
        train, val = (Part(train.x[index], train.y[index]) for index in rows.values())
    examples = [part.of(outlier_class).x for name, part in dataset.parts.items() if name != "test"]

    feedback.say(f"Fitting {method.name} on {len(train.y):,} rows of {len(known)} class(es).")
    model = Model.fit(
        train.x,
        train.y,
        val.x,
        method=method.kind,
        parameters=method.parameters,
        false_alarm_rate=settings.false_alarm,
        threshold=settings.threshold,
        scale=choose_scale(settings, dataset),
        seed=split_seed(settings.seed, known),
        outliers=np.concatenate(examples) if outlier_class else None,
        classifier_parameters=plain_schedule(settings),
        trainer=network_trainer(settings.engine),
    )
    verdict = model.predict(val.x)
    correct = verdict.nearest_class == val.y
    members = {classes.name[value]: val.y == value for value in known}
    counts = {
        name: (int(rows.sum()), int(verdict.outlier[rows].sum()), int(correct[rows].sum()))
        for name, rows in members.items()
    }
    model.classes, model.columns = list(members), dataset.columns
    shown = {"label", "group", "seed", "division_seed", "threshold", "outlier_label", "scale"}
    model.about = {
        "settings": settings.model_dump(mode="json", include=shown),
        "features": dataset.meta,
        "environment": environment(),
    }
    return Fitted(model, counts)


def _classes(settings: Settings, classes: Classes) -> tuple[Split, Split]:
    """The known classes, and the class of labelled outliers if there is one."""
    if len(settings.known) > 1:
        raise InputError("A model has one list of known classes. Give it with --known.")
    words = [] if settings.outlier_label is None else [settings.outlier_label]
    outliers = classes.parse(words, "--outlier-label")
    known = (
        classes.parse(settings.known[0], "--known") if settings.known else classes.others(outliers)
    )
    if set(outliers) & set(known):
        raise InputError("--outlier-label names a class that is also in --known.")
    if not known:
        raise InputError("No class is left to be known.")
    return known, outliers
