"""From a `Dataset` to a calibrated pipeline: choose the training and the calibration samples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from nusa.calibration.calibrator import ConformalCalibrator
from nusa.calibration.class_scaling import is_rare
from nusa.calibration.conformal import min_calibration_samples, threshold_rank
from nusa.calibration.range_guard import DEFAULT_CV_SAMPLES, RangeGuard
from nusa.classifiers.base import Classifier
from nusa.classifiers.linear import LinearHead
from nusa.data.batch import Batch
from nusa.data.classes import ClassSplit
from nusa.data.dataset import Dataset, DataSplit
from nusa.data.feature_files import backbone_id
from nusa.data.reader import Reader
from nusa.detectors.base import (
    BuiltInDetector,
    Detector,
    HasClassicalThreshold,
    LearnsFromOutliers,
    Savable,
    Size,
)
from nusa.detectors.classifier_based import NullSpaceDetector, UsesBackboneLayer
from nusa.detectors.encoder_layers import UsesEncoderLayers
from nusa.detectors.registry import DEFAULT_METHOD, detector_class, make_detector, methods_that_are
from nusa.io.limits import check_size
from nusa.io.options import FileOptions, Scale
from nusa.pipeline import OpenSetPipeline
from nusa.preprocessing.column_encoder import ColumnEncoder
from nusa.preprocessing.patches import PATCHES
from nusa.preprocessing.schema import Schema
from nusa.splitting.policy import (
    MAX_OUT_OF_FOLD_GROUPS,
    drop_train_duplicates,
    group_dependent_samples,
    group_indices,
    split_dataset,
)
from nusa.support.arrays import Array
from nusa.support.config import Config, Seed
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.hashing import split_seed
from nusa.support.logger import ProgressLogger

SHARES = {"train": 0.8, "val": 0.2}
HOLD_OUT_HEADROOM = 1.1  # whole groups are held out, so the count may fall short of its share
MAX_HOLD_OUT_SHARE = 0.75
PER_CLASS_HEADROOM = 2  # a class's own threshold needs samples that are also predicted as it
# With fewer calibration groups, the range guard also cross-validates the training samples.
ENOUGH_GROUPS_FOR_RANGE_GUARD = 2000
# Up to this size, a detector that `protects_rare_classes` is calibrated out of fold for their sake.
MAX_FOLD_SAMPLES_FOR_RARE = 10_000
MAX_METHODS_LISTED = 30
NO_EARLY_LAYERS = (
    "These features have no early layers, so nusa-auto reads only the backbone's last, and may "
    "catch fewer outliers. extract-features stores them."
)
WHOLE_PHOTOS_ONLY = (
    "This model scores whole photos, and gives no heat maps. Only nusa-auto scores patches, and "
    "only on unscaled features, with photos to calibrate on."
)

# Makes the pipeline's `estimator` from the schema, the labels, and the training x and y.
EstimatorFactory = Callable[[Schema, list[Any], Array, Array], Classifier[Any]]


class ModelConfig(Config):
    """The method of a model and how its threshold is set. `Model.fit` documents each field."""

    method: str = DEFAULT_METHOD
    parameters: dict[str, Any] = Field(default_factory=dict)
    false_alarm_rate: float = Field(default=0.05, gt=0, lt=1)
    threshold: Literal["conformal", "classical"] = "conformal"
    per_class: bool = False
    seed: Seed = 0

    def check(self) -> None:
        """Refuse a config that no data could make work, before any data is read."""
        cls = detector_class(self.method)
        cls.Parameters.checked(self.parameters, f"parameters of {self.method}")
        if not issubclass(cls, Savable):
            savable = format_names(methods_that_are(Savable), MAX_METHODS_LISTED)
            raise InputError(f"{self.method} cannot be saved. These can: {savable}.")
        if self.threshold == "classical" and not issubclass(cls, HasClassicalThreshold):
            classical = format_names(methods_that_are(HasClassicalThreshold))
            raise InputError(f"{self.method} has no classical threshold. These have: {classical}.")
        if self.threshold == "classical" and self.per_class:
            raise InputError(
                f"A classical threshold cannot go with {spell_option('per_class', True)}."
            )

    def new_detector(self, known: ClassSplit) -> Detector:
        """Return the unfitted detector, seeded as `nusa run` seeds it for these known classes."""
        return make_detector(self.method, seed=split_seed(self.seed, known), **self.parameters)


class FittedPipeline(NamedTuple):
    """A calibrated pipeline, with the training samples that it saw."""

    pipeline: OpenSetPipeline  # its classes are 0 to n_classes − 1
    labels: list[Any]  # what each of those stands for
    x: Array
    y: Array


def backbone_heads(data: Dataset) -> dict[ClassSplit, LinearHead]:
    """Return the backbone's last layer, if the data has one, by the classes that it predicts."""
    layer = data.backbone_layer()
    if layer is None:
        return {}
    classes, weight, bias = layer
    return {classes: LinearHead(weight, bias)}


