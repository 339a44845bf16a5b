"""The space in which the kernel head measures distances."""

from typing import NamedTuple, Self

import numpy as np

from nusa.support.arrays import Array, batch_slices, normalize_rows

SPHERE = 2.0  # mean eigenvalues that are added to the covariance


class Metric(NamedTuple):
    """Centres rows, partly whitens them by the within-class covariance, and scales by the width."""

    unit_length: Array  # (1,), true or false
    centre: Array  # (columns,)
    directions: Array  # (columns, rank)
    shrink: Array  # (rank,): the part of a row along each direction that is taken away
    unit: Array  # (1,)

    @classmethod
    def fit(cls, x: Array, y: Array, width: float, unit_length: bool) -> Self:
        """`width` is in mean squared distances of a row to its class mean."""
        (n, d), counts = x.shape, np.bincount(y)
        parts = batch_slices(n, 4 * d)

        def rows(part: slice) -> Array:
            return normalize_rows(x[part]) if unit_length else x[part]

        means = np.zeros((len(counts), d))
        for part in parts:
            np.add.at(means, y[part], rows(part) / counts[y[part], None])
        residuals = (rows(part) - means[y[part]] for part in parts)
        if n < d:
            _, values, axes = np.linalg.svd(np.concatenate(list(residuals)), full_matrices=False)
            variances, directions = values**2 / n, axes.T
        else:
            variances, directions = np.linalg.eigh(sum(r.T @ r for r in residuals) / n)
        variances = variances.clip(0)
        if variances.sum() <= 1e-24 * (means**2).sum(1).max():  # each class is one point
            variances, spread = 0 * variances, means.var(0).sum()
        else:
            spread = 0
        floor = SPHERE * variances.sum() / d or 1.0
        kept = floor / (variances + floor)
        unit = np.sqrt(width * ((variances * kept).sum() + spread)) or 1.0
        centre, shrink = counts @ means / n, 1 - np.sqrt(kept)
        return cls(np.array([unit_length]), centre, directions, shrink, np.array([unit]))

    def place(self, x: Array) -> Array:
        x = (normalize_rows(x) if self.unit_length[0] else x) - self.centre
        return (x - (x @ self.directions * self.shrink) @ self.directions.T) / self.unit
