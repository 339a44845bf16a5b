"""The command `nusa predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from nusa.support.errors import InputError
from nusa.support.files import allow_overwrite, protect_inputs
from nusa_cli import options
from nusa_cli.options import option, switch
from nusa_cli.terminal import (
    EXIT_FAILED,
    STOPPED_WITHOUT_CHANGES,
    count_samples,
    terminal_logger,
    write_data,
)

EXAMPLES = ("nusa predict model.safetensors new-beans.csv --why --out predictions.csv",)

if TYPE_CHECKING:
    from nusa.io.options import DecimalMark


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
    no_header: options.NoHeader = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    backbone: options.TextEncoderCopy = None,
    device: options.Device = None,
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
        if out.suffix.lower() != ".csv":
            raise InputError(f"--out {out} must name a .csv file.")
    with (
        allow_overwrite(overwrite),
        terminal_logger(on_interrupt=STOPPED_WITHOUT_CHANGES) as logger,
    ):
        from nusa.api.model import Model
        from nusa.api.prediction_csv import save_predictions, write_predictions
        from nusa.support.devices import keep_freed_memory

        keep_freed_memory()
        batches = Model.load(model, device=device or "auto", backbone=backbone).stream(
            source,
            false_alarm_rate=false_alarm,
            carry=",".join(carry or ()),
            why=why,
            heatmaps=heatmaps,
            workers="auto" if workers is None else workers,
            feedback=logger,
            no_header=bool(no_header),
            encoding=encoding,
            decimal=cast("DecimalMark | None", decimal),  # `Model` validates it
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
    message = f"Error: {count_samples(n_unscored)} could not be scored"
    if n_scored == 1:
        message += "; the other one was written"
    elif n_scored:
        message += f"; the other {n_scored:,} were written"
    return f"{message}. The column `problem` says why."
