"""A deployable open-set classifier: scaler, detector and threshold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from nusa.arrays import Array, State
from nusa.calibration import Calibration, flagged_ranks
from nusa.detectors.base import Detector
from nusa.detectors.network import NetworkDetector
from nusa.detectors.registry import METHODS, detector_class, make_detector
from nusa.errors import InputError
from nusa.network import Weights
from nusa.scaling import Scale, Scaler
from nusa.tensor_file import read_tensors, write_tensors
from nusa.training import Training, train

Threshold = Literal["conformal", "classical"]


class Prediction(NamedTuple):
    """Algorithm 1 for each row."""

    nearest_class: Array  # the likeliest known class, outlier or not
    outlier: Array
    score: Array
    p_value: Array


class Stage(NamedTuple):
    """A fitted detector and the scaling of its input."""

    method: str
    detector: Detector
    scaler: Scaler

    def header(self) -> dict[str, Any]:
        parameters = self.detector.parameters.model_dump(mode="json")
        return {"method": self.method, "seed": self.detector.seed, "parameters": parameters}

    def arrays(self) -> State:
        arrays = {**self.detector.state(), **self.scaler._asdict()}
        return {name: np.array(array, order="C") for name, array in arrays.items()}

    @classmethod
    def restored(cls, header: dict[str, Any], arrays: State) -> Self:
        detector = make_detector(header["method"], seed=header["seed"], **header["parameters"])
        detector.restore(arrays)
        return cls(header["method"], detector, Scaler(arrays["shift"], arrays["spread"]))


@dataclass
class Model:
    """Gives a row one of `classes`, or calls it an outlier at a calibrated false-alarm rate."""

    classes: list[Any]
    scorer: Stage
    classifier: Stage | None  # None where the scorer classifies, or there is one class
    calibration: Calibration
    columns: list[str] | None = None
    about: dict[str, Any] = field(default_factory=dict)  # settings, source, backbone
    backbone_weights: State = field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        x: ArrayLike,
        y: ArrayLike,
        calibration_x: ArrayLike,
        *,
        method: str = "nusa",
        parameters: Mapping[str, Any] | None = None,
        false_alarm_rate: float = 0.05,
        threshold: Threshold = "conformal",
        scale: Scale = "standard",
        seed: int = 0,
        outliers: ArrayLike | None = None,
        classifier_parameters: Mapping[str, Any] | None = None,
        trainer: Callable[[Training], Weights[Array]] = train,
    ) -> Self:
        """Fit on known rows `x` with labels `y`, and calibrate on other known rows.

        `outliers` are examples for a method that needs them. A method that does not classify
        gets a plain network with `classifier_parameters`.
        """
        x = _rows(x)
        calibration_x = _rows(calibration_x, x.shape[1])
        classes, labels = np.unique(np.asarray(y), return_inverse=True)
        if labels.shape != (len(x),):
            raise InputError(f"There are {len(x)} rows, but the labels have shape {labels.shape}.")
        detector = make_detector(method, seed=seed, **(parameters or {}))
        _check_choice(method, threshold, len(classes), outliers is not None)
        flagged_ranks(len(calibration_x), false_alarm_rate)

        def fitted(name: str, new: Detector, rows: Array, targets: Array) -> Stage:
            scaler = Scaler.fit(x, scale, new.centred)
            if isinstance(new, NetworkDetector):
                new.fit(scaler(rows), targets, trainer)
            else:
                new.fit(scaler(rows), targets)
            return Stage(name, new, scaler)

        if detector.needs_outliers and outliers is not None:
            both = np.concatenate([x, _rows(outliers, x.shape[1])])
            scorer = fitted(method, detector, both, (np.arange(len(both)) >= len(x)).astype(int))
        else:
            scorer = fitted(method, detector, x, labels)
        own = detector.classical_threshold(false_alarm_rate) if threshold == "classical" else None
        # Calibrate the detector as it will be loaded, so that saving changes no score.
        scorer = Stage.restored(scorer.header(), scorer.arrays())
        classifier = None
        if len(classes) > 1 and not detector.offers("predict"):
            # The plain network under a score that needs no null space.
            plain = make_detector("msp", seed=seed, **(classifier_parameters or {}))
            classifier = fitted("msp", plain, x, labels)
        scores = scorer.detector.outlier_score(scorer.scaler(calibration_x))
        return cls(classes.tolist(), scorer, classifier, Calibration(scores, false_alarm_rate, own))

    @property
    def n_columns(self) -> int:
        return len(self.scorer.scaler.shift)

    def predict(self, x: ArrayLike) -> Prediction:
        """Classify rows. A data frame is matched to `columns` by name."""
        if self.columns is not None and hasattr(x, "columns"):
            x = _by_name(x, self.columns)
        x = _rows(x, self.n_columns)
        scores = self.scorer.detector.outlier_score(self.scorer.scaler(x))
        if not np.isfinite(scores).all():
            raise InputError(f"Row {np.isfinite(scores).argmin() + 1} is too large to score.")
        stage = self.classifier or self.scorer
        several = len(self.classes) > 1
        labels = stage.detector.predict(stage.scaler(x)) if several else np.zeros(len(x), int)
        return Prediction(
            np.array(self.classes)[labels],
            scores > self.calibration.threshold,
            scores,
            self.calibration.p_values(scores),
        )

    def save(self, path: str | Path) -> None:
        """Write one safetensors file."""
        stages = {"scorer": self.scorer, "classifier": self.classifier}
        parts = {name: stage.arrays() for name, stage in stages.items() if stage}
        parts |= {"calibration": {"scores": self.calibration.scores}}
        parts |= {"backbone": self.backbone_weights}
        header = {
            "classes": self.classes,
            "columns": self.columns,
            "about": self.about,
            "false_alarm_rate": self.calibration.false_alarm_rate,
            "classical_threshold": self.calibration.classical_threshold,
            **{name: stage and stage.header() for name, stage in stages.items()},
        }
        arrays = {f"{part}/{k}": v for part, state in parts.items() for k, v in state.items()}
        write_tensors(Path(path), "model", header, arrays)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a file that `save` wrote. Nothing in it is run or unpickled."""
        header, arrays = read_tensors(Path(path), "model")

        def part(name: str) -> State:
            return {k.partition("/")[2]: v for k, v in arrays.items() if k.startswith(f"{name}/")}

        return cls(
            header["classes"],
            Stage.restored(header["scorer"], part("scorer")),
            header["classifier"] and Stage.restored(header["classifier"], part("classifier")),
            Calibration(
                arrays["calibration/scores"],
                header["false_alarm_rate"],
                header["classical_threshold"],
            ),
            header["columns"],
            header["about"],
            part("backbone"),
        )


