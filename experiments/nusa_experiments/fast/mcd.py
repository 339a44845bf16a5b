"""The fast path of `mcd`: concentration steps from fewer starts than scikit-learn's FastMCD.

The minimum covariance determinant is the Gaussian fitted to the subset of samples, of a given size,
whose covariance has the smallest determinant. A concentration step (Rousseeuw and Van Driessen,
1999) refits a Gaussian to the samples nearest to it, which never raises the determinant.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sklearn
from scipy.linalg import blas, lapack
from scipy.stats import chi2
from sklearn.utils.fixes import parse_version

from nusa.detectors.base import Detector
from nusa.detectors.mcd import MCD
from nusa.support.arrays import Array, apply_in_batches, is_varying
from nusa.support.compiled import aligned_zeros, compiled_without_allocation, inlined
from nusa_experiments.evaluation.jobs import Context
from nusa_experiments.fast.path import PerSplitPath


class Gaussian(NamedTuple):
    """A mean and a covariance."""

    log_determinant: float
    mean: Array
    whitening: Array  # the inverse of the covariance's Cholesky factor, lower triangular


class Round(NamedTuple):
    """One round of the search, which improves each candidate on a random subsample."""

    n_samples: int | None  # None for all samples
    min_support_per_feature: int  # enlarges the subsample of data with many features
    max_steps: int
    n_kept: int  # candidates that go on to the next round


ROUNDS = (
    Round(n_samples=1500, min_support_per_feature=3, max_steps=4, n_kept=8),
    Round(n_samples=3000, min_support_per_feature=4, max_steps=8, n_kept=3),
    Round(n_samples=None, min_support_per_feature=0, max_steps=2, n_kept=1),
    Round(n_samples=None, min_support_per_feature=0, max_steps=30, n_kept=1),
)

N_STARTS = 32
RANDOM_START_SAMPLES = 300
RANDOM_START_STEPS = 2
LOCAL_START_SAMPLES = 1500
START_SUPPORT_PER_FEATURE = 3

MIN_SAMPLES = 1500  # with fewer, scikit-learn uses other algorithms, and is quick
SAME_OPTIMUM = 0.3  # candidates whose means are within this squared distance will converge
INLIER_QUANTILE = 0.975  # of χ², for the final reweighting
MIN_RELATIVE_PIVOT = 1e-12  # below it, the reference's pseudo-inverse starts to drop directions
# Before 1.8, scikit-learn corrects the raw covariance by the median distance, and the reweighted
# one not at all.
USES_CONSISTENCY = parse_version(sklearn.__version__).release >= (1, 8)

MAX_KERNEL_FEATURES = 128  # with more, a batch outgrows the L1 cache, and BLAS is quicker
KERNEL_BATCH_SIZE = 64
TILE_SIZE = 4  # as written out in `_add_tile_product`


class ConcentrationSteps(PerSplitPath):
    """A search for the same optimum as FastMCD's, followed by the same reweighting."""

    def serves(self, detector: Detector, context: Context) -> bool:
        """Return whether the detector is `mcd`."""
        return isinstance(detector, MCD)

    def score(self, detector: MCD, x: Array, queries: Array) -> Array | None:
        """Return squared Mahalanobis distances, or None for small data or a singular covariance."""
        n_samples, n_features = x.shape
        if n_samples < MIN_SAMPLES or n_features == 1:
            return None
        n_support = _support_size(n_samples, n_features, detector.parameters.support_fraction)
        centre = x.mean(axis=0)
        x = x - centre
        try:
            raw = minimize_determinant(x, n_support, np.random.default_rng(detector.seed))
            distances = squared_distances(x, raw)
            distances /= _raw_correction(distances, n_features, n_support / n_samples)
            reweighted = _fit_gaussian(x[distances < chi2.ppf(INLIER_QUANTILE, n_features)])
        except np.linalg.LinAlgError:
            return None
        correction = _consistency_factor(n_features, INLIER_QUANTILE) if USES_CONSISTENCY else 1
        return squared_distances(queries - centre, reweighted) / correction


def _support_size(n_samples: int, n_features: int, fraction: float | None) -> int:
    """Return the size of the subset, as scikit-learn chooses it."""
    if fraction is None:
        return min(math.ceil((n_samples + n_features + 1) / 2), n_samples)
    return int(fraction * n_samples)


def _raw_correction(distances: Array, n_features: int, fraction: float) -> float:
    """Return the factor by which the installed scikit-learn enlarges the raw covariance."""
    if USES_CONSISTENCY:
        return _consistency_factor(n_features, fraction)
    return np.median(distances) / chi2.median(n_features)


