"""The report's tables."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nusa.pages.names import abridge, distinct_names
from nusa.pages.tables import Abridged, Cell, Column, Estimate, Row, Table
from nusa.support.arrays import Array
from nusa_experiments.evaluation.ablation import ParameterEffect
from nusa_experiments.evaluation.intervals import NoIntervals
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.evaluation.study import Study
from nusa_experiments.paper.claims import Claim, methods_with_changed_parameters
from nusa_experiments.report.unknown_classes import UnknownClassResults

METRIC_TITLES = {
    "auroc": "AUROC",
    "aupr": "AUPR",
    "fpr95": "FPR95",
    "tpr_at_5": "TPR at 5%",
    "oscr": "OSCR",
    "accuracy": "Accuracy",
}
OOD_TABLE_METRICS = ("fpr95", "auroc")
MEAN_OF_OOD_SETS = "Mean"
N_EXTREME_SPLITS = 5  # the best class splits that are shown, and as many of the worst
N_UNKNOWN_CLASSES_SHOWN = 15
NOTHING_VARIED = "There are no confidence intervals, since no result varied over the {coverage}."

METHOD_COLUMN = Column("method", "Method")
METRIC_COLUMNS = {
    metric: Column(metric, title, number_format=".3f", latex_percent=True)
    for metric, title in METRIC_TITLES.items()
}
# For a table with a row for each method, in which the best value is bold.
RANKED_COLUMNS = {
    metric: replace(column, best="lowest" if metric == "fpr95" else "highest")
    for metric, column in METRIC_COLUMNS.items()
}


def ranking_table(ranking: Ranking, baseline: str | None) -> Table:
    """Return each method's metrics and CPU time, and its paired difference from any `baseline`."""
    columns = [METHOD_COLUMN, RANKED_COLUMNS["auroc"]]
    if baseline:
        columns.append(
            Column("difference", f"AUROC − {baseline}", number_format="+.3f", latex_percent=True)
        )
        columns.append(Column("won", f"Win rate against {baseline}", number_format=".0%"))
    columns += [column for metric, column in RANKED_COLUMNS.items() if metric != "auroc"]
    if ranking.pixel_auroc:
        columns.append(replace(RANKED_COLUMNS["auroc"], key="pixel_auroc", title="Pixel AUROC"))
    columns.append(Column("seconds", "CPU (s)", number_format=".3f", best="lowest"))

    rows = []
    for method in ranking.methods:
        row: dict[str, Cell] = {"method": method, "seconds": ranking.seconds(method)}
        for metric in METRIC_COLUMNS:
            row[metric] = ranking.estimate(method, metric)
        if method in ranking.pixel_auroc:
            row["pixel_auroc"] = ranking.pixel_auroc[method]
        if baseline and method != baseline:
            row["difference"] = ranking.difference(method, baseline)
            row["won"] = ranking.win_rate(method, baseline)
        rows.append(row)

    estimator = ranking.interval_estimator
    has_intervals = any(
        isinstance(cell, Estimate) and cell.low is not None for row in rows for cell in row.values()
    )
    caption = estimator.caption
    if not has_intervals and not isinstance(estimator, NoIntervals):
        caption = NOTHING_VARIED.format(coverage=estimator.coverage.removesuffix(" only"))
    return Table(
        name="ranking",
        caption=f"{ranking.describe_averaging()} {caption}",
        columns=columns,
        rows=rows,
        interval_coverage=estimator.coverage if has_intervals else "",
        csv_constants={"baseline": baseline} if baseline else {},
    )


def printable_tables(table: Table) -> list[Table]:
    """Return the tables that `table` is exported as. The ranking is too wide for paper as one."""
    if table.name != "ranking":
        return [table]
    summary = table.select("summary", ["method", *METRIC_COLUMNS, "pixel_auroc"], narrow=True)
    return [
        table.select("ranking", ["method", "auroc", "difference", "won", "seconds"]),
        replace(summary, csv_constants={}),  # it has no differences, and so no baseline
    ]


