"""The command `nusa predict`."""

from pathlib import Path
from typing import Annotated

import typer

from nusa.support.errors import format_count
from nusa.support.files import protect_inputs
from nusa_cli import options
from nusa_cli.options import option, switch
from nusa_cli.terminal import EXIT_FAILED, command_context, write_data

EXAMPLES = ("nusa predict model.safetensors new-beans.csv --why --out predictions.csv",)


def command(  # noqa: PLR0913 (one parameter for each flag)
    model: options.ModelFile,
    source: options.Input,
    *,
    false_alarm: options.FalseAlarmOverride = None,
    carry: options.Carry = None,
    why: Annotated[bool, switch("--why", "Name the columns that make a row an outlier.")] = False,
    heatmaps: Annotated[
        Path | None,
        option("DIR", "For a model of --defects: draw where each flagged photo is odd."),
    ] = None,
    reading: options.ReadingFlags,
    workers: Annotated[
        int | None,
        option("N", "The number of processes for a large table (default: the cores, up to 4)."),
    ] = None,
    out: Annotated[
        Path | None, option("FILE.csv", "The file to write (default: standard output).")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Classify each sample, or flag it as an outlier."""
    if out:
        protect_inputs(out, model, source)
        options.check_suffix("--out", out, ".csv", any_case=True)
    with command_context(overwrite) as logger:
        from nusa.api.prediction_csv import save_predictions, write_predictions
        from nusa.support.memory import keep_freed_memory

        keep_freed_memory()
        batches = reading.load_model(model).stream(
            source,
            false_alarm_rate=false_alarm,
            carry=",".join(carry or ()),
            why=why,
            heatmaps=heatmaps,
            workers="auto" if workers is None else workers,
            feedback=logger,
            **reading.file_options(),
        )
        counts = save_predictions(batches, out) if out else write_predictions(batches, write_data)
    n_scored = counts.samples - counts.problems
    if n_scored:
        share = counts.outliers / n_scored
        logger.info(f"{counts.outliers:,} of {n_scored:,} are outliers ({share:.1%}).")
    if heatmaps and counts.outliers:
        logger.info(f"Their heat maps are in {heatmaps}.")
    if counts.problems:
        logger.warning(_unscored_message(counts.problems, n_scored))
        raise typer.Exit(EXIT_FAILED)


def _unscored_message(n_unscored: int, n_scored: int) -> str:
    message = f"Error: {format_count(n_unscored, 'sample')} could not be scored"
    if n_scored == 1:
        message += "; the other one was written"
    elif n_scored:
        message += f"; the other {n_scored:,} were written"
    return f"{message}. The column `problem` says why."
