"""NuSA with a narrow network and a score that reads both sides of its first layer."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from nusa.classifiers.training import NuSAHyperparameters
from nusa.detectors.base import Size
from nusa.detectors.on_head import NullSpaceDetector
from nusa.support.arrays import Array, class_means, normalize_rows
from nusa.support.errors import UnsuitableError


class NuSAPlus(NullSpaceDetector):
    """Σ weight · softplus(2 z), over three signs of an outlier, each standardised to z.

    The first layer has one unit for each class and is trained at λ = 1, so its row space closes in
    on the classes and all else falls into its null space. The signs are:

    1. share: the part of the row's length that lies in the null space (NuSA's own);
    2. shortfall: how little the row reaches towards any class mean within the row space;
    3. residual: the log Mahalanobis distance, within the null space, from the row at unit length
       to the mean of its predicted class.

    The softplus lets each sign raise an alarm, but not vouch for a row against the others.
    No training row is kept. The defaults were chosen on validation rows; see docs/results.md.
    """

    source = "This project, after NuSA"
    fitted = ("null", "centre", "towards", "null_means", "whiten", "usual")

    class Parameters(NuSAHyperparameters):
        hidden: PositiveInt | Literal["auto", "classes"] = "classes"
        strength: NonNegativeFloat = 1.0
        decay: Literal["none", "cosine"] = "cosine"
        weights: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (2.0, 3.0, 1.0)

    def check_size(self, size: Size) -> None:
        super().check_size(size)
        if not self.null_space_dimensions(size)[0]:
            raise UnsuitableError(
                f"Its first layer, {size.columns}→{self.parameters.width(size.classes)}, has no "
                f"null space. Set the parameter hidden below {size.columns}."
            )

    def _fit(self, x: Array, y: Array) -> None:
        first = self.head.weights.w1
        row, self.null = np.hsplit(np.linalg.svd(first)[2].T, [len(first)])
        self.centre = x.mean(0)
        self.towards = normalize_rows((class_means(x, y) - self.centre) @ row @ row.T)
        unseen = normalize_rows(x) @ self.null
        self.null_means = class_means(unseen, y)
        residuals = unseen - self.null_means[y]
        variances, directions = np.linalg.eigh(residuals.T @ residuals / len(x))
        # With few rows for its size, the covariance is drawn towards a sphere.
        ridge = max(variances.mean() * len(variances) / len(x), 1e-12)
        self.whiten = directions / np.sqrt(variances + ridge)

        share, shortfall, squared = self._signs(x)
        # A training row lies nearer than a new one would: take its leave-one-out distance.
        squared = squared / np.maximum(1 - squared / len(x), 1e-3)
        signs = np.stack([share, shortfall, np.log(squared)])
        self.usual = np.stack([signs.mean(1), np.maximum(signs.std(1), 1e-12)])

    def _score(self, x: Array) -> Array:
        share, shortfall, squared = self._signs(x)
        z = (np.column_stack([share, shortfall, np.log(squared)]) - self.usual[0]) / self.usual[1]
        return np.logaddexp(0, 2 * z) @ np.array(self.parameters.weights)

    def _signs(self, x: Array) -> tuple[Array, Array, Array]:
        unseen = normalize_rows(x) @ self.null
        white = (unseen - self.null_means[self.head.logits(x).argmax(1)]) @ self.whiten
        return (
            np.where(x.any(1), np.linalg.norm(unseen, axis=1), 1),  # as NuSA has a zero row
            -((x - self.centre) @ self.towards.T).max(1),
            (white**2).sum(1) + 1e-12,
        )
