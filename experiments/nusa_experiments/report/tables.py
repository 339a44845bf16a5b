"""The report's tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nusa.support.arrays import Array
from nusa_experiments.evaluation.choices import choices
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.evaluation.study import Study
from nusa_experiments.paper.claims import Claim, departing_methods, judge_claims
from nusa_experiments.report.formats import Cell, Column, Table

METRIC_TITLES = {
    "auroc": "AUROC",
    "aupr": "AUPR",
    "fpr95": "FPR95",
    "tpr_at_5": "TPR at 5%",
    "oscr": "OSCR",
    "accuracy": "Accuracy",
}
METHOD = Column("method", "Method")
EXTREME_SPLITS = 5


def ranking_table(ranking: Ranking, baseline: str | None) -> Table:
    """Every metric, the cost, and the paired difference from the baseline."""
    first, *rest = (Column(key, title, ".3f") for key, title in METRIC_TITLES.items())
    paired = [
        Column("difference", f"AUROC − {baseline}", "+.3f"),
        Column("won", f"Splits won over {baseline}", ".0%"),
    ]
    rows: list[list[Cell]] = []
    for method in ranking.methods:
        versus: list[Cell] = [None, None] if baseline else []
        if baseline and method != baseline:
            versus = [ranking.difference(method, baseline), ranking.share_won(method, baseline)]
        auroc, *others = (ranking.estimate(method, metric) for metric in METRIC_TITLES)
        rows.append([method, auroc, *versus, *others, ranking.seconds(method)])
    columns = [
        METHOD,
        first,
        *(paired if baseline else []),
        *rest,
        Column("seconds", "CPU s", ".3f"),
    ]
    caption = f"{ranking.basis()} {ranking.intervals.covers}"
    bracketed = any(getattr(cell, "low", None) is not None for row in rows for cell in row)
    return Table(
        "ranking", caption, columns, rows, intervals_over=ranking.intervals.over * bracketed
    )


@dataclass(frozen=True)
class UnknownClasses:
    """How each class fares while it is unknown. Axes follow `unknown_names`."""

    auroc: Array  # (classes,); NaN for a class that is never unknown
    taken_for: Array | None  # (unknown, known): the mean share of rows, in splits with that pair
    caption: str

    @classmethod
    def of(cls, ranking: Ranking, method: str) -> "UnknownClasses":
        study, candidates = ranking.study, [method, *ranking.methods]
        classifier = next((name for name in candidates if ranking.has(name, "accuracy")), None)
        caption = f"The AUROC of {method} for each unknown class alone, hardest first."
        if classifier:
            caption += f" A share is how many of its rows {classifier} takes for that known class."
        values, count = study.classes.values, len(study.description.unknown_names)
        auroc, shares = np.zeros((2, count)), np.zeros((2, count, len(values)))
        for split in ranking.splits:
            unknown = np.array(study.description.unknowns(split))
            results = study.by_method[method][split]
            auroc[0, unknown] += np.mean([r.evaluation.class_auroc for r in results], 0)
            auroc[1, unknown] += 1
            if classifier:
                counts = np.sum(
                    [r.evaluation.confusion for r in study.by_method[classifier][split]], 0
                )
                pairs = np.ix_(unknown, np.searchsorted(values, split))
                shares[0][pairs] += counts / counts.sum(1, keepdims=True)
                shares[1][pairs] += 1
        with np.errstate(invalid="ignore"):
            return cls(auroc[0] / auroc[1], shares[0] / shares[1] if classifier else None, caption)

    def hardest_first(self) -> list[int]:
        return [int(i) for i in np.argsort(self.auroc) if not np.isnan(self.auroc[i])]


def unknown_table(study: Study, unknown: UnknownClasses) -> Table:
    columns = [Column("class", "Unknown class"), Column("auroc", "AUROC", ".3f")]
    if unknown.taken_for is not None:
        columns += [Column("taken_for", "Most often taken for"), Column("share", "Share", ".0%")]
    rows = []
    for i in unknown.hardest_first():
        row: list[Cell] = [study.description.unknown_names[i], unknown.auroc[i]]
        if unknown.taken_for is not None:
            j = int(np.nanargmax(unknown.taken_for[i]))
            row += [study.classes.names[j], unknown.taken_for[i, j]]
        rows.append(row)
    return Table("unknown-classes", unknown.caption, columns, rows)


def splits_table(ranking: Ranking, method: str) -> Table:
    """The splits on which a method does best and worst."""
    classes, values = ranking.study.classes, ranking.study.values(method, ranking.splits, "auroc")
    order = np.argsort(-values, kind="stable").tolist()
    shown = dict.fromkeys(order[:EXTREME_SPLITS] + order[-EXTREME_SPLITS:])
    rank = {index: place for place, index in enumerate(order, 1)}

    def named(split: tuple[int, ...]) -> tuple[str, str]:
        run = ranking.study.description
        unknown = (run.unknown_names[position] for position in run.unknowns(split))
        return ", ".join(classes.name[value] for value in split), ", ".join(unknown)

    columns = [
        Column("rank", "Rank", "d"),
        Column("known", "Known classes", wraps=True),
        Column("unknown", "Unknown classes", wraps=True),
        Column("auroc", "AUROC", ".3f"),
    ]
    rows: list[list[Cell]] = [[rank[i], *named(ranking.splits[i]), values[i]] for i in shown]
    return Table("splits", f"The best and worst splits for {method}.", columns, rows)


def outside_table(ranking: Ranking) -> Table | None:
    """As OpenOOD lays it out: a row for each method, FPR95 and AUROC for each set, then means."""
    study = ranking.study
    if not (sets := list(study.description.outside)):
        return None
    metrics = ("fpr95", "auroc")

    def means(method: str) -> Array:
        of_splits = (study.by_method[method][split] for split in ranking.splits)
        values = [
            np.mean([[[r.evaluation.outside[s][m] for m in metrics] for s in sets] for r in rs], 0)
            for rs in of_splits
        ]
        by_set = np.mean(values, 0)
        return np.vstack([by_set, by_set.mean(0)]) if len(sets) > 1 else by_set

    names = [*sets, "Mean"] if len(sets) > 1 else sets
    columns = [
        Column(f"{m} {s}", f"{s} {METRIC_TITLES[m]}", ".3f", group=s)
        for s in names
        for m in metrics
    ]
    rows: list[list[Cell]] = []
    for method in sorted(ranking.methods, key=lambda method: -means(method)[-1, 1]):
        accuracy = ranking.mean(method, "accuracy") if ranking.has(method, "accuracy") else None
        rows.append([method, *means(method).ravel().tolist(), accuracy])
    caption = "Each outside set against the known rows. Its rows are the positives, as in OpenOOD."
    if len(sets) > 1:
        caption += " In the means each set counts once; a ranking on these sets pools their rows."
    return Table(
        "outside", caption, [METHOD, *columns, Column("accuracy", "Accuracy", ".3f")], rows
    )


def choices_table(ranking: Ranking) -> Table | None:
    if not (found := choices(ranking)):
        return None
    columns = [
        Column("parameter", "Parameter"),
        Column("values", "Values tried", wraps=True),
        *(Column(key, f"{key.capitalize()} AUROC", ".3f") for key in ("lowest", "highest")),
        Column("gap", "Gap", ".3f"),
        Column("sure", "Beyond chance"),
    ]
    rows: list[list[Cell]] = []
    for method, key, variants, lowest, highest, sure in found:
        values = (str(ranking.study.settings[name].get(key)) for name in (method, *variants))
        row: list[Cell] = [f"{method}: {key}", "; ".join(values), lowest, highest, highest - lowest]
        rows.append([*row, "yes" if sure else "no"])
    caption = (
        "The first value is the method's own. Beyond chance tests the gap between the lowest and "
        "the highest, allowing for rows, classes and the number of values; the ranking's intervals "
        f"set each value against one method. {ranking.basis()}"
    )
    return Table("choices", caption, columns, rows)


def claims_table(study: Study) -> Table:
    columns = [Column(key, key.capitalize(), wraps=key != "verdict") for key in Claim._fields]
    caption = (
        "The claims are about CIFAR-10's own splits, so each rule needs all that the paper used."
    )
    if changed := departing_methods(study):
        caption += f" This run departs from the paper's parameters for {', '.join(changed)}."
    return Table("claims", caption, columns, [list(claim) for claim in judge_claims(study)])


def comparison_table(studies: Sequence[Study]) -> Table:
    """Each study's mean AUROC, side by side."""
    rankings = [ranking for study in studies if (ranking := Ranking.of(study))]
    titles = [ranking.study.title for ranking in rankings]
    methods = dict.fromkeys(method for ranking in rankings for method in ranking.methods)
    rows: list[list[Cell]] = [
        [method, *(r.mean(method) if method in r.among else None for r in rankings)]
        for method in methods
    ]
    caption = "Mean AUROC. Each column has its own features and splits."
    return Table("comparison", caption, [METHOD, *(Column(t, t, ".3f") for t in titles)], rows)