def _check_choice(method: str, threshold: Threshold, n_classes: int, has_outliers: bool) -> None:
    def offering(name: str) -> str:
        return ", ".join(m for m in METHODS if detector_class(m).offers(name))

    cls = detector_class(method)
    if not cls.offers("state"):
        raise InputError(f"{method} cannot be saved. These can: {offering('state')}.")
    if threshold not in ("conformal", "classical"):
        raise InputError(f"The threshold is conformal or classical, not '{threshold}'.")
    if threshold == "classical" and not cls.offers("classical_threshold"):
        raise InputError(
            f"{method} has no classical threshold. These have: {offering('classical_threshold')}."
        )
    if cls.needs_outliers and not has_outliers:
        raise InputError(f"{method} needs labelled outliers: name them with --outlier-label.")
    if n_classes < 2 and issubclass(cls, NetworkDetector):
        raise InputError(f"{method} needs two or more known classes. For one class, try knn.")


def _by_name(frame: Any, columns: Sequence[str]) -> ArrayLike:
    if missing := [name for name in columns if name not in frame.columns]:
        raise InputError(f"The model needs the columns {', '.join(missing)}.")
    return frame[list(columns)]


def _rows(x: ArrayLike, n_columns: int | None = None) -> Array:
    rows = np.asarray(x, dtype=np.float64)
    if rows.ndim != 2 or not rows.size or n_columns not in (None, rows.shape[1]):
        raise InputError(f"Expected rows of {n_columns or 'some'} columns, not shape {rows.shape}.")
    if not (finite := np.isfinite(rows).all(1)).all():
        raise InputError(f"Row {finite.argmin() + 1} holds NaN or an infinite value.")
    return rows