def reader_like(data: Dataset, logger: ProgressLogger) -> Reader:
    """Return a reader of more samples for fitting, such as outliers, written as the data's are."""
    given = {name: data.options[name] for name in FileOptions.model_fields if name in data.options}
    options = FileOptions.checked(given, "Options")
    return Reader(data.schema, data.embedder, backbone_id(data.meta), options, logger, cached=True)


def fit_pipeline(
    data: Dataset,
    config: ModelConfig,
    logger: ProgressLogger,
    *,
    known: Sequence[str] = (),
    calibration_x: Batch | None = None,
    outliers: Array | None = None,
    new_estimator: EstimatorFactory | None = None,
) -> FittedPipeline:
    """Fit and calibrate a pipeline on the `known` classes of the data, or on all of them.

    The calibration samples are the first of these that applies:

    1. `calibration_x`.
    2. The data's own validation split.
    3. For small data, all training samples, each scored out of fold.
    4. A fifth of the samples, which is held out of training; more if the rate needs more.
    """
    check_size("The training data", *data.parts["train"].x.shape)  # it may be memory-mapped
    data = drop_train_duplicates(data, logger)
    data, labelled_outliers = data.without_outliers("train", "val")
    outliers = labelled_outliers if outliers is None else outliers
    data.classes.parse(known, spell_option("known"))  # a mistyped class is the first thing to say
    must_split = calibration_x is None and "val" not in data.parts
    if must_split:
        _check_backbone_saw_no_sample(data)
        data, _ = group_dependent_samples(data, len(SHARES), logger)
    classes = data.classes.parse(known, spell_option("known")) if known else data.classes.values
    train, held_out = _choose_samples(data, classes, config, calibration_x)
    threshold_rank(len((held_out or train).x), config.false_alarm_rate)  # refuses too few samples

    # The model's schema must not name a category that only other classes or test samples have.
    # It is taken before the split, so that the seed does not decide which categories are known.
    schema = data.schema.restricted_to(data.parts["train"].select_classes(classes).x)

    layer_names = [name for name in train.layers if name in (held_out or train).layers]

    def recoded(split: DataSplit) -> Batch:
        layers = {name: split.layers[name] for name in layer_names}
        return Batch(schema.recode(split.x, data.schema), layers=layers)

    pipeline = OpenSetPipeline(
        schema=schema,
        detector=config.new_detector(classes),
        range_guard=new_range_guard(data, held_out),
        calibrator=ConformalCalibrator(config.false_alarm_rate, config.per_class, config.threshold),
        scale=data.scale,
        backbone_layer=backbone_heads(data).get(classes),
    )
    if outliers is None and isinstance(pipeline.detector, LearnsFromOutliers):
        option = spell_option("outlier_label")
        raise InputError(f"{config.method} needs labelled outliers: name them with {option}.")

    samples = recoded(train)
    y = np.searchsorted(classes, train.y)
    known_classes = replace(data.classes.subset(classes), values=classes)
    if new_estimator is not None:
        pipeline.estimator = new_estimator(schema, known_classes.labels(), samples.x, y)
    logger.info(f"Fitting {config.method} on {len(y):,} samples of {len(classes)} class(es).")
    examples = None if outliers is None else Batch(schema.recode(outliers, data.schema))
    if held_out is None:
        pipeline.fit_calibrate(
            samples,
            y,
            groups=train.group,
            outliers=examples,
            seed=data.division_seed,
            logger=logger,
        )
    else:
        pipeline.fit(samples, y, groups=train.group, outliers=examples, logger=logger)
        held_out_y = np.searchsorted(classes, held_out.y) if calibration_x is None else None
        pipeline.calibrate(recoded(held_out), held_out_y, groups=held_out.group, logger=logger)

    _log_what_the_detector_reads(pipeline, config.method, len(y), logger)
    _log_layers(pipeline, data, bool(train.layers) and not layer_names, logger)
    if warning := pipeline.fitted_calibrator().describe_shared_thresholds(known_classes.names):
        logger.warning(warning)
    x = pipeline.corrupt_cells_.repair(pipeline.read(samples).x)
    return FittedPipeline(pipeline=pipeline, labels=known_classes.labels(), x=x, y=y)


