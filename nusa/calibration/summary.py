"""How a calibrated pipeline treats its own calibration samples, class by class."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nusa.support.arrays import Array


@dataclass(frozen=True)
class CalibrationSummary:
    """Counts of the calibration samples of each class.

    Attributes
    ----------
    n_samples, n_flagged : list of int
        All of them, and those that are flagged as outliers. Samples without labels count for
        their predicted class.
    n_correct : list of int or None
        Those whose predicted class is right. None if they had no labels.
    out_of_fold : bool
        Whether they were the training samples, each scored by a fit on the other folds.
    """

    n_samples: list[int]
    n_flagged: list[int]
    n_correct: list[int] | None
    out_of_fold: bool

    @classmethod
    def count(
        cls, y: Array | None, predicted: Array, flagged: Array, n_classes: int, out_of_fold: bool
    ) -> Self:
        """Return the summary of samples with these true classes, predicted classes and flags."""
        labels = predicted if y is None else y

        def by_class(selected: Array) -> list[int]:
            return np.bincount(selected, minlength=n_classes).tolist()

        return cls(
            n_samples=by_class(labels),
            n_flagged=by_class(labels[flagged]),
            n_correct=None if y is None else by_class(y[predicted == y]),
            out_of_fold=out_of_fold,
        )
