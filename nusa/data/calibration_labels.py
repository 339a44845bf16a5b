"""Leave out the calibration samples that their own labels show to be of no known class.

Calibration needs no labels. But the table or folder that a user passes often has them, and unknown
samples among the calibration samples would raise the threshold until the model catches nothing.
"""

from collections import Counter
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from nusa.data.classes import Classes, ClassSplit
from nusa.data.dataset import Dataset
from nusa.data.reader import Batch, Reader
from nusa.data.tables import DEFAULT_LABEL_NAMES, MISSING_LABELS
from nusa.io import npz
from nusa.io.cells import cell_text
from nusa.io.frames import has_named_columns
from nusa.io.sources import open_source
from nusa.io.table_files import is_table_file
from nusa.support.arrays import Array
from nusa.support.errors import InputError, format_names


def read_calibration_samples(
    source: Any, reader: Reader, data: Dataset, known: ClassSplit, label_column: str | None
) -> Array:
    """Return the samples of `source`, without those that are labelled as another class.

    `label_column` is the name of the training labels, if they had one.
    """
    batch = reader.read_all(source)
    labels = _labels(source, batch, reader, data, label_column)
    if labels is None or data.options.get("no_label"):
        return batch.x
    others = {
        label: count
        for label, count in Counter(labels).items()
        if label not in MISSING_LABELS and _class_of(label, data.classes) not in known
    }
    if sum(others.values()) == len(labels):
        raise InputError(
            f"No calibration sample is of a known class. Their labels are: {format_names(others)}."
        )
    if others:
        reader.logger.warning(
            f"{sum(others.values()):,} of the {len(labels):,} calibration samples are labelled as "
            f"other classes than the known ones, and are left out: {format_names(others)}."
        )
    return batch.x[~np.isin(labels, list(others))]


def _class_of(label: str, classes: Classes) -> int | None:
    try:
        [value] = classes.parse([label], "A label")
    except InputError:
        return None
    return value


def _labels(
    source: Any, batch: Batch, reader: Reader, data: Dataset, label_column: str | None
) -> list[str] | None:
    """Return each sample's label as text, if the source has labels."""
    path = Path(source) if isinstance(source, str | PathLike) else None
    if has_named_columns(source) or (path and is_table_file(path)):
        return _table_labels(source, reader, label_column)
    if path and path.is_dir() and batch.files:
        folders = [PurePosixPath(file).parent.name for file in batch.files]
        are_classes = any(_class_of(name, data.classes) is not None for name in set(folders))
        return folders if are_classes else None
    if path and path.suffix.lower() == ".npz":
        present = npz.array_names(path)
        name = "y" if "x" in present else "test_y"  # as the reader chooses x or test_x
        if name in present:
            return [cell_text(label) for label in npz.read_array(path, name).tolist()]
    return None


def _table_labels(source: Any, reader: Reader, label_column: str | None) -> list[str] | None:
    names = [label_column] if label_column else DEFAULT_LABEL_NAMES
    names = [name for name in names if name not in reader.schema.names]
    with open_source(source, reader.schema.names, reader.file_options, streaming=True) as table:
        positions = [position for name in names for position in table.matches(name)]
        if len(positions) != 1:
            return None
        return [cell_text(cell) for batch in table.batches for cell in batch.columns[positions[0]]]
