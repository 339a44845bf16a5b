"""One pass over the samples under review, which keeps counts and subsamples but not all of them."""

from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from nusa.classifiers.kernel import KernelHead
from nusa.data.reader import Batch
from nusa.monitoring.drift import STOREY_CUTOFF
from nusa.pipeline import OpenSetPipeline
from nusa.prediction import Prediction
from nusa.support.arrays import Array

RESERVOIR_SIZE = 2000
SOFT_LIMIT = 5  # coordinates beyond this grow only logarithmically
MIN_LENGTH = 1e-12


class Samples(NamedTuple):
    """Some of the samples under review."""

    x: Array  # as the schema gives them
    points: Array  # in the space where they are clustered
    predicted: Array  # class indices
    items: Array  # the text or the image of each, or None

    def select(self, rows: Array) -> "Samples":
        """Return the samples at these indices, or where this mask is true."""
        return Samples(*(values[rows] for values in self))


class Reservoir:
    """A uniform random subsample of a stream: the samples with the lowest random priorities."""

    samples: Samples

    def __init__(self) -> None:
        self.n_seen = 0
        self._rng = np.random.default_rng(0)
        self._priorities = np.zeros(0)

    def add(self, new: Samples) -> None:
        """Offer more samples."""
        candidates = new
        if self.n_seen:
            candidates = Samples(*map(np.concatenate, zip(self.samples, new, strict=True)))
        priorities = np.concatenate([self._priorities, self._rng.random(len(new.x))])
        kept = np.sort(np.argsort(priorities)[:RESERVOIR_SIZE])
        self.samples = candidates.select(kept)
        self._priorities = priorities[kept]
        self.n_seen += len(new.x)

    @property
    def share_kept(self) -> float:
        """The share of the stream that is in the subsample."""
        return len(self._priorities) / self.n_seen if self.n_seen else 1.0


class Scan:
    """Collects what a review needs from batches of samples and their predictions.

    Parameters
    ----------
    pipeline : OpenSetPipeline
        Made the predictions.
    scratch : binary file
        Takes the points of all flagged samples, so that memory does not grow with their number.

    Attributes
    ----------
    flagged, passed : Reservoir
        Subsamples of the outliers, and of the other samples.
    keys, carried : list
        For each batch, the row numbers or file names, and the carried columns, of its outliers.
    n_large_p_values : int
        The number of samples with a p-value above `STOREY_CUTOFF`.
    n_problems, first_problem : int, str
        The number of samples that could not be scored, and why the first could not.
    """

    def __init__(self, pipeline: OpenSetPipeline, scratch: IO[bytes]) -> None:
        self.pipeline = pipeline
        self.flagged = Reservoir()
        self.passed = Reservoir()
        self.key_name = "row"
        self.keys: list[Array] = []
        self.carried: list[dict[str, Array]] = []
        self.n_large_p_values = 0
        self.n_problems = 0
        self.first_problem = ""
        self._scratch = scratch

    @property
    def n_scored(self) -> int:
        """The number of samples that could be scored."""
        return self.flagged.n_seen + self.passed.n_seen

    def add(self, batch: Batch, prediction: Prediction) -> None:
        """Take in the next batch."""
        keys = self.n_scored + self.n_problems + 1 + np.arange(len(prediction))
        if batch.files:
            self.key_name = "file"
            keys = np.array(batch.files, object)
        has_problem = prediction.problem != ""
        if has_problem.any() and not self.n_problems:
            first = has_problem.argmax()
            where = keys[first] if batch.files else f"row {keys[first]}"
            self.first_problem = f"{where}: {prediction.problem[first]}"
        self.n_problems += int(has_problem.sum())
        self.n_large_p_values += int((prediction.p_value[~has_problem] > STOREY_CUTOFF).sum())

        is_flagged = prediction.outlier & ~has_problem
        flagged = self._samples(batch, prediction, is_flagged)
        self.flagged.add(flagged)
        self.passed.add(self._samples(batch, prediction, ~prediction.outlier))
        np.save(self._scratch, flagged.points)
        self.keys.append(keys[is_flagged])
        self.carried.append({name: cells[is_flagged] for name, cells in prediction.extra.items()})

    def all_flagged_points(self) -> Iterator[Array]:
        """Yield the points of all flagged samples, one batch at a time."""
        self._scratch.seek(0)
        for _ in self.keys:
            yield np.load(self._scratch)

    def _samples(self, batch: Batch, prediction: Prediction, mask: Array) -> Samples:
        items = np.full(len(mask), None)
        for row, item in enumerate(batch.items or ()):  # NumPy would turn an image into pixels
            items[row] = item
        x = batch.x[mask]
        return Samples(
            x=x, points=self._points(x), predicted=prediction.class_index[mask], items=items[mask]
        )

    def _points(self, x: Array) -> Array:
        """Return the samples in the kernel head's space if there is one, and else as encoded.

        Large values are compressed, so that one extreme sample does not dominate the clustering.
        """
        points = self.pipeline.encoder_.transform(x)
        classifier = self.pipeline.classifier_
        if not isinstance(classifier, KernelHead):
            return _compress(points).astype(np.float32)
        points = classifier.space_.transform(points)
        lengths = np.linalg.norm(points, axis=1, keepdims=True).clip(min=MIN_LENGTH)
        return (points * _compress(lengths) / lengths).astype(np.float32)


def _compress(values: Array) -> Array:
    return SOFT_LIMIT * np.arcsinh(values / SOFT_LIMIT)
