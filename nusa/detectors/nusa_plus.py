"""NuSA with a narrow network, and a score that reads both subspaces of its first layer."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from nusa.classifiers.base import Classification
from nusa.classifiers.training import NuSAHyperparameters
from nusa.detectors.base import Size
from nusa.detectors.classifier_based import NullSpaceDetector
from nusa.support.arrays import Array, class_means, normalize_rows, softplus
from nusa.support.disclosure import Disclosure
from nusa.support.errors import UnsuitableError

EPSILON = 1e-12  # keeps logarithms and divisions finite
MIN_ONE_MINUS_LEVERAGE = 1e-3


class NuSAPlus(NullSpaceDetector):
    """The score is Σ weight · softplus(2 z), over three standardized score components z.

    The first layer has one unit for each class and is trained at λ = 1, so that its row space
    holds the classes and everything else falls into its null space. The components are:

    1. The share of the sample's length that lies in the null space, as in NuSA.
    2. Minus the sample's largest projection onto the direction of a class mean, in the row space.
    3. The log squared Mahalanobis distance, in the null space, from the sample at length one to
       the mean of its predicted class.

    Through the softplus, a high component raises the score but a low one hardly lowers it. The
    defaults were chosen on validation samples; see docs/results.md.

    Parameters
    ----------
    weights : tuple of three floats, default=(2, 3, 1)
        The weight of each component.

    Attributes
    ----------
    null_basis_ : ndarray of shape (n_features, n_null)
        An orthonormal basis of the first layer's null space.
    mean_ : ndarray of shape (n_features,)
        The mean of the training samples.
    class_directions_ : ndarray of shape (n_classes, n_features)
        Unit vectors in the row space, from that mean towards each class mean.
    null_means_, null_whitening_ : ndarray
        The class means in the null space, and the whitening of the within-class covariance there.
    component_mean_, component_std_ : ndarray of shape (3,)
        What the components are standardized by.
    """

    source = "This project, after NuSA"
    stored_attributes = (
        "null_basis_",
        "mean_",
        "class_directions_",
        "null_means_",
        "null_whitening_",
        "component_mean_",
        "component_std_",
    )
    disclosure = Disclosure(
        "summaries",
        "The mean of each class, and the covariance. With more features than samples, that also "
        "shows the samples' span. A class of one person has that person's values.",
    )

    class Parameters(NuSAHyperparameters):
        """NuSA's hyperparameters with other defaults, and the weights of the components."""

        hidden: PositiveInt | Literal["auto", "classes"] = "classes"
        strength: NonNegativeFloat = 1.0
        decay: Literal["none", "cosine"] = "cosine"
        weights: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (2.0, 3.0, 1.0)

    def check_size(self, size: Size) -> None:
        """Refuse a first layer that has no null space."""
        super().check_size(size)
        first_dimension, _ = self.null_space_dimensions(size)
        if first_dimension == 0:
            raise UnsuitableError(
                f"Its first layer, {size.columns}→{self.parameters.width(size.classes)}, has no "
                f"null space. Set the parameter hidden below {size.columns}."
            )

    def _fit(self, x: Array, y: Array) -> None:
        n_samples = len(x)
        weight = self.classifier_.weights_.w1
        _, _, right_vectors = np.linalg.svd(weight)
        row_basis, self.null_basis_ = np.hsplit(right_vectors.T, [len(weight)])
        self.mean_ = x.mean(axis=0)
        centred_means = class_means(x, y) - self.mean_
        self.class_directions_ = normalize_rows(centred_means @ row_basis @ row_basis.T)

        null_part = normalize_rows(x) @ self.null_basis_
        self.null_means_ = class_means(null_part, y)
        residuals = null_part - self.null_means_[y]
        eigenvalues, eigenvectors = np.linalg.eigh(residuals.T @ residuals / n_samples)
        # The fewer samples there are for each dimension, the more the covariance is regularized.
        ridge = max(eigenvalues.mean() * len(eigenvalues) / n_samples, EPSILON)
        self.null_whitening_ = eigenvectors / np.sqrt(eigenvalues + ridge)

        predicted = self.classifier_.classify(x).predicted
        share, negative_projection, squared_distance = self._raw_components(x, predicted)
        # A training sample lies nearer than a new one would, so take its leave-one-out distance.
        leverage = squared_distance / n_samples
        squared_distance = squared_distance / np.maximum(1 - leverage, MIN_ONE_MINUS_LEVERAGE)
        components = np.stack([share, negative_projection, np.log(squared_distance)])
        self.component_mean_ = components.mean(axis=1)
        self.component_std_ = np.maximum(components.std(axis=1), EPSILON)

    def _score_output(self, x: Array, output: Classification) -> Array:
        share, negative_projection, squared_distance = self._raw_components(x, output.predicted)
        components = np.column_stack([share, negative_projection, np.log(squared_distance)])
        z = (components - self.component_mean_) / self.component_std_
        return softplus(2 * z) @ np.array(self.parameters.weights)

    def _raw_components(self, x: Array, predicted: Array) -> tuple[Array, Array, Array]:
        """Return the three components, the last before its logarithm."""
        null_part = normalize_rows(x) @ self.null_basis_
        is_nonzero = x.any(axis=1)  # as in NuSA, a zero vector lies wholly in the null space
        share = np.where(is_nonzero, np.linalg.norm(null_part, axis=1), 1)
        projection = ((x - self.mean_) @ self.class_directions_.T).max(axis=1)
        whitened = (null_part - self.null_means_[predicted]) @ self.null_whitening_
        return share, -projection, (whitened**2).sum(axis=1) + EPSILON
