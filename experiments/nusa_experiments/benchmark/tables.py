"""A benchmark's tables, in percent as papers print them."""

from collections import Counter
from dataclasses import replace

from nusa.pages.tables import PERCENT, Cell, Column, MeanAndSd, Row, Table
from nusa_experiments.benchmark.results import BenchmarkResult, format_trial, over_checkpoints

PARTIAL_MARK = "†"
METHOD_COLUMN = Column("method", "Method")
METRIC_COLUMNS = {
    "auroc": Column("auroc", "AUROC ↑", number_format=".2f", best="highest"),
    "fpr95": Column("fpr95", "FPR95 ↓", number_format=".2f", best="lowest"),
}
FPR95_CONVENTION = (
    "OOD images are the positives, as in OpenOOD v1.5: FPR95 is the share of in-distribution "
    "images that are flagged when 95% of the OOD images are."
)


def all_tables(result: BenchmarkResult) -> dict[str, Table]:
    """Return the tables by name."""
    tables = [
        summary_table(result),
        *(sets_table(result, metric) for metric in METRIC_COLUMNS),
        checkpoints_table(result),
        tuning_table(result),
    ]
    return {table.name: table for table in tables}


def summary_table(result: BenchmarkResult) -> Table:
    """Return the main table: each group's AUROC and FPR95, and the accuracy."""
    columns = [METHOD_COLUMN]
    rows = _method_rows(result)
    for group, sets in result.groups.items():
        title = group_title(result, group)
        for metric, column in METRIC_COLUMNS.items():
            key = f"{group}{'_partial' if group in result.partial_groups else ''}_{metric}"
            columns.append(replace(column, key=key, title=f"{title} {column.title}", group=title))
            for method, row in rows.items():
                row[key] = _in_percent(result.mean(method, metric, sets))

    accuracies = [each.accuracy for each in result.checkpoints if each.accuracy is not None]
    if len(accuracies) == len(result.checkpoints):
        columns.append(Column("accuracy", "Accuracy", number_format=".2f"))
        for row in rows.values():
            row["accuracy"] = _in_percent(over_checkpoints(accuracies))
    members = " ".join(
        f"{group_title(result, group)}: {', '.join(sets)}." for group, sets in result.groups.items()
    )
    return Table(
        name="summary",
        caption=f"{result.title}. {_describe_averaging(result)} {members} {FPR95_CONVENTION}",
        columns=columns,
        rows=list(rows.values()),
        notes=caveats(result),
    )


def sets_table(result: BenchmarkResult, metric: str) -> Table:
    """Return one metric on each OOD set."""
    column = METRIC_COLUMNS[metric]
    columns = [METHOD_COLUMN]
    rows = _method_rows(result)
    for each in result.sets:
        group = group_title(result, each.group)
        key = f"{each.group}{'_partial' if each.group in result.partial_groups else ''}_{each.name}"
        columns.append(replace(column, key=key, title=f"{group} {each.name}", group=group))
        for method, row in rows.items():
            row[key] = _in_percent(result.mean(method, metric, [each.name]))
    convention = FPR95_CONVENTION if metric == "fpr95" else ""
    return Table(
        name=metric,
        caption=f"{column.title} on each OOD set. {_describe_averaging(result)} {convention}",
        columns=columns,
        rows=list(rows.values()),
        notes=caveats(result),
    )


def checkpoints_table(result: BenchmarkResult) -> Table:
    """Return each checkpoint's accuracy, and how it was run."""
    columns = [
        Column("name", "Checkpoint"),
        Column("accuracy", "Test accuracy", number_format=".2f"),
        Column("accuracy_with_val", "With the validation set", number_format=".2f"),
        Column("known", "Known classes", wraps=True),
        Column("backbone", "Network", wraps=True),
        Column("preprocessing", "Preprocessing", wraps=True),
    ]
    rows: list[Row] = [
        {
            key: PERCENT * value if isinstance(value, float) else value or None
            for key, value in checkpoint._asdict().items()
        }
        for checkpoint in result.checkpoints
    ]
    return Table(
        name="checkpoints",
        caption=(
            "The accuracy of each network's own logits, in percent. Where a benchmark takes its "
            "validation images from the usual test set, published accuracies are of both together."
        ),
        columns=[each for each in columns if any(row[each.key] is not None for row in rows)],
        rows=rows,
    )


def tuning_table(result: BenchmarkResult) -> Table:
    """Return the parameters that were chosen for each method and checkpoint."""
    labels = method_labels(result)
    rows: list[Row] = [
        {
            "method": labels[method],
            "weights": checkpoint,
            "chosen": format_trial(each.chosen),
            "tried": len(each.trials),
            "val_auroc": PERCENT * each.chosen.val_auroc,
        }
        for method, by_checkpoint in result.results.items()
        for checkpoint, each in by_checkpoint.items()
        if each.chosen
    ]
    return Table(
        name="tuning",
        caption=(
            "The parameters with the highest AUROC of the validation OOD set against the "
            "in-distribution validation images. No test image has a part in the choice."
        ),
        columns=[
            METHOD_COLUMN,
            Column("weights", "Checkpoint"),
            Column("chosen", "Chosen", wraps=True),
            Column("tried", "Settings tried", number_format="d"),
            Column("val_auroc", "Validation AUROC", number_format=".2f"),
        ],
        rows=rows,
    )


def caveats(result: BenchmarkResult) -> list[str]:
    """Return what must be printed with the numbers: missing sets, departures and failures."""
    sentences = []
    for group in dict.fromkeys(each.group for each in result.missing if each.group):
        names = ", ".join(each.name for each in result.missing if each.group == group)
        if group in result.groups:
            sentences.append(f"{PARTIAL_MARK} The group {group} is partial: it lacks {names}.")
        else:
            sentences.append(f"The group {group} is missing: it lacks {names}.")
    sentences += result.notes

    labels = method_labels(result)
    with_trained_head = [
        labels[method]
        for method in result.methods
        if any(each.head == "trained" for each in result.results[method].values())
    ]
    if with_trained_head:
        sentences.append(
            "These read a small network that was trained on the features, not the checkpoint's "
            f"last layer: {', '.join(with_trained_head)}."
        )
    if left_out := [labels[method] for method in result.results if method not in result.methods]:
        sentences.append(f"Left out, for want of a result: {', '.join(left_out)}.")
    return sentences


def group_title(result: BenchmarkResult, group: str) -> str:
    """Return a group's heading, with a mark if the group is partial."""
    mark = f" (partial{PARTIAL_MARK})" if group in result.partial_groups else ""
    return f"{group[:1].upper()}{group[1:]}{mark}"


def method_labels(result: BenchmarkResult) -> dict[str, str]:
    """Return each method's name without the hash of a user's file, unless two would be alike."""
    short = {method: method.partition("@")[0] for method in result.results}
    counts = Counter(short.values())
    return {method: name if counts[name] == 1 else method for method, name in short.items()}


def _method_rows(result: BenchmarkResult) -> dict[str, dict[str, Cell]]:
    labels = method_labels(result)
    return {method: {"method": labels[method]} for method in result.methods}


def _describe_averaging(result: BenchmarkResult) -> str:
    if len(result.checkpoints) == 1:
        return "In percent, with one checkpoint."
    return f"In percent: mean ± standard deviation over {len(result.checkpoints)} checkpoints."


def _in_percent(share: MeanAndSd) -> MeanAndSd:
    return MeanAndSd(PERCENT * share.value, sd=None if share.sd is None else PERCENT * share.sd)
