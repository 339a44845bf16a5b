"""One form for the decision trees of every library, and scikit-learn's trees in it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nusa.support.arrays import Array

NO_CHILD = -1


@dataclass(frozen=True)
class Tree:
    """A decision tree, as arrays with an entry for each node. The root is the first.

    A sample goes left if its `feature` is at most the `threshold`; or, at a node that is in
    `left_categories`, if it is one of those. A missing value goes where `missing_go_left` says.
    A leaf has `NO_CHILD`, and adds its row of `values` to the outputs from `first_output` on,
    which is one number for the tree or one for each node.
    """

    left: Array
    right: Array
    feature: Array
    threshold: Array
    missing_go_left: Array
    values: Array
    first_output: int | Array = 0
    left_categories: dict[int, list[int]] = field(default_factory=dict)


def from_scikit_learn(tree: Any, weight: float = 1, first_output: int = 0) -> Tree:
    """Return an estimator's `tree_`, which compares features that are rounded to float32."""
    return Tree(
        left=tree.children_left,
        right=tree.children_right,
        feature=tree.feature,
        threshold=tree.threshold,
        missing_go_left=tree.missing_go_to_left,
        values=weight * tree.value[:, 0],
        first_output=first_output,
    )


def from_histogram_boosting(predictor: Any, output: int) -> Tree:
    """Return one of the `_predictors` of a `HistGradientBoostingClassifier`."""
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"].astype(bool)
    bitsets = predictor.raw_left_cat_bitsets.astype("<u4").view(np.uint8)
    goes_left = np.unpackbits(bitsets, axis=1, bitorder="little")
    return Tree(
        left=np.where(is_leaf, NO_CHILD, nodes["left"].astype(int)),
        right=np.where(is_leaf, NO_CHILD, nodes["right"].astype(int)),
        feature=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        missing_go_left=nodes["missing_go_to_left"],
        values=nodes["value"][:, None],
        first_output=output,
        left_categories={
            node: np.flatnonzero(goes_left[nodes["bitset_idx"][node]]).tolist()
            for node in np.flatnonzero(nodes["is_categorical"].astype(bool) & ~is_leaf).tolist()
        },
    )