def unknown_classes_table(study: Study, results: UnknownClassResults) -> Table:
    """Return each unknown class's AUROC, and the known class that it is most often predicted as."""
    columns = [Column("class", "Unknown class"), METRIC_COLUMNS["auroc"]]
    if results.confusion is not None:
        columns.append(Column("taken_for", "Most often predicted as"))
        columns.append(Column("share", "Share", number_format=".0%"))

    rows = []
    for unknown in results.hardest_first():
        row = {"class": study.description.unknown_names[unknown], "auroc": results.auroc[unknown]}
        if results.confusion is not None:
            predicted = int(np.nanargmax(results.confusion[unknown]))
            row["taken_for"] = study.classes.names[predicted]
            row["share"] = results.confusion[unknown, predicted]
        rows.append(row)
    return Table(
        name="unknown-classes",
        caption=results.caption,
        columns=columns,
        rows=rows,
        n_rows_shown=N_UNKNOWN_CLASSES_SHOWN,
    )


def splits_table(ranking: Ranking, method: str) -> Table:
    """Return the class splits on which a method has its highest and its lowest AUROC."""
    run = ranking.study.description
    auroc = ranking.study.metric_by_split(method, ranking.splits, "auroc")
    best_first = np.argsort(-auroc, kind="stable")

    rows = []
    for rank, index in enumerate(best_first, start=1):
        if N_EXTREME_SPLITS < rank <= len(best_first) - N_EXTREME_SPLITS:
            continue
        split = ranking.splits[index]
        known = [run.classes.name_of[label] for label in split]
        unknown = [run.unknown_names[position] for position in run.unknown_indices(split)]
        row = {
            "rank": rank,
            "known": Abridged(value=", ".join(known), short=abridge(known)),
            "unknown": Abridged(value=", ".join(unknown), short=abridge(unknown)),
            "auroc": auroc[index],
        }
        rows.append(row)
    return Table(
        name="splits",
        caption=f"The best and worst class splits for {method}. The CSV file names every class.",
        columns=[
            Column("rank", "Rank", number_format="d", best="lowest"),
            METRIC_COLUMNS["auroc"],
            Column("known", "Known classes", wraps=True),
            Column("unknown", "Unknown classes", wraps=True),
        ],
        rows=rows,
    )


def ood_table(ranking: Ranking) -> Table | None:
    """Return FPR95 and AUROC on each OOD set, laid out as in OpenOOD; None without OOD sets."""
    groups = list(ranking.study.description.ood_sizes)
    if not groups:
        return None
    caption = (
        "Each OOD set against the known samples. OOD samples are the positives, as in OpenOOD."
    )
    # By method: an array of shape (groups, metrics).
    values = {method: _metrics_per_ood_set(ranking, method) for method in ranking.methods}
    if len(groups) > 1:
        renamed = [f"{name} (OOD set)" if name == MEAN_OF_OOD_SETS else name for name in groups]
        groups = [*distinct_names(renamed), MEAN_OF_OOD_SETS]
        values = {
            method: np.vstack([per_set, per_set.mean(axis=0)]) for method, per_set in values.items()
        }
        caption += " Each set counts once in the mean. A ranking on these sets pools their samples."

    metric_columns = [
        replace(
            RANKED_COLUMNS[metric],
            key=f"{metric} {group}",
            title=f"{group} {METRIC_TITLES[metric]}",
            group=group,
        )
        for group in groups
        for metric in OOD_TABLE_METRICS
    ]

    def overall_auroc(method: str) -> float:
        return values[method][-1, OOD_TABLE_METRICS.index("auroc")]  # of the mean, or the only set

    rows = []
    for method in sorted(ranking.methods, key=overall_auroc, reverse=True):
        row: dict[str, Cell] = {"method": method}
        for column, value in zip(metric_columns, values[method].flat, strict=True):
            row[column.key] = value
        if ranking.has_metric(method, "accuracy"):
            row["accuracy"] = ranking.mean(method, "accuracy")
        rows.append(row)
    columns = [METHOD_COLUMN, *metric_columns, RANKED_COLUMNS["accuracy"]]
    return Table(name="outside", caption=caption, columns=columns, rows=rows)


