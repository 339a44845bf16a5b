"""The trees of LightGBM and XGBoost as `Tree`s, and the sum of any trees as a graph's node."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nusa.classifiers.decision_tree import NO_CHILD, Tree
from nusa.export.graph import Value
from nusa.support.arrays import Array

NO_CATEGORY = 0.5  # for a split that sends only missing values to the left


def from_lightgbm(root: dict[str, Any], output: int) -> Tree:
    """Return a "tree_structure" of LightGBM's `dump_model`."""
    nodes = [root]
    left = []
    for node in nodes:  # which grows meanwhile
        left.append(len(nodes) if "left_child" in node else NO_CHILD)
        nodes += [node[child] for child in ("left_child", "right_child") if child in node]

    threshold = np.zeros(len(nodes))
    missing_go_left = np.zeros(len(nodes), bool)
    left_categories = {}
    for index, node in enumerate(nodes):
        if node.get("decision_type") == "==":
            left_categories[index] = list(map(int, str(node["threshold"]).split("||")))
        elif "threshold" in node:
            threshold[index] = node["threshold"]
            counts_as_zero = node["missing_type"] == "None"  # it had no missing value in training
            missing_go_left[index] = (
                threshold[index] >= 0 if counts_as_zero else node["default_left"]
            )
    return Tree(
        left=np.array(left),
        right=np.array(left) + 1,
        feature=np.array([node.get("split_feature", 0) for node in nodes]),
        threshold=threshold,
        missing_go_left=missing_go_left,
        values=np.array([[node.get("leaf_value", 0)] for node in nodes], np.float64),
        first_output=output,
        left_categories=left_categories,
    )


def from_xgboost(tree: dict[str, Any], output: int) -> Tree:
    """Return a tree of XGBoost's JSON model, which compares features rounded to float32."""
    conditions = np.array(tree["split_conditions"], np.float32).astype(np.float64)
    segments = zip(tree["categories_segments"], tree["categories_sizes"], strict=True)
    categories = [tree["categories"][start : start + size] for start, size in segments]
    # XGBoost lists the categories that go right, so the children of those nodes change places.
    is_swapped = np.isin(np.arange(len(conditions)), tree["categories_nodes"])
    return Tree(
        left=np.where(is_swapped, tree["right_children"], tree["left_children"]),
        right=np.where(is_swapped, tree["left_children"], tree["right_children"]),
        feature=np.array(tree["split_indices"]),
        threshold=np.nextafter(conditions, -np.inf),  # its test is x < condition
        missing_go_left=np.array(tree["default_left"], bool) ^ is_swapped,
        values=conditions[:, None],
        first_output=output,
        left_categories=dict(zip(tree["categories_nodes"], categories, strict=True)),
    )


def sum_of_trees(x: Value, trees: Sequence[Tree], n_outputs: int) -> Value:
    """Return the sum of the trees' leaves. It is computed in float64, and rounded to float32."""
    attributes: dict[str, list[Any]] = defaultdict(list)
    for number, tree in enumerate(trees):
        for name, values in _attributes(_with_chains_of_categories(tree), number).items():
            attributes[name] += values.tolist()
    to_tensor = x.graph.onnx.numpy_helper.from_array
    tensors = {
        f"{name}_as_tensor": to_tensor(np.array(attributes.pop(name), np.float64))
        for name in ("nodes_values", "target_weights")
    }
    total = x.op(
        "TreeEnsembleRegressor", domain="ai.onnx.ml", n_targets=n_outputs, **attributes, **tensors
    )
    return total.cast(np.float64)


def _with_chains_of_categories(tree: Tree) -> Tree:
    """Return the tree with one category at each categorical node, as ONNX needs.

    A node of several becomes a chain of nodes with the same left child.
    """
    source = list(range(len(tree.left)))  # the node that each is a copy of
    right = tree.right.tolist()
    left_categories: dict[int, list[int]] = {}
    for node, categories in tree.left_categories.items():
        chain = [node, *range(len(source), len(source) + len(categories) - 1)]
        source += [node] * (len(chain) - 1)
        right += [right[node]] * (len(chain) - 1)
        for link, following in pairwise(chain):
            right[link] = following
        left_categories |= {link: categories[i : i + 1] for i, link in enumerate(chain)}
    return Tree(
        left=tree.left[source],
        right=np.array(right),
        feature=tree.feature[source],
        threshold=tree.threshold[source],
        missing_go_left=tree.missing_go_left[source],
        values=tree.values[source],
        first_output=np.broadcast_to(tree.first_output, len(tree.left))[source],
        left_categories=left_categories,
    )


def _attributes(tree: Tree, number: int) -> dict[str, Array]:
    """Return a tree's part of each attribute of ONNX's `TreeEnsembleRegressor`."""
    is_leaf = tree.left == NO_CHILD
    modes = np.where(is_leaf, "LEAF", "BRANCH_LEQ")
    thresholds = tree.threshold.astype(np.float64)
    for node, categories in tree.left_categories.items():
        modes[node] = "BRANCH_EQ"
        thresholds[node] = categories[0] if categories else NO_CATEGORY
    has_weight = tree.values != 0
    has_weight[:, 0] |= ~has_weight.any(axis=1)  # every leaf needs an entry
    leaves, outputs = np.nonzero(has_weight & is_leaf[:, None])
    return {
        "nodes_treeids": np.full(len(is_leaf), number),
        "nodes_nodeids": np.arange(len(is_leaf)),
        "nodes_modes": modes,
        "nodes_featureids": np.where(is_leaf, 0, tree.feature),
        "nodes_values": np.where(is_leaf, 0, thresholds),
        "nodes_truenodeids": np.where(is_leaf, 0, tree.left),
        "nodes_falsenodeids": np.where(is_leaf, 0, tree.right),
        "nodes_missing_value_tracks_true": np.where(is_leaf, 0, tree.missing_go_left),
        "target_treeids": np.full(len(leaves), number),
        "target_nodeids": leaves,
        "target_ids": np.broadcast_to(tree.first_output, len(is_leaf))[leaves] + outputs,
        "target_weights": tree.values[leaves, outputs],
    }
