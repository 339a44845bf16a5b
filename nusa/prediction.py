"""What a model says about samples: as arrays, and as a data frame."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from nusa.calibration.calibrator import CalibratedScores
from nusa.support.arrays import Array
from nusa.support.errors import InputError, printable

ARRAY_COLUMNS = ("nearest_class", "outlier", "score", "p_value", "confidence", "problem")
COLUMNS = ("class", *ARRAY_COLUMNS)
NO_CLASS = -1


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """The class and the outlier flag of each sample, as arrays of shape (n_samples,).

    A sample that cannot be scored is an outlier with a `problem`, no class, and NaN for numbers.

    Attributes
    ----------
    nearest_class : ndarray
        The likeliest known class, whether or not the sample is an outlier.
    outlier : ndarray of bool
        Whether the sample belongs to none of the known classes.
    score : ndarray of float
        The detector's score, centred and scaled by the predicted class, and raised if the sample is
        out of range. Higher is more outlying. It is not a probability.
    p_value : ndarray of float
        (m + 1) / (n + 1), where m of the n calibration samples score at least as high. For
        dependent samples their design effect takes the place of each 1.
    confidence : ndarray of float
        The probability of `nearest_class` among the known classes. It does not tell whether the
        sample is known.
    problem : ndarray of str
        Why the sample could not be scored, or "".
    class_index : ndarray of int
        The position of `nearest_class` among the model's classes, or -1.
    extra : dict of str to ndarray
        The column "why" and the carried columns, if they were asked for.
    files : list of str or None
        The names of the image files.
    index : pandas.Index or None
        The index of the input, if that was a data frame.
    """

    nearest_class: Array
    outlier: Array
    score: Array
    p_value: Array
    confidence: Array
    problem: Array
    class_index: Array
    extra: dict[str, Array] = field(default_factory=dict)
    files: list[str] | None = None
    index: pd.Index | None = None

    @classmethod
    def unscored(cls, n_samples: int, problems: Mapping[int, str], files: list[str] | None) -> Self:
        """Return a prediction in which no sample has a class or a score yet.

        :meta private:
        """
        problem = np.full(n_samples, "", object)
        problem[list(problems)] = list(problems.values())
        return cls(
            nearest_class=np.full(n_samples, None),
            outlier=np.ones(n_samples, bool),
            score=np.full(n_samples, np.nan),
            p_value=np.full(n_samples, np.nan),
            confidence=np.full(n_samples, np.nan),
            problem=problem,
            class_index=np.full(n_samples, NO_CLASS),
            files=files,
        )

    @classmethod
    def scored(
        cls,
        classes: Array,
        predicted: Array,
        confidence: Array,
        calibrated: CalibratedScores,
        files: list[str] | None,
    ) -> Self:
        """Return a prediction in which every sample has a class and a score.

        :meta private:
        """
        return cls(
            nearest_class=classes[predicted],
            outlier=calibrated.outlier,
            score=calibrated.score,
            p_value=calibrated.p_value,
            confidence=confidence,
            problem=np.full(len(predicted), "", object),
            class_index=predicted,
            files=files,
        )

    def with_scores(self, rows: Array, scored: "Prediction") -> Self:
        """Return a copy in which these rows have the predictions `scored`.

        :meta private:
        """
        arrays = {name: getattr(self, name).copy() for name in (*ARRAY_COLUMNS, "class_index")}
        for name, array in arrays.items():
            array[rows] = getattr(scored, name)
        return replace(self, **arrays)

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Return the predictions for consecutive batches as one.

        Parameters
        ----------
        batches : sequence of Prediction
            Such as those of `Model.stream`.

        Returns
        -------
        Prediction
        """
        arrays = {
            name: np.concatenate([getattr(batch, name) for batch in batches])
            for name in (*ARRAY_COLUMNS, "class_index")
        }
        extra = {
            name: np.concatenate([batch.extra[name] for batch in batches])
            for name in batches[0].extra
        }
        files = [name for batch in batches for name in batch.files or ()]
        return cls(**arrays, extra=extra, files=files or None, index=None)

    @property
    def why(self) -> Array:
        """For each flagged sample, the columns that most make it an outlier. Needs `why=True`."""
        if "why" not in self.extra:
            raise InputError("This prediction has no explanations. Call predict with why=True.")
        return self.extra["why"]

    def to_frame(self) -> pd.DataFrame:
        """Return the columns of `nusa predict`, indexed as the input was, or by image file.

        Returns
        -------
        DataFrame
            The arrays, after a column "class" that is `nearest_class` but missing for an outlier.
        """
        known_class = pd.Series(self.nearest_class).convert_dtypes().mask(self.outlier).array
        columns = {"class": known_class} | {name: getattr(self, name) for name in ARRAY_COLUMNS}
        index = self.index
        if index is None and self.files:
            index = pd.Index(self.files, name="file")
        return pd.DataFrame(columns | self.extra, index=index)

    def __len__(self) -> int:
        """Return the number of samples."""
        return len(self.outlier)

    def __repr__(self) -> str:
        """Show the data frame."""
        return printable(repr(self.to_frame()))

    def _repr_html_(self) -> str:
        return self.to_frame()._repr_html_()


def carried_name(name: str, taken: Iterable[str]) -> str:
    """Return a carried column's name in the output: prefixed if it would clash with another."""
    reserved = {"row", "file", "why", "group", *COLUMNS, *map(str.casefold, taken)}
    while name.casefold() in reserved:
        name = f"input_{name}"
    return name
