"""One calibrated rule over the method's score and the guard."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nusa.calibration.conformal import Calibration, clump_size, rows_needed
from nusa.calibration.range_guard import SHARE
from nusa.support.arrays import Array, State
from nusa.support.errors import InputError

MIN_ROWS = 3  # of a class, to centre it at all
CENTRE_PRIOR, SPREAD_PRIOR = 2, 8  # the weight, in rows, of what all classes have in common
FOLDS = 10


class Judged(NamedTuple):
    """What a model makes of rows before the threshold."""

    score: Array  # the method's own
    nearest: Array  # 0..k-1
    distance: Array  # the guard's; above 0 for a far row


class Verdict(NamedTuple):
    outlier: Array
    score: Array
    p_value: Array


@dataclass(frozen=True)
class Rule:
    """Centres a score by its predicted class, raises it for a far row, and ranks it."""

    calibration: Calibration
    centres: Array  # (classes,)
    spreads: Array  # (classes,), relative to the common one
    nearest: Array  # of each calibration row, if each class has its own threshold; else empty
    far_share: float = 0  # of held-out known rows

    @classmethod
    def fit(
        cls,
        held_out: Judged,
        n_classes: int,
        false_alarm_rate: float,
        per_class: bool = False,
        classical_threshold: float | None = None,
        groups: Array | None = None,
        embeddings: bool = False,
    ) -> Self:
        """Calibrate on known rows that training never saw. A classical rule is never centred."""
        raw, nearest, distance = held_out
        scores, centres, spreads = raw.astype(np.float64), np.zeros(n_classes), np.ones(n_classes)
        if n_classes > 1 and classical_threshold is None:
            centres, spreads = _typical(raw, nearest, n_classes, embeddings)
            # No row is centred by itself, which would make it look more usual than a new one.
            fold = np.argsort(np.argsort(nearest, kind="stable")) % FOLDS
            for own in (fold == f for f in np.unique(fold)):
                centre, spread = _typical(raw[~own], nearest[~own], n_classes, embeddings)
                scores[own] = (raw[own] - centre[nearest[own]]) / spread[nearest[own]]
        # Far rows take the top ranks, so that the threshold pays for them.
        paid = min(int(SHARE * false_alarm_rate * (len(raw) + 1)), np.count_nonzero(distance))
        scores[np.argsort(-distance, kind="stable")[:paid]] = scores.max()
        clump = 1 if groups is None else clump_size(scores, groups, false_alarm_rate)
        calibration = Calibration(scores, false_alarm_rate, classical_threshold, clump)
        return cls(
            calibration,
            centres,
            spreads,
            nearest if per_class else nearest[:0],
            float((distance > 0).mean()),
        )

    @cached_property
    def own(self) -> dict[int, Calibration]:
        """The classes that have rows enough for a threshold of their own."""
        scores, rate = self.calibration.scores, self.calibration.false_alarm_rate
        clump = self.calibration.clump
        enough = np.flatnonzero(np.bincount(self.nearest) >= rows_needed(rate, clump))
        return {int(c): Calibration(scores[self.nearest == c], rate, None, clump) for c in enough}

    @cached_property
    def raising(self) -> tuple[float, float]:
        """The score that a far row is raised above, and a step that shows at that height."""
        known = self.calibration.scores
        classical = self.calibration.classical_threshold
        top = known.max() if classical is None else max(known.max(), classical)
        return top, max(known.std(), 1e-6 * abs(top), 1e-12)

    def at_rate(self, false_alarm_rate: float) -> Self:
        """The same calibration rows under another rate."""
        if self.calibration.classical_threshold is not None:
            raise InputError("A classical threshold is fixed when it is fitted. Fit again.")
        calibration = replace(self.calibration, false_alarm_rate=false_alarm_rate)
        if self.far_share > false_alarm_rate / 2:
            raise InputError(
                f"The guard alone flags {self.far_share:.2g} of known rows, too many for a rate "
                f"of {false_alarm_rate:g}. Fit again at that rate, which eases the guard."
            )
        return replace(self, calibration=calibration)

    def verdict(self, judged: Judged) -> Verdict:
        scores = (judged.score - self.centres[judged.nearest]) / self.spreads[judged.nearest]
        far, (top, step) = judged.distance > 0, self.raising
        scores[far] = np.maximum(scores[far], top) + step * (1 + np.log1p(judged.distance[far]))
        return self._ranked(scores, judged.nearest)

    def flagged(self, held_out: Judged) -> Array:
        """Which of the calibration rows are outliers."""
        return self._ranked(self.calibration.scores, held_out.nearest).outlier | (
            held_out.distance > 0
        )

    def rate_shape(self) -> tuple[float, float]:
        """The beta distribution of the false-alarm rate on new known rows, over all classes."""
        scores, clump = self.calibration.scores, self.calibration.clump
        alarms = self._ranked(scores, self.nearest).outlier.sum()
        # Each threshold adds a rank to the rows that it flags.
        return alarms / clump + max(len(self.own), 1), max(len(scores) - alarms, 1) / clump

    def rate_interval(self) -> tuple[float, float]:
        """A 95% interval for that rate."""
        from scipy.special import betaincinv

        if not self.own:
            return self.calibration.rate_interval()
        return tuple(betaincinv(*self.rate_shape(), [0.025, 0.975]))

    def state(self) -> State:
        own = {"centres": self.centres, "spreads": self.spreads, "nearest": self.nearest}
        return {"scores": self.calibration.scores, **own}

    def _ranked(self, scores: Array, nearest: Array) -> Verdict:
        outlier, p_value = scores > self.calibration.threshold, self.calibration.p_values(scores)
        for label, calibration in self.own.items():
            own = nearest == label
            outlier[own] = scores[own] > calibration.threshold
            p_value[own] = calibration.p_values(scores[own])
        return Verdict(outlier, scores, p_value)


def _typical(
    scores: Array, nearest: Array, n_classes: int, embeddings: bool
) -> tuple[Array, Array]:
    """Each class's median score and median deviation, drawn towards the common ones."""
    counts = np.bincount(nearest, minlength=n_classes)

    def medians(values: Array) -> tuple[float, Array]:
        common = float(np.median(values)) if len(values) else 0.0
        own = np.full(n_classes, common)
        for label in np.flatnonzero(counts >= MIN_ROWS):
            own[label] = np.median(values[nearest == label])
        return common, own

    common, own = medians(scores)
    centres = common + (own - common) * counts / (counts + CENTRE_PRIOR)
    # Distances between embeddings mean the same in every class, so a tight one is not held to more.
    centres = centres.clip(common) if embeddings else centres
    common, own = medians(np.abs(scores - own[nearest]))
    # Only a wide class is scaled, and only half-way: more than that catches fewer outliers.
    ratios = (own / common).clip(1, 10) if common else np.ones(n_classes)
    return centres, ratios ** (0.5 * counts / (counts + SPREAD_PRIOR))
