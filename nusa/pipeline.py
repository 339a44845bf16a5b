"""The open-set pipeline: schema → encoder → classifier → detector → calibration.

`Model`, the scikit-learn classifiers and `nusa run` all fit and predict through it.
"""

from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from nusa.calibrating import (
    Calibration,
    CalibrationSamples,
    calibrate_range_guard,
    fit_calibrators,
    samples_to_keep,
)
from nusa.calibration.calibrator import ConformalCalibrator, RawScores
from nusa.calibration.conformal import check_enough_samples
from nusa.calibration.loosening import recalibrate_guard
from nusa.calibration.range_guard import RangeGuard
from nusa.calibration.scores import CalibrationScores
from nusa.calibration.summary import CalibrationSummary
from nusa.classifiers.base import Classification, Classifier
from nusa.classifiers.linear import LinearHead
from nusa.data.batch import Batch
from nusa.data.reader import Reader
from nusa.detectors.auto.defects import Defects
from nusa.detectors.auto.layer_term import select_layers, take_rows
from nusa.detectors.base import Detector, LearnsFromOutliers
from nusa.detectors.classifier_based import UsesConfirmedOutliers
from nusa.detectors.encoder_layers import UsesEncoderLayers, layer_terms_of
from nusa.detectors.registry import DEFAULT_METHOD, method_name
from nusa.forward_pass import FittedParts, ForwardPass
from nusa.io.frames import as_float_matrix, check_labels, has_named_columns, is_invalid
from nusa.io.limits import check_size
from nusa.io.options import Scale
from nusa.out_of_fold import predict_out_of_fold, raise_scores, score_out_of_fold
from nusa.parts import PartFitter, copy_of
from nusa.prediction import Prediction
from nusa.preprocessing.corrupt_cells import CorruptCells
from nusa.preprocessing.encoder import Encoder
from nusa.preprocessing.schema import Schema
from nusa.preprocessing.table_schema import TableSchema
from nusa.splitting.policy import (
    find_train_duplicates,
    group_indices,
    hash_training_samples,
    n_calibration_folds,
)
from nusa.splitting.stratified import stratified_folds
from nusa.support.arrays import Array, duplicate_ids, float64_unless_large
from nusa.support.errors import InputError, format_names
from nusa.support.logger import DEFAULT_LOGGER, ProgressLogger
from nusa.support.optional import explain_missing_libraries

Auto = Literal["auto"]


