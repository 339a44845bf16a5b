"""Tune, fit and score one method on one checkpoint's features, through the ordinary pipeline."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from nusa import __version__
from nusa.classifiers.linear import LinearHead
from nusa.data.batch import Batch
from nusa.detectors.adapter import seeded
from nusa.detectors.base import Size
from nusa.pipeline import OpenSetPipeline
from nusa.preprocessing.schema import Schema
from nusa.settings.methods import Method, head_of
from nusa.support.arrays import Array
from nusa.support.errors import UnsuitableError
from nusa.support.files import atomic_write
from nusa.support.hashing import hash_arrays
from nusa.support.logger import SILENT
from nusa_experiments.benchmark.features import Features
from nusa_experiments.benchmark.results import MethodResult, Trial
from nusa_experiments.evaluation.metrics import ood_set_metrics


@dataclass(frozen=True, kw_only=True)
class EmbeddedBenchmark:
    """One checkpoint's features of every set. Labels are the indices of its logits.

    Attributes
    ----------
    key : str
        A hash of the network, the images and their labels.
    is_correct : array or None
        Whether the network classifies each test image rightly. None without a last layer.
    """

    key: str
    train: Features
    train_y: Array
    val: Features | None
    val_y: Array | None
    val_ood: Features | None
    test: Features
    is_correct: Array | None
    ood: dict[str, Features]
    last_layer: LinearHead | None


def tuning_grid(method: Method, fixed: Collection[str]) -> list[dict[str, Any]]:
    """Return the points of a method's grid, without the parameters that the user has `fixed`."""
    grid = {key: values for key, values in method.build().tuning_grid.items() if key not in fixed}
    if not grid:
        return []
    # The first parameter varies fastest, so that a tie is broken as in OpenOOD.
    points = product(*reversed(grid.values()))
    return [dict(zip(grid, reversed(values), strict=True)) for values in points]


def result_file(
    folder: Path, data: EmbeddedBenchmark, method: Method, grid: list[dict[str, Any]], seed: int
) -> Path:
    """Return where a result is kept. The name is a hash of all that the result depends on."""
    inputs = json.dumps([__version__, data.key, method.config, grid, seed], default=str)
    return folder / f"{hash_arrays({}, inputs)}.json"


def read_result(path: Path) -> MethodResult | None:
    """Return the stored result, or None if there is none or it is damaged."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        fields = json.loads(path.read_bytes())
        return MethodResult(**fields | {"trials": [Trial(*each) for each in fields["trials"]]})
    return None


def write_result(path: Path, result: MethodResult) -> None:
    """Store a result."""
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(asdict(result), default=str), encoding="utf-8")


def evaluate_method(
    data: EmbeddedBenchmark, method: Method, grid: list[dict[str, Any]], seed: int
) -> MethodResult:
    """Return a method's metrics on each OOD set, after choosing a point of `grid` if it has any.

    The choice is OpenOOD's: the first point with the highest AUROC of the validation OOD set
    against the in-distribution validation set. If no point suits, the defaults stay.
    """
    trials: list[Trial] = []
    best = None
    with seeded(seed):
        for trial, candidate in _try_grid(data, method, grid, seed):
            if all(trial.val_auroc > earlier.val_auroc for earlier in trials):
                best = candidate
            trials.append(trial)
        pipeline = best or _fit(data, method, seed)
        known_scores = _scores(pipeline, data.test)
        metrics = {
            name: ood_set_metrics(known_scores, _scores(pipeline, features), data.is_correct)
            for name, features in data.ood.items()
        }
    head = head_of(method.config, has_backbone_layer=data.last_layer is not None)
    return MethodResult(metrics=metrics, trials=trials, head=head or "")


def _try_grid(
    data: EmbeddedBenchmark, method: Method, grid: list[dict[str, Any]], seed: int
) -> Iterator[tuple[Trial, OpenSetPipeline]]:
    """Yield each point that suits the features, with its fit."""
    for point in grid:
        assert data.val is not None and data.val_ood is not None
        try:
            pipeline = _fit(data, replace(method, parameters=method.parameters | point), seed)
        except UnsuitableError:
            continue
        metrics = ood_set_metrics(_scores(pipeline, data.val), _scores(pipeline, data.val_ood))
        yield Trial(parameters=point, val_auroc=metrics["auroc"]), pipeline


def _fit(data: EmbeddedBenchmark, method: Method, seed: int) -> OpenSetPipeline:
    detector = method.build(seed)
    features, y = data.train, data.train_y
    if detector.fits_on_validation and data.val is not None and data.val_y is not None:
        features, y = data.val, data.val_y
    detector.check_size(Size(rows=len(y), columns=features.x.shape[1], classes=len(np.unique(y))))
    pipeline = OpenSetPipeline(
        schema=Schema(n_features=features.x.shape[1], kind="image"),
        classifier=None,
        detector=detector,
        range_guard=None,
        calibrator=None,
        scale="embedding",
        backbone_layer=data.last_layer,
    )
    return pipeline.fit(Batch(features.x, layers=features.layers), y, logger=SILENT)


def _scores(pipeline: OpenSetPipeline, features: Features) -> Array:
    scores, _ = pipeline.forward(Batch(features.x, layers=features.layers))
    scores = np.asarray(scores, np.float64)
    if scores.shape != (len(features.x),):
        raise ValueError(f"the scores of {len(features.x)} images have shape {scores.shape}")
    if n_invalid := np.count_nonzero(~np.isfinite(scores)):
        raise ValueError(f"{n_invalid} of {len(scores)} scores are NaN or infinite")
    return scores
