"""The command `nusa benchmark`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nusa_cli import options
from nusa_cli.options import option
from nusa_cli.terminal import (
    EXIT_FAILED,
    describe_resuming,
    print_line,
    print_paragraph,
    print_table,
    terminal_logger,
)

if TYPE_CHECKING:
    from nusa_experiments.benchmark.results import BenchmarkResult

EXAMPLES = ("nusa benchmark openood-cifar10 --backbone net.py:Net --weights a.pt",)


def command(  # noqa: PLR0913 (one parameter for each flag)
    benchmark: Annotated[
        str,
        typer.Argument(
            metavar="NAME|FILE.yaml",
            help="openood-cifar10, openood-cifar100, openood-imagenet200, openood-imagenet1k, "
            "open-set-cifar10, or a YAML file.",
        ),
    ],
    *,
    root: Annotated[
        Path, option("DIR", "The folder that the benchmark's paths start from (default .).")
    ] = Path(),
    backbone: Annotated[
        str | None,
        option(
            "NAME",
            "The network: FILE.py:NAME, torchvision:NAME, timm:NAME or hf:NAME. "
            "Or one for each checkpoint, separated by commas.",
        ),
    ] = None,
    weights: Annotated[str | None, option("A,B", "The checkpoints to average over.")] = None,
    methods: Annotated[
        str | None,
        option(
            "A,B",
            "Names from `nusa methods`, or ./mine.py:Score. The default is `baselines`, "
            "the post-hoc baselines, and the default method.",
        ),
    ] = None,
    known: Annotated[
        list[str] | None,
        option("CLASSES", "The classes of the logits, in order. May be repeated per checkpoint."),
    ] = None,
    preprocessing: options.PreprocessingFlags,
    layers: Annotated[
        str | None, option("A,B", "The modules to read as early layers, or none (default: found).")
    ] = None,
    seed: Annotated[int, option("N", "The random seed of the methods (default 0).")] = 0,
    device: options.Device = None,
    redo: Annotated[
        str | None, option("A,B", "Compute these methods' stored results again.")
    ] = None,
    cache: Annotated[
        Path | None, option("DIR", "Where features and results are kept (default OUT/cache).")
    ] = None,
    out: Annotated[
        Path | None, option("DIR", "The folder to write to (default results/benchmarks/NAME).")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Go from checkpoints to a paper's table of near and far OOD results.

    Each image is embedded once for each checkpoint, and each method is tuned on the validation
    OOD set. Running the command again computes only what is missing.
    """
    arguments = options.flatten_groups(locals())
    resume_hint = describe_resuming("features and results", has_redo=bool(redo))
    with terminal_logger(on_interrupt=resume_hint) as logger:
        from nusa_experiments.benchmark.run import run_benchmark
        from nusa_experiments.config.shell import nusa_command

        result = run_benchmark(**arguments, command=nusa_command(*sys.argv[1:]), logger=logger)
    _print_summary(result)
    for failure in result.failures:
        logger.warning(f"Failed: {failure}")
    if result.failures:
        logger.warning(f"Error: {len(result.failures):,} result(s) failed.")
        raise typer.Exit(EXIT_FAILED)


def _print_summary(result: "BenchmarkResult") -> None:
    from nusa_experiments.benchmark.tables import summary_table

    table = summary_table(result)
    # The group is printed above its first column, as in the LaTeX table.
    groups = [column.group if column.key.endswith("auroc") else "" for column in table.columns]
    titles = [column.title.removeprefix(column.group).strip() for column in table.columns]
    print_table(groups, [titles, *table.formatted_rows()])
    print_line()
    for paragraph in (table.caption, *table.notes):
        print_paragraph(paragraph)
    print_line()
    for each in result.checkpoints:
        if each.accuracy is not None:
            with_val = each.accuracy_with_val
            both = "" if with_val is None else f" ({with_val:.2%} with the validation set)"
            print_line(f"Test accuracy of {each.name}: {each.accuracy:.2%}{both}")
    print_line(f"Report: {result.folder / 'report.html'}")
    print_line(f"LaTeX: {result.folder / 'tables' / 'summary.tex'}")
    print_line(f"Every result: {result.folder / 'benchmark.csv'}")
