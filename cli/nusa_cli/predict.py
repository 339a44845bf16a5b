"""The command `nusa predict`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO, cast

import typer

from nusa.support.errors import InputError
from nusa.support.files import atomic_write, protect_inputs
from nusa_cli import options
from nusa_cli.options import option, switch
from nusa_cli.terminal import EXIT_FAILED, STOPPED_WITHOUT_CHANGES, terminal_logger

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
    no_header: options.NoHeader = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    backbone: options.TextEncoderCopy = None,
    device: options.Device = None,
    out: Annotated[
        Path | None, option("FILE.csv", "The file to write (default: standard output).")
    ] = None,
) -> None:
    """Classify each sample, or flag it as an outlier."""
    if out:
        protect_inputs(out, model, source)
        if out.suffix.lower() != ".csv":
            raise InputError(f"--out {out} must name a .csv file.")
    with terminal_logger(on_interrupt=STOPPED_WITHOUT_CHANGES) as logger:
        from nusa.api.model import Model
        from nusa.prediction import write_predictions

        batches = Model.load(model, device=device or "auto", backbone=backbone).stream(
            source,
            false_alarm_rate=false_alarm,
            carry=",".join(carry or ()),
            why=why,
            feedback=logger,
            no_header=bool(no_header),
            encoding=encoding,
            decimal=cast("DecimalMark | None", decimal),  # `Model` validates it
        )
        with _open_output(out) as file:
            n_samples, n_outliers, n_unscored = write_predictions(batches, file)
    n_scored = n_samples - n_unscored
    if n_scored:
        logger.info(f"{n_outliers:,} of {n_scored:,} are outliers ({n_outliers / n_scored:.1%}).")
    if n_unscored:
        logger.warning(f"Error: {n_unscored:,} could not be scored. The column `problem` says why.")
        raise typer.Exit(EXIT_FAILED)


@contextmanager
def _open_output(path: Path | None) -> Iterator[TextIO]:
    """Open the CSV file for an atomic write; without a path, provide standard output."""
    from nusa.prediction import check_overwrite_predictions

    if path is None:
        yield sys.stdout
        return
    check_overwrite_predictions(path)
    with (
        atomic_write(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file
