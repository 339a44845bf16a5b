"""Each group's own samples, in the form of the training data, so that they can be added to it."""

import io
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from nusa.io.cells import carried_text
from nusa.io.images import open_image
from nusa.io.names import fold_case
from nusa.monitoring.scan import FlaggedBatch, Scan
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.spreadsheet import escape_formula, format_csv

# Of a larger group, a random subsample is written. It is held in memory until then.
MAX_CELLS = 1_000_000
MAX_IMAGES = 2000
NAME_PATTERN = r"group-\d+(\.csv|\.npy|/[^/]+)"

Writer = Callable[[Path], object]


class GroupFile(NamedTuple):
    """The file or the folder with a group's samples."""

    name: str
    kind: Literal["table", "images", "array"]
    n_samples: int
    writers: dict[str, Writer]  # by the path of each file within the review's folder


def group_files(scan: Scan, numbers: Array, schema: Schema, label: str | None) -> list[GroupFile]:
    """Return the file of each group, given the group number of each flagged sample."""
    if not numbers.any():
        return []
    items = scan.flagged.samples.items
    has_images = schema.kind == "image" and any(item is not None for item in items)
    has_paths = bool(schema.image_column) and all(isinstance(item, Path) for item in items)
    n_columns = max(len(schema.header), len(schema.names)) or schema.n_features
    limit = MAX_IMAGES if has_images else max(MAX_CELLS // n_columns, 1)

    files = []
    for number in range(1, int(numbers.max()) + 1):
        members = np.flatnonzero(numbers == number)
        is_written = np.zeros(len(numbers), bool)
        is_written[np.random.default_rng(0).permutation(members)[:limit]] = True
        batches = _selected_batches(scan, is_written)
        n_samples = int(is_written.sum())
        if schema.names or has_paths:
            name = f"group-{number}.csv"
            content = _table(batches, schema, label).encode(errors="backslashreplace")
            files.append(GroupFile(name, "table", n_samples, {name: bytes_writer(content)}))
        elif has_images:
            name = f"group-{number}"
            files.append(GroupFile(name, "images", n_samples, _image_writers(batches, name)))
        else:
            name = f"group-{number}.npy"
            array = io.BytesIO()
            np.save(array, np.concatenate([batch.samples.x for batch in batches]))
            files.append(
                GroupFile(name, "array", n_samples, {name: bytes_writer(array.getvalue())})
            )
    return files


def bytes_writer(content: bytes) -> Writer:
    """Return a function that writes these bytes to a path."""
    return partial(Path.write_bytes, data=content)


def _selected_batches(scan: Scan, is_selected: Array) -> Iterator[FlaggedBatch]:
    start = 0
    for samples, cells in scan.flagged_batches():
        rows = is_selected[start : start + len(samples.x)]
        start += len(samples.x)
        yield FlaggedBatch(samples.select(rows), {name: cells[name][rows] for name in cells})


def _table(batches: Iterator[FlaggedBatch], schema: Schema, label: str | None) -> str:
    """Return CSV with the training table's columns. Those that the batch lacks are empty."""
    header = list(schema.header or schema.names)
    if label and fold_case(label) not in map(fold_case, header) and not schema.no_header:
        header.append(label)
    numeric = {column.name for column in schema.columns if column.categories is None}
    parts = [] if schema.no_header else [format_csv([map(_as_text, header)], schema.delimiter)]
    for batch in batches:
        cells = _cells_by_name(batch, schema)
        folded = {fold_case(name): column for name, column in cells.items()}
        empty = np.full(len(batch.samples.x), "", object)
        columns = []
        for name in header:
            column = cells.get(name, folded.get(fold_case(name), empty))
            texts = list(carried_text(column))
            if column.dtype.kind == "f" and schema.decimal == "comma":
                texts = [text.replace(".", ",") for text in texts]
            # These cells were read as numbers, and an apostrophe would spoil one such as -1e-5.
            columns.append(texts if name in numeric else list(map(_as_text, texts)))
        parts.append(format_csv(zip(*columns, strict=True), schema.delimiter))
    return "".join(parts)


def _cells_by_name(batch: FlaggedBatch, schema: Schema) -> dict[str, Array]:
    if schema.image_column:  # the batch's paths were relative to the batch's own folder
        paths = [str(path.absolute()) for path in batch.samples.items]
        return batch.cells | {schema.image_column: np.array(paths, object)}
    return batch.cells or dict(zip(schema.names, batch.samples.x.T, strict=False))


def _as_text(cell: str) -> str:
    """Escape a formula, but not a category such as "+" or "-", which must stay the same one."""
    return escape_formula(cell) if cell.strip("+-") else cell


def _image_writers(batches: Iterator[FlaggedBatch], folder: str) -> dict[str, Writer]:
    """Return a writer for a copy of each image. A number keeps files of one name apart."""
    images = [image for batch in batches for image in batch.samples.items]
    writers: dict[str, Writer] = {}
    for number, image in enumerate(images, start=1):
        if isinstance(image, Path):
            writers[f"{folder}/{number}-{image.name}"] = partial(shutil.copyfile, image)
        else:
            writers[f"{folder}/{number}.png"] = partial(_save_png, image)
    return writers


def _save_png(image: Any, path: Path) -> None:
    open_image(image, side=max(image.size)).save(path, "PNG")
