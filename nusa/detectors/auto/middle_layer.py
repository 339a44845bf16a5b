"""The score term for texts whose wording is unlike that of their class."""

from functools import cached_property
from typing import Self

import numpy as np

from nusa.classifiers.basis import fit_basis
from nusa.classifiers.kernel_space import KernelSpace
from nusa.detectors.auto.layer_term import Layers, LayerTerm, TermSamples
from nusa.preprocessing.text_encoder import MIDDLE_LAYER
from nusa.support.arrays import Array, apply_in_batches, is_varying, normalize_rows, thin_svd
from nusa.support.disclosure import Disclosure

# A share has a standard deviation of about 0.14, and the detector's score one of about 3.
OWN_WEIGHT = 16.0
RIVAL_WEIGHT = 8.0
MAX_RANK = 64
RIDGE_PENALTY = 0.1
LANDMARKS_PER_CLASS = 150


class MiddleLayer(LayerTerm):
    """Adds a text's share in its predicted class's null space, less its least share in another's.

    A text x is the mean of its tokens in the encoder's middle layer, centred and at length one.
    Its share in the null space of a class is 1 − ‖x B‖², where the columns of B are the first
    principal directions of that class, each shrunk as by ridge regression.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
    bases_ : ndarray of shape (n_features, n_classes, rank)
        Each class's B. It is made from landmarks, since the directions of a small class's own
        samples would span just those samples.
    """

    stored_attributes = ("mean_", "bases_")
    disclosure = Disclosure(
        "mixtures", "The principal directions of each class in the text encoder's middle layer."
    )

    mean_: Array
    bases_: Array

    @staticmethod
    def applies_to(samples: TermSamples) -> bool:
        """Return whether the samples have a text encoder's middle layer."""
        return samples.kind == "text" and MIDDLE_LAYER in samples.layers

    def fit(self, samples: TermSamples) -> Self:
        """Find each class's principal directions."""
        x = np.asarray(samples.layers[MIDDLE_LAYER], np.float64)
        n_features = x.shape[1]
        n_classes = samples.y.max() + 1
        rank = min(MAX_RANK, n_features, np.bincount(samples.y).max())
        self.widths_ = {MIDDLE_LAYER: n_features}
        self.mean_ = np.zeros(n_features)
        self.bases_ = np.zeros((n_features, n_classes, rank), np.float32)
        if not is_varying(x).any():  # beside other columns, all texts may be the same
            return self

        max_landmarks = LANDMARKS_PER_CLASS * n_classes
        basis = fit_basis(x, samples.y, KernelSpace(), max_landmarks, samples.seed)
        self.mean_ = basis.space.mean_
        points = normalize_rows(basis.space.inverse_transform(basis.landmarks.points) - self.mean_)
        labels = samples.y[basis.landmarks.anchors]
        for label in np.unique(labels):
            directions = _shrunk_directions(points[labels == label])[:, :rank]
            self.bases_[:, label, : directions.shape[1]] = directions
        return self

    @cached_property
    def directions(self) -> Array:
        """The bases side by side, as one float64 matrix."""
        return self.bases_.reshape(len(self.bases_), -1).astype(np.float64)

    def score(self, layers: Layers, predicted: Array) -> Array:
        """Return the term of each sample of a batch, given its predicted class index."""
        n_directions = self.directions.shape[1]
        shares = apply_in_batches(self._null_space_shares, layers[MIDDLE_LAYER], n_directions)
        is_own = predicted[:, None] == np.arange(shares.shape[1])
        return OWN_WEIGHT * shares[is_own] - RIVAL_WEIGHT * np.where(is_own, 1, shares).min(axis=1)

    def _null_space_shares(self, x: Array) -> Array:
        projected = normalize_rows(x - self.mean_) @ self.directions
        return 1 - (projected**2).reshape(len(x), *self.bases_.shape[1:]).sum(axis=2)


def _shrunk_directions(points: Array) -> Array:
    """Return the right singular vectors as columns, each times s / √(s² + RIDGE_PENALTY)."""
    singular_values, vectors = thin_svd(points)
    return vectors.T * singular_values / np.sqrt(singular_values**2 + RIDGE_PENALTY)
