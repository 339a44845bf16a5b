"""The command `nusa evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nusa.support.errors import InputError
from nusa_cli import options
from nusa_cli.options import option
from nusa_cli.terminal import (
    EXIT_FAILED,
    MAX_CLASSES_PRINTED,
    command_context,
    print_line,
    print_paragraph,
    print_table,
)

if TYPE_CHECKING:
    from nusa.monitoring.evaluation import Evaluation

EXAMPLES = (
    "nusa evaluate model.safetensors --features test.csv --label Class --out evaluation",
    "nusa evaluate old.safetensors new.safetensors --features test-photos --outside web=scraped",
)


def command(  # noqa: PLR0913 (one parameter for each flag)
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL...", help="Models saved by `nusa fit`.")
    ],
    *,
    features: Annotated[
        Path,
        option("INPUT", "Labelled samples: a table, an .npz file or a folder of class folders."),
    ],
    label: options.ModelsLabel = None,
    outside: options.Outside = None,
    out: Annotated[
        Path | None, option("DIR", "The folder for evaluation.html and evaluation.json.")
    ] = None,
    group: options.ModelsGroup = None,
    known: Annotated[
        list[str] | None,
        option("LABELS", "For a model fitted without labels, those that are its one class."),
    ] = None,
    false_alarm: options.FalseAlarmOverride = None,
    carry: Annotated[
        list[str] | None, option("COLUMNS", "Show these columns, such as IDs, with each mistake.")
    ] = None,
    reading: options.ReadingFlags,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure models on labelled samples, and say which is better."""
    names = _model_names(models)
    with command_context(overwrite) as logger:
        from nusa.monitoring.evaluation import PAGE, check_overwrite_evaluation

        if out:
            check_overwrite_evaluation(out)
        first, *others = [reading.load_model(path) for path in models]
        evaluation = first.evaluate(
            features,
            label=label,
            outside=outside,
            against=dict(zip(names[1:], others, strict=True)),
            name=names[0],
            group=group,
            known=",".join(known or ()),
            false_alarm_rate=false_alarm,
            carry=",".join(carry or ()),
            feedback=logger,
            **reading.file_options(),
        )
        if out:
            evaluation.save(out)
    _print_evaluation(evaluation)
    if out:
        print_line(f"Evaluation: {out / PAGE}")
    if evaluation.first_problem:
        logger.warning(
            f"Error: not every sample could be scored. The first is {evaluation.first_problem}"
        )
        raise typer.Exit(EXIT_FAILED)


def _model_names(paths: list[Path]) -> list[str]:
    """Return the paths as they were given, which must differ."""
    names = [str(path) for path in paths]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The model {repeated[0]} is named twice.")
    return names


def _format(figures: dict[str, Any], key: str) -> str:
    """Return a metric with any interval that it has, or "" if it does not apply."""
    if figures[key] is None:
        return ""
    ends = figures["intervals"].get(key)
    return f"{figures[key]:.3f}" + (f" [{ends[0]:.3f}, {ends[1]:.3f}]" if ends else "")


def _print_evaluation(evaluation: "Evaluation") -> None:
    from nusa.monitoring.metrics import METRICS

    models = evaluation.models
    if len(models) == 1 and len(models[0]["by_class"]) <= MAX_CLASSES_PRINTED:
        _print_classes(models[0]["by_class"])
        print_line()
    rows = [
        [metric.title, *(_format(figures, key) for figures in models)]
        for key, metric in METRICS.items()
        if any(figures[key] is not None for figures in models)
    ]
    print_table(["With 95% intervals", *(figures["model"] for figures in models)], rows)
    print_line()
    for sentence in evaluation.answer:
        print_paragraph(sentence)


def _print_classes(by_class: list[dict[str, Any]]) -> None:
    rows = [
        [
            str(entry["class"]),
            "OOD set" if entry["kind"] == "ood" else entry["kind"],
            f"{entry['rows']:,}",
            _format(entry, "false_alarm_rate") or _format(entry, "caught"),
            _format(entry, "accuracy"),
        ]
        for entry in by_class
    ]
    print_table(["Class", "Kind", "Samples", "Flagged", "Accuracy"], rows, n_left_aligned=2)
