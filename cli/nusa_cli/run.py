"""nusa run"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nusa_cli import options
from nusa_cli.options import option
from nusa_experiments.config.shell import nusa_command

if TYPE_CHECKING:
    from nusa.settings.settings import Settings
    from nusa_experiments.evaluation.advice import Advice
    from nusa_experiments.evaluation.ranking import Ranking
    from nusa_experiments.execution.runner import Summary

FAILURES_SHOWN = 10


def command(
    known: Annotated[
        list[str] | None,
        option("CLASSES", "One split's known classes, by label or name; may be repeated."),
    ] = None,
    unknown: Annotated[list[str] | None, option("CLASSES", "One split's unknown classes.")] = None,
    n_known: Annotated[int | None, option("K", "Every split with K known classes.")] = None,
    n_unknown: Annotated[int | None, option("K", "Every split with K unknown classes.")] = None,
    all: Annotated[bool | None, typer.Option("--all", help="Every split.")] = None,
    first: Annotated[int | None, option("N", "Only the first N splits of each size.")] = None,
    sample: Annotated[int | None, option("N", "Only N random splits of each size.")] = None,
    features: options.Features = None,
    label: options.Label = None,
    no_label: options.NoLabel = None,
    drop: options.Drop = None,
    keep: options.Keep = None,
    categories: options.Categories = None,
    text: options.Text = None,
    group: options.Group = None,
    time: options.Time = None,
    divide: options.Divide = None,
    no_header: options.NoHeader = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    scale: options.Scale = None,
    backbone: options.Backbone = None,
    images_per_class: options.ImagesPerClass = None,
    outlier_label: options.OutlierLabel = None,
    outside: options.Outside = None,
    config: options.Config = None,
    seed: options.Seed = None,
    division_seed: options.DivisionSeed = None,
    device: options.Device = None,
    methods: Annotated[
        str | None,
        option("A,B", "paper, shortlist, all, names from `nusa methods`, or ./mine.py:Score."),
    ] = None,
    repeats: Annotated[int | None, option("N", "Run N seeds, from --seed on (default 1).")] = None,
    engine: Annotated[
        str | None, option("NAME", "fast (default), or reference: the plain loop.")
    ] = None,
    evaluate_on: Annotated[str | None, option("ROWS", "test (default), or val for tuning.")] = None,
    redo: Annotated[
        list[str] | None, option("NAME", "Discard this method's results and compute them again.")
    ] = None,
    workers: Annotated[
        int | None, option("N", "Local processes (default: what cores and memory allow).")
    ] = None,
    scheduler: Annotated[str | None, option("ADDRESS", "Run on this Dask cluster.")] = None,
    out: Annotated[
        Path | None, option("DIR", "The run folder (default results/runs/NAME-HASH).")
    ] = None,
) -> None:
    """Score methods on known/unknown class splits.

    Without a selector, about 30% of the classes are hidden, in up to 20 splits.
    A second run computes only what is missing.

    \b
    Examples:
      nusa run --features bundled --known 0,2,5,7,9
      nusa run --features beans.csv --label Class
    """
    flags = options.flags(locals(), "redo", "out")
    from nusa_cli.terminal import working

    again = "the same command without --redo" if redo else "the same command"
    with working(f"Stopped. Finished results are saved; {again} resumes.") as terminal:
        from nusa.settings.settings import load_settings
        from nusa_experiments.comparison import advised_studies, run_settings
        from nusa_experiments.config.description import Invocation

        settings, typed = load_settings(**flags), Invocation(nusa_command(*sys.argv[1:]), config)
        redone = [name.strip() for names in redo or () for name in names.split(",")]
        summary = run_settings(settings, out, redone, terminal, typed)
    for _, ranking, advice in advised_studies(summary):
        if ranking and advice:
            _print_ranking(ranking, summary)
            _print_advice(advice, ranking, settings)
    print(f"Report: {nusa_command('report', str(summary.folder))}")
    if failed := summary.failed():
        for what, reason in failed[:FAILURES_SHOWN]:
            terminal.warning(f"Failed: {what}: {reason}")
        retried = " The next run retries them." if summary.failures else f" {failed[0][1]}"
        terminal.warning(f"Error: {len(failed):,} result(s) or method(s) failed.{retried}")
        raise typer.Exit(1)


def _print_ranking(ranking: "Ranking", summary: "Summary") -> None:
    from nusa_cli.terminal import print_table, print_text
    from nusa_experiments.evaluation.study import PROTOCOLS
    from nusa_experiments.report.tables import METRIC_TITLES, outside_table, ranking_table

    keys = ["method", *METRIC_TITLES, "seconds"]
    main = ranking_table(ranking, None).pick("", keys, narrow=True)
    for table in filter(None, (main, outside_table(ranking))):
        rows = [[m + " *" * summary.methods[m].savable, *cells] for m, *cells in table.texts()]
        if table is not main:
            print(table.caption)
        print_table([column.title for column in table.columns], rows)
        print()
    print_text(f"{ranking.answer()} {ranking.basis()} * can be saved.")
    if "backbone" in summary.description.meta:
        print_text(f"Protocol: {ranking.study.protocol}. {PROTOCOLS[ranking.study.protocol]}")
    print()


def _print_advice(advice: "Advice", ranking: "Ranking", settings: "Settings") -> None:
    from nusa_cli.terminal import print_text
    from nusa_experiments.evaluation.next_steps import next_steps

    print_text(advice.text)
    given = settings.model_dump(include={"false_alarm", "per_class"}, exclude_defaults=True)
    if steps := next_steps(advice, ranking, given):
        print(steps.purpose, *steps.commands, sep="\n  ")
