"""Choose how to load a path, or data in memory, as a `Dataset`."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nusa.data.classes import Classes, EncodedLabels, one_class_labels
from nusa.data.dataset import Dataset, DataSplit
from nusa.data.embedding import embed_images, embed_text_column
from nusa.data.feature_files import read_features
from nusa.data.reader import as_image_sources
from nusa.data.tables import read_table
from nusa.io.cells import cell_text
from nusa.io.frames import (
    as_float_matrix,
    as_texts_or_images,
    check_labels,
    has_named_columns,
    is_frame,
    is_pil_image,
)
from nusa.io.libraries import to_pandas
from nusa.io.limits import check_size
from nusa.io.npz import holds_arrays
from nusa.io.options import DataOptions, TableOptions
from nusa.io.records import columns_to_frame
from nusa.io.table_files import SUFFIXES as TABLE_SUFFIXES
from nusa.io.table_files import is_table_file
from nusa.preprocessing.schema import Schema
from nusa.support.errors import InputError, spell_option
from nusa.support.logger import ProgressLogger


def load_path(path: Path, options: DataOptions, device: str, logger: ProgressLogger) -> Dataset:
    """Return the data set in a table file, a folder of images, or a feature file or folder."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if is_table_file(path):
        return _load_table(path, None, options, device, logger)
    _refuse_table_options(options, path.name)
    if holds_arrays(path):
        _refuse_defects(options, "features")
        return read_features(path, logger, options.no_label)
    if path.is_dir():
        return _load_image_folder(path, options, device, logger)
    raise InputError(f"{path}: expected a folder, .npz, {', '.join(TABLE_SUFFIXES)}.")


def load_memory(
    x: Any, y: Any, options: DataOptions, device: str, logger: ProgressLogger
) -> Dataset:
    """Return the data set in a data frame, records, an array, or a list of images or texts."""
    if isinstance(y, str):
        raise InputError(f"To name the label column, pass {spell_option('label', y)}.")
    check_same_index_order(x, y)
    x = to_pandas(columns_to_frame(x) if isinstance(x, Mapping) else x)
    y = to_pandas(y)
    if is_frame(y) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if has_named_columns(x):
        return _load_frame(x, y, options, device, logger)
    items = as_texts_or_images(x)
    if items is None:
        return _load_array(x, y, options)
    if not options.text and _are_mostly_images(items):
        return _load_image_list(items, y, options, device, logger)
    series_name = getattr(x, "name", None)
    column = options.text or (series_name if isinstance(series_name, str) else "text")
    text_options = options.model_copy(update={"text": column})
    return _load_frame(pd.DataFrame({column: items}, dtype=object), y, text_options, device, logger)


def check_outlier_label(classes: Classes, options: DataOptions) -> None:
    """Raise `InputError` if `outlier_label` is none of the classes. Call it before slow work."""
    if options.outlier_label is not None:
        classes.parse([options.outlier_label], spell_option("outlier_label"))


def _load_table(
    source: Any,
    labels: EncodedLabels | None,
    options: DataOptions,
    device: str,
    logger: ProgressLogger,
) -> Dataset:
    if options.images:
        return _load_image_table(source, labels, options, device, logger)
    _refuse_defects(options, f"a table without {spell_option('images')}")
    table = read_table(source, options, logger, labels)
    if not table.dataset.schema.text_column:
        return table.dataset
    check_outlier_label(table.dataset.classes, options)
    return embed_text_column(table, options, device, logger)


def _load_image_table(
    source: Any,
    labels: EncodedLabels | None,
    options: DataOptions,
    device: str,
    logger: ProgressLogger,
) -> Dataset:
    from nusa.data import image_tables  # a table should not wait for PIL

    table = image_tables.read_image_table(source, options, logger, labels)
    check_outlier_label(table.dataset.classes, options)
    return image_tables.embed_image_table(table, options, device, logger)


def _load_frame(
    frame: Any, y: Any, options: DataOptions, device: str, logger: ProgressLogger
) -> Dataset:
    """Return the data set in a pandas data frame or a list of records."""
    if is_frame(frame):
        check_size("The data frame", *frame.shape)
    if y is None:
        if not options.label and not options.no_label:
            options = options.model_copy(update={"no_label": True})
            logger.warning(
                f"Without labels or {spell_option('label')}, all rows are taken as one class."
            )
        return _load_table(frame, None, options, device, logger)
    name = getattr(y, "name", None)
    if name is not None and _is_column_of(frame, y):
        logger.warning(f"The column '{name}' holds the labels, so it is not used as a feature.")
        frame = frame.drop(columns=name)
    return _load_table(frame, _encode_labels(y, len(frame)), options, device, logger)


