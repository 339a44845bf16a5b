"""A calibrated pipeline as plain data: a JSON header, and named arrays for each of its parts."""

from dataclasses import asdict
from typing import Any

import numpy as np

from nusa.calibrating import Calibration
from nusa.calibration.calibrator import ConformalCalibrator
from nusa.calibration.class_scaling import ClassScaling
from nusa.calibration.conformal import ConformalThreshold
from nusa.calibration.range_guard import RangeGuard
from nusa.calibration.summary import CalibrationSummary
from nusa.classifiers.registry import CLASSIFIERS, classifier_name
from nusa.classifiers.stored_estimator import StoredEstimator
from nusa.detectors.base import Savable
from nusa.detectors.classifier_based import ClassifierDetector
from nusa.detectors.registry import make_detector, method_name
from nusa.persistence.migrations import Header, Parts
from nusa.pipeline import OpenSetPipeline
from nusa.preprocessing.column_encoder import ColumnEncoder
from nusa.preprocessing.corrupt_cells import CorruptCells
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import State
from nusa.support.errors import InputError
from nusa.support.state import arrays_with_prefix

WITHOUT_LAYERS = "without_layers"  # the second calibration: its key, and its arrays' prefix


def pipeline_to_state(pipeline: OpenSetPipeline, classes: list[Any]) -> tuple[Header, Parts]:
    """Return all that predicting needs of a pipeline of built-in parts, with these class labels."""
    encoder = pipeline.encoder_
    classifier = pipeline.classifier_
    detector = pipeline.detector_
    assert isinstance(encoder, ColumnEncoder)
    assert isinstance(detector, Savable)
    settings, calibration = _calibration_to_state(
        Calibration(calibrator=pipeline.fitted_calibrator(), summary=pipeline.summary_)
    )
    if pipeline.calibration_without_layers_ is not None:
        settings[WITHOUT_LAYERS], second = _calibration_to_state(
            pipeline.calibration_without_layers_
        )
        calibration |= {f"{WITHOUT_LAYERS}_{name}": array for name, array in second.items()}
    header = {
        "classes": classes,
        "schema": pipeline.schema_.to_dict(),
        "scale": pipeline.scale,
        "classifier": classifier_name(classifier) if classifier else None,
        "detector": {
            "method": method_name(detector),
            "seed": detector.seed,
            "parameters": detector.parameters.model_dump(mode="json"),
        },
        "calibration": settings,
    }
    parts = {
        "corrupt_cells": pipeline.corrupt_cells_.state(),
        "encoder": encoder.state(),
        "classifier": classifier.state() if classifier else {},
        "estimator": pipeline.estimator_.state() if pipeline.estimator_ else {},
        "detector": detector.state(),
        "range_guard": pipeline.range_guard_.state() if pipeline.range_guard_ else {},
        "calibration": calibration,
    }
    return header, {name: _as_stored(state) for name, state in parts.items() if state}


def pipeline_from_state(header: Header, parts: Parts) -> OpenSetPipeline:
    """Return the pipeline that `pipeline_to_state` described. It can predict, but not calibrate."""
    method = header["detector"]["method"]
    seed = header["detector"]["seed"]
    detector = make_detector(method, seed=seed, **header["detector"]["parameters"])
    if not isinstance(detector, Savable):
        raise InputError(f"The model names the method {method}, which cannot be saved.")
    detector.restore(parts.get("detector", {}))

    pipeline = OpenSetPipeline(detector=method, scale=header["scale"])
    pipeline.classes_ = np.array(header["classes"])
    pipeline.schema_ = Schema.from_dict(header["schema"])
    pipeline.corrupt_cells_ = CorruptCells()
    pipeline.corrupt_cells_.restore(parts["corrupt_cells"])
    pipeline.encoder_ = ColumnEncoder(header["scale"])
    pipeline.encoder_.restore(parts["encoder"])
    pipeline.classifier_ = None
    if header["classifier"]:
        pipeline.classifier_ = CLASSIFIERS[header["classifier"]].from_state(parts["classifier"])
    if isinstance(detector, ClassifierDetector):
        detector.classifier_ = pipeline.classifier_
    if "estimator" in parts:
        pipeline.estimator_ = StoredEstimator.from_state(parts["estimator"])
    pipeline.detector_ = detector
    pipeline.range_guard_ = None
    if "range_guard" in parts:
        pipeline.range_guard_ = RangeGuard()
        pipeline.range_guard_.restore(parts["range_guard"])
    settings = header["calibration"]
    state = parts["calibration"]
    calibration = _calibration_from_state(settings, state)
    pipeline.calibrator_ = calibration.calibrator
    pipeline.summary_ = calibration.summary
    if WITHOUT_LAYERS in settings:
        pipeline.calibration_without_layers_ = _calibration_from_state(
            settings[WITHOUT_LAYERS], arrays_with_prefix(state, f"{WITHOUT_LAYERS}_")
        )
    return pipeline


def _calibration_to_state(calibration: Calibration) -> tuple[dict[str, Any], State]:
    calibrator = calibration.calibrator
    summary = calibration.summary
    threshold = calibrator.overall_threshold_
    settings = {
        "false_alarm_rate": threshold.false_alarm_rate,
        "classical_threshold": threshold.classical_threshold,
        "design_effect": threshold.design_effect,
        "out_of_range_share": calibrator.out_of_range_share_,
        "summary": asdict(summary) if summary else None,
    }
    state = {
        "scores": threshold.scores,
        "centres": calibrator.scaling_.centres,
        "scales": calibrator.scaling_.scales,
        "classes": calibrator.calibration_classes_,
        "predicted": calibrator.predicted_classes_,
    }
    return settings, state


def _calibration_from_state(settings: dict[str, Any], state: State) -> Calibration:
    calibrator = ConformalCalibrator(
        false_alarm_rate=settings["false_alarm_rate"],
        per_class=len(state["classes"]) > 0,
        threshold="conformal" if settings["classical_threshold"] is None else "classical",
    )
    calibrator = calibrator.restore(
        scaling=ClassScaling(centres=state["centres"], scales=state["scales"]),
        overall_threshold=ConformalThreshold(
            scores=state["scores"],
            false_alarm_rate=settings["false_alarm_rate"],
            classical_threshold=settings["classical_threshold"],
            design_effect=settings["design_effect"],
        ),
        calibration_classes=state["classes"],
        predicted_classes=state["predicted"],
        out_of_range_share=settings["out_of_range_share"],
    )
    summary = CalibrationSummary(**settings["summary"]) if settings["summary"] else None
    return Calibration(calibrator=calibrator, summary=summary)


def _as_stored(state: State) -> State:
    """Lay the arrays out in memory as a file gives them back, since that affects rounding."""
    return {name: np.asarray(array, order="C") for name, array in state.items()}
