"""Options that several commands share. They default to None, so that a YAML file shows through."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Config = Annotated[Path | None, option("FILE", "YAML settings; flags take precedence.")]
Seed = Annotated[int | None, option("N", "The seed of training (default 0).")]
Device = Annotated[str | None, option("NAME", "auto (default), cpu, cuda, cuda:N or mps.")]
DivisionSeed = Annotated[int | None, option("N", "The seed that divides rows (default 0).")]
Images = Annotated[
    Path | None,
    option("PATH", "Class folders, or CIFAR-10's archive or batch folder (default: download it)."),
]
Features = Annotated[
    str | None,
    option(
        "FILE",
        "An .npz, CSV, TSV, Parquet or xlsx file, or 'bundled' "
        "(default: results/features.npz if it exists, else bundled).",
    ),
]
Label = Annotated[
    str | None, option("COLUMN", "A table's labels (default: label, class or target).")
]
Drop = Annotated[list[str] | None, option("COLUMNS", "Columns that are not features.")]
Keep = Annotated[list[str] | None, option("COLUMNS", "Features that only look like row numbers.")]
Group = Annotated[str | None, option("COLUMN", "Rows with one value here stay on one side.")]
DECIMAL_HELP = "point or comma, where a table leaves it open."
Decimal = Annotated[str | None, option("MARK", DECIMAL_HELP)]
Scale = Annotated[str | None, option("HOW", "auto (default), none or standard.")]


def flags(arguments: dict[str, Any], *others: str) -> dict[str, Any]:
    """A command's arguments as settings, without the `others`, which are not."""
    settings = {key: value for key, value in arguments.items() if key not in others}
    for key in settings.keys() & {"drop", "keep"}:  # given more than once, they add up
        settings[key] = ",".join(settings[key]) if settings[key] else None
    return settings