def _check_backbone_saw_no_sample(data: Dataset) -> None:
    if data.meta.get("trained_on_train"):
        raise InputError(
            "The network was trained on these samples, so they cannot calibrate it. Add a val/ "
            "folder of images that it never saw, and extract the features again."
        )


def _choose_samples(
    data: Dataset, classes: ClassSplit, config: ModelConfig, calibration_x: Batch | None
) -> tuple[DataSplit, DataSplit | None]:
    """Return the training samples, and the calibration samples or None for out-of-fold scores."""
    train = data.parts["train"].select_classes(classes)
    if absent := set(classes) - set(train.y.tolist()):
        name = data.classes.name_of[min(absent)]
        raise InputError(
            f"The class '{name}' has no training samples. If it marks outliers, pass "
            f"{spell_option('outlier_label', name)}."
        )
    if calibration_x is not None:
        no_labels = np.zeros(len(calibration_x.x), int)
        return train, DataSplit(calibration_x.x, y=no_labels, layers=calibration_x.layers)
    if "val" in data.parts:
        return train, data.parts["val"].select_classes(classes)
    shares = SHARES
    if _too_few_samples_for_folds(train, data, config):
        shares = _shares_for_rate(train, config.false_alarm_rate)
    elif _should_calibrate_out_of_fold(train, data.scale, config):
        return train, None
    splits = split_dataset(data, shares).parts
    return splits["train"].select_classes(classes), splits["val"].select_classes(classes)


def _too_few_samples_for_folds(train: DataSplit, data: Dataset, config: ModelConfig) -> bool:
    samples_per_feature = detector_class(config.method).min_samples_per_feature_for_folds
    if samples_per_feature == 0:
        return False
    n_features = ColumnEncoder("none").fit(train.x, None, data.schema).n_features_out
    return len(train.x) < samples_per_feature * n_features


def _shares_for_rate(train: DataSplit, false_alarm_rate: float) -> dict[str, float]:
    """Return the shares that hold out a fifth of the samples, or more if the rate needs more."""
    assert train.group is not None
    n_wanted = HOLD_OUT_HEADROOM * min_calibration_samples(false_alarm_rate)
    share = float(
        np.clip(n_wanted / len(np.unique(train.group)), SHARES["val"], MAX_HOLD_OUT_SHARE)
    )
    return {"train": 1 - share, "val": share}


