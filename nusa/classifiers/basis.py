"""The basis of a kernel model: its space and its landmarks, which hold no training sample."""

from typing import NamedTuple

import numpy as np

from nusa.classifiers.kernel_space import KernelSpace
from nusa.classifiers.landmarks import Landmarks, choose_landmarks, without_training_samples
from nusa.classifiers.masking import mask_samples
from nusa.io.limits import MAX_CELLS
from nusa.support.arrays import Array, balanced_subset

MAX_BASIS_CELLS = MAX_CELLS // 2  # of memory-mapped features: 122 samples of each ImageNet class


class Basis(NamedTuple):
    """A fitted space, and landmarks in it."""

    space: KernelSpace
    landmarks: Landmarks  # their anchors are indices among all training samples
    rows: Array  # the training samples that both were made from: all, unless there are very many
    masked_x: Array  # those samples, masked where that was needed
    rng: np.random.Generator  # as it was left by choosing the landmarks


def fit_basis(
    x: Array,
    y: Array,
    space: KernelSpace,
    max_landmarks: int,
    seed: int,
    *,
    mask_sparingly: bool = False,
) -> Basis:
    """Fit the space and choose landmarks, from masked samples if they would give values back."""
    rows, samples = np.arange(len(x)), x
    if x.size > MAX_CELLS:  # too many for masking to copy them
        rows = balanced_subset(y, MAX_BASIS_CELLS // x.shape[1], seed)
        samples = x[rows]
    labels = y[rows]

    rng = np.random.default_rng(seed)
    landmarks = choose_landmarks(samples, labels, space.fit(samples, labels), max_landmarks, rng)
    masked = mask_samples(samples, labels, landmarks, mask_sparingly)
    if masked is not None:
        samples = masked
        rng = np.random.default_rng(seed)  # the same anchors, whose samples were checked
        landmarks = choose_landmarks(
            samples, labels, space.fit(samples, labels), max_landmarks, rng
        )
    landmarks = without_training_samples(landmarks, x, space)
    landmarks = landmarks._replace(anchors=rows[landmarks.anchors])
    return Basis(space=space, landmarks=landmarks, rows=rows, masked_x=samples, rng=rng)
