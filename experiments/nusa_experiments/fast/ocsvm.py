"""The one-class SVM by Frank-Wolfe steps on a Nyström approximation of its kernel, or whole."""

import math
from typing import NamedTuple

import numpy as np
import torch
from sklearn.svm import OneClassSVM

from nusa.detectors.base import Detector
from nusa.detectors.ocsvm import OCSVM
from nusa.support.arrays import Array, apply_in_batches
from nusa_experiments.evaluation.jobs import Context
from nusa_experiments.fast.path import PerSplitPath

MIN_ROWS = 2000
MAX_EXACT_ROWS = 6000  # whose kernel matrix takes 0.3 GB
RANKS = (512, 1024)
MAX_RESIDUAL = 0.02  # mean of k(x, x) − its approximation
MAX_STEPS = 2000
CACHED_ROWS = 384  # whose exponents are still in the cache for exp
GAP = 1e-6  # duality gap, relative to the spread of the decision values


class Expansion(NamedTuple):
    """A decision function: the weighted kernel to some points, minus the offset."""

    points: Array
    weights: Array
    offset: float


class NystromSVM(PerSplitPath):
    def serves(self, detector: Detector, context: Context) -> bool:
        return isinstance(detector, OCSVM)

    def score(self, detector: OCSVM, x: Array, queries: Array) -> Array | None:
        centre, root = x.mean(0), math.sqrt(detector.gamma(x.shape[1]))
        x, queries, nu = (x - centre) * root, (queries - centre) * root, detector.parameters.nu
        if (expansion := _approximate(x, nu) or _exact(x, nu)) is None:
            return None
        points, weights, offset = expansion
        return offset - apply_in_batches(
            lambda q: _kernel(q, points, np.float64) @ weights, queries, len(points)
        )


def _approximate(x: Array, nu: float) -> Expansion | None:
    if len(x) < MIN_ROWS:
        return None
    order = np.random.default_rng(0).permutation(len(x))  # the reference has no seed either
    for rank in RANKS:
        landmarks, others = x[order[:rank]], x[order[rank : rank + 900]]
        values, vectors = np.linalg.eigh(_kernel(landmarks, landmarks, np.float64))
        kept = values > 1e-7 * values[-1]  # below this, float32 kernel values are noise
        whiten = vectors[:, kept] / np.sqrt(values[kept])
        captured = ((_kernel(others, landmarks, np.float64) @ whiten) ** 2).sum(1)
        if 1 - captured.mean() <= MAX_RESIDUAL:
            solution = _solve(_kernel(x, landmarks, np.float32), whiten, nu * len(x))
            return solution and Expansion(landmarks, *solution)
    return None


def _exact(x: Array, nu: float) -> Expansion | None:
    """The reference's own solver, on a kernel matrix that is one product and not a loop."""
    # Long rows make the product's rounding matter.
    if len(x) > MAX_EXACT_ROWS or (x * x).sum(1).max() > 1e6:
        return None
    svm = OneClassSVM(kernel="precomputed", nu=nu).fit(_kernel(x, x, np.float64))
    return Expansion(x[svm.support_], svm.dual_coef_[0], -svm.intercept_[0])


def _kernel(a: Array, b: Array, dtype: type) -> Array:
    """exp(−‖a − b‖²) for all pairs of rows."""
    left: Array = np.column_stack([a, (a * a).sum(1), np.ones(len(a))]).astype(dtype)
    right: Array = np.column_stack([2 * b, -np.ones(len(b)), -(b * b).sum(1)]).astype(dtype)
    out: Array = np.empty((len(a), len(b)), dtype)
    for start in range(0, len(a), CACHED_ROWS):
        rows = slice(start, start + CACHED_ROWS)
        # torch's exp is vectorised in float64 too.
        torch.from_numpy(np.matmul(left[rows], right.T, out=out[rows])).exp_()
    return out


def _solve(kernel: Array, whiten: Array, total: float) -> tuple[Array, float] | None:
    """Minimise ‖Φᵀα‖² over 0 ≤ α ≤ 1 with Σα = total, where Φ = kernel @ whiten.

    Returns the decision function's weights on the landmarks and its offset.
    """
    whole = min(int(total), len(kernel) - 1)
    vertex = np.zeros(len(kernel))  # the corner of the feasible set that a step heads for
    vertex_sum = np.zeros(kernel.shape[1])
    w = whiten.T @ kernel.sum(0, dtype=np.float64) * (total / len(kernel))
    for _ in range(MAX_STEPS):
        weights = whiten @ w
        decisions = kernel @ weights.astype(np.float32)
        lowest = np.argpartition(decisions, whole)
        previous, vertex = vertex, np.zeros(len(kernel))
        vertex[lowest[:whole]], vertex[lowest[whole]] = 1, total - whole
        changed = np.flatnonzero(vertex != previous)  # soon only the rows near the boundary
        for rows in np.array_split(changed, len(changed) // 1024 + 1):
            vertex_sum += (vertex[rows] - previous[rows]) @ kernel[rows]
        direction = whiten.T @ vertex_sum - w
        gap = -w @ direction
        if gap <= GAP * total * decisions.std():
            return weights, float(decisions[lowest[whole]])
        w += min(1, gap / (direction @ direction)) * direction
    return None
