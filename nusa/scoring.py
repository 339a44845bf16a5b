"""One block of input through a decision, with its bad rows marked and the others scored."""

import numpy as np

from nusa.data.reader import Batch
from nusa.decision import Decision
from nusa.prediction import Prediction, carried_name
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array

OLD_GAP = "a gap, which a model of format 1 cannot score; fit it again"


def score_block(
    block: Batch, decision: Decision, schema: Schema, classes: Array, why: bool = False
) -> tuple[Prediction, Array]:
    """The prediction, and each row's nearest class by its position, or -1."""
    n = len(block.x)
    problem = np.full(n, "", object)
    if decision.guard is None:
        problem[np.isnan(block.x).any(1)] = OLD_GAP
    for row, message in (block.problems or {}).items():
        problem[row] = message
    good = np.flatnonzero(problem == "")
    nearest, outlier, (score, p_value, confidence) = (
        np.full(n, -1),
        np.ones(n, bool),
        np.full((3, n), np.nan),
    )
    if len(good):
        kinds = None if block.blank_or_noise is None else block.blank_or_noise[good]
        nearest[good], confidence[good], verdict = decision.decide(block.x[good], kinds)
        outlier[good], score[good], p_value[good] = verdict
    labels = classes[nearest]
    if len(good) < n:
        labels = np.where(nearest < 0, None, labels.astype(object))

    extra: dict[str, Array] = {}
    if why:
        flagged, written = np.flatnonzero(outlier & (nearest >= 0)), block.category_cells or {}

        def cell(row: int, column: int) -> str:
            return written[column][flagged[row]] if column in written else ""

        extra["why"] = np.full(n, "", object)
        extra["why"][flagged] = decision.explain(block.x[flagged], nearest[flagged], schema, cell)
    for name, cells in (block.carried or {}).items():
        extra[carried_name(name, extra)] = cells
    return Prediction(
        labels, outlier, score, p_value, confidence, problem, extra, block.files
    ), nearest
