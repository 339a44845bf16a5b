"""The figures of evaluation.json, from each model's outcomes. docs/evaluating.md defines them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nusa.data.labelled import UNLABELLED
from nusa.monitoring import statistics
from nusa.monitoring.outcomes import Outcomes
from nusa.monitoring.statistics import Statistic
from nusa.prediction import NO_CLASS
from nusa.support.arrays import Array
from nusa.support.errors import InputError

OTHER_RATES = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
HEADLINE = "open_set_accuracy"  # which ranks the models

Figures = dict[str, Any]


class Metric(NamedTuple):
    """How a metric is measured."""

    title: str
    applies_to: Callable[[Outcomes], Array]  # which samples count
    measure: Callable[[Outcomes, Array], Statistic | None]  # on those at these indices
    higher_is_better: bool = True


def _accuracy(outcomes: Outcomes, rows: Array) -> Statistic:
    return statistics.share(outcomes.predicted[rows] == outcomes.truth[rows])


def _share_flagged(outcomes: Outcomes, rows: Array) -> Statistic:
    return statistics.share(outcomes.flagged[rows])


def _auroc(outcomes: Outcomes, rows: Array) -> Statistic | None:
    is_unknown = outcomes.is_unknown[rows]
    if is_unknown.all() or not is_unknown.any():
        return None
    return statistics.auroc(outcomes.score[rows], is_unknown)


def _macro_f1(outcomes: Outcomes, rows: Array) -> Statistic:
    return statistics.macro_f1(outcomes.open_set_truth[rows], outcomes.open_set_answer[rows])


def _open_set_accuracy(outcomes: Outcomes, rows: Array) -> Statistic:
    return statistics.share(outcomes.open_set_truth[rows] == outcomes.open_set_answer[rows])


METRICS = {
    "accuracy": Metric("Accuracy", lambda outcomes: outcomes.is_known, _accuracy),
    "false_alarm_rate": Metric(
        "False-alarm rate", lambda outcomes: outcomes.is_known, _share_flagged, False
    ),
    "caught": Metric("True positive rate", lambda outcomes: outcomes.is_unknown, _share_flagged),
    "auroc": Metric("AUROC", lambda outcomes: outcomes.is_usable, _auroc),
    "macro_f1": Metric("Macro F1", lambda outcomes: outcomes.is_usable, _macro_f1),
    HEADLINE: Metric("Open-set accuracy", lambda outcomes: outcomes.is_usable, _open_set_accuracy),
}


def model_figures(name: str, outcomes: Outcomes) -> Figures:
    """Return a model's entry in the list `models`."""
    has_label = outcomes.truth != UNLABELLED
    rows = ((key, np.flatnonzero(metric.applies_to(outcomes))) for key, metric in METRICS.items())
    return {
        "model": name,
        "rows": int(outcomes.is_usable.sum()),
        **_measure(outcomes, rows),
        "known_rows": int(outcomes.is_known.sum()),
        "unknown_rows": int(outcomes.is_unknown.sum()),
        "unlabelled": int((~has_label).sum()),
        "problems": int((has_label & (outcomes.predicted == NO_CLASS)).sum()),
        "false_alarm_setting": float(outcomes.calibrator.false_alarm_rate),
        "by_class": _by_class(outcomes),
        "by_setting": _by_setting(outcomes),
        "confusion": _confusion(outcomes),
    }


def compare_models(models: Mapping[str, Outcomes]) -> list[Figures]:
    """Return the list `comparisons`: the leading model against each of the others."""
    if len(models) == 1:
        return []
    if len(sizes := {len(each.truth) for each in models.values()}) > 1:
        raise InputError(
            f"The models read {min(sizes):,} and {max(sizes):,} samples from the same input, so "
            "they cannot be compared. Give it a header."
        )
    common = np.flatnonzero(np.logical_and.reduce([each.is_usable for each in models.values()]))
    if len(common) == 0:
        raise InputError("No labelled sample could be scored by all of the models.")
    leader = max(models, key=lambda name: _open_set_accuracy(models[name], common).value)
    # The leader was picked from the results, so the p-values allow for every pair (Bonferroni).
    n_pairs = len(models) * (len(models) - 1) // 2
    return [
        {
            "model": leader,
            "against": name,
            "rows": len(common),
            "differences": _differences(models[leader], other, common, n_pairs),
        }
        for name, other in models.items()
        if name != leader
    ]


