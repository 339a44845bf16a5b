"""The command `nusa run`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nusa.support.logger import ProgressLogger
from nusa_cli import options
from nusa_cli.options import option, switch
from nusa_cli.terminal import (
    EXIT_FAILED,
    command_context,
    describe_resuming,
    print_line,
    print_paragraph,
    print_table,
)

if TYPE_CHECKING:
    from nusa.pages.tables import Table
    from nusa.settings.settings import Settings
    from nusa_experiments.evaluation.advice import Advice
    from nusa_experiments.evaluation.ranking import Ranking
    from nusa_experiments.execution.summary import RunSummary

MAX_FAILURES_SHOWN = 10

EXAMPLES = (
    "nusa run --features bundled --known 0,2,5,7,9",
    "nusa run --features beans.csv --label Class",
)


def command(  # noqa: PLR0913 (one parameter for each flag)
    *,
    known: Annotated[
        list[str] | None,
        option("CLASSES", "The known classes of a class split, by label or name. May be repeated."),
    ] = None,
    unknown: Annotated[
        list[str] | None,
        option("CLASSES", "The unknown classes of a class split. May be repeated."),
    ] = None,
    n_known: Annotated[
        int | None, option("K", "Run every class split with K known classes.")
    ] = None,
    n_unknown: Annotated[
        int | None, option("K", "Run every class split with K unknown classes.")
    ] = None,
    all: Annotated[bool | None, switch("--all", "Run every class split.")] = None,
    first: Annotated[
        int | None, option("N", "Run only the first N class splits of each size.")
    ] = None,
    sample: Annotated[
        int | None, option("N", "Run only N random class splits of each size.")
    ] = None,
    data_flags: options.DataFlags,
    outside: options.Outside = None,
    general: options.GeneralFlags,
    methods: Annotated[
        str | None,
        option(
            "A,B",
            "The methods to compare: names from `nusa methods`, a set (paper, shortlist, all), "
            "or ./mine.py:Score.",
        ),
    ] = None,
    repeats: Annotated[
        int | None, option("N", "Repeat with N seeds, starting at --seed (default 1).")
    ] = None,
    engine: Annotated[
        str | None, option("NAME", "fast (default), or reference for the unoptimised code.")
    ] = None,
    evaluate_on: Annotated[
        str | None, option("SPLIT", "test (default), or val for tuning.")
    ] = None,
    redo: Annotated[
        list[str] | None, option("NAME", "Discard this method's results and compute them again.")
    ] = None,
    workers: Annotated[
        int | None,
        option("N", "The number of processes (default: as many as cores and memory allow)."),
    ] = None,
    scheduler: Annotated[str | None, option("ADDRESS", "Run on this Dask cluster.")] = None,
    out: Annotated[
        Path | None, option("DIR", "The run folder (default results/runs/NAME-HASH).")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare how well methods detect unknown classes.

    A class split holds some classes out of training, as the unknown classes.
    By default there are up to 20 class splits, each holding out about 30% of the classes.
    Running the command again computes only the missing results.
    """
    flags = options.as_settings(locals(), exclude={"overwrite", "redo", "out"})
    resume_hint = describe_resuming("results", has_redo=bool(redo))
    with command_context(overwrite, on_interrupt=resume_hint) as logger:
        from nusa.settings.settings import load_settings
        from nusa_experiments.config.description import Invocation
        from nusa_experiments.config.shell import nusa_command
        from nusa_experiments.execution.launch import run_settings
        from nusa_experiments.execution.summary import advised_studies

        settings = load_settings(**flags)
        invocation = Invocation(command=nusa_command(*sys.argv[1:]), config=general.config)
        redo_methods = [name.strip() for names in redo or () for name in names.split(",")]
        summary = run_settings(settings, out, redo_methods, logger, invocation)
    for _, ranking, advice in advised_studies(summary):
        if ranking and advice:
            _print_ranking(ranking, summary)
            _print_advice(advice, ranking, settings)
    print_line(f"Report: {nusa_command('report', str(summary.folder))}")
    if summary.failed():
        _print_failures(summary, logger)
        raise typer.Exit(EXIT_FAILED)


def _print_ranking(ranking: "Ranking", summary: "RunSummary") -> None:
    from nusa_experiments.evaluation.study import PROTOCOL_EXPLANATIONS
    from nusa_experiments.report.tables import METRIC_TITLES, ood_table, ranking_table

    columns = ["method", *METRIC_TITLES, "pixel_auroc", "seconds"]
    _print_method_table(ranking_table(ranking, None).select("", columns, narrow=True), summary)
    ood_results = ood_table(ranking)
    if ood_results:
        print_line(ood_results.caption)
        _print_method_table(ood_results, summary)
    print_paragraph(f"{ranking.conclusion()} {ranking.describe_averaging()} * can be saved.")
    if "backbone" in summary.description.meta:
        protocol = ranking.study.protocol
        print_paragraph(f"Protocol: {protocol}. {PROTOCOL_EXPLANATIONS[protocol]}")
    print_line()


def _print_method_table(table: "Table", summary: "RunSummary") -> None:
    """Print a table that has a row for each method, and mark the methods that can be saved."""
    rows = []
    for method, *cells in table.formatted_rows():
        marked_name = f"{method} *" if summary.methods[method].savable else method
        rows.append([marked_name, *cells])
    print_table([column.title for column in table.columns], rows)
    print_line()


def _print_advice(advice: "Advice", ranking: "Ranking", settings: "Settings") -> None:
    from nusa_experiments.evaluation.next_steps import next_steps

    print_paragraph(advice.text)
    fit_options = settings.model_dump(include={"false_alarm", "per_class"}, exclude_defaults=True)
    steps = next_steps(advice, ranking, fit_options)
    if steps:
        print_line("\n  ".join([steps.purpose, *steps.commands]))


def _print_failures(summary: "RunSummary", logger: ProgressLogger) -> None:
    failed = summary.failed()
    for name, reason in failed[:MAX_FAILURES_SHOWN]:
        logger.warning(f"Failed: {name}: {reason}")
    if summary.failures:
        outlook = "The next run retries them."
    else:  # only methods that do not suit the data, which a retry cannot change
        _, outlook = failed[0]
    logger.warning(f"Error: {len(failed):,} result(s) or method(s) failed. {outlook}")