class OpenSetPipeline:
    """A classifier that can say "none of my classes", built from parts that you can replace.

    A sample goes through these steps:

    1. The **schema** turns it into a row of numbers: a category becomes an index, and a missing
       value NaN. Corrupt training cells, such as -9999, are repaired.
    2. The **encoder** turns that row into finite, scaled features.
    3. The **classifier** gives the likeliest known class.
    4. The **detector** gives an outlier score. It can read the classifier's forward pass.
    5. The **range guard** checks the row of step 1 against the training ranges, and the
       **calibrator** turns its answer and the score into a p-value and an outlier flag.

    `fit` trains steps 1 to 4, and `calibrate` sets step 5 from known samples that `fit` did not
    see. The parts that you pass in are copied, not changed.

    Parameters
    ----------
    schema : TableSchema, Schema or "auto", default="auto"
        "auto" infers the column types of a data frame, and takes an array as numbers. A `Schema` is
        the `schema_` of an earlier fit, and is used as it is.
    encoder : scikit-learn transformer or "auto", default="auto"
        "auto" imputes missing values, one-hot encodes categories, and scales as `scale` says.
    classifier : scikit-learn classifier, "auto", "external" or None, default="auto"
        "auto" is the detector's own classifier if it has one, and otherwise the kernel head. None
        is the same without the kernel head, for when only scores are needed. With "external" you
        pass a classifier's answers to `calibrate` and `raw_scores`. The detectors "msp",
        "max-logit" and "energy" read your classifier's logits.
    detector : Detector or str, default="nusa-auto"
        The name of a built-in method, the result of `make_detector`, or an instance of your own
        subclass of `nusa.Detector`.
    range_guard : RangeGuard, "auto" or None, default="auto"
        "auto" is `RangeGuard()`. With None no sample is out of range.
    calibrator : ConformalCalibrator, "auto" or None, default="auto"
        "auto" is `ConformalCalibrator()`, with a false-alarm rate of 0.05. With None the pipeline
        cannot be calibrated, and gives only raw scores.
    scale : {"standard", "none", "embedding"}, default="standard"
        Standardize the columns, leave them as they are, or treat them as an embedding: unscaled,
        and compared by direction. `Model.fit` chooses among these from the data.
    backbone_layer : nusa.classifiers.linear.LinearHead, optional
        The last layer of the network that made the features, if it has exactly the known classes.
        Detectors that read logits then read its logits.
    estimator : nusa.classifiers.base.Classifier, optional
        Gives the classes in place of `classifier`, from the schema's matrix with no cell repaired.
        `Model.fit` passes its own `estimator` this way.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The known classes.
    schema_, corrupt_cells_, encoder_, classifier_, estimator_, detector_, range_guard_ : object
        The fitted parts. `classifier_`, `estimator_` and `range_guard_` may be None.
    calibrator_ : ConformalCalibrator or None
        None until the pipeline is calibrated.
    summary_ : CalibrationSummary or None
        The false alarms and the accuracy on the calibration samples, by class.
    calibration_without_layers_ : Calibration or None
        If the detector reads an encoder's layers: the same two for `without_layers`.

    See Also
    --------
    Model : Also reads files, text and images, splits the data, and can be saved.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.model_selection import train_test_split
    >>> from nusa import OpenSetPipeline
    >>> x, y = load_wine(return_X_y=True)
    >>> train_x, held_x, train_y, _ = train_test_split(x, y, random_state=0)
    >>> pipeline = OpenSetPipeline(classifier=LogisticRegression(), detector="knn")
    >>> pipeline = pipeline.fit(train_x, train_y).calibrate(held_x)
    >>> prediction = pipeline.predict([x[0], 10 * x[0]])
    >>> prediction.nearest_class.tolist(), prediction.outlier.tolist()
    ([0, 0], [False, True])
    """

    classes_: Array
    schema_: Schema
    corrupt_cells_: CorruptCells
    encoder_: Encoder
    classifier_: Classifier[Any] | None
    estimator_: Classifier[Any] | None = None
    detector_: Detector
    range_guard_: RangeGuard | None
    calibrator_: ConformalCalibrator | None = None
    summary_: CalibrationSummary | None = None
    calibration_without_layers_: Calibration | None = None
    _training_hashes: Array | None = None  # to find calibration samples that were trained on

    def __init__(  # noqa: PLR0913 (one for each part)
        self,
        *,
        schema: TableSchema | Schema | Auto = "auto",
        encoder: Any = "auto",
        classifier: Any = "auto",
        detector: Detector | str = DEFAULT_METHOD,
        range_guard: RangeGuard | Auto | None = "auto",
        calibrator: ConformalCalibrator | Auto | None = "auto",
        scale: Scale = "standard",
        backbone_layer: LinearHead | None = None,
        estimator: Classifier[Any] | None = None,
    ) -> None:
        self.schema = schema
        self.encoder = encoder
        self.classifier = classifier
        self.detector = detector
        self.range_guard = range_guard
        self.calibrator = calibrator
        self.scale = scale
        self.backbone_layer = backbone_layer
        self.estimator = estimator

    @explain_missing_libraries()
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        outliers: Any = None,
        logger: ProgressLogger = DEFAULT_LOGGER,
    ) -> Self:
        """Fit the schema, the encoder, the classifier and the detector, and measure the ranges.

        An earlier calibration is dropped.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_columns)
            Samples of the known classes.
        y : array-like of shape (n_samples,), optional
            Their labels. By default they are one class, 0.
        groups : array-like of shape (n_samples,), optional
            Dependent samples, such as those of one patient, have the same value. By default only
            identical samples are dependent.
        outliers : DataFrame or array-like, optional
            Examples of outliers, for a detector that learns from them. Any other leaves them out,
            with a warning.
        logger : ProgressLogger, optional
            Receives warnings, such as of corrupt cells. By default they go to the `logging` logger
            "nusa".

        Returns
        -------
        self
        """
        self._check_settings()
        self.calibrator_ = self.summary_ = self.calibration_without_layers_ = None
        self.schema_ = self._fit_schema(X, y)
        batch = self._through_schema(X)
        x = float64_unless_large(batch.x)
        if self.range_guard is not None:  # which copies the samples
            check_size("The training data", *x.shape)
            x = x.astype(np.float64, copy=False)
        labels = np.zeros(len(x), int) if y is None else check_labels(y, len(x))
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        self.estimator_ = None
        if self.estimator is not None:
            self.estimator_ = deepcopy(self.estimator).fit(x, class_indices)

        self.corrupt_cells_ = CorruptCells().fit(
            x, class_indices, self.schema_, self._has_embeddings
        )
        for sentence in self.corrupt_cells_.describe(self.schema_):
            logger.warning(sentence)
        x = self.corrupt_cells_.transform(x)
        repaired = self.corrupt_cells_.repair(x)

        outlier_x = None if outliers is None else self.read(outliers).x
        parts = self._part_fitter().fit(repaired, class_indices, batch.layers, outlier_x)
        self.encoder_ = parts.encoder
        self.classifier_ = parts.classifier
        self.detector_ = parts.detector
        uses_outliers = isinstance(self.detector_, LearnsFromOutliers | UsesConfirmedOutliers)
        if outlier_x is not None and not uses_outliers:
            logger.warning(
                f"{method_name(self.detector_)} does not learn from outliers, so the "
                f"{len(outlier_x):,} example(s) of them are not used. nusa-auto and knn-ratio do."
            )

        self.range_guard_ = copy_of(self.range_guard, auto=RangeGuard)
        if self.range_guard_ is not None:
            groups = group_indices(x, groups)
            self.range_guard_.fit(x, groups, self.schema_, self._has_embeddings, repaired)
        self._training_hashes = None if self.calibrator is None else hash_training_samples(x)
        return self

    def calibrate(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        external: Classification | None = None,
        logger: ProgressLogger = DEFAULT_LOGGER,
    ) -> Self:
        """Set the range guard and the threshold from known samples that `fit` did not see.

        Copies of training samples are left out, with a warning.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_columns)
            Samples of the known classes. A false-alarm rate r needs at least 1 / r − 1 of them.
        y : array-like of shape (n_samples,), optional
            Their labels, which serve only for the accuracy in `summary_`.
        groups : array-like of shape (n_samples,), optional
            As in `fit`. No group should also have training samples.
        external : Classification, optional
            With `classifier="external"`, that classifier's answer for the samples: `predicted`, as
            indices into `classes_`, and `logits`.
        logger : ProgressLogger, optional
            Receives the warning. By default it goes to the `logging` logger "nusa".

        Returns
        -------
        self
        """
        batch = self.read(X)
        x = batch.x.astype(np.float64, copy=False)
        calibrator = self._new_calibrator()
        if self._training_hashes is None:
            raise InputError("A loaded model has no training ranges. Call recalibrated instead.")
        true_classes = self._class_indices(y, len(x))
        is_new = ~find_train_duplicates(x, self._training_hashes, "calibration", logger)
        true_classes = None if true_classes is None else true_classes[is_new]
        groups = group_indices(x, groups)[is_new]
        x = x[is_new]
        check_enough_samples(x, calibrator.false_alarm_rate)

        new_x = batch.original_x[is_new].astype(np.float64, copy=False)
        new_samples = Batch(new_x, layers=take_rows(batch.layers, is_new))
        if external is not None:
            external = external.select(is_new)
        scores = self._calibration_scores(new_samples, external)
        if self.range_guard_ is not None:
            rate = calibrator.false_alarm_rate
            distance = calibrate_range_guard(self.range_guard_, x, groups, rate)
            scores = scores.replace_in_both(guard_distance=distance)
        self._fit_calibrator(calibrator, CalibrationSamples(scores, true_classes, groups))

        predicted = scores.with_layers.predicted
        extremes = CorruptCells().fit(x, predicted, self.schema_, self._has_embeddings)
        if extremes.stray_cells_:
            logger.warning(
                extremes.describe_stray_cells(self.schema_, "calibration", "count as they are")
            )
        return self

    def fit_calibrate(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        outliers: Any = None,
        seed: int = 0,
        logger: ProgressLogger = DEFAULT_LOGGER,
    ) -> Self:
        """Fit on all samples, and calibrate on their out-of-fold scores.

        This suits data that is too small to hold samples out. Each sample is scored by a fit that
        saw neither it nor its group, so the parts are fitted 6 or 11 times. The rate is less
        exact for a detector that is not `comparable_across_folds`: the networks and "ocsvm".

        Parameters
        ----------
        X, y, groups, outliers
            As in `fit`.
        seed : int, default=0
            Decides the folds.
        logger : ProgressLogger, optional
            Receives warnings and the progress.

        Returns
        -------
        self
        """
        calibrator = self._new_calibrator()
        self.fit(X, y, groups=groups, outliers=outliers, logger=logger)
        batch = self.read(X)
        x = batch.x.astype(np.float64, copy=False)
        repaired = self.corrupt_cells_.repair(x)
        check_enough_samples(x, calibrator.false_alarm_rate)
        true_classes = self._class_indices(y, len(x))
        true_classes = np.zeros(len(x), int) if true_classes is None else true_classes
        groups = group_indices(x, groups)

        folds = stratified_folds(true_classes, groups, n_calibration_folds(len(x)), seed)
        scores = score_out_of_fold(
            self._part_fitter(),
            Batch(x, layers=select_layers(batch.layers, self.layer_widths)),
            true_classes,
            folds,
            repaired=repaired,
            outlier_x=None if outliers is None else self.read(outliers).x,
            logger=logger,
        )
        # Where training samples repeat, a new sample may repeat one too. It then gets the final
        # fit's score of that sample, which may be the higher one.
        ids = duplicate_ids(batch.x)
        repeated = np.flatnonzero(np.bincount(ids)[ids] > 1)
        if len(repeated):
            raise_scores(scores, repeated, self._calibration_scores(batch.take(repeated)))
        if self.estimator is not None:
            predicted = predict_out_of_fold(self.estimator, batch.original_x, true_classes, folds)
            scores = scores.replace_in_both(predicted=predicted)
        if self.range_guard_ is not None:
            rate = calibrator.false_alarm_rate
            out_of_range = self.range_guard_.calibrate_out_of_fold(x, repaired, groups, rate)
            scores = scores.replace_in_both(guard_distance=out_of_range.astype(float))
        self._fit_calibrator(
            calibrator, CalibrationSamples(scores, true_classes, groups, out_of_fold=True)
        )
        return self

    def recalibrated(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        false_alarm_rate: float | None = None,
        scores: CalibrationScores | None = None,
        logger: ProgressLogger = DEFAULT_LOGGER,
    ) -> Self:
        """Return a copy whose range guard and threshold suit recent known samples.

        Unlike `calibrate`, it needs only what a model file holds, and so cannot recognise copies
        of training samples. The range guard is loosened as far as the samples need. The threshold
        is conformal, and comes from these samples alone.

        Parameters
        ----------
        X, y, groups
            As in `calibrate`.
        false_alarm_rate : float, optional
            By default the present one.
        scores : CalibrationScores, optional
            The samples' raw scores, if they are already computed.
        logger : ProgressLogger, optional
            Receives a warning if samples are left out for being far out of range.

        Returns
        -------
        OpenSetPipeline
            It shares the encoder, the classifier and the detector with this one.
        """
        batch = self.read(X)
        calibrator = copy(self.fitted_calibrator())
        calibrator.threshold = "conformal"
        if false_alarm_rate is not None:
            calibrator.false_alarm_rate = false_alarm_rate
        rate = calibrator.false_alarm_rate
        x = batch.x.astype(np.float64, copy=False)
        check_enough_samples(x, rate)
        true_classes = self._class_indices(y, len(x))
        groups = group_indices(x, groups)

        renewed = copy(self)
        if scores is None:
            scores = self._calibration_scores(batch)
        kept = np.ones(len(x), bool)
        if self.range_guard is not None:
            renewed.schema_ = replace(self.schema_, allows_missing=True)
            renewed.range_guard_, distance, is_far_out = recalibrate_guard(
                self.range_guard_,
                batch,
                groups,
                rate,
                schema=self.schema_,
                embeddings=self._has_embeddings,
            )
            scores = scores.replace_in_both(guard_distance=distance)
            kept = samples_to_keep(is_far_out, rate, logger)
        renewed._fit_calibrator(
            calibrator, CalibrationSamples(scores, true_classes, groups).take(kept)
        )
        return renewed

    def predict_for_calibration(self, batch: Batch) -> tuple[Prediction, CalibrationScores]:
        """Return the prediction and `recalibrated`'s scores from one pass, for samples from `read`.

        :meta private:
        """
        forward = self._forward(batch)
        raw, confidence = self._raw_scores(batch, forward)
        calibrated = self.fitted_calibrator().predict(raw)
        scored = Prediction.scored(
            self.classes_, raw.predicted, confidence, calibrated, batch.files
        )
        return scored, forward.calibration_scores(len(self.classes_))

    def fitted_calibrator(self) -> ConformalCalibrator:
        """Return `calibrator_`, or raise `InputError` if the pipeline is not calibrated.

        :meta private:
        """
        self._check_fitted()
        if self.calibrator_ is None:
            raise InputError("Call calibrate first, with known samples that fit did not see.")
        return self.calibrator_

    @property
    def layer_widths(self) -> dict[str, int]:
        """The number of columns of each of the encoder's layers that the detector reads."""
        return self.detector_.layer_widths if isinstance(self.detector_, UsesEncoderLayers) else {}

    @property
    def defect_term(self) -> Defects | None:
        """The detector's term that scores the patches of photos, if it has one."""
        terms = layer_terms_of(self.detector_)
        return next((term for term in terms if isinstance(term, Defects)), None)

    def without_layers(self) -> Self:
        """Return the calibrated pipeline for samples that come without the encoder's layers.

        Its score lacks the terms that read them, and has a calibration of its own, from the same
        samples. So it has the same false-alarm rate, but flags other samples. Without the words
        of long texts it may also choose other classes.

        Returns
        -------
        OpenSetPipeline
            This one, if the detector reads no layer.
        """
        if not self.layer_widths:
            return self
        if self.calibration_without_layers_ is None:
            select_layers({}, self.layer_widths)  # refuses, and names them
        assert isinstance(self.detector_, UsesEncoderLayers)
        assert self.calibration_without_layers_ is not None
        reduced = copy(self)
        reduced.detector_ = self.detector_.without_layers()
        reduced.calibrator_ = self.calibration_without_layers_.calibrator
        reduced.summary_ = self.calibration_without_layers_.summary
        reduced.calibration_without_layers_ = None
        return reduced

    def predict(self, X: Any) -> Prediction:
        """Return each sample's likeliest known class, and whether it is an outlier.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_columns)
            A data frame's columns are matched by name.

        Returns
        -------
        Prediction
            With an entry for every sample. One that cannot be read is an outlier with a `problem`.
        """
        calibrator = self.fitted_calibrator()
        if not isinstance(X, Batch):
            batches = Reader(self.schema_, lenient=True).batches(X)
            return Prediction.concatenate([self.predict(batch) for batch in batches])

        layers = select_layers(X.layers, self.layer_widths)
        problems = {
            row: f"the layer {name} has a value that is missing or too large"
            for name, layer in layers.items()
            for row in np.flatnonzero(is_invalid(layer).any(axis=1)).tolist()
        }
        problems |= X.problems or {}
        readable = np.arange(len(X.x))
        if problems:
            readable = np.delete(readable, list(problems))
        if len(readable) == 0:
            return Prediction.unscored(len(X.x), problems, X.files)
        kinds = None if X.blank_or_noise is None else X.blank_or_noise[readable]
        raw, confidence = self.raw_scores(
            Batch(X.original_x[readable], blank_or_noise=kinds, layers=take_rows(layers, readable))
        )
        calibrated = calibrator.predict(raw)
        scored = Prediction.scored(self.classes_, raw.predicted, confidence, calibrated, X.files)
        if not problems:
            return scored
        return Prediction.unscored(len(X.x), problems, X.files).with_scores(readable, scored)

    def read(self, X: Any) -> Batch:
        """Return the samples as the encoder and the range guard get them.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_columns)
            The samples. Every method also takes the `Batch` that this one returns.

        Returns
        -------
        Batch
            Its `x` is the schema's matrix, with NaN for each code that stands for "missing".
        """
        batch = self._through_schema(X)
        x = self.corrupt_cells_.transform(batch.x)
        return batch if x is batch.x else batch._replace(x=x, as_read=batch.original_x)

    def outlier_score(self, X: Any) -> Array:
        """Return the detector's own score of each sample. Higher is more outlying.

        It needs no calibration, and unlike `Prediction.score` is not scaled by class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_columns)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        if self.layer_widths:
            return self.forward(X)[0]
        x = self.read(X).x
        name = self.detector_.encoder_output
        return self.detector_.outlier_score(self.encoder_.encode(x, {name})[name])

    def forward(
        self, X: Any, external: Classification | None = None
    ) -> tuple[Array, Classification | None]:
        """Return the detector's scores and the classifier's answer, which need no calibration.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_columns)
            The samples.
        external : Classification, optional
            As in `calibrate`.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            A higher score is more outlying.
        classification : Classification or None
            It has `predicted`, as indices into `classes_`, and `logits`. None without a classifier.
        """
        forward = self._forward(self.read(X), external)
        return forward.scores, forward.classification

    def raw_scores(self, X: Any, external: Classification | None = None) -> tuple[RawScores, Array]:
        """Return the calibrator's input for some samples, and the classifier's confidence.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_columns)
            The samples.
        external : Classification, optional
            As in `calibrate`.

        Returns
        -------
        raw : RawScores
            The detector's `score`, the `predicted` class index and the `guard_distance`.
        confidence : ndarray of shape (n_samples,)
            The probability of the predicted class among the known ones.
        """
        batch = self.read(X)
        return self._raw_scores(batch, self._forward(batch, external))

    def _raw_scores(self, batch: Batch, forward: ForwardPass) -> tuple[RawScores, Array]:
        raw = forward.raw_scores(len(self.classes_))
        if self.range_guard_ is not None:
            distance = self.range_guard_.distance(batch.x, batch.blank_or_noise)
            raw = raw._replace(guard_distance=distance)
        return raw, forward.confidence(len(self.classes_))

    def _forward(self, batch: Batch, external: Classification | None = None) -> ForwardPass:
        if external is None and self.estimator_ is not None:
            external = self.estimator_.classify(batch.original_x)
        parts = FittedParts(
            encoder=self.encoder_, classifier=self.classifier_, detector=self.detector_
        )
        return parts.forward(batch.x, batch.layers, external)

    def _calibration_scores(
        self, samples: Batch, external: Classification | None = None
    ) -> CalibrationScores:
        return self._forward(self.read(samples), external).calibration_scores(len(self.classes_))

    @property
    def _has_embeddings(self) -> bool:
        return self.scale == "embedding"

    def _check_settings(self) -> None:
        if self.scale not in ("standard", "none", "embedding"):
            raise InputError(
                f"scale must be 'standard', 'none' or 'embedding', not {self.scale!r}."
            )
        if not isinstance(self.detector, Detector | str):
            raise InputError(
                f"detector must be a method's name or a nusa.Detector, not {self.detector!r:.60}."
            )

    def _check_fitted(self) -> None:
        if not hasattr(self, "schema_"):
            raise InputError("This OpenSetPipeline is not fitted. Call fit first.")

    def _fit_schema(self, X: Any, y: Any) -> Schema:
        if isinstance(self.schema, Schema):
            return self.schema
        if isinstance(X, Batch):
            return Schema.for_array(X.x.shape[1])
        if isinstance(self.schema, TableSchema) or has_named_columns(X):
            schema = copy_of(self.schema, auto=TableSchema).fit(X, y).schema_
            if schema.text_column:
                raise InputError("OpenSetPipeline has no text encoder. Use nusa.Model for text.")
            return schema
        return Schema.for_array(as_float_matrix(X).shape[1])

    def _through_schema(self, X: Any) -> Batch:
        self._check_fitted()
        return X if isinstance(X, Batch) else Reader(self.schema_).read_all(X)

    def _class_indices(self, y: Any, n_samples: int) -> Array | None:
        if y is None:
            return None
        labels = check_labels(y, n_samples)
        if unknown := np.setdiff1d(labels, self.classes_).tolist():
            raise InputError(f"These labels are not known classes: {format_names(unknown)}.")
        return np.searchsorted(self.classes_, labels)

    def _part_fitter(self) -> PartFitter:
        return PartFitter(
            encoder=self.encoder,
            classifier=self.classifier,
            detector=self.detector,
            scale=self.scale,
            backbone_layer=self.backbone_layer,
            schema=self.schema_,
            n_classes=len(self.classes_),
        )

    def _new_calibrator(self) -> ConformalCalibrator:
        if self.calibrator is None:
            raise InputError("A pipeline with calibrator=None cannot be calibrated.")
        return copy_of(self.calibrator, auto=ConformalCalibrator)

    def _fit_calibrator(self, calibrator: ConformalCalibrator, samples: CalibrationSamples) -> None:
        calibration, self.calibration_without_layers_ = fit_calibrators(
            calibrator, samples, self.detector_, len(self.classes_), self._has_embeddings
        )
        self.calibrator_ = calibration.calibrator
        self.summary_ = calibration.summary
