"""The space in which a review clusters and plots samples, whatever the model's method."""

import numpy as np

from nusa.classifiers.kernel_space import KernelSpace
from nusa.monitoring.reference import ReferenceStatistics
from nusa.monitoring.scan import Samples
from nusa.pipeline import OpenSetPipeline
from nusa.support.arrays import Array, class_means, normalize_rows

MIN_PASSED = 50  # to estimate the spread within classes
# The most that one class spreads, relative to the known ones. A table's classes differ more.
MAX_EMBEDDING_SPREAD = 1.1
MAX_TABLE_SPREAD = 1.5
MAX_DISCRETE_VALUES = 5
NOISE_IN_STEPS = 0.7  # clusters that differ in one category are then 2 standard deviations apart
SOFT_LIMIT = 5  # lengths beyond this grow only logarithmically
MIN_LENGTH = 1e-12


class ReviewSpace:
    """The encoder's features, partly whitened by the spread within the known classes.

    Long vectors are compressed, so that one extreme sample does not dominate. An embedding is only
    scaled to length one.

    Parameters
    ----------
    pipeline : OpenSetPipeline
        Encodes the samples.
    samples : Samples
        A subsample of the batch. Those that passed stand for the known classes.
    reference : ReferenceStatistics or None
        Gives the spread of an embedding's classes, even if no sample passed.

    Attributes
    ----------
    is_embedding : bool
        Whether the features are an embedding.
    noise : ndarray of shape (n_discrete_features, n_features)
        For each feature of few values, such as a one-hot category, the standard deviation of a
        noise that would blur its steps. Without it, any such feature would split a cluster.
    """

    def __init__(
        self, pipeline: OpenSetPipeline, samples: Samples, reference: ReferenceStatistics | None
    ) -> None:
        self._encoder = pipeline.encoder_
        self.is_embedding = pipeline.scale == "embedding"
        features = self._encoder.transform(samples.x)
        passed = ~samples.outlier
        has_enough_passed = passed.sum() >= MIN_PASSED
        _, labels = np.unique(samples.predicted[passed], return_inverse=True)

        self._whitening = None
        self.noise = features[:0] if self.is_embedding else _discrete_noise(features)
        if has_enough_passed and not self.is_embedding:
            self._whitening = KernelSpace().fit(features[passed], labels)
            self.noise = self._whitening.transform(self._whitening.mean_ + self.noise)

        self._class_spread = 0.0  # for unknown
        n_dimensions = 0 if reference is None else len(reference.embedding_dimensions)
        if reference is not None and self.is_embedding and n_dimensions == features.shape[1]:
            self._class_spread = _reference_spread(reference)
        elif has_enough_passed:
            self._class_spread = _spread_within_classes(self.transform(samples.x[passed]), labels)

    def transform(self, x: Array) -> Array:
        """Return the points of samples, which are given as the schema's matrix."""
        points = self._encoder.transform(x)
        if self.is_embedding:
            return normalize_rows(points)
        if self._whitening is not None:
            points = self._whitening.transform(points)
        lengths = np.linalg.norm(points, axis=1, keepdims=True).clip(min=MIN_LENGTH)
        return points * SOFT_LIMIT * np.arcsinh(lengths / SOFT_LIMIT) / lengths

    def is_wider_than_a_class(self, points: Array) -> bool:
        """Return whether some points vary too much to be of one class, if that can be told."""
        limit = MAX_EMBEDDING_SPREAD if self.is_embedding else MAX_TABLE_SPREAD
        return bool(points.var(axis=0, ddof=1).sum() > limit * self._class_spread > 0)


def _reference_spread(reference: ReferenceStatistics) -> float:
    """Return about the total variance within a class that the embeddings have at length one."""
    described = reference.class_sizes_ > 0
    spreads = (reference.scales_[described] ** 2).sum(axis=1)
    squared_lengths = spreads + (reference.centres_[described] ** 2).sum(axis=1)
    return float(np.mean(spreads / squared_lengths.clip(min=MIN_LENGTH))) if spreads.any() else 0.0


def _spread_within_classes(points: Array, labels: Array) -> float:
    means = class_means(points, labels)
    degrees_of_freedom = max(len(points) - len(means), 1)
    return float(((points - means[labels]) ** 2).sum() / degrees_of_freedom)


def _discrete_noise(features: Array) -> Array:
    steps = np.diff(np.sort(features, axis=0), axis=0)
    n_values = 1 + (steps > 0).sum(axis=0)
    max_values = min(MAX_DISCRETE_VALUES, len(features) / 2)
    discrete = np.flatnonzero((n_values > 1) & (n_values <= max_values))
    noise = np.zeros((len(discrete), features.shape[1]))
    for row, feature in enumerate(discrete):
        noise[row, feature] = NOISE_IN_STEPS * steps[steps[:, feature] > 0, feature].min()
    return noise