def _metrics_per_ood_set(ranking: Ranking, method: str) -> Array:
    """Return the means over seeds and class splits, with shape (OOD sets, metrics)."""
    ood_sets = ranking.study.description.ood_sizes
    per_split = []
    for split in ranking.splits:
        per_seed = []
        for result in ranking.study.by_method[method][split]:
            by_set = result.evaluation.ood_metrics
            per_seed.append(
                [[by_set[name][metric] for metric in OOD_TABLE_METRICS] for name in ood_sets]
            )
        per_split.append(np.mean(per_seed, axis=0))
    return np.mean(per_split, axis=0)


def ablation_table(ranking: Ranking, effects: Sequence[ParameterEffect]) -> Table:
    """Return how far the values of each parameter move the mean AUROC."""
    settings = ranking.study.settings
    rows: list[Row] = []
    for effect in effects:
        values = [
            settings[name].get(effect.parameter) for name in (effect.method, *effect.variants)
        ]
        rows.append(
            {
                "parameter": f"{effect.method}: {effect.parameter}",
                "values": "; ".join(map(str, values)),
                "lowest": effect.lowest_auroc,
                "highest": effect.highest_auroc,
                "gap": effect.auroc_range,
                "significant": "yes" if effect.holds_on_these_classes else "no",
                "sure": "yes" if effect.holds_on_other_classes else "no",
            }
        )
    return Table(
        name="choices",
        caption=(
            "The first value is that of the unchanged method. The two significance tests compare "
            "the lowest AUROC with the highest, and are corrected for the number of values. The "
            "first asks whether the effect is real on these classes, and the second whether it "
            "would hold for others. The ranking's intervals compare each value with one baseline "
            f"instead. {ranking.describe_averaging()}"
        ),
        columns=[
            Column("parameter", "Parameter"),
            Column("values", "Values tried", wraps=True),
            Column("lowest", "Lowest AUROC", number_format=".3f", latex_percent=True),
            Column("highest", "Highest AUROC", number_format=".3f", latex_percent=True),
            Column("gap", "Range", number_format=".3f", latex_percent=True),
            Column("significant", "Significant here"),
            Column("sure", "Shown for other classes"),
        ],
        rows=rows,
    )


def claims_table(study: Study, claims: Sequence[Claim]) -> Table:
    """Return the paper's claims, each with its verdict, evidence and rule."""
    rows = []
    for claim in claims:
        evidence = claim.finding.evidence
        if claim.finding.command:
            evidence += f" Add the missing results with: {claim.finding.command}"
        row = {
            "claim": claim.statement,
            "verdict": claim.finding.outcome,
            "number": evidence,
            "rule": claim.rule,
        }
        rows.append(row)

    caption = "Each rule needs all of the CIFAR-10 class splits that the paper used for its claim."
    if changed := methods_with_changed_parameters(study):
        caption += f" This run departs from the paper's parameters for {', '.join(changed)}."
    return Table(
        name="claims",
        caption=caption,
        columns=[
            Column("claim", "Claim", wraps=True),
            Column("verdict", "Verdict"),
            Column("number", "Evidence", wraps=True),
            Column("rule", "Rule", wraps=True),
        ],
        rows=rows,
    )


def comparison_columns(studies: Sequence[Study]) -> dict[str, Study]:
    """Return the studies, by the titles of their columns in `comparison_table`."""
    titles = distinct_names([study.title for study in studies], reserved=[METHOD_COLUMN.key])
    return dict(zip(titles, studies, strict=True))


def comparison_table(studies: Sequence[Study]) -> Table:
    """Return the mean AUROC of each method, with a column for each study."""
    columns = [METHOD_COLUMN]
    rows: dict[str, dict[str, Cell]] = {}  # by method
    pooled_titles = {member.title for study in studies for member in study.members}
    for title, study in comparison_columns(studies).items():
        ranking = Ranking.from_study(study)
        if ranking is None:
            continue
        # The titles of pooled backbones differ only after their first word.
        group = title.split()[0] if study.title in pooled_titles else ""
        columns.append(replace(RANKED_COLUMNS["auroc"], key=title, title=title, group=group))
        for method in ranking.methods:
            row = rows.setdefault(method, {"method": method})
            row[title] = ranking.mean(method)
    return Table(
        name="comparison",
        caption="Mean AUROC. The columns differ in their features and class splits.",
        columns=columns,
        rows=list(rows.values()),
    )
