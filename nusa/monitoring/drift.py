"""Test whether more samples are flagged than the false-alarm rate explains."""

from typing import NamedTuple

import numpy as np

from nusa.calibration.calibrator import ConformalCalibrator

SIGNIFICANCE_LEVEL = 0.01
STOREY_CUTOFF = 0.5  # p-values above this are taken to come from known samples


class DriftTest(NamedTuple):
    """The result of `measure_drift`."""

    expected: float  # the number of flagged samples, if all were of known classes
    p_value: float
    new_share: float  # the estimated share of samples that are of no known class


def measure_drift(
    calibrator: ConformalCalibrator, n_samples: int, n_flagged: int, n_large_p_values: int
) -> DriftTest:
    """Test the number of flagged samples against the model's false-alarm rate.

    The real rate is known only as a beta distribution, so the number of known samples that are
    flagged is beta-binomial. The share of new samples is the larger of two estimates: Storey's,
    from the number of p-values above `STOREY_CUTOFF`, and the excess of flagged samples.
    """
    from scipy.stats import betabinom

    a, b = calibrator.rate_distribution()
    rate = a / (a + b)
    p_value = float(betabinom.sf(n_flagged - 1, n_samples, a, b))

    # Tied scores give known samples large p-values more often than a uniform distribution would.
    threshold = calibrator.overall_threshold_
    calibration_share = float((threshold.p_values(threshold.scores) > STOREY_CUTOFF).mean())
    known_share_large = max(calibration_share, 1 - STOREY_CUTOFF)
    storey_estimate = 1 - n_large_p_values / (known_share_large * n_samples)
    excess_estimate = (n_flagged / n_samples - rate) / (1 - rate)
    new_share = float(np.clip(max(storey_estimate, excess_estimate), 0, 1))
    return DriftTest(expected=rate * n_samples, p_value=p_value, new_share=new_share)
