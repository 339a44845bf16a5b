"""Read new samples of any kind in batches, encoded as the training samples were."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nusa.data.batch import Batch
from nusa.data.batch_embedder import BatchEmbedder
from nusa.data.dataset import Dataset
from nusa.data.feature_files import backbone_id, layer_arrays_of, read_meta, stream_features
from nusa.io import npz
from nusa.io.cells import OpenTable, carried_text, cell_text, refuse_row_problems, split_batches
from nusa.io.frames import (
    as_float_matrix,
    as_texts_or_images,
    has_named_columns,
    is_frame,
    is_invalid,
    is_record,
    is_text_or_image,
)
from nusa.io.image_paths import base_folder, find_image_cells
from nusa.io.options import FileOptions
from nusa.io.sources import open_source
from nusa.io.table_files import SUFFIXES as TABLE_SUFFIXES
from nusa.io.table_files import is_table_file
from nusa.preprocessing.column_matching import name_columns_by_position
from nusa.preprocessing.embedder import Embedder
from nusa.preprocessing.schema import Schema
from nusa.preprocessing.table_schema import open_with_schema
from nusa.preprocessing.table_transformer import TableTransformer
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option
from nusa.support.logger import SILENT, ProgressLogger, RunningCount

IMAGES_PER_BATCH = 256
MAX_PATH_SHOWN = 200  # characters, since the "path" may be a long text that was not put in a list
MISSING_VALUE_PROBLEM = "a missing value, which this model cannot score; fit it again"


def as_image_sources(items: Sequence[Any], must_exist: bool = True) -> list[Any]:
    """Return each item as a `Path` or a PIL image, or raise `InputError`."""
    for item in items:
        if not is_text_or_image(item):
            raise InputError(f"Expected image paths or PIL images, but one item is {item!r:.40}.")
    sources = [Path(item) if isinstance(item, str | PathLike) else item for item in items]
    if must_exist:
        for source in sources:
            if isinstance(source, Path) and not source.is_file():
                raise InputError(f"{source}: no such file.")
    return sources


@dataclass(frozen=True)
class Reader:
    """Reads the samples that a model scores, and the OOD sets of a data set.

    Attributes
    ----------
    schema : Schema
        The schema of the training samples.
    embedder : Embedder or None
        The network that embeds images or texts.
    backbone : str or None
        The `backbone_id` of the training features. A feature file from another backbone is refused.
    file_options : FileOptions
        How a table file is written.
    logger : ProgressLogger
        Receives messages and progress.
    cached : bool
        Whether embeddings go through the user's cache. Samples given to `predict` never do.
    lenient : bool
        Whether a bad cell or image is reported in its batch's `problems`, and is not an error.
    carry : tuple of str
        The columns of a table to pass on as text.
    find_roles : callable
        Gives the positions of a table's other columns to pass on, by a role such as "label".
    """

    schema: Schema
    embedder: Embedder | None = None
    backbone: str | None = None
    file_options: FileOptions = field(default_factory=FileOptions)
    logger: ProgressLogger = SILENT
    cached: bool = False
    lenient: bool = False
    carry: tuple[str, ...] = ()
    find_roles: Callable[[OpenTable], dict[str, int]] = field(default=lambda table: {})

    def read_all(self, source: Any) -> Batch:
        """Return all samples as one batch, without the fields from `problems` on."""
        batches = []
        for batch in self.batches(source):
            self._warn_of_problems(batch)
            batches.append(batch._replace(category_cells=None, items=None, cells=None))
        return Batch.concatenate(batches)

    def batches(self, source: Any) -> Iterator[Batch]:
        """Yield the samples of a path, data frame, record, array, or list of images or texts."""
        is_path = isinstance(source, str | PathLike)
        is_empty = True
        for batch in self._read_path(Path(source)) if is_path else self._read_memory(source):
            if self.carry and not batch.carried:
                raise InputError(f"{spell_option('carry')} is for the columns of a table.")
            is_empty = False
            yield batch if self.schema.allows_missing else _mark_missing_values(batch)
        if is_empty:
            raise InputError(f"{source if is_path else 'The input'} has no rows or images.")

    def lacks_layers(self, source: Any, names: Collection[str]) -> bool:
        """Return whether a source is features that come without some of these layers."""
        if isinstance(source, str | PathLike):
            path = Path(source)
            if not (os.path.exists(path) and npz.holds_arrays(path)):  # noqa: PTH110 (see below)
                return False
            return not layer_arrays_of(path, array_to_score(path)).keys() >= set(names)
        return not self._is_table(source) and as_texts_or_images(source) is None

    def _is_table(self, x: Any) -> bool:
        if column := self.schema.image_column:
            return has_named_columns(x) or is_record(x, [column])
        return bool(self.schema.names)

    def _warn_of_problems(self, batch: Batch) -> None:
        """Tell of the images or texts that are used although they could not be read whole."""
        if batch.problems and batch.items is not None:
            row = min(batch.problems)
            name = f" is {batch.files[row]}" if batch.files else ""
            self.logger.warning(
                f"{len(batch.problems):,} sample(s) are used although they cannot be read whole. "
                f"The first{name}: {batch.problems[row]}."
            )

    def _read_path(self, path: Path) -> Iterator[Batch]:
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long text)
            hint = " A text goes in a list." if self.schema.text_column else ""
            raise InputError(f"{str(path)[:MAX_PATH_SHOWN]}: no such file or folder.{hint}")
        if is_table_file(path):
            if self.schema.image_column:
                return self._read_image_table(path)
            if not self.schema.names:
                hint = ""
                if self.schema.kind == "image":
                    hint = f" Pass the images, or fit on a table with {spell_option('images')}."
                raise InputError(
                    f"The model has no named columns, so it cannot read the table {path}.{hint}"
                )
            return self._read_table(path)
        if npz.holds_arrays(path):
            return self._read_feature_file(path)
        return self._read_image_path(path)

    def _read_memory(self, x: Any) -> Iterator[Batch]:
        if isinstance(x, Dataset):
            raise InputError(
                "A Dataset is already encoded for fitting. Pass its file or data frame instead."
            )
        schema = self.schema
        if schema.image_column and self._is_table(x):
            return self._read_image_table(x)
        if schema.names:
            is_text_only = schema.text_column and not schema.columns
            if is_text_only and not is_record(x, schema.names):
                texts = as_texts_or_images(x)
                if texts is not None:
                    columns = {schema.text_column: list(map(cell_text, texts))}
                    x = pd.DataFrame(dict.fromkeys(schema.text_columns, "") | columns, dtype=object)
            return self._read_table(x)

        images = as_texts_or_images(x)
        if images is None:
            if is_frame(x):
                self.logger.warning(
                    "The model was fitted without column names, so the data frame's columns are "
                    "taken in their order. Fit on a data frame to match them by name."
                )
            return iter([_numeric_batch(as_float_matrix(x, schema.n_features, not self.lenient))])
        sources = as_image_sources(images, must_exist=not self.lenient)
        all_are_files = all(isinstance(source, Path) for source in sources)
        return self.image_batches(sources, list(map(str, sources)) if all_are_files else None)

    def _read_table(self, source: Any) -> Iterator[Batch]:
        with open_with_schema(source, self.schema, self.file_options) as table:
            decimal = self.file_options.decimal
            carried = [table.header[table.find(name, spell_option("carry"))] for name in self.carry]
            roles = {role: table.header[p] for role, p in self.find_roles(table).items()}
            transformer = TableTransformer(table, self.schema, decimal, [*carried, *roles.values()])
            logger = self.logger if self.schema.text_column else SILENT
            count = RunningCount(logger, "Embedding", table.n_rows)
            for rows in transformer.transform_batches(self.lenient):
                batch = Batch(
                    x=rows.x,
                    problems=rows.problems,
                    category_cells=rows.category_cells,
                    carried={name: rows.carried[name] for name in carried},
                    cells=rows.cells,
                    roles={role: rows.carried[name] for role, name in roles.items()},
                )
                if self.schema.text_column:
                    batch = self._batch_embedder().append_texts(batch, rows.texts, count)
                yield batch
            count.finish()

    def _read_feature_file(self, path: Path) -> Iterator[Batch]:
        if self.schema.categorical:
            raise InputError(
                f"The model has categorical columns, which {path} cannot hold. Pass a table."
            )
        name = array_to_score(path)
        backbone = backbone_id(read_meta(path))
        if backbone and self.backbone and backbone != self.backbone:
            raise InputError(f"{path} comes from another backbone or crop. Pass the images.")
        self.logger.info(f"Reading the array {name} of {path}.")
        n_features = self.schema.n_features
        for x, layers in stream_features(path, name, finite=not self.lenient):
            if x.shape[1] != n_features:
                raise InputError(
                    f"{path}: {name} has {x.shape[1]} columns, the model {n_features}."
                )
            yield _numeric_batch(x)._replace(layers=layers)

    def _read_image_path(self, path: Path) -> Iterator[Batch]:
        from nusa.io.images import find_images, is_image  # a table should not wait for PIL

        if not path.is_dir() and not is_image(path):
            raise InputError(f"{path}: expected images, .npz, {', '.join(TABLE_SUFFIXES)}.")
        self.check_takes_images()
        if not path.is_dir():
            return self.image_batches([path], [path.name])
        files = find_images(path, self.logger)
        return self.image_batches(files, [file.relative_to(path).as_posix() for file in files])

    def image_batches(self, sources: Sequence[Any], names: list[str] | None) -> Iterator[Batch]:
        """Yield the embeddings of these images, which have these file names."""
        self.check_takes_images()
        progress = self.logger.progress("Images")
        for start in range(0, len(sources), IMAGES_PER_BATCH):
            rows = slice(start, start + IMAGES_PER_BATCH)
            batch = self._batch_embedder().embed_images(sources[rows])
            progress(start + len(batch.x), len(sources))
            yield batch._replace(files=names[rows] if names else None, items=sources[rows])

    def _read_image_table(self, source: Any) -> Iterator[Batch]:
        """Yield the images that a table names in the schema's `image_column`."""
        self.check_takes_images()
        column = self.schema.image_column
        assert column is not None
        options = self.file_options
        if self.schema.no_header:
            options = options.model_copy(update={"no_header": True})
        with open_source(source, [column], options, streaming=True) as table:
            if table.no_header:
                table = name_columns_by_position(table, replace(self.schema, text_column=column))
            position = table.find(column, "the model's image paths")
            carried = [table.find(name, spell_option("carry")) for name in self.carry]
            roles = self.find_roles(table)
            count = RunningCount(self.logger, "Images", table.n_rows)
            for cells in split_batches(table.batches, IMAGES_PER_BATCH):
                count.begin_batch(cells.n_rows)
                images = find_image_cells(table, cells, position, base_folder(source))
                if not self.lenient:
                    refuse_row_problems(table, cells._replace(problems=images.problems))
                batch = self._batch_embedder().embed_image_cells(images)
                yield batch._replace(
                    carried={table.header[p]: carried_text(cells.columns[p]) for p in carried},
                    cells=dict(zip(table.header, cells.columns, strict=True)),
                    roles={role: carried_text(cells.columns[p]) for role, p in roles.items()},
                )
            count.finish()

    def check_takes_images(self) -> None:
        """Raise `InputError` unless the samples are images, and there is a backbone for them."""
        if self.embedder is None or self.schema.names:
            raise InputError(
                "The model has no backbone for images. Fit it on images, or on the output of "
                "extract-features."
            )

    def _batch_embedder(self) -> BatchEmbedder:
        assert self.embedder is not None
        return BatchEmbedder(
            embedder=self.embedder,
            n_features=self.schema.n_features,
            logger=self.logger,
            cached=self.cached,
            lenient=self.lenient,
        )


def _numeric_batch(x: Array) -> Batch:
    """Return a batch of numbers, with a problem for each row that has an invalid value."""
    invalid = is_invalid(x)
    problems = {}
    for row in np.flatnonzero(invalid.any(axis=1)).tolist():
        column = int(invalid[row].argmax())
        problems[row] = f"column {column + 1} is {x[row, column]}"
    return Batch(x=x, problems=problems)


def _mark_missing_values(batch: Batch) -> Batch:
    """Return the batch with a problem for each row that has a missing value."""
    rows = np.flatnonzero(np.isnan(batch.x).any(axis=1)).tolist()
    problems = dict.fromkeys(rows, MISSING_VALUE_PROBLEM)
    return batch._replace(problems=problems | (batch.problems or {}))


def array_to_score(path: Path) -> str:
    """Return the name of the array to read from an .npz: x, test_x, or its only one."""
    present = npz.array_names(path)
    for name in ("x", "test_x"):
        if name in present:
            return name
    if len(present) == 1:
        return present[0]
    raise InputError(f"{path} has no array x or test_x. It has: {', '.join(present)}.")
