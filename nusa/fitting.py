"""From a data set to a calibrated decision: hold rows out, fit, guard and set the threshold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from nusa.calibration.calibrator import Judged, Rule
from nusa.calibration.conformal import flagged_ranks, rows_needed
from nusa.calibration.range_guard import Extent, Sightings, fold_sightings
from nusa.classifiers.linear import LinearHead
from nusa.data.classes import Classes, ClassSplit
from nusa.data.dataset import Dataset, DataSplit
from nusa.decision import Decision, Scorer
from nusa.detectors.base import (
    Classifies,
    Detector,
    HasClassicalThreshold,
    LearnsFromOutliers,
    Savable,
    Size,
)
from nusa.detectors.on_head import NullSpaceDetector, UsesBackboneLayer
from nusa.detectors.registry import DEFAULT_METHOD, detector_class, make_detector, methods_that_are
from nusa.monitoring.profile import Profile
from nusa.pipeline import Stage, backbone_heads, resolve_parameters, split_seed
from nusa.preprocessing.column_encoder import Encoding
from nusa.preprocessing.schema import Schema
from nusa.splitting.policy import (
    describe_dropped_duplicates,
    drop_train_duplicates,
    group_dependent_samples,
    split_dataset,
)
from nusa.splitting.stratified import stratified_folds
from nusa.support.arrays import Array, duplicate_ids, row_hashes
from nusa.support.config import Config, Seed
from nusa.support.errors import InputError, UnsuitableError, format_names, spell_option
from nusa.support.logger import ProgressLogger

SHARES = {"train": 0.8, "val": 0.2}
FEW_ROWS = 1500  # or groups of rows: up to here, all both fit and calibrate, out of fold
ENOUGH_FOR_THE_GUARD = 2000  # calibration groups; with fewer, the training rows add their signs


class ModelConfig(Config):
    """The method of a model, and how its threshold is set."""

    method: str = DEFAULT_METHOD
    parameters: dict[str, Any] = Field(default_factory=dict)
    false_alarm_rate: float = Field(default=0.05, gt=0, lt=1)
    threshold: Literal["conformal", "classical"] = "conformal"
    per_class: bool = False
    seed: Seed = 0

    def check(self) -> None:
        """Refuse what no data could make work."""
        cls = detector_class(self.method)
        cls.Parameters.checked(self.parameters, f"parameters of {self.method}")
        if not issubclass(cls, Savable):
            able = format_names(methods_that_are(Savable), 30)
            raise InputError(f"{self.method} cannot be saved. These can: {able}.")
        if self.threshold == "classical" and not issubclass(cls, HasClassicalThreshold):
            able = format_names(methods_that_are(HasClassicalThreshold))
            raise InputError(f"{self.method} has no classical threshold. These have: {able}.")
        if self.threshold == "classical" and self.per_class:
            raise InputError(
                f"A classical threshold cannot go with {spell_option('per_class', True)}."
            )


class Recipe(NamedTuple):
    """All that makes a `Scorer` of coded rows."""

    choice: ModelConfig
    encoding: Encoding
    known: ClassSplit
    outliers: Array | None = None
    own_head: LinearHead | None = None

    def detector(self, method: str, parameters: dict[str, Any]) -> Detector:
        embeddings = self.encoding.scale == "embedding"
        resolved = resolve_parameters(method, parameters, len(self.known), embeddings, method)
        return make_detector(method, seed=split_seed(self.choice.seed, self.known), **resolved)

    def fit(self, x: Array, y: Array, classify: bool = True) -> Scorer:
        """A method that does not classify gets the kernel head beside it."""
        method = self.choice.method
        detector, beside = self.detector(method, self.choice.parameters), None
        try:
            stage = Stage.fit(detector, self.encoding, x, y, self.outliers, self.own_head)
            if classify and len(self.known) > 1 and not isinstance(detector, Classifies):
                beside = Stage.fit(self.detector(method := DEFAULT_METHOD, {}), self.encoding, x, y)
        except UnsuitableError as error:
            raise UnsuitableError(f"{method} does not suit this data. {error}") from error
        return Scorer(stage, beside)


class Fitted(NamedTuple):
    classes: Classes
    schema: Schema
    decision: Decision
    summary: dict[str, Any]  # of the calibration rows


def fit_decision(
    data: Dataset,
    choice: ModelConfig,
    logger: ProgressLogger,
    known: Sequence[str] = (),
    calibration_x: Array | None = None,
    outliers: Array | None = None,
) -> Fitted:
    """Fit on the `known` classes, or all. Calibrate on `calibration_x`, else on rows of `data`."""
    data, labelled = drop_train_duplicates(data, logger).without_outliers("train", "val")
    outliers = labelled if outliers is None else outliers
    divides = calibration_x is None and "val" not in data.parts
    data.classes.parse(known, spell_option("known"))
    if divides and data.meta.get("trained_on_train"):
        raise InputError(
            "The network was trained on these rows, so they cannot calibrate it. Add a val/ folder "
            "of images that it never saw, and extract the features again."
        )
    if divides:
        data = group_dependent_samples(data, len(SHARES), logger)[0]
    values = data.classes.parse(known, spell_option("known")) if known else data.classes.values
    train = data.parts["train"].of(values)
    if absent := set(values) - set(train.y.tolist()):
        name = data.classes.name[min(absent)]
        raise InputError(
            f"The class '{name}' has no training rows. If they are outliers, pass "
            f"{spell_option('outlier_label', name)}."
        )

    held: DataSplit | None = None
    if calibration_x is not None:
        held = _given_rows(calibration_x, train.x, logger)
    elif not divides:
        held = data.parts["val"].of(values)
    elif not _out_of_fold(train, choice):
        train, held = (split_dataset(data, SHARES).parts[name].of(values) for name in SHARES)
    flagged_ranks(len((held or train).y), choice.false_alarm_rate)

    # From here on the codes are the model's own, which holds no level of any other row.
    schema = data.schema.restricted_to(train.x)
    x, y = schema.recode(train.x, data.schema), np.searchsorted(values, train.y)
    if not issubclass(detector_class(choice.method), LearnsFromOutliers):
        outliers = None
    elif outliers is None:
        raise InputError(
            f"{choice.method} needs labelled outliers: name them with {spell_option('outlier_label')}."
        )
    else:
        outliers = schema.recode(outliers, data.schema)
    recipe = Recipe(
        choice, Encoding(schema, data.scale), values, outliers, backbone_heads(data).get(values)
    )
    logger.info(f"Fitting {choice.method} on {len(y):,} rows of {len(values)} class(es).")
    scorer = recipe.fit(x, y)
    if isinstance(detector := scorer.stage.detector, NullSpaceDetector):
        size = Size(len(x), len(scorer.stage.encoder.spread), len(values))
        logger.info(detector.describe_null_spaces(choice.method, [size]))

    if recipe.own_head and isinstance(detector, UsesBackboneLayer):
        logger.info(f"{choice.method} reads the backbone's own last layer.")

    groups = duplicate_ids(x) if train.group is None else train.group
    embeddings = data.scale == "embedding"
    extent = Extent(x, schema, embeddings)
    if held is None:
        raw, nearest = _fold_scores(recipe, x, y, groups, data.division_seed, logger)
        seen = fold_sightings(x, groups, schema, embeddings, whole=True)
        truth, together = y, groups
    else:
        rows = schema.recode(held.x, data.schema)
        raw, nearest, _ = scorer.judge(rows, len(values))
        together = -1 - duplicate_ids(rows) if held.group is None else held.group
        seen, truth = extent.sightings(rows, together), np.searchsorted(values, held.y)
        if len(np.unique(together)) < ENOUGH_FOR_THE_GUARD:
            seen = Sightings.joined([seen, fold_sightings(x, groups, schema, embeddings)])
    guard, far = extent.guard(seen, choice.false_alarm_rate, _featureless(data.meta))
    judged = Judged(raw, nearest, far.astype(float) if held is None else guard.distance(rows))
    own = None
    if choice.threshold == "classical" and isinstance(detector, HasClassicalThreshold):
        own = detector.classical_threshold(choice.false_alarm_rate)
    rate, per_class = choice.false_alarm_rate, choice.per_class
    rule = Rule.fit(judged, len(values), rate, per_class, own, together, embeddings)

    classes = replace(data.classes.subset(values), values=values)
    if choice.per_class and (few := [n for c, n in enumerate(classes.names) if c not in rule.own]):
        needed = rows_needed(rate, rule.calibration.clump)
        logger.warning(
            f"A threshold of its own takes {needed:,} calibration rows predicted as the class"
            f"{', since related rows count as fewer' * (rule.calibration.clump > 1)}. "
            f"These classes share the common threshold: {format_names(few)}."
        )
    summary = _summary(rule, judged, None if calibration_x is not None else truth, len(values))
    summary["out_of_fold"] = held is None
    has_columns = schema.columns or not (embeddings or data.embedder)
    profile = Profile.fit(x, y, schema) if has_columns else None
    return Fitted(classes, schema, Decision(scorer, guard, rule, profile), summary)


def _given_rows(rows: Array, trained: Array, logger: ProgressLogger) -> DataSplit:
    if (copies := np.isin(row_hashes(rows), row_hashes(trained))).any():
        logger.warning(describe_dropped_duplicates(int(copies.sum()), len(rows), "calibration"))
    return DataSplit(rows[~copies], np.zeros((~copies).sum(), int))


def _out_of_fold(train: DataSplit, choice: ModelConfig) -> bool:
    """Whether setting a fifth aside would waste the rows, or leave too few for a threshold."""
    assert train.group is not None
    if issubclass(detector_class(choice.method), LearnsFromOutliers):
        return False  # most rows tie, at a score that moves with the share of outliers in each fit
    y, groups = train.y, len(np.unique(train.group))
    needed, sizes = rows_needed(choice.false_alarm_rate), np.unique(y, return_counts=True)[1]
    spare = np.floor(SHARES["val"] * sizes)
    if min(spare.sum(), SHARES["val"] * groups) < 1.1 * needed:
        return True
    short = choice.per_class and ((spare < 2 * needed) & (sizes >= needed)).any()
    return detector_class(choice.method).steady and bool(groups <= FEW_ROWS or short)


def _fold_scores(
    recipe: Recipe, x: Array, y: Array, groups: Array, seed: int, logger: ProgressLogger
) -> tuple[Array, Array]:
    """Each row's score and class by a fit that saw neither it nor its group."""
    count = 10 if len(y) <= FEW_ROWS / 2 else 5
    fold = stratified_folds(y, groups, count, seed)
    raw, nearest = np.empty(len(y)), np.empty(len(y), int)
    progress, used = logger.progress("Calibrating out of fold"), np.unique(fold)
    for done, own in enumerate((fold == f for f in used), 1):
        raw[own], nearest[own], _ = recipe.fit(x[~own], y[~own]).judge(x[own], len(recipe.known))
        raw[own] /= (~own).mean() ** detector_class(recipe.choice.method).growth
        progress(done, len(used))
    return raw, nearest


def _featureless(meta: dict[str, Any]) -> Array:
    """The shares of blank photos and of noise in the data. CIFAR-10 has neither."""
    unstated = 0 if meta.get("source", "").startswith("CIFAR-10") else 1
    return np.array(meta.get("featureless", [unstated] * 2))


def _summary(rule: Rule, judged: Judged, truth: Array | None, n_classes: int) -> dict[str, Any]:
    """For each class its rows, those flagged, and those classified correctly if that is known."""
    labels = judged.nearest if truth is None else truth

    def counted(mask: Array) -> list[int]:
        return np.bincount(labels[mask], minlength=n_classes).tolist()

    return {
        "rows": counted(labels >= 0),
        "flagged": counted(rule.flagged(judged)),
        "correct": None if truth is None else counted(judged.nearest == truth),
    }
