"""Scikit-learn's tree ensembles as plain arrays, which predict with NumPy alone."""

from typing import Any, NamedTuple, Self

import numpy as np

from nusa.support.arrays import Array
from nusa.support.state import StoresArrays

NODES_PER_BATCH = 2**14  # samples × trees; small enough to stay in the CPU's cache
N_CATEGORY_BITS = 256  # of a categorical split in scikit-learn's gradient boosting


class _Tree(NamedTuple):
    """One tree. Each field but the last has an entry for each node, and node 0 is the root."""

    is_leaf: Array
    feature: Array
    threshold: Array
    left: Array
    right: Array
    label: Array
    value: Array
    category_split: Array  # a row of `left_categories`, or −1 for a numeric split
    left_categories: Array  # (n_categorical_splits, N_CATEGORY_BITS)


class TreeEnsemble(StoresArrays):
    """Trees in each of whose leaves a value is added to the output of one class.

    A sample goes right if its feature is above the node's threshold, or is one of the node's
    `right_categories_`. Both children of a leaf are the leaf itself, so that all samples can take
    the same number of steps.

    Attributes
    ----------
    roots_ : ndarray of shape (n_trees,)
        The first node of each tree.
    depth_ : ndarray of shape (1,)
        The number of steps that reaches every leaf.
    feature_, threshold_ : ndarray of shape (n_nodes,)
        The threshold is infinite in a leaf and in a categorical split.
    children_ : ndarray of shape (2 * n_nodes,)
        The left and the right child of each node.
    category_row_ : ndarray of shape (n_nodes,)
        The node's row of `right_categories_`. Row 0 is empty, and serves all other nodes.
    right_categories_ : ndarray of bool, of shape (1 + n_categorical_splits, n_categories)
    label_, value_ : ndarray of shape (n_nodes,)
        The class that a leaf adds to, and what it adds.
    baseline_ : ndarray of shape (n_classes,)
        What the outputs start from.
    """

    stored_attributes = (
        "roots_",
        "depth_",
        "feature_",
        "threshold_",
        "children_",
        "category_row_",
        "right_categories_",
        "label_",
        "value_",
        "baseline_",
    )

    @classmethod
    def from_forest(cls, forest: Any, n_classes: int) -> Self:
        """Return trees whose outputs are the share of a fitted forest's votes for each class."""
        trees = []
        for estimator in forest.estimators_:
            tree = estimator.tree_
            trees.append(
                _Tree(
                    is_leaf=tree.children_left < 0,
                    feature=tree.feature,
                    threshold=tree.threshold,
                    left=tree.children_left,
                    right=tree.children_right,
                    label=forest.classes_[tree.value[:, 0].argmax(axis=1)],
                    value=np.full(tree.node_count, 1 / len(forest.estimators_)),
                    category_split=np.full(tree.node_count, -1),
                    left_categories=np.zeros((0, N_CATEGORY_BITS), bool),
                )
            )
        depth = max(estimator.tree_.max_depth for estimator in forest.estimators_)
        return cls()._join(trees, depth, baseline=np.zeros(n_classes))

    @classmethod
    def from_boosting(cls, boosting: Any) -> Self:
        """Return trees whose outputs are the logits of a fitted `HistGradientBoostingClassifier`.

        Its categorical columns must come first, with every code from 0 up present in training,
        and no value may be missing. Its own recoding of the input then changes nothing.
        Scikit-learn has no public access to these trees, so a test compares the logits.
        """
        n_classes = len(boosting.classes_)
        first_label = n_classes - boosting.n_trees_per_iteration_  # two classes need one tree
        trees = []
        depth = 0
        for one_round in boosting._predictors:
            for label, predictor in enumerate(one_round, start=first_label):
                nodes = predictor.nodes
                bitsets = predictor.raw_left_cat_bitsets.astype("<u4").view(np.uint8)
                is_categorical = nodes["is_categorical"] > nodes["is_leaf"]
                trees.append(
                    _Tree(
                        is_leaf=nodes["is_leaf"] > 0,
                        feature=nodes["feature_idx"],
                        threshold=nodes["num_threshold"],
                        left=nodes["left"],
                        right=nodes["right"],
                        label=np.full(len(nodes), label),
                        value=nodes["value"],
                        category_split=np.where(
                            is_categorical, nodes["bitset_idx"].astype(int), -1
                        ),
                        left_categories=np.unpackbits(bitsets, axis=1, bitorder="little") > 0,
                    )
                )
                depth = max(depth, predictor.get_max_depth())
        baseline = np.zeros(n_classes)
        baseline[first_label:] = boosting._baseline_prediction.ravel()
        return cls()._join(trees, depth, baseline)

    def outputs(self, x: Array) -> Array:
        """Return the sum over the trees for each sample and class."""
        batch_size = max(NODES_PER_BATCH // len(self.roots_), 1)
        batches = [x[start : start + batch_size] for start in range(0, len(x), batch_size)]
        return np.concatenate([self._sum_leaves(self._leaves(batch)) for batch in batches])

    def _leaves(self, x: Array) -> Array:
        """Return the leaf that each sample reaches in each tree."""
        values = np.ascontiguousarray(x).ravel()
        row_starts = np.arange(len(x))[:, None] * x.shape[1]
        n_rows, n_categories = self.right_categories_.shape
        categories = values.clip(0, n_categories - 1).astype(np.intp) if n_rows > 1 else None
        nodes = np.tile(self.roots_, (len(x), 1))
        for _ in range(self.depth_[0]):
            cells = row_starts + self.feature_.take(nodes)
            goes_right = values.take(cells) > self.threshold_.take(nodes)
            if categories is not None:
                entries = self.category_row_.take(nodes) * n_categories + categories.take(cells)
                goes_right |= self.right_categories_.take(entries)
            nodes = self.children_.take(2 * nodes + goes_right).astype(np.intp)
        return nodes

    def _sum_leaves(self, leaves: Array) -> Array:
        n_samples = len(leaves)
        n_classes = len(self.baseline_)
        cells = np.arange(n_samples)[:, None] * n_classes + self.label_.take(leaves)
        sums = np.bincount(cells.ravel(), self.value_.take(leaves).ravel(), n_samples * n_classes)
        return self.baseline_ + sums.reshape(n_samples, n_classes)

    def _join(self, trees: list[_Tree], depth: int, baseline: Array) -> Self:
        """Set the fitted attributes from separate trees."""
        joined = _Tree(*map(np.concatenate, zip(*trees, strict=True)))
        sizes = np.array([len(tree.is_leaf) for tree in trees])
        n_splits = np.array([len(tree.left_categories) for tree in trees])
        self.roots_ = np.cumsum(sizes) - sizes
        self.depth_ = np.array([depth])
        self.baseline_ = baseline

        is_categorical = joined.category_split >= 0
        self.feature_ = np.where(joined.is_leaf, 0, joined.feature).astype(np.int32)
        self.threshold_ = np.where(joined.is_leaf | is_categorical, np.inf, joined.threshold)
        children = np.column_stack([joined.left, joined.right]) + self.roots_.repeat(sizes)[:, None]
        children[joined.is_leaf] = np.flatnonzero(joined.is_leaf)[:, None]
        self.children_ = children.astype(np.int32).ravel()
        self.label_ = np.where(joined.is_leaf, joined.label, 0).astype(np.int32)
        self.value_ = np.where(joined.is_leaf, joined.value, 0).astype(np.float32)

        first_rows = 1 + np.cumsum(n_splits) - n_splits
        rows = first_rows.repeat(sizes) + joined.category_split
        self.category_row_ = np.where(is_categorical, rows, 0).astype(np.int32)
        # Categories beyond the last that ever goes left all go right, so one entry serves them.
        n_categories = np.flatnonzero(joined.left_categories.any(axis=0)).max(initial=-1) + 2
        right_categories = ~joined.left_categories[:, :n_categories]
        self.right_categories_ = np.vstack([np.zeros(n_categories, bool), right_categories])
        return self
