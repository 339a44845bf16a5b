"""Stream a table, features or images through a model, into CSV."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from nusa.arrays import Array
from nusa.errors import InputError
from nusa.model import Model
from nusa_experiments.backbones.embedding import Backbone
from nusa_experiments.data import cells, npz, photos
from nusa_experiments.data.features import read_meta
from nusa_experiments.data.numbers import NumberReader
from nusa_experiments.devices import choose_device
from nusa_experiments.feedback import SILENT, Feedback
from nusa_experiments.spreadsheet import as_text

IMAGES_TOGETHER = 256
Block = tuple[Sequence[str] | None, Array]  # the rows' file names, if they are images; the rows


def write_predictions(
    model: Model,
    source: Path,
    out: TextIO,
    decimal: str | None = None,
    device: str = "auto",
    feedback: Feedback = SILENT,
) -> tuple[int, int]:
    """Write a line for each row of `source`. Returns the numbers of rows and of outliers."""
    if not source.exists():
        raise InputError(f"{source}: no such file or folder.")
    if source.is_dir() or source.suffix.lower() in photos.SUFFIXES:
        blocks = _image_blocks(model, source, device, feedback)
    elif source.suffix.lower() in cells.SUFFIXES:
        blocks = _table_blocks(model, source, decimal)
    elif source.suffix.lower() == ".npz":
        blocks = _feature_blocks(model, source, feedback)
    else:
        raise InputError(f"{source}: expected images, .npz, {', '.join(cells.SUFFIXES)}.")

    writer, done, flagged = csv.writer(out, lineterminator="\n"), 0, 0
    names = {name: as_text(str(name)) for name in model.classes}
    for files, x in blocks:
        nearest, outlier, score, p_value = (column.tolist() for column in model.predict(x))
        if not done:
            key = "file" if files else "row"
            writer.writerow([key, "class", "nearest_class", "outlier", "score", "p_value"])
        keys = map(as_text, files) if files else range(done + 1, done + len(x) + 1)
        writer.writerows(
            (key, "" if o else names[c], names[c], int(o), f"{s:.8g}", f"{p:.8g}")
            for key, c, o, s, p in zip(keys, nearest, outlier, score, p_value, strict=True)
        )
        done, flagged = done + len(x), flagged + sum(outlier)
    if not done:
        raise InputError(f"{source} has no rows or images.")
    return done, flagged


def _table_blocks(model: Model, path: Path, decimal: str | None) -> Iterator[Block]:
    if model.columns is None:
        raise InputError(
            f"The model was not fitted on a table, so {path}'s columns mean nothing to it."
        )
    with cells.open_cells(path, model.columns, whole=False) as table:
        if missing := [name for name in model.columns if not table.matches(name)]:
            raise InputError(f"{path} lacks the model's column(s): {', '.join(missing)}.")
        positions = [table.find(name, "the model") for name in model.columns]
        if len(set(positions)) < len(positions):
            raise InputError(f"{path}: the model has columns that differ only in case; give each.")
        for _, x in NumberReader(table, positions, decimal, "").chunks():
            yield None, x


def _feature_blocks(model: Model, path: Path, feedback: Feedback) -> Iterator[Block]:
    present = npz.array_names(path)
    name = next(
        (n for n in ("x", "test_x") if n in present), present[0] if len(present) == 1 else ""
    )
    if not name:
        raise InputError(f"{path} has no array x or test_x. It has: {', '.join(present)}.")
    theirs, ours = (
        read_meta(path).get("weights"),
        model.about.get("features", {}).get("weights"),
    )
    if theirs and ours and theirs != ours:
        raise InputError(f"{path} comes from another backbone than the model's. Pass the images.")
    feedback.say(f"Reading the array {name}.")
    for x in npz.stream_rows(path, name):
        if x.shape[1] != model.n_columns:
            raise InputError(
                f"{path}: {name} has {x.shape[1]} columns, the model {model.n_columns}."
            )
        yield None, x


def _image_blocks(model: Model, source: Path, device: str, feedback: Feedback) -> Iterator[Block]:
    if not model.backbone_weights:
        raise InputError(
            "The model has no backbone for images. Fit it on extract-features' output."
        )
    backbone = Backbone.restored(model.about["backbone"], model.backbone_weights)
    root = source if source.is_dir() else source.parent
    files = photos.image_files(source, feedback) if source.is_dir() else [source]
    progress = feedback.stage("Images")
    for start in range(0, len(files), IMAGES_TOGETHER):
        block = files[start : start + IMAGES_TOGETHER]
        x = backbone.embed(block, choose_device(device), lambda done, total: None)
        progress(start + len(block), len(files))
        yield [file.relative_to(root).as_posix() for file in block], x
