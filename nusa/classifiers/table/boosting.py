"""Gradient-boosted trees, whose logits are computed with NumPy alone."""

import math
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from nusa.classifiers.decision_tree import from_histogram_boosting
from nusa.classifiers.table.trees import TreeEnsemble
from nusa.support.arrays import Array, apply_in_batches, unbuffered_broadcasts

COMPARISONS_AT_A_TIME = 2**16  # so that their operands stay in the CPU's cache
NODES_PER_FLOAT = 4  # a sample takes about two bytes at each node


class _Level(NamedTuple):
    """The splits at one depth of all trees. Each array has an entry for each."""

    nodes: slice
    condition: Array  # its row of `_goes_right`
    left: Array
    right: Array


class _Layout(NamedTuple):
    """The trees in the order of computing: the leaves, then the splits from the deepest up."""

    features: Array  # these two are the distinct conditions on numeric features
    thresholds: Array
    leaf_indices: Array  # of each leaf within its tree, from left to right
    levels: list[_Level]
    roots: Array
    first_leaves: Array  # of each tree, among `leaf_values`
    leaf_values: Array
    trees_per_round: int


class BoostedTrees(TreeEnsemble):
    """Rounds of small trees, with one tree for each class, or for the second of two.

    Following each sample down each tree is slow in NumPy. These trees have few leaves, so it is
    quicker to do this, on one byte for each sample and node:

    1. Evaluate the condition of every split.
    2. Going up from the leaves, give each split the leaf index of the child that it chooses.
    3. Each root now has the index of the sample's leaf. Add up those leaves' values.
    """

    @classmethod
    def from_scikit_learn(cls, boosting: Any) -> Self:
        """Return the trees of a fitted `HistGradientBoostingClassifier`.

        Its categorical columns must come first, with every code from 0 up present in training,
        and no value may be missing. Its own recoding of the input then changes nothing.
        Scikit-learn has no public access to these trees, so a test compares the logits.
        """
        n_classes = len(boosting.classes_)
        first_label = n_classes - boosting.n_trees_per_iteration_  # two classes need one tree
        trees = [
            from_histogram_boosting(predictor, label)
            for one_round in boosting._predictors
            for label, predictor in enumerate(one_round, start=first_label)
        ]
        baseline = np.zeros(n_classes)
        baseline[first_label:] = boosting._baseline_prediction.ravel()
        return cls().join(trees, baseline)

    def logits(self, x: Array) -> Array:
        """Return the logit of each sample and class."""
        values_per_row = math.ceil(len(self.left_) / NODES_PER_FLOAT)
        with unbuffered_broadcasts():
            return apply_in_batches(self._batch_logits, x, values_per_row)

    def _batch_logits(self, x: Array) -> Array:
        layout = self._layout
        goes_right = self._goes_right(x).view(np.uint8)
        # For each node and sample, the index of the leaf that the sample would reach from there.
        reached = np.empty((len(self.left_), len(x)), layout.leaf_indices.dtype)
        reached[: len(layout.leaf_indices)] = layout.leaf_indices
        for level in layout.levels:
            # Every leaf on the right has a higher index than any on the left.
            chosen = reached.take(level.right, axis=0)
            chosen *= goes_right.take(level.condition, axis=0)
            np.maximum(chosen, reached.take(level.left, axis=0), out=reached[level.nodes])
        values = layout.leaf_values.take(layout.first_leaves + reached.take(layout.roots, axis=0))

        logits = np.full((len(x), len(self.baseline_)), self.baseline_)
        by_round = values.reshape(-1, layout.trees_per_round, len(x))
        logits[:, -layout.trees_per_round :] += by_round.sum(axis=0).T
        return logits

    def _goes_right(self, x: Array) -> Array:
        """Return a row for each distinct numeric condition, then for each categorical split."""
        layout = self._layout
        columns = np.ascontiguousarray(x.T)
        n_numeric = len(layout.features)
        goes_right = np.empty((n_numeric + len(self.categorical_nodes_), len(x)), bool)
        step = max(COMPARISONS_AT_A_TIME // len(x), 1)
        for start in range(0, n_numeric, step):
            rows = slice(start, min(start + step, n_numeric))
            values = columns.take(layout.features[rows], axis=0)
            np.greater(values, layout.thresholds[rows], out=goes_right[rows])

        n_splits, n_categories = self.right_categories_.shape
        if n_splits:
            features = self.feature_[self.categorical_nodes_]
            categories = columns[: features.max() + 1].clip(0, n_categories - 1).astype(np.intp)
            entries = categories[features] + np.arange(n_splits)[:, None] * n_categories
            goes_right[n_numeric:] = self.right_categories_.take(entries)
        return goes_right

    @cached_property
    def _layout(self) -> _Layout:
        left = self.left_.astype(np.intp)
        is_leaf = self.is_leaf()
        splits_by_depth = []
        nodes = self.roots_
        while len(splits := nodes[~is_leaf[nodes]]):
            splits_by_depth.append(splits)
            nodes = np.r_[left[splits], left[splits] + 1]

        n_leaves_below = is_leaf.astype(np.intp)
        for splits in reversed(splits_by_depth):
            n_leaves_below[splits] = n_leaves_below[left[splits]] + n_leaves_below[left[splits] + 1]
        leaves_per_tree = n_leaves_below[self.roots_]
        first_leaf = np.zeros_like(left)  # below each node, counting all trees from left to right
        first_leaf[self.roots_] = np.cumsum(leaves_per_tree) - leaves_per_tree
        for splits in splits_by_depth:
            first_leaf[left[splits]] = first_leaf[splits]
            first_leaf[left[splits] + 1] = first_leaf[splits] + n_leaves_below[left[splits]]
        leaves = np.flatnonzero(is_leaf)[np.argsort(first_leaf[is_leaf])]
        leaf_indices = np.arange(len(leaves)) - first_leaf[self.roots_].repeat(leaves_per_tree)

        features, thresholds, condition = self._distinct_conditions()
        place = np.argsort(np.concatenate([leaves, *reversed(splits_by_depth)]))
        return _Layout(
            features=features,
            thresholds=thresholds[:, None],
            leaf_indices=leaf_indices.astype(np.min_scalar_type(leaf_indices.max()))[:, None],
            levels=[
                _Level(
                    nodes=slice(place[splits[0]], place[splits[-1]] + 1),
                    condition=condition[splits],
                    left=place[left[splits]],
                    right=place[left[splits] + 1],
                )
                for splits in reversed(splits_by_depth)
            ],
            roots=place[self.roots_],
            first_leaves=first_leaf[self.roots_, None],
            leaf_values=self.value_[leaves].astype(np.float64),
            trees_per_round=len(np.unique(self.label_[leaves])),
        )

    def _distinct_conditions(self) -> tuple[Array, Array, Array]:
        """Return the numeric conditions' features and thresholds, and each node's condition."""
        is_numeric = np.isfinite(self.threshold_)
        # A complex number is a pair that NumPy sorts quickly.
        pairs = self.feature_[is_numeric] + 1j * self.threshold_[is_numeric]
        condition = np.zeros(len(is_numeric), np.intp)
        distinct, condition[is_numeric] = np.unique(pairs, return_inverse=True)
        condition[self.categorical_nodes_] = len(distinct) + np.arange(len(self.categorical_nodes_))
        return distinct.real.astype(np.intp), distinct.imag.copy(), condition
