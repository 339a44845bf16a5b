"""The kernel head and `nusa-kernel` as parts of an ONNX graph."""

from typing import NamedTuple

import numpy as np

from nusa.classifiers import kernel
from nusa.classifiers.nystroem import MAX_SQUARED_DISTANCE
from nusa.detectors import nusa_kernel
from nusa.export.graph import Value


class HeadValues(NamedTuple):
    """The fields of a `KernelOutput`, and the samples in the kernel's space."""

    points: Value
    kernel: Value
    squared_landmark_distance: Value
    regression: Value
    logits: Value


def forward(head: kernel.KernelHead, x: Value) -> HeadValues:
    """Mirror `KernelHead.forward`."""
    space = head.space_
    centred = (x.normalize_rows() if space.unit_length_[0] else x) - space.mean_
    removed = (centred @ space.eigenvectors_ * space.shrinkage_) @ space.eigenvectors_.T
    points = (centred - removed) / space.bandwidth_
    squared = points.squared_distances(head.landmarks_).at_least(0.0)
    kernel_values = (-squared).at_least(-MAX_SQUARED_DISTANCE).exp()
    regression = kernel_values @ head.dual_coef_

    nearest_label = squared.op("ArgMin", axis=1).index_into(head.landmark_labels_)
    gets_vote = nearest_label.op("Equal", np.arange(head.dual_coef_.shape[1])).cast(np.float64)
    vote = (1.0 - kernel_values.max()).op("Pow", kernel.NEAREST_VOTE_EXPONENT)
    with_vote = regression + gets_vote * vote * kernel.NEAREST_VOTE_WEIGHT
    return HeadValues(
        points=points,
        kernel=kernel_values,
        squared_landmark_distance=squared.min(),
        regression=regression,
        logits=with_vote * head.inverse_temperature_,
    )


def log_null_space_share(head: kernel.KernelHead, output: HeadValues) -> Value:
    """Return `NuSAKernel`'s score component 1."""
    share = output.points.zero_column() + 1.0
    for block in head.nystroem_.column_blocks:
        share -= (output.kernel.column_range(0, len(block)) @ block).squared_length()
    return share.at_least(nusa_kernel.MIN_NULL_SPACE_SHARE).log()


def log_landmark_distance(output: HeadValues) -> Value:
    """Mirror `nusa_kernel.log_landmark_distance`."""
    return (output.squared_landmark_distance + nusa_kernel.LANDMARK_DISTANCE_OFFSET).log()


def one_hot_distance(output: HeadValues) -> Value:
    """Mirror `nusa_kernel.one_hot_distance`."""
    squared = output.regression.squared_length() - output.regression.max() * 2.0 + 1.0
    return (squared.at_least(0.0) + nusa_kernel.ONE_HOT_DISTANCE_OFFSET).sqrt()


def score(detector: nusa_kernel.NuSAKernel, x: Value, output: HeadValues) -> Value:
    """Mirror `NuSAKernel._score_output`."""
    largest_cosine = (x.normalize_rows() @ detector.class_directions_.T).max()
    components = x.graph.column_stack(
        log_null_space_share(detector.classifier_, output),
        log_landmark_distance(output),
        one_hot_distance(output),
        (1.0 - largest_cosine + nusa_kernel.COSINE_DISTANCE_OFFSET).log(),
        -(x @ detector.backbone_weight_.T + detector.backbone_bias_).max(),
    )
    z = (components - detector.component_mean_) / detector.component_std_
    return z @ nusa_kernel.WEIGHTS[:, None]
