"""The fast path of `ocsvm`: Frank-Wolfe steps on a Nyström approximation of the RBF kernel.

Where the approximation is poor or the data is small, libsvm gets a precomputed kernel matrix.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike
from scipy.linalg import lapack
from sklearn.svm import OneClassSVM

from nusa.detectors.base import Detector
from nusa.detectors.ocsvm import OCSVM
from nusa.support.arrays import Array, apply_in_batches
from nusa_experiments.evaluation.jobs import Context
from nusa_experiments.fast.path import PerSplitPath

MIN_NYSTROM_SAMPLES = 2000
LANDMARK_COUNTS = (512, 1024)  # tried in turn
N_HELD_OUT = 900  # samples on which the approximation is checked
MAX_RESIDUAL = 0.02  # the mean of k(x, x) minus its approximation
MIN_RELATIVE_EIGENVALUE = 1e-7  # below this, float32 kernel values are noise

MAX_STEPS = 2000
MAX_RELATIVE_GAP = 1e-6  # the duality gap, relative to the spread of the decision values
UPDATE_BATCH_SIZE = 1024  # rows of the kernel matrix that are copied at once

MAX_EXACT_SAMPLES = 6000  # their kernel matrix takes 0.3 GB
MAX_SQUARED_NORM = 1e6  # beyond it, distances from a matrix product lose too many digits

KERNEL_BATCH_SIZE = 384  # samples whose exponents are still in the cache when exp reads them


class DecisionFunction(NamedTuple):
    """The function f(x) = Σᵢ weightsᵢ k(x, pointsᵢ) − offset."""

    points: Array
    weights: Array
    offset: float


class NystromSVM(PerSplitPath):
    """The score −f(x), for the decision function f of the one-class SVM."""

    def serves(self, detector: Detector, context: Context) -> bool:
        """Return whether the detector is `ocsvm`."""
        return isinstance(detector, OCSVM)

    def score(self, detector: OCSVM, x: Array, queries: Array) -> Array | None:
        """Return the scores, or None if neither solver suits the data."""
        centre = x.mean(axis=0)
        scale = math.sqrt(detector.gamma(x.shape[1]))  # after which γ is 1
        x = (x - centre) * scale
        nu = detector.parameters.nu
        function = _fit_nystrom(x, nu) or _fit_exact(x, nu)
        if function is None:
            return None

        def score_batch(batch: Array) -> Array:
            return function.offset - _rbf_kernel(batch, function.points) @ function.weights

        return apply_in_batches(score_batch, (queries - centre) * scale, len(function.points))


def _fit_nystrom(x: Array, nu: float) -> DecisionFunction | None:
    """Return the SVM on the first set of random landmarks that captures the kernel, if any."""
    if len(x) < MIN_NYSTROM_SAMPLES:
        return None
    order = np.random.default_rng(0).permutation(len(x))  # the method takes no seed
    for n_landmarks in LANDMARK_COUNTS:
        landmarks = x[order[:n_landmarks]]
        held_out = x[order[n_landmarks : n_landmarks + N_HELD_OUT]]
        whitening = _nystrom_whitening(landmarks)
        features = _rbf_kernel(held_out, landmarks) @ whitening
        residual = 1 - (features**2).sum(axis=1).mean()
        if residual <= MAX_RESIDUAL:
            return _frank_wolfe(x, landmarks, whitening, nu)
    return None


def _nystrom_whitening(landmarks: Array) -> Array:
    """Return the matrix that turns kernel values to the landmarks into Nyström features.

    If no eigenvalue is small enough to drop, the inverse Cholesky factor gives the same features
    up to a rotation, and is much quicker than the eigenvectors.
    """
    kernel = _rbf_kernel(landmarks, landmarks)
    largest_bound = kernel.sum(axis=1).max()  # no eigenvalue is above the largest row sum
    shifted = kernel - MIN_RELATIVE_EIGENVALUE * largest_bound * np.eye(len(kernel))
    _, has_small_eigenvalue = lapack.dpotrf(shifted)
    if not has_small_eigenvalue:
        factor, _ = lapack.dpotrf(kernel)
        inverse_factor, _ = lapack.dtrtri(factor)
        return inverse_factor
    eigenvalues, eigenvectors = np.linalg.eigh(kernel)
    kept = eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues.max()
    return eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])


def _frank_wolfe(
    x: Array, landmarks: Array, whitening: Array, nu: float
) -> DecisionFunction | None:
    """Return the solution of the SVM's dual, or None if the duality gap does not close.

    The dual minimises ‖w‖², where w = Φᵀα for the Nyström features Φ, over 0 ≤ α ≤ 1 with
    Σα = ν n. Each step moves w towards the vertex of that set which puts all of α on the samples
    with the lowest decision values.
    """
    kernel = _rbf_kernel(x, landmarks, np.float32)
    alpha_sum = nu * len(x)
    n_at_one = min(int(alpha_sum), len(x) - 1)  # a vertex has these at 1, and the rest on one more
    vertex = np.zeros(len(x))
    vertex_kernel = np.zeros(len(landmarks))  # vertex @ kernel
    w = whitening.T @ kernel.sum(axis=0, dtype=np.float64) * (alpha_sum / len(x))
    for _ in range(MAX_STEPS):
        weights = whitening @ w
        decisions = kernel @ weights.astype(np.float32)
        lowest = np.argpartition(decisions, n_at_one)
        on_boundary = lowest[n_at_one]

        previous = vertex
        vertex = np.zeros(len(x))
        vertex[lowest[:n_at_one]] = 1
        vertex[on_boundary] = alpha_sum - n_at_one
        changed = np.flatnonzero(vertex != previous)  # soon only the samples near the boundary
        for batch in np.array_split(changed, len(changed) // UPDATE_BATCH_SIZE + 1):
            vertex_kernel += (vertex[batch] - previous[batch]) @ kernel[batch]

        direction = whitening.T @ vertex_kernel - w
        gap = -w @ direction
        if gap <= MAX_RELATIVE_GAP * alpha_sum * decisions.std():
            offset = float(decisions[on_boundary])
            return DecisionFunction(points=landmarks, weights=weights, offset=offset)
        w += min(1, gap / (direction @ direction)) * direction  # an exact line search
    return None


def _fit_exact(x: Array, nu: float) -> DecisionFunction | None:
    """Return the SVM by the reference's solver, if the kernel matrix is small and accurate."""
    if len(x) > MAX_EXACT_SAMPLES or (x * x).sum(axis=1).max() > MAX_SQUARED_NORM:
        return None
    svm = OneClassSVM(kernel="precomputed", nu=nu).fit(_rbf_kernel(x, x))
    return DecisionFunction(
        points=x[svm.support_], weights=svm.dual_coef_[0], offset=-svm.intercept_[0]
    )


def _rbf_kernel(a: Array, b: Array, dtype: DTypeLike = np.float64) -> Array:
    """Return exp(−‖a − b‖²) for all pairs of rows.

    The exponent is one matrix product: [a, ‖a‖², 1] · [2 b, −1, −‖b‖²].
    """
    left = np.column_stack([a, (a * a).sum(axis=1), np.ones(len(a))]).astype(dtype)
    right = np.column_stack([2 * b, -np.ones(len(b)), -(b * b).sum(axis=1)]).astype(dtype)
    kernel = np.empty((len(a), len(b)), dtype)
    for start in range(0, len(a), KERNEL_BATCH_SIZE):
        batch = slice(start, start + KERNEL_BATCH_SIZE)
        np.matmul(left[batch], right.T, out=kernel[batch])
        torch.from_numpy(kernel[batch]).exp_()  # torch's exp is vectorised in float64 too
    return kernel
