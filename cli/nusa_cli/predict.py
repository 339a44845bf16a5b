"""nusa predict"""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

import typer

from nusa.errors import InputError
from nusa.files import protect_inputs, replacing
from nusa_cli import options
from nusa_cli.options import option


def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="From `nusa fit`.")],
    source: Annotated[
        Path,
        typer.Argument(metavar="INPUT", help="A table, an .npz, an image or a folder of images."),
    ],
    decimal: Annotated[
        Literal["point", "comma"] | None, option("MARK", options.DECIMAL_HELP)
    ] = None,
    device: options.Device = None,
    out: Annotated[Path | None, option("FILE.csv", "Default: standard output.")] = None,
) -> None:
    """Give each row its class, or flag it as an outlier.

    \b
    Example:
      nusa predict model.safetensors new-beans.csv --out predictions.csv
    """
    from nusa_cli.terminal import working

    if out:
        protect_inputs(out, model, source)
        if out.suffix.lower() != ".csv":
            raise InputError(f"--out {out} must name a .csv file.")
    with working("Stopped. No file was changed.") as terminal, ExitStack() as stack:
        from nusa.model import Model
        from nusa_experiments.predicting import write_predictions

        loaded, file = Model.load(model), sys.stdout
        if out:
            scratch = stack.enter_context(replacing(out))
            file = stack.enter_context(
                scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="")
            )
        rows, outliers = write_predictions(
            loaded, source, file, decimal, device or "auto", terminal
        )
    terminal.say(f"{outliers:,} of {rows:,} are outliers ({outliers / rows:.1%}).")
