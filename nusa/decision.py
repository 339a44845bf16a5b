"""All that a model does to coded rows: encode, score, classify, guard and rank."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nusa.calibration.calibrator import Judged, Rule, Verdict
from nusa.calibration.range_guard import Guard
from nusa.monitoring.profile import Profile
from nusa.pipeline import Stage
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.errors import InputError


class Scorer(NamedTuple):
    stage: Stage
    beside: Stage | None  # a classifier, where the method is none

    def judge(self, x: Array, n_classes: int) -> tuple[Array, Array, Array]:
        """The method's scores, the likeliest classes and their probabilities."""
        scores = self.stage.scores(x)
        if not np.isfinite(scores).all():
            raise InputError(f"Row {np.isfinite(scores).argmin() + 1} is too large to score.")
        if n_classes == 1:
            return scores, np.zeros(len(x), int), np.ones(len(x))
        return scores, *(self.beside or self.stage).likeliest(x)


class Decided(NamedTuple):
    nearest: Array
    confidence: Array
    verdict: Verdict


class Decision(NamedTuple):
    scorer: Scorer
    guard: Guard | None  # a model of format 1 has none
    rule: Rule
    profile: Profile | None = None  # nor this; nor has a model of embeddings alone

    def decide(self, x: Array, blank_or_noise: Array | None = None) -> Decided:
        """Algorithm 1: the likeliest class of each row, and whether it is an outlier."""
        scores, nearest, confidence = self.scorer.judge(x, len(self.rule.centres))
        distance = self.guard.distance(x, blank_or_noise) if self.guard else np.zeros(len(x))
        return Decided(nearest, confidence, self.rule.verdict(Judged(scores, nearest, distance)))

    def explain(
        self, x: Array, nearest: Array, schema: Schema, cell: Callable[[int, int], str]
    ) -> list[str]:
        """For each row, the columns that most make it an outlier. `cell` gives one as written."""
        guard, profile = self.guard, self.profile
        assert guard is not None and profile is not None

        def badness(rows: Array) -> tuple[Array, Array]:
            return guard.distance(rows), self.scorer.stage.scores(rows)

        texts, culprits = [], profile.culprits(x, nearest, schema, badness)
        odd = profile.oddness(x, nearest, schema)
        for row, columns in enumerate(culprits):
            parts = (
                profile.describe(schema, nearest[row], c, x[row, c], cell(row, c)) for c in columns
            )
            opening = "" if odd[row, columns].any() else "unusual together: "
            texts.append(opening + "; ".join(parts))
        return texts
