"""The minimum covariance determinant by concentration steps, from fewer starts than FastMCD."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack
from scipy.stats import chi2

from nusa.detectors.base import Detector
from nusa.detectors.mcd import MCD
from nusa.support.arrays import Array, apply_in_batches, is_varying
from nusa.support.compiled import aligned_zeros, compiled
from nusa_experiments.evaluation.jobs import Context
from nusa_experiments.fast.lanes import DOUBLE_WIDTH, load, store
from nusa_experiments.fast.path import PerSplitPath

MIN_ROWS = 1500  # below this scikit-learn takes other routes, and is quick
STARTS, START_ROWS, POOL_ROWS = 32, 300, 1500
# Each round: the rows that it looks at, its steps at most, and the candidates that it keeps.
ROUNDS = ((1500, 4, 8), (3000, 8, 3), (None, 2, 1), (None, 30, 1))
SAME = 0.3  # candidates whose means are within this squared distance head for one optimum
INLIERS = 0.975  # the χ² quantile of the final reweighting
CACHED_COLUMNS = 128  # beyond which a block of rows outgrows the first cache, and BLAS is quicker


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
        x = x - centre
        try:
            raw = least_determinant(x, support, np.random.default_rng(detector.seed))
            distances = _distances(x, raw) / _consistency(d, support / n)
            final = _estimate(x[distances < chi2.ppf(INLIERS, d)])
        except np.linalg.LinAlgError:
            return None
        return _distances(queries - centre, final) / _consistency(d, INLIERS)


def least_determinant(x: Array, support: int, rng: np.random.Generator) -> Estimate:
    """Of the covariances of `support` rows, the smallest that the search finds."""
    n, d = x.shape
    candidates = _starts(x, support / n, rng)
    for number, (size, steps, kept) in enumerate(ROUNDS):
        rows = x[rng.permutation(n)[: size and max(size, (number + 3) * d * n // support)]]
        count = math.ceil(len(rows) * support / n)
        results = [_concentrate(rows, count, start, steps) for start in candidates]
        candidates = _best_distinct(results)[:kept]
    return candidates[0]


def _starts(x: Array, share: float, rng: np.random.Generator) -> list[Estimate]:
    """Half are random rows, as FastMCD's are. Half are the rows around one row.

    On rows in classes the optima are sets of classes, which few random starts lead to.
    """
    n, d = x.shape
    few, many = (min(n, max(size, math.ceil(3 * d / share))) for size in (START_ROWS, POOL_ROWS))
    pool, starts = x[rng.choice(n, many, replace=False)], []
    scaled = pool / np.where(is_varying(pool), pool.std(0), 1)
    for centre in scaled[: STARTS // 2]:
        near = np.argsort(((scaled - centre) ** 2).sum(1))
        starts.append(_estimate(pool[near[: math.ceil(share * many)]]))
        drawn, count = x[rng.choice(n, few, replace=False)], math.ceil(share * few)
        starts.append(_concentrate(drawn, count, _estimate(drawn[:count]), 2))
    return starts


def _best_distinct(estimates: list[Estimate]) -> list[Estimate]:
    kept: list[Estimate] = []
    for estimate in sorted(estimates, key=lambda estimate: estimate.log_determinant):
        if all(_distances(estimate.mean[None], better)[0] > SAME for better in kept):
            kept.append(estimate)
    return kept


def _concentrate(x: Array, count: int, estimate: Estimate, steps: int) -> Estimate:
    """Refit on the `count` rows nearest to the estimate until they stay the same."""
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
    if x.shape[1] > CACHED_COLUMNS:
        return apply_in_batches(partial(_by_product, estimate=estimate), x, 16 * x.shape[1])
    x, whiten = map(np.ascontiguousarray, (x, estimate.whiten))
    block = aligned_zeros(x.shape[1], DOUBLE_WIDTH, np.float64)
    return _by_lanes(x, estimate.mean, whiten, block)


def _by_product(x: Array, estimate: Estimate) -> Array:
    white = blas.dtrmm(1.0, estimate.whiten, (x - estimate.mean).T, lower=True, overwrite_b=True)
    return np.einsum("ij,ij->j", white, white)


@compiled
def _by_lanes(x: Array, mean: Array, whiten: Array, block: Array) -> Array:
    """With a row in each lane."""
    n, d = x.shape
    distances = np.zeros(((n + DOUBLE_WIDTH - 1) // DOUBLE_WIDTH, DOUBLE_WIDTH))
    for number in range(len(distances)):
        for lane, row in enumerate(x[number * DOUBLE_WIDTH : (number + 1) * DOUBLE_WIDTH]):
            for j in range(d):
                block[j, lane] = row[j] - mean[j]
        for i in range(d):
            white = whiten[i, 0] * load(block, 0)
            for j in range(np.uint64(1), np.uint64(i + 1)):
                white = white + whiten[i, j] * load(block, j)
            store(distances, number, load(distances, number) + white * white)
    return distances.ravel()[:n]


def _consistency(d: int, share: float) -> float:
    """Undoes the shrinking of a Gaussian's covariance when only its central `share` is used."""
    return share / chi2.cdf(chi2.ppf(share, d), d + 2)
