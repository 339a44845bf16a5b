"""The scaling of scores by predicted class, against values worked out by hand."""

import numpy as np
import pytest

from nusa.calibration.calibrator import ConformalCalibrator, RawScores
from nusa.calibration.class_scaling import ClassScaling

SPREAD = np.array([-3.0, -1, -1, -1, 1, 1, 1, 3])  # median 0, median absolute deviation 1


def test_a_class_is_scaled_by_its_spread_around_its_own_median():
    # Class 1 lies far from the others but is no wider. Class 2 is 9 times as wide.
    scores = np.concatenate([SPREAD, SPREAD + 100, 9 * SPREAD, SPREAD])
    predicted = np.repeat([0, 1, 2, 3], 8)
    scaling = ClassScaling.fit(scores, predicted, n_classes=4, embeddings=False)
    # With 8 samples a class gets the weight 1/2, which halves the exponent of 1/2.
    assert scaling.scales == pytest.approx([1, 1, 9**0.25, 1])


def test_a_calibration_sample_does_not_help_to_set_its_own_class_centre():
    # Without any one of its three samples, class 1 is too small for a centre of its own.
    scores = np.repeat([0.0, 10.0], [37, 3])
    predicted = np.repeat([0, 1], [37, 3])
    held_out = RawScores(score=scores, predicted=predicted, guard_distance=np.zeros(40))
    calibrator = ConformalCalibrator().fit(held_out, n_classes=2)
    assert calibrator.scaling_.centres == pytest.approx([0, 10 * 3 / (3 + 2)])
    assert calibrator.overall_threshold_.scores[predicted == 1] == pytest.approx([10, 10, 10])
