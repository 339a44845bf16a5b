"""The fast path of `iforest`: the reference's trees, each grown on a copy of its own subsample.

scikit-learn gives every tree all the samples, with weights that are mostly zero.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils.random import sample_without_replacement

from nusa.detectors.base import Detector
from nusa.detectors.iforest import IForest
from nusa.support.arrays import Array
from nusa_experiments.evaluation.jobs import Context
from nusa_experiments.fast.path import PerSplitPath

# As in scikit-learn and PyOD.
AUTO_MAX_SAMPLES = 256
MAX_SEED = 2**31 - 1
SHIFT_PERCENTILE = 90


class IsolationForest(PerSplitPath):
    """The score 2^(−mean path length / c(n)), where c(n) is the expected path length.

    PyOD subtracts a percentile of the training samples' scores. That changes no metric, so only
    the `shifted` path does it, for the runs that store their scores.
    """

    def __init__(self, shifted: bool) -> None:
        self.shifted = shifted

    def serves(self, detector: Detector, context: Context) -> bool:
        """Return whether the detector is `iforest`, and the run needs this variant."""
        return isinstance(detector, IForest) and context.keep_scores == self.shifted

    def score(self, detector: IForest, x: Array, queries: Array) -> Array | None:
        """Return the scores, or None for trees of one sample or values beyond float32."""
        max_samples = detector.parameters.max_samples
        tree_size = min(len(x), AUTO_MAX_SAMPLES if max_samples == "auto" else max_samples)
        x = x.astype(np.float32)
        queries = queries.astype(np.float32)
        if tree_size <= 1 or not (np.isfinite(x).all() and np.isfinite(queries).all()):
            return None
        if not self.shifted:
            return _forest_scores(detector, x, queries, tree_size)
        scores = _forest_scores(detector, x, np.concatenate([queries, x]), tree_size)
        query_scores, train_scores = np.split(scores, [len(queries)])
        return query_scores - np.percentile(train_scores, SHIFT_PERCENTILE)


def _forest_scores(detector: IForest, x: Array, queries: Array, tree_size: int) -> Array:
    """Return the scores of the queries in a forest that is grown on `x`."""
    n_trees = detector.parameters.n_estimators
    expected_lengths = _expected_path_lengths(tree_size)
    total_lengths = np.zeros(len(queries))
    with config_context(skip_parameter_validation=True):
        for tree in _grow_trees(x, n_trees, tree_size, detector.seed):
            # A leaf with several samples stands for the subtree that would isolate them.
            # scikit-learn gives the root a depth of 1.
            node_lengths = tree.compute_node_depths() + expected_lengths[tree.n_node_samples] - 1
            total_lengths += node_lengths[tree.apply(queries)]
    return 2 ** (-total_lengths / (n_trees * expected_lengths[tree_size]))


def _expected_path_lengths(max_samples: int) -> Array:
    """Return c(n) = 2 (ln(n − 1) + γ) − 2 (n − 1) / n, for n from 0 to `max_samples`."""
    up_to_two = [0, 0, 1]
    n = np.arange(len(up_to_two), max_samples + 1)
    return np.concatenate([up_to_two, 2 * (np.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n])


def _grow_trees(x: Array, n_trees: int, tree_size: int, seed: int) -> Iterator[Any]:
    """Yield the trees of scikit-learn's `IsolationForest`, by repeating its random draws."""
    n_samples, n_features = x.shape
    max_depth = math.ceil(math.log2(tree_size))
    # A branch ends at a pure node, or at a cut that leaves equal means. Random targets avoid both.
    targets = np.random.default_rng(0).random(tree_size)
    rng = np.random.RandomState(seed)
    for tree_seed in rng.randint(MAX_SEED, size=n_trees):
        rng.seed(tree_seed)
        # The reference draws the features first, though it then uses all of them.
        sample_without_replacement(n_features, n_features, random_state=rng)
        subsample = x[sample_without_replacement(n_samples, tree_size, random_state=rng)]
        # It seeds the tree with the first draw from the same seed.
        rng.seed(tree_seed)
        rng.seed(rng.randint(MAX_SEED))
        regressor = ExtraTreeRegressor(max_features=1, max_depth=max_depth, random_state=rng)
        yield regressor.fit(subsample, targets, check_input=False).tree_
