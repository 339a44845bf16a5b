"""Which method to deploy, given a ranking."""

from typing import NamedTuple

import numpy as np

from nusa.detectors.base import Savable
from nusa.detectors.registry import DEFAULT_METHOD, methods_that_are
from nusa.support.errors import format_names
from nusa_experiments.evaluation.ranking import Ranking

FEW_ROWS = 200  # of which 5% are ten


class Advice(NamedTuple):
    method: str | None
    text: str


def advise(ranking: Ranking) -> Advice:
    """The default, unless another method that can be saved is surely better."""
    if ranking.study.protocol == "seen":
        return Advice(
            None,
            "No method is recommended: the backbone was trained on the hidden classes, and what "
            "wins there can be among the worst on a class that is really new.",
        )
    savable, settings = methods_that_are(Savable), ranking.study.settings
    if not (able := [m for m in ranking.contenders if settings[m]["method"] in savable]):
        return Advice(None, "No method is recommended: none of these can be both named and saved.")
    if DEFAULT_METHOD not in able:
        method, level = able[0], ranking.level_with(able[0], able)
        text = f"Use {method}, the first of those that can be saved"
        text += f"; it cannot be told from {format_names(level)}." if level else "."
        text += f" The default, {DEFAULT_METHOD}, did not run."
    elif ahead := [m for m in able if ranking.leads(m, DEFAULT_METHOD, len(able) - 1)]:
        method = ahead[0]
        gap = ranking.difference(method, DEFAULT_METHOD).value
        text = (
            f"Use {method}: it leads the default, {DEFAULT_METHOD}, by {gap:.3f} AUROC, which is "
            "more than other test rows and other classes could explain."
        )
    elif able[0] == (method := DEFAULT_METHOD):
        text = f"Use the default, {method}: no method that can be saved has a higher AUROC."
    else:
        gap = ranking.difference(able[0], method).value
        text = (
            f"Use the default, {method}: {able[0]} leads it by {gap:.3f} AUROC, but other test "
            "rows and other classes could explain that."
        )
    results = [ranking.study.by_method[method][split] for split in ranking.splits]
    shares = [np.array([r.evaluation.caught for r in seeds], float).mean() for seeds in results]
    if np.isnan(caught := np.array(shares)).any():
        caught = ranking.study.values(method, ranking.splits, "tpr_at_5")
        text += " At 5% false alarms its scores, which a saved model also centres by class,"
    else:
        text += " At 5% false alarms, expect the saved model to"
    text += f" catch about {caught.mean():.0%} of unknown rows"
    span = f" ({caught.min():.0%} to {caught.max():.0%}, by which classes are new)"
    text += f"{span if np.ptp(caught) >= 0.01 else ''}."
    known, unknown = ranking.study.rows_in(ranking.splits)
    if min(known, unknown) < FEW_ROWS:
        text += f" That is a rough guess, from only {known} known and {unknown} unknown rows."
    return Advice(method, text)
