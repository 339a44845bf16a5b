"""Read a table of image paths as a data set, with its labels, groups and times."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nusa.data.classes import EncodedLabels
from nusa.data.dataset import Dataset
from nusa.data.embedding import embed_images
from nusa.data.image_folders import LabelledImages
from nusa.data.tables import DEFAULT_LABEL_NAMES, read_table
from nusa.io.cells import CellBatch, OpenTable
from nusa.io.image_paths import base_folder, find_image_cells
from nusa.io.options import DataOptions
from nusa.io.sources import open_source
from nusa.support.errors import InputError, format_names, spell_option
from nusa.support.logger import ProgressLogger

FEATURE_OPTIONS = ("text", "keep", "numbers")
ROLE_OPTIONS = ("label", "group", "time")


class ImageTable(NamedTuple):
    """A table of images that has been read, before they are embedded."""

    dataset: Dataset  # with labels, groups and times, and no features
    sources: list[Any]  # the image of each row
    column: str


def read_image_table(
    source: Any, options: DataOptions, logger: ProgressLogger, labels: EncodedLabels | None
) -> ImageTable:
    """Read the table whose column `options.images` has the images. No other is a feature."""
    assert options.images is not None
    _refuse_feature_options(options)
    roles = [name for option in ROLE_OPTIONS if (name := getattr(options, option))]
    if not (options.label or options.no_label):
        roles += DEFAULT_LABEL_NAMES
    sources: list[Any] = []
    names: list[str] = []
    with open_source(source, [options.images, *roles], options, streaming=False) as table:
        position = table.find(options.images, spell_option("images"))
        _refuse_second_role(table, position, options)
        table.find_all(options.drop, spell_option("drop"))  # refuses a misspelt name
        batches = _collect_images(table, position, base_folder(source), sources, names)
        # As a text column, the paths are read beside the labels without becoming a feature.
        as_text = {"text": options.images, "images": None, "drop": tuple(table.header)}
        data = read_table(
            replace(table, batches=batches), options.model_copy(update=as_text), logger, labels
        ).dataset
    named = [options.images, *roles, *options.drop]
    used = {position for name in named for position in table.matches(name)}
    if others := [name for p, name in enumerate(table.header) if name and p not in used]:
        logger.warning(f"Only the images are features. Left out: {format_names(others)}.")
    if isinstance(source, Path):
        data = replace(data, meta={"source": source.name})
    ids = np.array(names, object) if all(names) else np.arange(1, len(names) + 1)
    data = replace(data, parts={"train": replace(data.parts["train"], ids=ids)})
    return ImageTable(dataset=data, sources=sources, column=table.header[position])


def embed_image_table(
    table: ImageTable, options: DataOptions, device: str, logger: ProgressLogger
) -> Dataset:
    """Return the table's data set, with the embeddings of its images as the features."""
    train = table.dataset.parts["train"]
    images = LabelledImages(sources=table.sources, y=train.y)
    if options.images_per_class:
        rows = images.subsample_indices(options.images_per_class, options.division_seed)
        train = train.take(rows)
        images = images.take(rows)
    all_images = options.model_copy(update={"images_per_class": None})
    data = embed_images(table.dataset.classes, {"train": images}, all_images, device, logger)
    embedded = data.parts["train"]
    schema = replace(
        data.schema,
        image_column=table.column,
        header=table.dataset.schema.header,
        no_header=table.dataset.schema.no_header,
    )
    return replace(
        data,
        parts={"train": replace(train, x=embedded.x, layers=embedded.layers)},
        schema=schema,
        meta=table.dataset.meta | data.meta,
    )


def _refuse_feature_options(options: DataOptions) -> None:
    for option in FEATURE_OPTIONS:
        if getattr(options, option):
            raise InputError(
                f"With {spell_option('images')} only the images are features, so "
                f"{spell_option(option)} does not apply."
            )


def _refuse_second_role(table: OpenTable, position: int, options: DataOptions) -> None:
    for option in ROLE_OPTIONS:
        if (name := getattr(options, option)) and position in table.matches(name):
            raise InputError(
                f"{spell_option('images')} and {spell_option(option)} must be different columns."
            )


def _collect_images(
    table: OpenTable, position: int, folder: Path, sources: list[Any], names: list[str]
) -> Iterator[CellBatch]:
    """Yield the batches with a problem for each absent image, and fill `sources` and `names`."""
    for batch in table.batches:
        images = find_image_cells(table, batch, position, folder)
        sources += images.sources
        names += images.names
        columns = list(batch.columns)
        columns[position] = np.array(images.names, object)
        yield batch._replace(columns=columns, problems=images.problems)
