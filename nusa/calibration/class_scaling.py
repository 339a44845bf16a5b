"""Put the scores of all predicted classes on one scale, so that one threshold suits them all.

Without this, a rare or spread-out class would take nearly all the false alarms.
"""

from typing import NamedTuple, Self

import numpy as np

from nusa.support.arrays import Array

MIN_CLASS_SIZE = 3  # a smaller class uses the statistics of all samples
# A class of n samples gets the weight n / (n + prior), and all samples together get the rest.
CENTRE_PRIOR = 2
SCALE_PRIOR = 8
# A class that is w times as spread out as usual is divided by w ** 0.5. Dividing by w itself would
# even out the false alarms further, but catches fewer outliers.
SCALE_EXPONENT = 0.5
MAX_SPREAD_RATIO = 10
N_FOLDS = 10

RARE_SHARE = 0.25  # a class is rare with less than this share of the mean class size
MIN_RARE_CLASS_SIZE = 5
TAIL_LEVEL = 0.95


class ClassScaling(NamedTuple):
    """A robust scaler for each predicted class: (score − centre) / scale."""

    centres: Array  # (n_classes,): the class's median score
    scales: Array  # (n_classes,): above 1 for a class whose scores are unusually spread out

    @classmethod
    def identity(cls, n_classes: int) -> Self:
        """Return the scaling that changes nothing."""
        return cls(centres=np.zeros(n_classes), scales=np.ones(n_classes))

    @classmethod
    def fit(
        cls,
        scores: Array,
        predicted: Array,
        n_classes: int,
        embeddings: bool,
        widen_rare: bool = False,
    ) -> Self:
        """Estimate each class's median and median absolute deviation, shrunk to the overall ones.

        Among `embeddings`, a distance means the same in every class. There no centre lies below
        the overall median, so that a compact class is not held to a stricter threshold.

        With `widen_rare`, a rare class's scale grows until its upper tail is no higher than that
        of all samples. Its few training samples give it a long tail, which a median does not show.
        """
        sizes = np.bincount(predicted, minlength=n_classes)
        overall_median, medians = _medians(scores, predicted, sizes)
        centres = overall_median + (medians - overall_median) * sizes / (sizes + CENTRE_PRIOR)
        if embeddings:
            centres = centres.clip(min=overall_median)

        deviations = np.abs(scores - medians[predicted])
        overall_spread, spreads = _medians(deviations, predicted, sizes)
        if overall_spread == 0:
            return cls(centres=centres, scales=np.ones(n_classes))
        spread_ratios = (spreads / overall_spread).clip(1, MAX_SPREAD_RATIO)
        scales = spread_ratios ** (SCALE_EXPONENT * sizes / (sizes + SCALE_PRIOR))
        scaling = cls(centres=centres, scales=scales)
        return scaling._with_rare_classes_widened(scores, predicted) if widen_rare else scaling

    def transform(self, scores: Array, predicted: Array) -> Array:
        """Return the scores, each scaled for its sample's predicted class."""
        return (scores - self.centres[predicted]) / self.scales[predicted]

    def _with_rare_classes_widened(self, scores: Array, predicted: Array) -> Self:
        scaled = self.transform(scores, predicted)
        overall_tail = np.quantile(scaled, TAIL_LEVEL)
        sizes = np.bincount(predicted, minlength=len(self.scales))
        scales = self.scales.copy()
        for label in np.flatnonzero(is_rare(sizes) & (overall_tail > 0)):
            # By this method, a new score exceeds the quantile with the stated probability.
            tail = np.quantile(scaled[predicted == label], TAIL_LEVEL, method="weibull")
            scales[label] *= np.clip(tail / overall_tail, 1, MAX_SPREAD_RATIO)
        return self._replace(scales=scales)


def is_rare(class_sizes: Array) -> Array:
    """Return which classes are rare, but have enough samples to show their scores' tail."""
    return (class_sizes >= MIN_RARE_CLASS_SIZE) & (class_sizes < RARE_SHARE * class_sizes.mean())


def scale_out_of_fold(
    scores: Array, predicted: Array, n_classes: int, embeddings: bool, widen_rare: bool = False
) -> Array:
    """Return each score as scaled by a `ClassScaling` that was fitted on the other folds.

    A sample that helped to set its class's centre would look more ordinary than a new one.
    """
    position_by_class = np.argsort(np.argsort(predicted, kind="stable"))
    folds = position_by_class % N_FOLDS
    scaled = np.empty(len(scores))
    for fold in np.unique(folds):
        held_out = folds == fold
        scaling = ClassScaling.fit(
            scores[~held_out], predicted[~held_out], n_classes, embeddings, widen_rare
        )
        scaled[held_out] = scaling.transform(scores[held_out], predicted[held_out])
    return scaled


def _medians(values: Array, predicted: Array, sizes: Array) -> tuple[float, Array]:
    """Return the median of all values, and that of each class."""
    overall = float(np.median(values)) if len(values) else 0.0
    by_class = np.full(len(sizes), overall)
    for label in np.flatnonzero(sizes >= MIN_CLASS_SIZE):
        by_class[label] = np.median(values[predicted == label])
    return overall, by_class
