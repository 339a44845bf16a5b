"""nusa predict"""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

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
    no_header: options.NoHeader = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    backbone: Annotated[
        str | None, option("FOLDER", "A copy of the sentence model that MODEL was fitted with.")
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
        from nusa.data.options import Notation
        from nusa.model.model import Model
        from nusa.model.predictions import claim_predictions, write_predictions

        given = {"no_header": bool(no_header), "encoding": encoding, "decimal": decimal}
        notation = Notation.checked(given, "Options")
        loaded, file = Model.load(model, device or "auto", backbone), sys.stdout
        if out:
            claim_predictions(out)
            scratch = stack.enter_context(replacing(out))
            file = stack.enter_context(
                scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="")
            )
        rows, outliers = write_predictions(loaded.stream(source, notation, terminal), file)
    terminal.say(f"{outliers:,} of {rows:,} are outliers ({outliers / rows:.1%}).")