def _should_calibrate_out_of_fold(train: DataSplit, scale: Scale, config: ModelConfig) -> bool:
    """Return whether holding out a fifth would leave too few samples to calibrate or to train."""
    assert train.group is not None
    detector = detector_class(config.method)
    if issubclass(detector, LearnsFromOutliers):
        return False  # most of its scores tie, at a value that depends on the number of samples
    n_groups = len(np.unique(train.group))
    n_needed = min_calibration_samples(config.false_alarm_rate)
    _, class_sizes = np.unique(train.y, return_counts=True)
    held_out_by_class = np.floor(SHARES["val"] * class_sizes)
    if min(held_out_by_class.sum(), SHARES["val"] * n_groups) < HOLD_OUT_HEADROOM * n_needed:
        return True
    if not detector.comparable_across_folds:
        return False
    if n_groups <= MAX_OUT_OF_FOLD_GROUPS:
        return True
    protects_rare_classes = detector.protects_rare_classes and scale != "embedding"
    if protects_rare_classes and len(train.y) <= MAX_FOLD_SAMPLES_FOR_RARE:
        would_lose_its_tail = (class_sizes >= n_needed / 2) & (held_out_by_class < n_needed)
        if (would_lose_its_tail & is_rare(class_sizes)).any():
            return True
    would_lose_own_threshold = (class_sizes >= n_needed) & (
        held_out_by_class < PER_CLASS_HEADROOM * n_needed
    )
    return config.per_class and bool(would_lose_own_threshold.any())


def new_range_guard(data: Dataset, held_out: DataSplit | None) -> RangeGuard:
    """Return the unfitted range guard for these calibration samples. None means out of fold."""
    cv_samples = 0  # calibrating out of fold cross-validates all samples anyway
    if held_out is not None:
        n_groups = len(np.unique(group_indices(held_out.x, held_out.group)))
        cv_samples = DEFAULT_CV_SAMPLES if n_groups < ENOUGH_GROUPS_FOR_RANGE_GUARD else 0
    # Unless the data states these shares, neither kind is flagged. CIFAR-10 is known to have none.
    unstated = 0.0 if data.meta.get("source", "").startswith("CIFAR-10") else 1.0
    blank_share, noise_share = data.meta.get("featureless", (unstated, unstated))
    return RangeGuard(cv_samples, blank_share, noise_share)


def _log_what_the_detector_reads(
    pipeline: OpenSetPipeline, method: str, n_samples: int, logger: ProgressLogger
) -> None:
    detector = pipeline.detector_
    if isinstance(detector, NullSpaceDetector):
        assert isinstance(pipeline.encoder_, ColumnEncoder)
        size = Size(
            rows=n_samples, columns=pipeline.encoder_.n_features_out, classes=len(pipeline.classes_)
        )
        logger.info(detector.describe_null_spaces(method, [size]))
    if isinstance(detector, BuiltInDetector):
        detector.log_fit(pipeline.schema_, logger)
    if pipeline.backbone_layer is not None and isinstance(detector, UsesBackboneLayer):
        logger.info(f"{method} reads the backbone's own last layer.")


def _log_layers(
    pipeline: OpenSetPipeline, data: Dataset, calibration_lacks_them: bool, logger: ProgressLogger
) -> None:
    if PATCHES in data.parts["train"].layers and pipeline.defect_term is None:
        logger.warning(WHOLE_PHOTOS_ONLY)
    if not isinstance(pipeline.detector_, UsesEncoderLayers):
        return
    if pipeline.defect_term is not None:
        logger.info("nusa-auto also scores each photo's patches, for defects.")
    elif pipeline.layer_widths:
        names = format_names(pipeline.layer_widths)
        logger.info(f"Besides the encoder's output, nusa-auto reads these layers of it: {names}.")
    elif calibration_lacks_them:
        logger.warning(
            "The calibration samples lack the encoder's earlier layers, so nusa-auto reads only "
            "its output, and may catch fewer outliers."
        )
    elif data.last_layer is not None and not data.parts["train"].layers:
        logger.warning(NO_EARLY_LAYERS)
