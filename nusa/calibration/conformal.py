"""Split-conformal thresholds: a false-alarm rate that holds for any score."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from nusa.support.arrays import Array
from nusa.support.errors import InputError

# A score is only reproducible up to rounding, which must not decide a tie.
TIE = 1e-9


def rows_needed(false_alarm_rate: float, clump: int = 1) -> int:
    """The fewest calibration rows with which any row can be an outlier."""
    return math.ceil(clump / false_alarm_rate - TIE) - clump


def flagged_ranks(n_rows: int, false_alarm_rate: float, clump: int = 1) -> int:
    """In how many of the n + 1 gaps between calibration scores a new score is an outlier."""
    if not isinstance(false_alarm_rate, Real) or not 0 < false_alarm_rate < 1:
        given = false_alarm_rate if np.ndim(false_alarm_rate) == 0 else "an array"
        raise InputError(f"The false-alarm rate must be a number between 0 and 1, not {given}.")
    if not n_rows:
        raise InputError("There are no calibration rows, other than copies of training rows.")
    ranks = math.floor(false_alarm_rate * (n_rows + clump) + TIE) - clump + 1
    if ranks < 1:
        least = math.ceil(1e4 * clump / (n_rows + clump)) / 1e4
        raise InputError(
            f"A false-alarm rate of {false_alarm_rate:g} needs at least "
            f"{rows_needed(false_alarm_rate, clump)} calibration rows, and there are "
            f"{n_rows}. Ask for {least:g} or more, or add rows."
        )
    return min(ranks, n_rows)


def clump_size(scores: Array, groups: Array, false_alarm_rate: float) -> int:
    """The design effect: by how much groups widen the variance of the count of high scores.

    It never takes more than three quarters of the rate, so that some rows can be outliers.
    """
    high = scores > np.quantile(scores, max(1 - 2 * false_alarm_rate, 0.5))
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], high - high.mean())
    effect = (sums**2).sum() / (len(high) * high.var()) if high.any() else 1
    return max(1, int(min(effect + 0.5, 0.75 * false_alarm_rate * len(scores))))


@dataclass(frozen=True)
class Calibration:
    """The scores of known rows that training never saw, and the threshold in force."""

    scores: Array
    false_alarm_rate: float
    classical_threshold: float | None = None  # a method's own rule, in place of the conformal one
    # Related rows raise alarms together, so that it takes this many to tell what one alone would.
    clump: int = 1

    def __post_init__(self) -> None:
        flagged_ranks(len(self.scores), self.false_alarm_rate, self.clump)
        if not np.isfinite(self.scores).all():
            raise InputError("The method gave calibration rows a NaN or infinite score.")

    @property
    def threshold(self) -> float:
        """A row with a score above this is an outlier."""
        if self.classical_threshold is not None:
            return self.classical_threshold
        return float(self.edges[-self._ranks])

    def p_values(self, scores: Array) -> Array:
        """The share of calibration rows that score at least as high, counting the row's clump."""
        below = np.searchsorted(self.edges, scores, side="left")
        return (len(self.scores) - below + self.clump) / (len(self.scores) + self.clump)

    def rate_interval(self) -> tuple[float, float]:
        """A 95% interval for the false-alarm rate on new known rows."""
        from scipy.special import betaincinv

        count = int((self.scores > self.threshold).sum())
        n, flagged = len(self.scores) / self.clump, count / self.clump
        if self.classical_threshold is None and count == self._ranks - 1:
            low, high = betaincinv(flagged + 1, n - flagged, [0.025, 0.975])
        else:  # a fixed threshold or tied scores: Clopper and Pearson's interval
            low = betaincinv(flagged, n - flagged + 1, 0.025) if flagged else 0
            high = betaincinv(flagged + 1, n - flagged, 0.975) if flagged < n else 1
        return float(low), float(high)

    @property
    def _ranks(self) -> int:
        return flagged_ranks(len(self.scores), self.false_alarm_rate, self.clump)

    @cached_property
    def edges(self) -> Array:
        """The scores in order, each raised by what rounding could change."""
        return np.sort(self.scores + TIE * np.abs(self.scores))
