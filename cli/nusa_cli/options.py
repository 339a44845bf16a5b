"""Options that several commands share. They default to None, so that a YAML file shows through."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text, show_default=False)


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
        "PATH", "A table (CSV, TSV, ARFF, Parquet, xlsx), an .npz, a photo folder or 'bundled'."
    ),
]
Label = Annotated[
    str | None, option("COLUMN", "A table's labels (default: label, class or target).")
]
NoLabel = Annotated[bool | None, switch("--no-label", "All rows are of one class.")]
Drop = Annotated[list[str] | None, option("COLUMNS", "Columns that are not features.")]
Keep = Annotated[list[str] | None, option("COLUMNS", "Features that only look like row numbers.")]
Categories = Annotated[
    list[str] | None, option("COLUMNS", "Take these as categories, each spelling by itself.")
]
Text = Annotated[str | None, option("COLUMN", "A column of sentences to embed.")]
Group = Annotated[str | None, option("COLUMN", "Rows with one value here stay on one side.")]
Time = Annotated[str | None, option("COLUMN", "Divide the rows in blocks, in this order.")]
Divide = Annotated[str | None, option("HOW", "auto (default), random or blocks.")]
NoHeader = Annotated[bool | None, switch("--no-header", "The columns have no names: 1, 2, ...")]
Encoding = Annotated[str | None, option("NAME", "Of a text file, such as cp1252 (default UTF-8).")]
Decimal = Annotated[str | None, option("MARK", "point or comma, where a table leaves it open.")]
Scale = Annotated[str | None, option("HOW", "auto (default), none or standard.")]
Backbone = Annotated[
    str | None, option("NAME", "For photos, timm:NAME; for text, a sentence-transformers model.")
]
ImagesPerClass = Annotated[int | None, option("N", "Use a seeded subset of the images.")]
Outside = Annotated[list[str] | None, option("NAME=PATH", "Rows of no class; may be repeated.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="From `nusa fit`.")]
Input = Annotated[
    Path, typer.Argument(metavar="INPUT", help="A table, an .npz, an image or a folder of images.")
]
Carry = Annotated[list[str] | None, option("COLUMNS", "Copy these, such as ids, along.")]
OtherRate = Annotated[float | None, option("RATE", "Another false-alarm rate than the model's.")]
BackboneCopy = Annotated[
    str | None, option("FOLDER", "A copy of the sentence model that MODEL was fitted with.")
]
OutlierLabel = Annotated[str | None, option("VALUE", "The label of rows that are of no class.")]


def flags(arguments: dict[str, Any], *others: str) -> dict[str, Any]:
    """A command's arguments as settings, without the `others`, which are not."""
    settings = {key: value for key, value in arguments.items() if key not in others}
    for key in settings.keys() & {"drop", "keep", "categories"}:  # given again, they add up
        settings[key] = ",".join(settings[key]) if settings[key] else None
    return settings
