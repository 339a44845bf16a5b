"""A forest of deep trees, whose votes are counted with NumPy alone."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from nusa.classifiers.decision_tree import from_scikit_learn
from nusa.classifiers.table.trees import TreeEnsemble
from nusa.support.arrays import Array

PATHS_AT_A_TIME = 2**14  # samples × trees; so few trees at a time stay in the CPU's cache
STEPS_BETWEEN_CHECKS = 4  # of which samples have reached a leaf
MIN_PATHS_TO_DROP = 500  # for fewer, dropping them takes longer than going on with them


class Forest(TreeEnsemble):
    """Trees on numbers, each of which votes for the likeliest class of a sample's leaf."""

    @classmethod
    def from_scikit_learn(cls, trees: list[Any], n_classes: int) -> Self:
        """Return the forest of some fitted classifiers' `tree_`."""
        voting = [
            replace(
                tree, first_output=tree.values.argmax(axis=1), values=np.ones((len(tree.left), 1))
            )
            for tree in map(from_scikit_learn, trees)
        ]
        return cls().join(voting, baseline=np.zeros(n_classes))

    def vote_shares(self, x: Array) -> Array:
        """Return each class's share of the votes, for each sample."""
        x = np.ascontiguousarray(x)
        n_classes = len(self.baseline_)
        n_trees = max(PATHS_AT_A_TIME // len(x), 1)
        labels = [
            self.label_.take(self._leaves(self.roots_[start : start + n_trees], x))
            for start in range(0, len(self.roots_), n_trees)
        ]
        cells = np.concatenate(labels) + np.arange(len(x)) * n_classes
        votes = np.bincount(cells.ravel(), minlength=len(x) * n_classes)
        return votes.reshape(len(x), n_classes) / len(self.roots_)

    def _leaves(self, roots: Array, x: Array) -> Array:
        """Return the leaf that each sample reaches from each root, as (n_roots, n_samples).

        All paths go down one level at a time. `take` is quickest in the mode "wrap".
        """
        features, left, is_split = self._as_indices
        nodes = roots.repeat(len(x))
        leaves = np.empty_like(nodes)
        paths = np.arange(len(nodes))
        row_starts = np.tile(np.arange(len(x)) * x.shape[1], len(roots))
        while True:
            for _ in range(STEPS_BETWEEN_CHECKS):
                cells = features.take(nodes, mode="wrap")
                cells += row_starts
                goes_right = x.take(cells, mode="wrap") > self.threshold_.take(nodes, mode="wrap")
                nodes = left.take(nodes, mode="wrap")
                nodes += goes_right
            (going_on,) = is_split.take(nodes).nonzero()
            if not len(going_on):
                leaves[paths] = nodes
                return leaves.reshape(len(roots), len(x))
            if len(nodes) - len(going_on) > max(MIN_PATHS_TO_DROP, len(nodes) // 4):
                leaves[paths] = nodes
                paths, nodes, row_starts = (
                    each.take(going_on) for each in (paths, nodes, row_starts)
                )

    @cached_property
    def _as_indices(self) -> tuple[Array, Array, Array]:
        """Each node's feature and left child in NumPy's type for indices, and if it is a split."""
        return self.feature_.astype(np.intp), self.left_.astype(np.intp), ~self.is_leaf()
