"""The minimum covariance determinant by concentration steps, from fewer starts than FastMCD."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack
from scipy.stats import chi2

from nusa.arrays import Array
from nusa.detectors.base import Detector
from nusa.detectors.mcd import MCD
from nusa_experiments.fast.path import PerSplitPath
from nusa_experiments.tasks import Context

MIN_ROWS = 1500  # below this scikit-learn takes other routes, and is quick
# Each round: the rows that it looks at, its steps at most, and the candidates that it keeps.
STARTS = 40
ROUNDS = ((300, 2, STARTS), (1500, 4, 10), (1500, 30, 3), (None, 2, 1), (None, 30, 1))
INLIERS = 0.975  # the χ² quantile of the final reweighting


class Estimate(NamedTuple):
    log_determinant: float
    mean: Array
    whiten: Array  # the inverse of the covariance's Cholesky factor


class ConcentrationSteps(PerSplitPath):
    def serves(self, detector: Detector, context: Context) -> bool:
        return isinstance(detector, MCD)

    def score(self, detector: MCD, x: Array, queries: Array) -> Array | None:
        (n, d), centre = x.shape, x.mean(0)
        fraction = detector.parameters.support_fraction
        support = min(math.ceil((n + d + 1) / 2), n) if fraction is None else int(fraction * n)
        if n < MIN_ROWS or d < 2:
            return None
        x, rng = x - centre, np.random.default_rng(detector.seed)
        try:
            candidates: list[Estimate | None] = [None] * STARTS
            for number, (size, steps, kept) in enumerate(ROUNDS):
                size = size and max(size, math.ceil((number + 2) * d * n / support))
                size = size if size and size < n else n
                count, shared = math.ceil(size * support / n), x[rng.permutation(n)[:size]]
                results = [
                    _concentrate(
                        shared if start else x[rng.choice(n, size, False)], count, start, steps
                    )
                    for start in candidates
                ]
                best = sorted(results, key=lambda estimate: estimate.log_determinant)
                candidates = [*best[:kept]]
            distances = _distances(x, best[0]) / _consistency(d, support / n)
            final = _estimate(x[distances < chi2.ppf(INLIERS, d)])
        except np.linalg.LinAlgError:
            return None
        return _distances(queries - centre, final) / _consistency(d, INLIERS)


def _concentrate(x: Array, count: int, estimate: Estimate | None, steps: int) -> Estimate:
    """Refit on the `count` rows nearest to the estimate until they stay the same."""
    estimate = estimate or _estimate(x[:count])
    chosen = np.zeros(len(x), bool)
    total, products = np.zeros(x.shape[1]), np.zeros((x.shape[1], x.shape[1]))
    for _ in range(steps + 1):
        previous, chosen = chosen, np.zeros(len(x), bool)
        chosen[np.argpartition(_distances(x, estimate), count - 1)[:count]] = True
        entering, leaving = x[chosen & ~previous], x[previous & ~chosen]
        if not len(entering):
            break
        total += entering.sum(0) - leaving.sum(0)
        products += entering.T @ entering - leaving.T @ leaving
        estimate = _from_moments(total / count, products / count)
    return estimate


def _estimate(x: Array) -> Estimate:
    if len(x) <= x.shape[1]:
        raise np.linalg.LinAlgError
    return _from_moments(x.mean(0), x.T @ x / len(x))


def _from_moments(mean: Array, second: Array) -> Estimate:
    covariance = second - np.outer(mean, mean)
    factor, failed = lapack.dpotrf(covariance, lower=True)
    pivots = np.diag(factor) ** 2
    # Near to singular, the reference's pseudo-inverse starts to drop directions.
    if failed or pivots.min() < 1e-12 * covariance.trace():
        raise np.linalg.LinAlgError
    return Estimate(np.log(pivots).sum(), mean, lapack.dtrtri(factor, lower=True)[0])


def _distances(x: Array, estimate: Estimate) -> Array:
    distances = np.empty(len(x))
    for start in range(0, len(x), 512):
        centred = (x[start : start + 512] - estimate.mean).T
        white = blas.dtrmm(1.0, estimate.whiten, centred, lower=True, overwrite_b=True)
        distances[start : start + 512] = np.einsum("ij,ij->j", white, white)
    return distances


def _consistency(d: int, share: float) -> float:
    """Undoes the shrinking of a Gaussian's covariance when only its central `share` is used."""
    return share / chi2.cdf(chi2.ppf(share, d), d + 2)
