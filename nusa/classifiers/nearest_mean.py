"""Two classifiers that choose the nearest class mean: by Mahalanobis distance and by cosine."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nusa.classifiers.base import Classification, Classifier
from nusa.classifiers.temperature import fit_inverse_temperature
from nusa.support.arrays import Array, class_means, normalize_rows, subsample_evenly
from nusa.support.whitening import whitening

MAX_TEMPERATURE_SAMPLES = 2000


@dataclass(frozen=True)
class NearestMeanOutput(Classification):
    """A classification with `distance`, from each sample to the mean of its predicted class."""

    distance: Array


class MahalanobisClassifier(Classifier[NearestMeanOutput]):
    """Linear discriminant analysis with equal priors: Gaussian classes with one covariance.

    Parameters
    ----------
    unit_length : bool, default=False
        Scale each sample to length one first.

    Attributes
    ----------
    means_ : ndarray of shape (n_classes, n_features)
        The class means.
    whitening_ : ndarray of shape (n_features, n_features)
        The matrix that turns Mahalanobis distances into Euclidean ones.
    """

    stored_attributes = ("unit_length_", "means_", "whitening_")

    def __init__(self, unit_length: bool = False) -> None:
        self.unit_length = unit_length

    def fit(self, x: Array, y: Array) -> Self:
        """Estimate the class means and the within-class covariance."""
        self.unit_length_ = np.array([self.unit_length])
        x = self._normalized(x)
        self.means_ = class_means(x, y)
        self.whitening_ = whitening(x, self.means_[y], len(self.means_))[0]
        return self

    def forward(self, x: Array) -> NearestMeanOutput:
        """Return the nearest class, and the squared Mahalanobis distance to its mean."""
        from scipy.spatial.distance import cdist

        whitened = self._normalized(x) @ self.whitening_
        squared_distances = cdist(whitened, self.means_ @ self.whitening_, "sqeuclidean")
        return NearestMeanOutput(
            predicted=squared_distances.argmin(axis=1),
            logits=-squared_distances / 2,
            distance=squared_distances.min(axis=1),
        )

    def _normalized(self, x: Array) -> Array:
        return normalize_rows(x) if self.unit_length_[0] else x


class CosineMeanClassifier(Classifier[NearestMeanOutput]):
    """Chooses the class whose mean has the largest cosine with the sample.

    Parameters
    ----------
    centre : bool, default=False
        Measure the angles from the mean of the training samples, not from zero.

    Attributes
    ----------
    origin_ : ndarray of shape (n_features,)
        The point that the angles are measured from.
    directions_ : ndarray of shape (n_classes, n_features)
        Unit vectors from the origin towards the class means.
    inverse_temperature_ : ndarray of shape (1,)
        The factor that turns cosines into logits.
    """

    stored_attributes = ("origin_", "directions_", "inverse_temperature_")

    def __init__(self, centre: bool = False) -> None:
        self.centre = centre

    def fit(self, x: Array, y: Array) -> Self:
        """Find the direction of each class, and fit the temperature."""
        self.origin_ = x.mean(axis=0) if self.centre else np.zeros(x.shape[1])
        self.directions_ = normalize_rows(class_means(x, y) - self.origin_)
        cosines = self._cosines(subsample_evenly(x, MAX_TEMPERATURE_SAMPLES))
        labels = subsample_evenly(y, MAX_TEMPERATURE_SAMPLES)
        one_hot = labels[:, None] == np.arange(len(self.directions_))
        self.inverse_temperature_ = fit_inverse_temperature(cosines, one_hot)
        return self

    def forward(self, x: Array) -> NearestMeanOutput:
        """Return the nearest class, and the cosine distance (1 − cosine) to its mean."""
        cosines = self._cosines(x)
        return NearestMeanOutput(
            predicted=cosines.argmax(axis=1),
            logits=self.inverse_temperature_ * cosines,
            distance=1 - cosines.max(axis=1),
        )

    def _cosines(self, x: Array) -> Array:
        return normalize_rows(x - self.origin_) @ self.directions_.T