def _consistency_factor(n_features: int, fraction: float) -> float:
    """Return by how much a Gaussian's covariance shrinks if only its central `fraction` is used."""
    return fraction / chi2.cdf(chi2.ppf(fraction, n_features), n_features + 2)


def minimize_determinant(x: Array, n_support: int, rng: np.random.Generator) -> Gaussian:
    """Return the Gaussian of `n_support` samples with the smallest determinant that is found."""
    n_samples, n_features = x.shape
    candidates = _starting_points(x, n_support / n_samples, rng)
    for round_ in ROUNDS:
        min_size = round_.min_support_per_feature * n_features * n_samples // n_support
        size = max(round_.n_samples or n_samples, min_size)
        subsample = x[rng.permutation(n_samples)[:size]]
        n_nearest = math.ceil(len(subsample) * n_support / n_samples)
        improved = [_concentrate(subsample, n_nearest, c, round_.max_steps) for c in candidates]
        candidates = _best_distinct(improved)[: round_.n_kept]
    return candidates[0]


def _starting_points(x: Array, fraction: float, rng: np.random.Generator) -> list[Gaussian]:
    """Return Gaussians fitted to random samples, as in FastMCD, and to a sample's neighbours.

    If the data has classes, the optima are sets of classes, which few random starts lead to.
    """
    n_samples, n_features = x.shape
    min_size = math.ceil(START_SUPPORT_PER_FEATURE * n_features / fraction)
    n_drawn = min(n_samples, max(RANDOM_START_SAMPLES, min_size))
    n_pooled = min(n_samples, max(LOCAL_START_SAMPLES, min_size))
    pool = x[rng.choice(n_samples, n_pooled, replace=False)]
    scaled = pool / np.where(is_varying(pool), pool.std(axis=0), 1)

    starts = []
    for centre in scaled[: N_STARTS // 2]:
        by_distance = np.argsort(((scaled - centre) ** 2).sum(axis=1))
        starts.append(_fit_gaussian(pool[by_distance[: math.ceil(fraction * n_pooled)]]))

        drawn = x[rng.choice(n_samples, n_drawn, replace=False)]
        n_nearest = math.ceil(fraction * n_drawn)
        start = _fit_gaussian(drawn[:n_nearest])
        starts.append(_concentrate(drawn, n_nearest, start, RANDOM_START_STEPS))
    return starts


def _best_distinct(candidates: list[Gaussian]) -> list[Gaussian]:
    """Return the candidates, best first, without those that are close to a better one."""
    kept: list[Gaussian] = []
    for candidate in sorted(candidates, key=lambda gaussian: gaussian.log_determinant):
        mean = candidate.mean[None]
        if all(squared_distances(mean, better)[0] > SAME_OPTIMUM for better in kept):
            kept.append(candidate)
    return kept


def _concentrate(x: Array, n_nearest: int, gaussian: Gaussian, max_steps: int) -> Gaussian:
    """Refit the Gaussian to its `n_nearest` samples until they stay the same.

    The moments are updated by the samples that enter and leave, which are soon few.
    """
    n_samples, n_features = x.shape
    support = np.zeros(n_samples, bool)
    total = np.zeros(n_features)
    products = np.zeros((n_features, n_features))
    for _ in range(max_steps + 1):
        previous = support
        support = np.zeros(n_samples, bool)
        support[np.argpartition(squared_distances(x, gaussian), n_nearest - 1)[:n_nearest]] = True
        entering = x[support & ~previous]
        leaving = x[previous & ~support]
        if len(entering) == 0:
            break
        total += entering.sum(axis=0) - leaving.sum(axis=0)
        products += entering.T @ entering - leaving.T @ leaving
        gaussian = _from_moments(total / n_nearest, products / n_nearest)
    return gaussian


def _fit_gaussian(x: Array) -> Gaussian:
    """Return the maximum-likelihood Gaussian. Raises LinAlgError if it is singular."""
    n_samples, n_features = x.shape
    if n_samples <= n_features:
        raise np.linalg.LinAlgError("fewer samples than a covariance needs")
    return _from_moments(x.mean(axis=0), x.T @ x / n_samples)


def _from_moments(mean: Array, second_moment: Array) -> Gaussian:
    """Return the Gaussian with E[x] and E[xxᵀ]. Raises LinAlgError if it is nearly singular."""
    covariance = second_moment - np.outer(mean, mean)
    factor, failed = lapack.dpotrf(covariance, lower=True)
    pivots = np.diag(factor) ** 2
    if failed or pivots.min() < MIN_RELATIVE_PIVOT * covariance.trace():
        raise np.linalg.LinAlgError("the covariance is nearly singular")
    whitening, _ = lapack.dtrtri(factor, lower=True)
    return Gaussian(log_determinant=np.log(pivots).sum(), mean=mean, whitening=whitening)


def squared_distances(x: Array, gaussian: Gaussian) -> Array:
    """Return each sample's squared Mahalanobis distance, ‖whitening @ (sample − mean)‖²."""
    n_features = x.shape[1]
    if n_features > MAX_KERNEL_FEATURES:
        values_per_sample = 16 * n_features  # for batches that fit in the L2 cache
        return apply_in_batches(partial(_distances_blas, gaussian), x, values_per_sample)
    n_padded = math.ceil(n_features / TILE_SIZE) * TILE_SIZE
    whitening = np.zeros((n_padded, n_padded))
    whitening[:n_features, :n_features] = gaussian.whitening
    centred = aligned_zeros((n_padded, KERNEL_BATCH_SIZE), np.float64)
    whitened = aligned_zeros((TILE_SIZE, KERNEL_BATCH_SIZE), np.float64)
    distances = np.zeros(len(x))
    work = (centred, whitened)
    _distances_kernel(np.ascontiguousarray(x), gaussian.mean, whitening, work, distances)
    return distances


def _distances_blas(gaussian: Gaussian, x: Array) -> Array:
    """Return `squared_distances` by a triangular matrix product."""
    centred = (x - gaussian.mean).T
    whitened = blas.dtrmm(1.0, gaussian.whitening, centred, lower=True, overwrite_b=True)
    return np.einsum("ij,ij->j", whitened, whitened)


@compiled_without_allocation
def _distances_kernel(
    x: Array, mean: Array, whitening: Array, work: tuple[Array, Array], distances: Array
) -> None:
    """Add `squared_distances` to `distances`, vectorised over a batch of samples.

    The working memory is `centred` (features, batch) and `whitened` (TILE_SIZE, batch). The
    features of `whitening` and `centred` are padded with zeros to a multiple of TILE_SIZE.
    """
    n_samples, n_features = x.shape
    centred, whitened = work
    for start in range(0, n_samples, KERNEL_BATCH_SIZE):
        batch = x[start : start + KERNEL_BATCH_SIZE]
        batch_distances = distances[start : start + KERNEL_BATCH_SIZE]
        for sample in range(len(batch)):
            for j in range(n_features):
                centred[j, sample] = batch[sample, j] - mean[j]
        for i in range(0, n_features, TILE_SIZE):
            whitened.fill(0)
            for j in range(0, i + 1, TILE_SIZE):
                _add_tile_product(whitening[i:, j:], centred[j:], whitened)
            for row in range(TILE_SIZE):
                for sample in range(len(batch)):
                    batch_distances[sample] += whitened[row, sample] ** 2


@inlined
def _add_tile_product(matrix: Array, terms: Array, sums: Array) -> None:
    """Do `sums += matrix[:4, :4] @ terms[:4]`, loading each term and each sum only once."""
    w0 = _take_four(matrix[0])
    w1 = _take_four(matrix[1])
    w2 = _take_four(matrix[2])
    w3 = _take_four(matrix[3])
    # Constant offsets show the compiler that the rows do not overlap, so the loop vectorises.
    flat_terms = terms.flat
    flat_sums = sums.flat
    for sample in range(KERNEL_BATCH_SIZE):
        column = _take_four(flat_terms, sample, KERNEL_BATCH_SIZE)
        flat_sums[sample] += _dot(w0, column)
        flat_sums[sample + KERNEL_BATCH_SIZE] += _dot(w1, column)
        flat_sums[sample + 2 * KERNEL_BATCH_SIZE] += _dot(w2, column)
        flat_sums[sample + 3 * KERNEL_BATCH_SIZE] += _dot(w3, column)


@inlined
def _take_four(vector: Any, start: int = 0, step: int = 1) -> tuple[float, ...]:
    """Return `vector[start::step][:4]` as a tuple, which stays in registers."""
    return vector[start], vector[start + step], vector[start + 2 * step], vector[start + 3 * step]


@inlined
def _dot(a: tuple[float, ...], b: tuple[float, ...]) -> float:
    """Return the dot product of two tuples of four."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
