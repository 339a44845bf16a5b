"""An ensemble of decision trees as plain arrays, which a model file can hold."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Self

import numpy as np

from nusa.classifiers.decision_tree import NO_CHILD, Tree
from nusa.support.arrays import Array
from nusa.support.state import StoresArrays


class TreeEnsemble(StoresArrays):
    """Base class for trees in each of whose leaves a value is added to the output of one class.

    A sample goes right if its feature is above the node's threshold, or is one of the node's
    `right_categories_`. No value may be missing.

    Attributes
    ----------
    roots_ : ndarray of shape (n_trees,)
        The first node of each tree.
    feature_, threshold_ : ndarray of shape (n_nodes,)
        The threshold is infinite in a leaf and in a categorical split.
    left_ : ndarray of shape (n_nodes,)
        The left child. The right child is the node after it. A leaf is its own left child, so a
        sample that has reached one stays there.
    categorical_nodes_ : ndarray of shape (n_categorical_splits,)
    right_categories_ : ndarray of bool, of shape (n_categorical_splits, n_categories)
        The last column also stands for all later categories.
    label_, value_ : ndarray of shape (n_nodes,)
        The class that a leaf adds to, and what it adds.
    baseline_ : ndarray of shape (n_classes,)
        What the outputs start from.
    """

    stored_attributes = (
        "roots_",
        "feature_",
        "threshold_",
        "left_",
        "categorical_nodes_",
        "right_categories_",
        "label_",
        "value_",
        "baseline_",
    )

    def join(self, trees: Sequence[Tree], baseline: Array) -> Self:
        """Set the fitted attributes from trees that have one value in each leaf."""
        sizes = np.array([len(tree.left) for tree in trees])
        self.roots_ = np.cumsum(sizes) - sizes
        self.baseline_ = baseline

        children = np.concatenate([np.column_stack([tree.left, tree.right]) for tree in trees])
        is_leaf = children[:, 0] == NO_CHILD
        children = children + self.roots_.repeat(sizes)[:, None]
        # The nodes get new places: in each tree the root, then the two children of each split.
        order = np.arange(len(children))
        order[np.delete(order, self.roots_)] = children[~is_leaf].ravel()
        new_place = np.argsort(order)

        features = np.concatenate([tree.feature for tree in trees])
        thresholds = np.concatenate([tree.threshold for tree in trees])
        labels = np.concatenate([np.full(len(tree.left), tree.first_output) for tree in trees])
        values = np.concatenate([tree.values[:, 0] for tree in trees])
        self.left_ = np.where(is_leaf, new_place, new_place[children[:, 0]])[order].astype(np.int32)
        self.feature_ = np.where(is_leaf, 0, features)[order].astype(np.int32)
        self.threshold_ = np.where(is_leaf, np.inf, thresholds)[order]
        self.label_ = np.where(is_leaf, labels, 0)[order].astype(np.int32)
        self.value_ = np.where(is_leaf, values, 0)[order].astype(np.float32)

        self._set_categorical_splits(
            {
                new_place[root + node]: categories
                for root, tree in zip(self.roots_, trees, strict=True)
                for node, categories in tree.left_categories.items()
            }
        )
        return self

    def trees(self) -> Iterator[Tree]:
        """Yield the separate trees."""
        is_leaf = self.is_leaf()
        for root, end in pairwise([*self.roots_, len(is_leaf)]):
            nodes = slice(root, end)
            left = np.where(is_leaf[nodes], NO_CHILD, self.left_[nodes] - root)
            is_here = (root <= self.categorical_nodes_) & (self.categorical_nodes_ < end)
            yield Tree(
                left=left,
                right=left + 1,
                feature=self.feature_[nodes],
                threshold=self.threshold_[nodes],
                missing_go_left=np.ones(len(left), bool),
                values=self.value_[nodes, None].astype(np.float64),
                first_output=self.label_[nodes],
                left_categories={
                    self.categorical_nodes_[split] - root: np.flatnonzero(
                        ~self.right_categories_[split]
                    ).tolist()
                    for split in np.flatnonzero(is_here)
                },
            )

    def is_leaf(self) -> Array:
        """Return for each node whether it is a leaf."""
        return self.left_ == np.arange(len(self.left_))

    def _set_categorical_splits(self, left_categories: dict[int, list[int]]) -> None:
        last_left = max((max(each, default=-1) for each in left_categories.values()), default=-1)
        self.categorical_nodes_ = np.array(list(left_categories), np.int32)
        self.threshold_[self.categorical_nodes_] = np.inf
        self.right_categories_ = np.ones((len(left_categories), last_left + 2), bool)
        for split, categories in enumerate(left_categories.values()):
            self.right_categories_[split, categories] = False