def _groups(outcomes: Outcomes, rows: Array) -> Array | None:
    return None if outcomes.groups is None else outcomes.groups[rows]


def _measure(outcomes: Outcomes, rows_by_metric: Iterable[tuple[str, Array]]) -> Figures:
    """Return the value of each metric on its rows, or None, and their "intervals"."""
    values: Figures = {}
    intervals: Figures = {}
    for key, rows in rows_by_metric:
        statistic = METRICS[key].measure(outcomes, rows) if len(rows) else None
        values[key] = statistic and statistic.value
        intervals[key] = statistic and list(statistics.interval(statistic, _groups(outcomes, rows)))
    return values | {"intervals": intervals}


def _by_class(outcomes: Outcomes) -> list[Figures]:
    usable = np.flatnonzero(outcomes.is_usable)
    truth = outcomes.truth[usable]
    sizes = np.bincount(truth, minlength=len(outcomes.true_classes))
    rows_by_class = np.split(usable[np.argsort(truth, kind="stable")], np.cumsum(sizes)[:-1])
    placements = np.full(len(outcomes.truth), np.nan)
    if outcomes.is_known.any() and outcomes.is_unknown.any():
        is_unknown = outcomes.is_unknown[usable]
        placements[usable] = statistics.placements(outcomes.score[usable], is_unknown)

    entries = []
    for true_class, rows in zip(outcomes.true_classes, rows_by_class, strict=True):
        is_known = true_class.kind == "known"
        applies = {"accuracy": is_known, "false_alarm_rate": is_known, "caught": not is_known}
        entry = {"class": true_class.name, "kind": true_class.kind, "rows": len(rows)}
        entry |= _measure(outcomes, ((key, rows if applies[key] else rows[:0]) for key in applies))
        has_auroc = not is_known and len(rows) and not np.isnan(placements[rows[0]])
        entry["auroc"] = float(placements[rows].mean()) if has_auroc else None
        entries.append(entry)
    n_known = outcomes.n_known_classes
    others = sorted(entries[n_known:], key=lambda entry: (entry["kind"] == "ood", entry["class"]))
    return entries[:n_known] + others


def _by_setting(outcomes: Outcomes) -> list[Figures]:
    """Return what `predict` would flag at each false-alarm rate that the model can be given."""
    own_rate = outcomes.calibrator.false_alarm_rate
    is_known = outcomes.is_known
    is_unknown = outcomes.is_unknown
    entries = []
    for rate in sorted({*OTHER_RATES, own_rate}):
        flagged = outcomes.flagged
        if rate != own_rate:
            try:
                calibrator = outcomes.calibrator.with_rate(rate)
            except InputError:
                continue
            flagged = calibrator.rank(outcomes.score, outcomes.predicted).outlier
        entry = {
            "setting": float(rate),
            "false_alarm_rate": float(flagged[is_known].mean()) if is_known.any() else None,
            "caught": float(flagged[is_unknown].mean()) if is_unknown.any() else None,
        }
        entries.append(entry)
    return entries


def _confusion(outcomes: Outcomes) -> list[list[int]]:
    """Return the counts by true class (rows) and answer (columns). The last of each is unknown."""
    size = outcomes.n_known_classes + 1
    cells = (outcomes.open_set_truth * size + outcomes.open_set_answer)[outcomes.is_usable]
    return np.bincount(cells, minlength=size * size).reshape(size, size).tolist()


def _differences(first: Outcomes, second: Outcomes, common: Array, n_pairs: int) -> Figures:
    """Return each metric's difference on the samples that it applies to under both models."""
    same_status = first.is_known == second.is_known
    differences: Figures = {}
    for key, metric in METRICS.items():
        applies = metric.applies_to(first) & metric.applies_to(second)
        if key == "auroc":
            applies &= same_status
        elif key == "macro_f1" and not same_status[common].all():
            applies[:] = False  # the two means would be over different classes
        rows = common[applies[common]]
        ours, theirs = (
            metric.measure(each, rows) if len(rows) else None for each in (first, second)
        )
        differences[key] = None
        if ours and theirs:
            groups = _groups(second if first.groups is None else first, rows)
            difference = statistics.difference(ours, theirs, groups)
            differences[key] = {
                "rows": len(rows),
                "values": [ours.value, theirs.value],
                "difference": difference.value,
                "interval": [difference.low, difference.high],
                "p_value": min(difference.p_value * n_pairs, 1.0),
            }
    return differences
