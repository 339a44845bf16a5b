"""The conformal calibrator: one threshold for both the detector's score and the range guard."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Literal, NamedTuple, Self

import numpy as np

from nusa.calibration.class_scaling import ClassScaling, scale_out_of_fold
from nusa.calibration.conformal import (
    INTERVAL_QUANTILES,
    ConformalThreshold,
    estimate_design_effect,
    min_calibration_samples,
)
from nusa.calibration.range_guard import false_alarm_budget
from nusa.support.arrays import Array
from nusa.support.disclosure import Disclosure
from nusa.support.errors import InputError, format_names

# The least step by which an out-of-range sample's score is raised, so that it survives rounding.
MIN_RELATIVE_STEP = 1e-6
MIN_ABSOLUTE_STEP = 1e-12


class RawScores(NamedTuple):
    """What the pipeline knows about some samples before calibration."""

    score: Array  # the detector's outlier score
    predicted: Array  # the classifier's class, from 0 to n_classes − 1
    guard_distance: Array  # the range guard's; above 0 for a sample that is out of range


class CalibratedScores(NamedTuple):
    """The outlier flags, the scores and the p-values of some samples."""

    outlier: Array
    score: Array  # after steps 1 and 2 of `ConformalCalibrator`; compared with the threshold
    p_value: Array


class ConformalCalibrator:
    """Turns raw scores into p-values and outlier flags, at a chosen false-alarm rate.

    For each sample it takes three steps:

    1. Centre and scale the detector's score by the sample's predicted class (`ClassScaling`).
    2. If the range guard finds the sample out of range, raise its score above every calibration
       score.
    3. Rank the score among those of the calibration samples (`ConformalThreshold`). If m of those n
       score at least as high, the p-value is (m + 1) / (n + 1); for dependent samples, their design
       effect takes the place of each 1. A sample is an outlier if its p-value is at most the
       false-alarm rate.

    `fit` takes known samples that training never saw through steps 1 and 2, and keeps their scores
    for step 3.

    Parameters
    ----------
    false_alarm_rate : float, default=0.05
        The share of known samples that may be flagged as outliers.
    per_class : bool, default=False
        In step 3, rank a sample only among those of its predicted class (Mondrian conformal
        prediction). A class with too few calibration samples uses all of them.
    threshold : {"conformal", "classical"}, default="conformal"
        With "classical", step 1 is skipped and the threshold comes from the detector's own rule,
        which may not keep the rate.

    Attributes
    ----------
    scaling_ : ClassScaling
        For step 1.
    overall_threshold_ : ConformalThreshold
        For step 3, from all calibration samples.
    class_thresholds_ : dict of int to ConformalThreshold
        For the classes that have a threshold of their own.
    calibration_classes_ : ndarray
        With `per_class`, the predicted class of each calibration sample. Otherwise empty.
    predicted_classes_ : ndarray
        The same with or without `per_class`, for a review. It is empty if it was not stored.
    out_of_range_share_ : float
        The share of calibration samples that the range guard flags.
    """

    disclosure = Disclosure(
        "summaries",
        "The score and the predicted class of each calibration sample, without its features.",
    )

    def __init__(
        self,
        false_alarm_rate: float = 0.05,
        per_class: bool = False,
        threshold: Literal["conformal", "classical"] = "conformal",
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.per_class = per_class
        self.threshold = threshold

    def fit(
        self,
        held_out: RawScores,
        n_classes: int,
        *,
        groups: Array | None = None,
        embeddings: bool = False,
        widen_rare: bool = False,
        classical_threshold: float | None = None,
    ) -> Self:
        """Calibrate on known samples that training never saw.

        Parameters
        ----------
        held_out : RawScores
            Their scores, predicted classes and range-guard distances.
        n_classes : int
            The number of known classes.
        groups : ndarray of shape (n_samples,), optional
            Samples with the same value are dependent. By default all are independent.
        embeddings : bool, default=False
            Whether the features are embeddings; see `ClassScaling.fit`.
        widen_rare : bool, default=False
            Whether to hold the false-alarm rate of rare classes too; see `ClassScaling.fit`.
        classical_threshold : float, optional
            The detector's own threshold, under `threshold="classical"`.

        Returns
        -------
        self
        """
        scores = held_out.score.astype(np.float64)
        scaling = ClassScaling.identity(n_classes)
        if n_classes > 1 and classical_threshold is None:
            scaling = ClassScaling.fit(
                scores, held_out.predicted, n_classes, embeddings, widen_rare
            )
            scores = scale_out_of_fold(
                scores, held_out.predicted, n_classes, embeddings, widen_rare
            )

        # Out-of-range samples take the top ranks, so that their false alarms count towards the
        # rate. Only as many as the range guard's budget do, or bad luck could blind the detector.
        budget = int(false_alarm_budget(self.false_alarm_rate, len(scores)))
        n_raised = min(budget, np.count_nonzero(held_out.guard_distance))
        farthest_first = np.argsort(-held_out.guard_distance, kind="stable")
        scores[farthest_first[:n_raised]] = scores.max()

        design_effect = 1
        if groups is not None:
            design_effect = estimate_design_effect(scores, groups, self.false_alarm_rate)
        overall = ConformalThreshold(
            scores=scores,
            false_alarm_rate=self.false_alarm_rate,
            classical_threshold=classical_threshold,
            design_effect=design_effect,
        )
        return self.restore(
            scaling=scaling,
            overall_threshold=overall,
            calibration_classes=held_out.predicted if self.per_class else np.zeros(0, int),
            predicted_classes=held_out.predicted,
            out_of_range_share=float((held_out.guard_distance > 0).mean()),
        )

    def restore(
        self,
        *,
        scaling: ClassScaling,
        overall_threshold: ConformalThreshold,
        calibration_classes: Array,
        predicted_classes: Array,
        out_of_range_share: float,
    ) -> Self:
        """Set the fitted attributes of these names, and derive `class_thresholds_` from them.

        Parameters
        ----------
        scaling, overall_threshold, calibration_classes, predicted_classes, out_of_range_share
            The values of `scaling_`, `overall_threshold_` and so on, from an earlier fit.

        Returns
        -------
        self
        """
        self.scaling_ = scaling
        self.overall_threshold_ = overall_threshold
        self.calibration_classes_ = calibration_classes
        self.predicted_classes_ = predicted_classes
        self.out_of_range_share_ = out_of_range_share
        self.class_thresholds_ = {}
        for label in np.flatnonzero(np.bincount(calibration_classes) >= self.min_class_samples):
            class_scores = overall_threshold.scores[calibration_classes == label]
            self.class_thresholds_[int(label)] = replace(overall_threshold, scores=class_scores)
        return self

    @property
    def min_class_samples(self) -> int:
        """The number of calibration samples that a class needs for a threshold of its own."""
        return min_calibration_samples(self.false_alarm_rate, self.overall_threshold_.design_effect)

    def predict(self, raw: RawScores) -> CalibratedScores:
        """Return the outlier flag, the scaled score and the p-value of each sample.

        Parameters
        ----------
        raw : RawScores
            From `OpenSetPipeline.raw_scores`.

        Returns
        -------
        CalibratedScores
            The arrays `outlier`, `score` and `p_value`, each of shape (n_samples,).
        """
        scores = self.scaling_.transform(raw.score, raw.predicted)
        out_of_range = raw.guard_distance > 0
        if out_of_range.any():
            floor, step = self.out_of_range_floor_and_step()
            # The farther out a sample is, the higher it scores, so that these can still be ranked.
            rise = step * (1 + np.log1p(raw.guard_distance[out_of_range]))
            scores[out_of_range] = np.maximum(scores[out_of_range], floor) + rise
        return self.rank(scores, raw.predicted)

    def out_of_range_floor_and_step(self) -> tuple[float, float]:
        """Return the score that out-of-range samples are raised above, and the least rise."""
        scores = self.overall_threshold_.scores
        classical = self.overall_threshold_.classical_threshold
        floor = scores.max() if classical is None else max(scores.max(), classical)
        return floor, max(scores.std(), MIN_RELATIVE_STEP * abs(floor), MIN_ABSOLUTE_STEP)

    def flag_calibration_samples(self, held_out: RawScores) -> Array:
        """Return which of the samples that `fit` was given are outliers.

        Parameters
        ----------
        held_out : RawScores
            The same that `fit` was given.

        Returns
        -------
        ndarray of bool of shape (n_samples,)
        """
        by_score = self.rank(self.overall_threshold_.scores, held_out.predicted).outlier
        return by_score | (held_out.guard_distance > 0)

    def with_rate(self, false_alarm_rate: float) -> Self:
        """Return a calibrator with the same calibration scores and another false-alarm rate.

        Parameters
        ----------
        false_alarm_rate : float
            The new rate.

        Returns
        -------
        ConformalCalibrator

        Raises
        ------
        InputError
            If the threshold is classical, or the range guard alone uses over half of the new rate.
        """
        if self.overall_threshold_.classical_threshold is not None:
            raise InputError("A classical threshold is fixed when it is fitted. Fit again.")
        overall = replace(self.overall_threshold_, false_alarm_rate=false_alarm_rate)
        if self.out_of_range_share_ > false_alarm_rate / 2:
            raise InputError(
                f"The range guard alone flags {self.out_of_range_share_:.2g} of known samples, too "
                f"many for a rate of {false_alarm_rate:g}. Fit again at that rate to loosen it."
            )
        changed = copy(self)
        changed.false_alarm_rate = false_alarm_rate
        return changed.restore(
            scaling=self.scaling_,
            overall_threshold=overall,
            calibration_classes=self.calibration_classes_,
            predicted_classes=self.predicted_classes_,
            out_of_range_share=self.out_of_range_share_,
        )

    def rate_distribution(self) -> tuple[float, float]:
        """Return (a, b), where the real false-alarm rate over all classes is about Beta(a, b)."""
        overall = self.overall_threshold_
        n_flagged = self.rank(overall.scores, self.calibration_classes_).outlier.sum()
        n_passed = max(len(overall.scores) - n_flagged, 1)
        # A threshold at the k-th largest score flags k − 1 calibration samples, but k ranks.
        n_thresholds = max(len(self.class_thresholds_), 1)
        return n_flagged / overall.design_effect + n_thresholds, n_passed / overall.design_effect

    def rate_interval(self) -> tuple[float, float]:
        """Return a 95% interval for the real false-alarm rate over all classes."""
        from scipy.special import betaincinv

        if not self.class_thresholds_:
            return self.overall_threshold_.rate_interval()
        low, high = betaincinv(*self.rate_distribution(), INTERVAL_QUANTILES)
        return float(low), float(high)

    def describe_shared_thresholds(self, class_names: Sequence[str]) -> str:
        """Return a warning of the classes that lack the threshold of their own that was asked for.

        :meta private:
        """
        sharing = [name for i, name in enumerate(class_names) if i not in self.class_thresholds_]
        if not (self.per_class and sharing):
            return ""
        is_dependent = self.overall_threshold_.design_effect > 1
        reason = ", since dependent samples count as fewer" if is_dependent else ""
        return (
            f"A class needs {self.min_class_samples:,} calibration samples that are predicted as "
            f"it for a threshold of its own{reason}. These classes share the overall threshold: "
            f"{format_names(sharing)}."
        )

    def rank(self, scores: Array, predicted: Array) -> CalibratedScores:
        """Take step 3 alone, for scores that have been through steps 1 and 2.

        :meta private:
        """
        outlier = scores > self.overall_threshold_.value
        p_value = self.overall_threshold_.p_values(scores)
        for label, threshold in self.class_thresholds_.items():
            in_class = predicted == label
            outlier[in_class] = scores[in_class] > threshold.value
            p_value[in_class] = threshold.p_values(scores[in_class])
        return CalibratedScores(outlier=outlier, score=scores, p_value=p_value)
