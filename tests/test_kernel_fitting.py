"""The landmarks and the standardized score components of `nusa-kernel`."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nusa import make_detector
from nusa.classifiers.kernel_space import KernelSpace
from nusa.classifiers.landmarks import choose_landmarks
from nusa.detectors.nusa_kernel import COSINE_DISTANCE_OFFSET, ComponentWeights


def test_a_landmark_mixes_its_anchor_with_four_other_samples():
    x = np.random.default_rng(0).normal(size=(10, 12))  # independent, so the weights are unique
    y = np.zeros(10, int)
    space = KernelSpace().fit(x, y)
    landmarks = choose_landmarks(x, y, space, max_landmarks=10, rng=np.random.default_rng(0))

    samples = np.column_stack([space.transform(x), np.ones(10)])  # the weights add up to 1
    points = np.column_stack([landmarks.points, np.ones(10)])
    weights = points @ np.linalg.pinv(samples)
    assert (weights > 1e-9).sum(axis=1).tolist() == [5] * 10
    assert weights[np.arange(10), landmarks.anchors].max() <= 0.5


def test_the_cosine_component_is_standardized_by_its_leave_one_out_values():
    y = np.arange(24) % 2  # smaller classes would be masked
    x = 3 * np.eye(6)[y] + np.random.default_rng(0).normal(size=(24, 6))
    directions = x / np.linalg.norm(x, axis=1, keepdims=True)
    distances = []
    for row in range(24):
        others = np.arange(24) != row
        means = [directions[others & (y == label)].mean(axis=0) for label in (0, 1)]
        distances.append(cdist(x[[row]], means, "cosine").min())
    expected = np.log(np.array(distances) + COSINE_DISTANCE_OFFSET)

    detector = make_detector("nusa-kernel", unit_length=True).fit(x, y)
    component = ComponentWeights._fields.index("cosine_distance")
    assert detector.component_mean_[component] == pytest.approx(expected.mean())
    assert detector.component_std_[component] == pytest.approx(expected.std())