def _is_column_of(frame: Any, series: Any) -> bool:
    """Return whether the frame has one column of the series' name, with the same values."""
    if not is_frame(frame) or list(frame.columns).count(series.name) != 1:
        return False
    return pd.Index(frame[series.name], dtype=object).equals(pd.Index(series, dtype=object))


def _load_array(x: Any, y: Any, options: DataOptions) -> Dataset:
    _refuse_table_options(options, "an array")
    _refuse_defects(options, "an array")
    matrix = as_float_matrix(x)
    check_size("The array", *matrix.shape)
    labels = _encode_labels(y, len(matrix))
    return Dataset(
        parts={"train": DataSplit(x=matrix, y=labels.y)},
        classes=labels.classes,
        schema=Schema.for_array(matrix.shape[1]),
    )


def _load_image_folder(
    path: Path, options: DataOptions, device: str, logger: ProgressLogger
) -> Dataset:
    # A table should not wait for PIL.
    from nusa.data.defect_folders import defects_as_ood_sets, has_defect_layout
    from nusa.data.image_folders import read_folders

    classes, splits = read_folders(path, logger, options.no_label)
    check_outlier_label(classes, options)
    has_defects = options.outlier_label is None and has_defect_layout(classes, splits)
    if has_defects and not options.backbone and not options.defects:
        options = options.model_copy(update={"defects": True})
        logger.warning(
            f"Only the test photos of {path} have defects, so it is read as with "
            f"{spell_option('defects', True)}. {spell_option('method', 'nusa-kernel')} still "
            "scores whole photos."
        )
    data = embed_images(classes, splits, options, device, logger, root=path)
    if has_defects:
        data = defects_as_ood_sets(data, path, logger)
    return replace(data, meta={"source": f"images in {path.resolve().name}", **data.meta})


def _load_image_list(
    items: list[Any], y: Any, options: DataOptions, device: str, logger: ProgressLogger
) -> Dataset:
    from nusa.data.image_folders import LabelledImages

    _refuse_table_options(options, "images")
    labels = _encode_labels(y, len(items))
    images = LabelledImages(sources=as_image_sources(items), y=labels.y)
    check_outlier_label(labels.classes, options)
    return embed_images(labels.classes, {"train": images}, options, device, logger)


def _are_mostly_images(items: list[Any]) -> bool:
    from nusa.io.images import SUFFIXES as IMAGE_SUFFIXES

    suffixes = tuple(IMAGE_SUFFIXES)

    def is_image(item: Any) -> bool:
        if isinstance(item, str):
            return item.lower().endswith(suffixes)
        return isinstance(item, PathLike) or is_pil_image(item)

    return sum(map(is_image, items)) > len(items) / 2


def check_same_index_order(x: Any, y: Any) -> None:
    """Refuse pandas inputs that pair up differently by index than by position."""
    if not all(isinstance(data, pd.DataFrame | pd.Series) for data in (x, y)):
        return
    if not x.index.equals(y.index) and set(x.index) == set(y.index):
        raise InputError(
            "The rows and the labels have one index in two orders. Pair them by index with "
            "labels.loc[rows.index], or by position with labels.to_numpy()."
        )


def _encode_labels(y: Any, n_samples: int) -> EncodedLabels:
    """Return labels that were passed in Python. The classes remember their original types."""
    if y is None:
        return one_class_labels(n_samples)
    labels = check_labels(y, n_samples).tolist()
    texts = list(map(cell_text, labels))
    if "" in texts:
        raise InputError(f"The label of row {texts.index('') + 1} is empty.")
    encoded = Classes.encode(texts, "The label array", case_sensitive=True)
    _, first_rows = np.unique(encoded.y, return_index=True)
    originals = tuple(labels[row] for row in first_rows)
    if all(type(label) in (bool, int, float, str) for label in originals):  # JSON can store these
        return encoded._replace(classes=replace(encoded.classes, given=originals))
    return encoded


def _refuse_defects(options: DataOptions, data_kind: str) -> None:
    if options.defects:
        option = spell_option("defects", True)
        raise InputError(f"{option} is for photos, but the data is {data_kind}.")


def _refuse_table_options(options: DataOptions, data_kind: str) -> None:
    for name, field in TableOptions.model_fields.items():
        if name != "no_label" and getattr(options, name) != field.default:
            raise InputError(f"{spell_option(name)} is for tables, but the data is {data_kind}.")
