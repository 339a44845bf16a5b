"""All that a model does to coded rows: encode, score, classify, guard and rank."""

from typing import NamedTuple

import numpy as np

from nusa.arrays import Array
from nusa.errors import InputError
from nusa.model.guard import Guard
from nusa.model.rule import Judged, Rule, Verdict
from nusa.model.stage import Stage


class Scorer(NamedTuple):
    stage: Stage
    beside: Stage | None  # a classifier, where the method is none

    def judge(self, x: Array, n_classes: int) -> tuple[Array, Array]:
        """The method's scores, and the likeliest classes."""
        scores = self.stage.scores(x)
        if not np.isfinite(scores).all():
            raise InputError(f"Row {np.isfinite(scores).argmin() + 1} is too large to score.")
        nearest = (self.beside or self.stage).classes(x) if n_classes > 1 else None
        return scores, np.zeros(len(x), int) if nearest is None else nearest


class Decision(NamedTuple):
    scorer: Scorer
    guard: Guard | None  # a model of format 1 has none
    rule: Rule

    def decide(self, x: Array, featureless: Array | None = None) -> tuple[Array, Verdict]:
        """Algorithm 1: the likeliest class of each row, and whether it is an outlier."""
        if self.guard is None and np.isnan(x).any():
            raise InputError(
                "The rows have gaps, which a model of format 1 cannot score. Fill them in, or fit "
                "the model again."
            )
        scores, nearest = self.scorer.judge(x, len(self.rule.centres))
        distance = self.guard.distance(x, featureless) if self.guard else np.zeros(len(x))
        return nearest, self.rule.verdict(Judged(scores, nearest, distance))
