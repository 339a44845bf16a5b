"""nusa predict"""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from nusa.support.errors import InputError
from nusa.support.files import atomic_write, protect_inputs
from nusa_cli import options
from nusa_cli.options import option


def command(
    model: options.ModelFile,
    source: options.Input,
    false_alarm: options.OtherRate = None,
    carry: options.Carry = None,
    why: Annotated[
        bool | None, options.switch("--why", "Name the columns that make a row an outlier.")
    ] = None,
    no_header: options.NoHeader = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    backbone: options.BackboneCopy = None,
    device: options.Device = None,
    out: Annotated[Path | None, option("FILE.csv", "Default: standard output.")] = None,
) -> None:
    """Give each row its class, or flag it as an outlier.

    \b
    Example:
      nusa predict model.safetensors new-beans.csv --why --out predictions.csv
    """
    from nusa_cli.terminal import working

    if out:
        protect_inputs(out, model, source)
        if out.suffix.lower() != ".csv":
            raise InputError(f"--out {out} must name a .csv file.")
    with working("Stopped. No file was changed.") as terminal, ExitStack() as stack:
        from nusa.api.model import Model
        from nusa.prediction import check_overwrite_predictions, write_predictions

        blocks = Model.load(model, device or "auto", backbone).stream(
            source,
            false_alarm_rate=false_alarm,
            carry=",".join(carry or ()),
            why=bool(why),
            feedback=terminal,
            no_header=bool(no_header),
            encoding=encoding,
            decimal=decimal,
        )
        file = sys.stdout
        if out:
            check_overwrite_predictions(out)
            scratch = stack.enter_context(atomic_write(out))
            file = stack.enter_context(
                scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="")
            )
        rows, outliers, problems = write_predictions(blocks, file)
    if scored := rows - problems:
        terminal.warning(f"{outliers:,} of {scored:,} are outliers ({outliers / scored:.1%}).")
    if problems:
        terminal.warning(f"Error: {problems:,} could not be scored; the column `problem` says why.")
        raise typer.Exit(1)
