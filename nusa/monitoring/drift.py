"""Whether a batch has more outliers than the false-alarm rate explains, and how many are new."""

from typing import NamedTuple

import numpy as np
from scipy.stats import betabinom

from nusa.calibration.calibrator import Rule

LEVEL = 0.01


class Drift(NamedTuple):
    expected: float  # flagged rows, if all rows were known
    p_value: float
    new_share: float


def measure_drift(rule: Rule, rows: int, flagged: int, usual: int) -> Drift:
    """`usual` is the number of rows with a p-value above one half.

    The model's real rate is known only as well as its calibration rows tell, so the count of
    flagged known rows is beta-binomial. The share of new rows is Storey's estimate, or the share
    that the excess of flagged rows shows if that is more.
    """
    alarms, others = rule.rate_shape()
    rate = alarms / (alarms + others)
    p_value = float(betabinom.sf(flagged - 1, rows, alarms, others))
    # Tied scores make large p-values commoner than a half.
    calibration = rule.calibration
    chance = max(float((calibration.p_values(calibration.scores) > 0.5).mean()), 0.5)
    share = max(1 - usual / (chance * rows), (flagged / rows - rate) / (1 - rate))
    return Drift(rate * rows, p_value, float(np.clip(share, 0, 1)))
