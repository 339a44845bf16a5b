"""The flags that several commands share, singly or as a group.

They default to None, so that a flag that was not given does not override the YAML file.
"""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nusa.support.errors import InputError

if TYPE_CHECKING:
    from nusa.api.model import Model


def option(metavar: str, help_text: str) -> Any:
    """Declare a flag that takes a value, shown in the help as `metavar`."""
    return typer.Option(metavar=metavar, help=help_text, show_default=False)


def switch(flag: str, help_text: str) -> Any:
    """Declare a flag that takes no value."""
    return typer.Option(flag, help=help_text, show_default=False)


def check_suffix(flag: str, path: Path, suffix: str, any_case: bool = False) -> None:
    """Refuse an output file of another type than the command writes."""
    if (path.suffix.lower() if any_case else path.suffix) != suffix:
        raise InputError(f"{flag} {path} must name a {suffix} file.")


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


class FlagGroup:
    """Base class of flags that go together. A command takes a group as one parameter."""


@dataclass(frozen=True, kw_only=True)
class GeneralFlags(FlagGroup):
    """The settings file, the seeds and the device."""

    config: Config = None
    seed: Seed = None
    division_seed: DivisionSeed = None
    device: Device = None


@dataclass(frozen=True, kw_only=True)
class DataFlags(FlagGroup):
    """The data to learn from, and how to read and split it."""

    features: Features = None
    label: Label = None
    no_label: NoLabel = None
    drop: Drop = None
    keep: Keep = None
    categories: Categories = None
    numbers: Numbers = None
    text: Text = None
    images: ImageColumn = None
    group: Group = None
    time: Time = None
    divide: Divide = None
    no_header: NoHeader = None
    encoding: Encoding = None
    decimal: Decimal = None
    scale: Scale = None
    backbone: Backbone = None
    defects: Defects = None
    images_per_class: ImagesPerClass = None
    outlier_label: OutlierLabel = None


@dataclass(frozen=True, kw_only=True)
class PreprocessingFlags(FlagGroup):
    """How a user's network expects its images."""

    image_size: Annotated[int | None, option("N", "Your network's input size, N x N pixels.")] = (
        None
    )
    resize: Annotated[
        int | None,
        option("N", "Resize the shorter side to N, and take the central --image-size pixels."),
    ] = None
    mean: Annotated[
        str | None, option("R,G,B", "Your network's normalisation mean, for pixels in 0 to 1.")
    ] = None
    std: Annotated[str | None, option("R,G,B", "The standard deviation that goes with --mean.")] = (
        None
    )


@dataclass(frozen=True, kw_only=True)
class ReadingFlags(FlagGroup):
    """How a saved model reads new samples."""

    no_header: NoHeader = None
    encoding: Encoding = None
    decimal: Decimal = None
    backbone: TextEncoderCopy = None
    device: Device = None

    def load_model(self, path: Path) -> "Model":
        """Return the model in a file, with its encoder on the chosen device."""
        from nusa.api.model import Model

        return Model.load(path, device=self.device or "auto", backbone=self.backbone)

    def file_options(self) -> dict[str, Any]:
        """Return the keywords that tell a `Model`'s methods the format of a table's file."""
        return {
            "no_header": bool(self.no_header),
            "encoding": self.encoding,
            "decimal": self.decimal,
        }


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return the command as Typer needs it, with a parameter for each flag of each `FlagGroup`."""
    groups = {}
    flags: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if parameter.annotation in FlagGroup.__subclasses__():
            groups[name] = parameter.annotation
            flags += inspect.signature(parameter.annotation).parameters.values()
        else:
            flags.append(parameter)

    def expanded(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(
                **{flag.name: arguments.pop(flag.name) for flag in fields(group)}
            )
        command(**arguments)

    expanded.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    return expanded


def flatten_groups(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return a command's arguments, with the flags of each `FlagGroup` in its place."""
    flags: dict[str, Any] = {}
    for name, value in arguments.items():
        flags |= vars(value) if isinstance(value, FlagGroup) else {name: value}
    return flags


def as_settings(arguments: dict[str, Any], exclude: Collection[str]) -> dict[str, Any]:
    """Return a command's arguments for `load_settings`, without those that are not settings."""
    settings = {
        key: value for key, value in flatten_groups(arguments).items() if key not in exclude
    }
    for key in settings.keys() & {"drop", "keep", "categories", "numbers"}:
        # `--drop a --drop b` means `--drop a,b`.
        settings[key] = ",".join(settings[key]) if settings[key] else None
    return settings
