"""The isolation forest from the reference's random draws, each tree given only its own rows."""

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

AUTO_SAMPLES = 256
SEEDS = 2**31 - 1


class IsolationForest(PerSplitPath):
    """PyOD shifts the scores by the training rows' 90th percentile. Only kept scores show that."""

    def __init__(self, shifted: bool) -> None:
        self.shifted = shifted

    def serves(self, detector: Detector, context: Context) -> bool:
        return isinstance(detector, IForest) and context.keep_scores == self.shifted

    def score(self, detector: IForest, x: Array, queries: Array) -> Array | None:
        count, wanted = detector.parameters.n_estimators, detector.parameters.max_samples
        size = min(len(x), AUTO_SAMPLES if wanted == "auto" else wanted)
        x, queries = x.astype(np.float32), queries.astype(np.float32)
        if size < 2 or not (np.isfinite(x).all() and np.isfinite(queries).all()):
            return None
        rows = np.concatenate([queries, x]) if self.shifted else queries
        # The mean depth that a tree would need to part this many rows.
        n, depths = np.arange(2, size), np.zeros(len(rows))
        further = np.r_[0, 0, 1, 2 * (np.log(n) + np.euler_gamma) - 2 * n / (n + 1)]
        with config_context(skip_parameter_validation=True):
            for tree in _trees(x, count, size, detector.seed):
                of_node = tree.compute_node_depths() + further[tree.n_node_samples] - 1
                depths += of_node[tree.apply(rows)]
        scores, known = np.split(2 ** (-depths / (count * further[size])), [len(queries)])
        return scores - np.percentile(known, 90) if self.shifted else scores


def _trees(x: Array, count: int, size: int, seed: int) -> Iterator[Any]:
    # Random targets, so that no node is pure and no cut leaves equal means: either ends a branch.
    rng, targets = np.random.RandomState(seed), np.random.default_rng(0).random(size)
    for own in rng.randint(SEEDS, size=count):
        rng.seed(own)
        sample_without_replacement(x.shape[1], x.shape[1], random_state=rng)  # unused there too
        rows = x[sample_without_replacement(len(x), size, random_state=rng)]
        rng.seed(own)
        rng.seed(rng.randint(SEEDS))
        depth = math.ceil(math.log2(size))
        grower = ExtraTreeRegressor(max_features=1, max_depth=depth, random_state=rng)
        yield grower.fit(rows, targets, check_input=False).tree_
