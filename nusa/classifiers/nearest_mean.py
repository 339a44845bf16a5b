"""Two classifiers that choose the nearest class mean: by Mahalanobis distance and by cosine."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nusa.classifiers.base import Classification, Classifier
from nusa.classifiers.temperature import fit_inverse_temperature
from nusa.support.arrays import Array, batch_slices, class_means, normalize_rows, subsample_evenly
from nusa.support.disclosure import Disclosure
from nusa.support.moments import column_means
from nusa.support.whitening import whitening

MAX_TEMPERATURE_SAMPLES = 2000


@dataclass(frozen=True)
class NearestMeanOutput(Classification):
    """A classification with `distance`, from each sample to the mean of its predicted class."""

    distance: Array


def nearest_mean(x: Array, means: Array, whitening_matrix: Array) -> NearestMeanOutput:
    """Return the nearest of the `means` after whitening, and the squared distance to it."""
    origin = means.mean(axis=0)  # so that a large offset costs no digits
    samples = (x - origin) @ whitening_matrix
    centres = (means - origin) @ whitening_matrix
    # −‖x − c‖² / 2 without the term −‖x‖² / 2, which is the same for all classes.
    logits = samples @ centres.T - (centres**2).sum(axis=1) / 2
    predicted = logits.argmax(axis=1)
    distance = ((samples - centres[predicted]) ** 2).sum(axis=1)
    logits -= logits.max(axis=1, keepdims=True) + distance[:, None] / 2
    return NearestMeanOutput(predicted=predicted, logits=logits, distance=distance)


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
    disclosure = Disclosure(
        "summaries",
        "The mean of each class, and the covariance. With more features than samples, that also "
        "shows the samples' span. A class of one person has that person's values.",
    )

    def __init__(self, unit_length: bool = False) -> None:
        self.unit_length = unit_length

    def fit(self, x: Array, y: Array) -> Self:
        """Estimate the class means and the within-class covariance."""
        self.unit_length_ = np.array([self.unit_length])
        self.means_ = class_means(x, y, self._normalized)
        self.whitening_, _ = whitening(x, self.means_, y, self._normalized)
        return self

    def batches(self, n_samples: int) -> list[slice]:
        """Return slices whose samples and distances take little memory."""
        return batch_slices(n_samples, values_per_row=max(self.means_.shape))

    def forward(self, x: Array) -> NearestMeanOutput:
        """Return the nearest class, and the squared Mahalanobis distance to its mean."""
        return nearest_mean(self._normalized(x), self.means_, self.whitening_)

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
    disclosure = Disclosure(
        "summaries",
        "The direction of the mean of each class. A class of one person has that person's values.",
    )

    def __init__(self, centre: bool = False) -> None:
        self.centre = centre

    def fit(self, x: Array, y: Array) -> Self:
        """Find the direction of each class, and fit the temperature."""
        self.origin_ = column_means(x) if self.centre else np.zeros(x.shape[1])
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

    def batches(self, n_samples: int) -> list[slice]:
        """Return slices whose samples and cosines take little memory."""
        return batch_slices(n_samples, values_per_row=max(self.directions_.shape))

    def _cosines(self, x: Array) -> Array:
        return normalize_rows(x - self.origin_) @ self.directions_.T
