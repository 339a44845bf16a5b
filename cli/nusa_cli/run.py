"""nusa run"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nusa_cli import options
from nusa_cli.options import option
from nusa_experiments.shell import nusa_command

if TYPE_CHECKING:
    from nusa_experiments.report.studies import Study
    from nusa_experiments.runner import Summary
    from nusa_experiments.settings import Settings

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
    drop: options.Drop = None,
    keep: options.Keep = None,
    group: options.Group = None,
    decimal: options.Decimal = None,
    scale: options.Scale = None,
    config: options.Config = None,
    seed: options.Seed = None,
    division_seed: options.DivisionSeed = None,
    device: options.Device = None,
    methods: Annotated[
        str | None,
        option("A,B", "From `nusa methods`, or ./mine.py:Score (default: the paper's twelve)."),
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

    A second run computes only what is missing.

    \b
    Examples:
      nusa run --known 0,2,5,7,9
      nusa run --features beans.csv --label Class --n-unknown 2
    """
    flags = options.flags(locals(), "redo", "out")
    from nusa_cli.terminal import working

    again = "the same command without --redo" if redo else "the same command"
    with working(f"Stopped. Finished results are saved; {again} resumes.") as terminal:
        from nusa_experiments.report.studies import load_studies
        from nusa_experiments.runner import run_study
        from nusa_experiments.settings import load_settings

        settings, typed = load_settings(**flags), nusa_command(*sys.argv[1:])
        redone = [name.strip() for names in redo or () for name in names.split(",")]
        summary = run_study(settings, out, redone, terminal, typed, config)
    for study in load_studies([summary.folder]):
        _print_ranking(study.only(summary.jobs), summary, settings)
    print(f"Report: {nusa_command('report', str(summary.folder))}")
    if summary.failures:
        classes = study.classes
        for job, message in summary.failures[:FAILURES_SHOWN]:
            split = classes.written(job.split)
            terminal.say(f"Failed: {job.method} on {split}, seed {job.seed}: {message}")
        terminal.say(
            f"Error: {len(summary.failures):,} result(s) failed. The next run retries them."
        )
        raise typer.Exit(1)


def _print_ranking(study: "Study", summary: "Summary", settings: "Settings") -> None:
    from nusa_cli.terminal import print_table, print_text
    from nusa_experiments.report.ranking import Ranking
    from nusa_experiments.report.studies import PROTOCOLS
    from nusa_experiments.report.tables import METRIC_TITLES, ranking_table

    if not (ranking := Ranking.of(study)):
        return
    table = ranking_table(ranking, None).pick(
        "", ["method", *METRIC_TITLES, "seconds"], narrow=True
    )
    savable = [name for name in ranking.methods if summary.methods[name].savable]
    rows = [[name + " *" * (name in savable), *cells] for name, *cells in table.texts()]
    print_table([column.title for column in table.columns], rows)
    print()
    print_text(f"{ranking.answer()} {ranking.basis()} {ranking.intervals.covers}")
    print_text(f"Protocol: {study.protocol}. {PROTOCOLS[study.protocol]}")
    if savable:
        seed = ["--seed", str(settings.seed)] if settings.seed else []
        words = *seed, "--method", savable[0], "--out", "model.safetensors"
        print("* can be saved. To fit the best of them:")
        print(f"  {study.description.command('fit', *words)}")
