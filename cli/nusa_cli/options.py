"""The flags that several commands share.

They default to None, so that a flag that was not given does not override the YAML file.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import typer


def option(metavar: str, help_text: str) -> Any:
    """Declare a flag that takes a value, shown in the help as `metavar`."""
    return typer.Option(metavar=metavar, help=help_text, show_default=False)


def switch(flag: str, help_text: str) -> Any:
    """Declare a flag that takes no value."""
    return typer.Option(flag, help=help_text, show_default=False)


def as_settings(arguments: dict[str, Any], exclude: Collection[str]) -> dict[str, Any]:
    """Return a command's arguments for `load_settings`, without those that are not settings."""
    settings = {key: value for key, value in arguments.items() if key not in exclude}
    for key in settings.keys() & {"drop", "keep", "categories", "numbers"}:
        # `--drop a --drop b` means `--drop a,b`.
        settings[key] = ",".join(settings[key]) if settings[key] else None
    return settings


# General.
Config = Annotated[Path | None, option("FILE", "A YAML file of settings. Flags override it.")]
Seed = Annotated[int | None, option("N", "The random seed for training (default 0).")]
DivisionSeed = Annotated[
    int | None, option("N", "The random seed for splitting the data (default 0).")
]
Device = Annotated[str | None, option("NAME", "auto (default), cpu, cuda, cuda:N or mps.")]
Overwrite = Annotated[
    bool, switch("--overwrite", "Replace files even if they were edited, or are not from nusa.")
]

# The data to learn from.
Features = Annotated[
    str | None,
    option(
        "PATH",
        "The data: a table (CSV, TSV, ARFF, JSON Lines, Parquet, xlsx), an .npz file, "
        "a folder of images or of .npy files, or 'bundled' for CIFAR-10 features.",
    ),
]
Images = Annotated[
    Path | None,
    option(
        "PATH",
        "A folder with a subfolder for each class, or CIFAR-10's archive or batch folder "
        "(default: download CIFAR-10).",
    ),
]
Scale = Annotated[str | None, option("HOW", "Feature scaling: auto (default), none or standard.")]
Backbone = Annotated[
    str | None,
    option("NAME", "The encoder: timm:NAME for images, a sentence-transformers model for text."),
]
Defects = Annotated[
    bool | None, switch("--defects", "Look for small defects in photos, by scoring their patches.")
]
ImagesPerClass = Annotated[int | None, option("N", "Use at most N random images of each class.")]
OutlierLabel = Annotated[
    str | None, option("VALUE", "The label that marks outliers, which belong to no class.")
]
Outside = Annotated[
    list[str] | None, option("NAME=PATH", "An out-of-distribution (OOD) set. May be repeated.")
]

# The columns of a table.
Label = Annotated[
    str | None, option("COLUMN", "The column of labels (default: label, class or target).")
]
NoLabel = Annotated[bool | None, switch("--no-label", "Treat all samples as one class.")]
Drop = Annotated[list[str] | None, option("COLUMNS", "Do not use these columns as features.")]
Keep = Annotated[
    list[str] | None,
    option("COLUMNS", "Use these columns as features, even if they look like ids or dates."),
]
Categories = Annotated[
    list[str] | None,
    option("COLUMNS", "Treat these columns as categorical, with one category for each spelling."),
]
Numbers = Annotated[list[str] | None, option("COLUMNS", "Read these columns as numbers.")]
ImageColumn = Annotated[str | None, option("COLUMN", "The column with the paths of images.")]
Text = Annotated[str | None, option("COLUMNS", "The columns of text to embed, as one text.")]

# The split into training and held-out samples.
Group = Annotated[
    str | None, option("COLUMN", "Keep rows with the same value in this column in the same split.")
]
Time = Annotated[
    str | None, option("COLUMN", "Sort the rows by this column, and split them in time blocks.")
]
Divide = Annotated[
    str | None,
    option("HOW", "How to split the data: auto (default), random, or blocks of consecutive rows."),
]

# The format of a table's file.
NoHeader = Annotated[
    bool | None, switch("--no-header", "The file has no header. Its columns are named 1, 2, ...")
]
Encoding = Annotated[
    str | None, option("NAME", "The file's text encoding, such as cp1252 (default UTF-8).")
]
Decimal = Annotated[
    str | None,
    option("MARK", "The decimal mark, point or comma (default: detected; a model's own)."),
]

# Using a fitted model.
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by `nusa fit`.")]
Input = Annotated[
    Path,
    typer.Argument(metavar="INPUT", help="A table, an .npz file, an image or a folder of images."),
]
Carry = Annotated[
    list[str] | None, option("COLUMNS", "Copy these columns, such as IDs, to the output.")
]
FalseAlarmOverride = Annotated[
    float | None, option("RATE", "Use this false-alarm rate in place of the model's.")
]
ModelsLabel = Annotated[
    str | None,
    option("COLUMN", "The column of labels (default: the model's, or label, class or target)."),
]
ModelsGroup = Annotated[
    str | None,
    option("COLUMN", "Rows with the same value here are dependent (default: the model's column)."),
]
TextEncoderCopy = Annotated[
    str | None, option("FOLDER", "A local copy of the text encoder that MODEL was fitted with.")
]
