"""Scikit-learn's tree ensembles as plain arrays, which predict with NumPy alone."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from nusa.support.arrays import Array
from nusa.support.state import StoresArrays

NODES_PER_STEP = 2**14  # samples × trees; so few trees at a time stay in the CPU's cache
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
    def from_forest(cls, forest: list[Any], n_classes: int) -> Self:
        """Return trees whose outputs are each class's share of the votes of fitted `Tree`s."""
        trees = []
        for tree in forest:
            trees.append(
                _Tree(
                    is_leaf=tree.children_left < 0,
                    feature=tree.feature,
                    threshold=tree.threshold,
                    left=tree.children_left,
                    right=tree.children_right,
                    label=tree.value[:, 0].argmax(axis=1),
                    value=np.full(tree.node_count, 1 / len(forest)),
                    category_split=np.full(tree.node_count, -1),
                    left_categories=np.zeros((0, N_CATEGORY_BITS), bool),
                )
            )
        depth = max(tree.max_depth for tree in forest)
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
        x = np.ascontiguousarray(x)
        n_rows, n_categories = self.right_categories_.shape
        categories = x.clip(0, n_categories - 1).astype(np.intp) if n_rows > 1 else None
        n_classes = len(self.baseline_)
        first_outputs = np.arange(len(x)) * n_classes
        sums = np.zeros(len(x) * n_classes)
        n_trees = max(NODES_PER_STEP // len(x), 1)
        for start in range(0, len(self.roots_), n_trees):
            leaves = self._leaves(self.roots_[start : start + n_trees], x, categories)
            outputs = first_outputs + self.label_.take(leaves)
            np.add.at(sums, outputs.ravel(), self.value_.take(leaves.ravel()).astype(np.float64))
        return self.baseline_ + sums.reshape(len(x), n_classes)

    def _leaves(self, roots: Array, x: Array, categories: Array | None) -> Array:
        """Return the leaf that each sample reaches from each root, as (n_roots, n_samples)."""
        features, children, first_entries = self._as_indices
        row_starts = np.arange(len(x)) * x.shape[1]
        nodes = roots[:, None].repeat(len(x), axis=1)
        for _ in range(self.depth_[0]):
            cells = features.take(nodes)
            cells += row_starts
            goes_right = x.take(cells) > self.threshold_.take(nodes)
            if categories is not None:
                entries = first_entries.take(nodes) + categories.take(cells)
                goes_right |= self.right_categories_.take(entries)
            nodes *= 2
            nodes += goes_right
            nodes = children.take(nodes)
        return nodes

    @cached_property
    def _as_indices(self) -> tuple[Array, Array, Array]:
        """Each node's feature, children and first category, in the type that NumPy indexes with."""
        first_entries = self.category_row_.astype(np.intp) * self.right_categories_.shape[1]
        return self.feature_.astype(np.intp), self.children_.astype(np.intp), first_entries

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
