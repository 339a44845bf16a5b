"""New rows of any form, coded as the training rows were, a block at a time."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from nusa.data.dataset import Dataset
from nusa.data.feature_files import backbone_of, read_meta
from nusa.io import images as photos
from nusa.io import npz, table_files
from nusa.io.cells import Cells, Chunk, written
from nusa.io.frames import is_frame, number_rows
from nusa.io.limits import MAX_VALUE
from nusa.io.options import FileOptions
from nusa.preprocessing.cache import embed_once
from nusa.preprocessing.coding import coded_chunks, named_by_position, open_like
from nusa.preprocessing.embedder import Embedder
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.logger import SILENT, ProgressLogger

PHOTOS_TOGETHER, TEXTS_TOGETHER = 256, 8192


class Batch(NamedTuple):
    x: Array
    blank_or_noise: Array | None = None
    files: list[str] | None = None  # of photos
    content_hash: str = ""  # a hash that stands for rows which were embedded through the cache
    problems: dict[int, str] | None = None  # for a row that cannot be scored, by its position
    category_cells: dict[int, Array] | None = None  # of a table: each category's cells,
    carried: dict[str, Array] | None = None  # and the columns that were asked for
    items: Sequence[Any] | None = None  # the sentences or photos


def items_of(x: Any) -> list[Any] | None:
    """A list of photos or sentences, if that is what `x` is."""
    if isinstance(x, str | PathLike | Image.Image):
        return [x]
    if is_frame(x) or getattr(x, "ndim", 1) != 1 or not hasattr(x, "__len__"):
        return None
    items = list(x)
    return items if any(isinstance(i, str | PathLike | Image.Image) for i in items) else None


def as_photos(items: Sequence[Any], must_exist: bool = True) -> list[photos.ImageSource]:
    if strays := [i for i in items if not isinstance(i, str | PathLike | Image.Image)]:
        raise InputError(f"Expected photo paths or PIL images, and one is {strays[0]!r:.40}.")
    sources = [item if isinstance(item, Image.Image) else Path(item) for item in items]
    if absent := [s for s in sources if must_exist and isinstance(s, Path) and not s.is_file()]:
        raise InputError(f"{absent[0]}: no such file.")
    return list(sources)


def _in_pieces(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    for rows, columns in chunks:
        for start in range(0, len(rows), TEXTS_TOGETHER):
            piece = slice(start, start + TEXTS_TOGETHER)
            yield Chunk(rows[piece], [column[piece] for column in columns])


def _of_numbers(x: Array) -> Batch:
    bad = ~(np.abs(x.astype(np.float64)) <= MAX_VALUE)
    firsts = {int(row): int(bad[row].argmax()) for row in np.flatnonzero(bad.any(1))}
    return Batch(x, problems={r: f"column {c + 1} is {x[r, c]}" for r, c in firsts.items()})


def _refuse_missing(batch: Batch) -> Batch:
    rows = np.flatnonzero(np.isnan(batch.x).any(axis=1)).tolist()
    problems = dict.fromkeys(rows, "a missing value, which this model cannot score; fit it again")
    return batch._replace(problems=problems | (batch.problems or {}))


@dataclass(frozen=True)
class Reader:
    """What a model takes, or a data set as its outside sets."""

    schema: Schema
    embedder: Embedder | None = None
    backbone: str | None = None  # of a feature file, by `backbone_of`
    notation: FileOptions = FileOptions()  # noqa: RUF009
    logger: ProgressLogger = SILENT
    cached: bool = False  # never for what is given to `predict`
    lenient: bool = False  # a bad cell or photo is its row's problem, and no error
    carry: tuple[str, ...] = ()

    def read_all(self, source: Any) -> Batch:
        """All of `blocks` as one."""
        x, kinds, files, contents = zip(*(b[:4] for b in self.batches(source)), strict=True)
        return Batch(
            np.concatenate(x),
            None if kinds[0] is None else np.concatenate(kinds),
            None if files[0] is None else [name for names in files for name in names],
            "".join(contents),
        )

    def batches(self, source: Any) -> Iterator[Batch]:
        """From a file or folder, a data frame, an array, or a list of photos or sentences."""
        from_file = isinstance(source, str | PathLike)
        empty = True
        for block in self._of_path(Path(source)) if from_file else self._of_values(source):
            if self.carry and not block.carried:
                raise InputError(f"{spell_option('carry')} is for the columns of a table.")
            empty = False
            yield block if self.schema.allows_missing else _refuse_missing(block)
        if empty:
            raise InputError(f"{source if from_file else 'The input'} has no rows or images.")

    def _of_values(self, x: Any) -> Iterator[Batch]:
        schema = self.schema
        if isinstance(x, Dataset):
            raise InputError("A Dataset is coded for fitting. Pass its file or data frame itself.")
        # One record: a row of a data frame, or a dictionary.
        named = isinstance(x, dict) or (
            isinstance(x, pd.Series) and set(schema.names) <= set(x.index)
        )
        if named and schema.names:
            x = pd.DataFrame(
                dict(x), [0] if all(np.ndim(v) == 0 for v in dict(x).values()) else None
            )
        items = items_of(x)
        if items is not None and not schema.names:
            sources = as_photos(items, must_exist=not self.lenient)
            names = [str(s) for s in sources if isinstance(s, Path)]
            return self._of_photos(sources, names if len(names) == len(sources) else None)
        if items is not None and schema.text_column and not schema.columns:
            return self._of_table(
                Cells.of_frame(pd.DataFrame({schema.text_column: map(written, items)}))
            )
        if not schema.names:
            return iter([_of_numbers(number_rows(x, schema.n_features, not self.lenient))])
        # pandas numbers nameless columns from 0, and we do from 1.
        if is_frame(x) and not (schema.no_header and list(x.columns) == [*range(x.shape[1])]):
            return self._of_table(Cells.of_frame(x))
        array = x if isinstance(x, np.ndarray) or is_frame(x) else np.array(x, object)
        if array.ndim != 2:
            raise InputError(
                f"Expected a data frame, or rows of {len(schema.names)} columns, not shape "
                f"{array.shape}."
            )
        cells = Cells.of_frame(pd.DataFrame(array))
        cells.where = "The array"
        return self._of_table(named_by_position(cells, schema))

    def _of_path(self, path: Path) -> Iterator[Batch]:
        suffix = path.suffix.lower()
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long sentence)
            sentences = " A sentence goes in a list." * bool(self.schema.text_column)
            raise InputError(f"{str(path)[:200]}: no such file or folder.{sentences}")
        if path.is_dir() or photos.is_image(path):
            self._need_backbone()
            files = photos.image_files(path, self.logger) if path.is_dir() else [path]
            root = path if path.is_dir() else path.parent
            yield from self._of_photos(files, [f.relative_to(root).as_posix() for f in files])
        elif suffix in table_files.SUFFIXES:
            with open_like(path, self.schema, self.notation) as cells:
                yield from self._of_table(cells)
        elif suffix == ".npz":
            yield from self._of_features(path)
        else:
            raise InputError(f"{path}: expected images, .npz, {', '.join(table_files.SUFFIXES)}.")

    def _of_table(self, cells: Cells) -> Iterator[Batch]:
        if self.schema.text_column:  # an embedding is far wider than its cell
            cells = replace(cells, chunks=_in_pieces(cells.chunks))
        decimal = self.notation.decimal
        for coded in coded_chunks(cells, self.schema, decimal, self.carry, self.lenient):
            block = Batch(coded.x, None, None, "", *coded[2:])
            if self.schema.text_column:
                text = self._embed(coded.sentences, self.logger)
                block = block._replace(
                    x=np.hstack([coded.x, text.x]),
                    blank_or_noise=text.blank_or_noise,
                    content_hash=text.content_hash and hash_arrays({"": coded.x}, text.content_hash),
                    items=coded.sentences,
                )
            yield block

    def _of_features(self, path: Path) -> Iterator[Batch]:
        if self.schema.categorical:
            raise InputError(f"The model has categories, which {path} cannot hold. Pass a table.")
        present = npz.array_names(path)
        only = present[0] if len(present) == 1 else ""
        if not (name := next((n for n in ("x", "test_x") if n in present), only)):
            raise InputError(f"{path} has no array x or test_x. It has: {', '.join(present)}.")
        theirs = backbone_of(read_meta(path))
        if theirs and self.backbone and theirs != self.backbone:
            raise InputError(f"{path} comes from another backbone or crop. Pass the images.")
        self.logger.info(f"Reading the array {name} of {path}.")
        for x in npz.stream_rows(path, name, not self.lenient):
            if x.shape[1] != (width := self.schema.n_features):
                raise InputError(f"{path}: {name} has {x.shape[1]} columns, the model {width}.")
            yield _of_numbers(x)

    def _of_photos(self, sources: Sequence[Any], names: list[str] | None) -> Iterator[Batch]:
        self._need_backbone()
        progress = self.logger.progress("Images")
        for start in range(0, len(sources), PHOTOS_TOGETHER):
            block = slice(start, start + PHOTOS_TOGETHER)
            embedded = self._embed_photos(sources[block])
            progress(start + len(embedded.x), len(sources))
            yield embedded._replace(files=names and names[block], items=sources[block])

    def _embed_photos(self, sources: Sequence[Any]) -> Batch:
        """A damaged photo is rare, so all are tried together first."""
        try:
            return self._embed(sources, SILENT)
        except InputError:
            problems = {}
            for row, source in enumerate(sources if self.lenient else ()):
                try:
                    photos.open_image(source, side=1)
                except InputError as error:
                    problems[row] = str(error)
            if not problems:
                raise
        good = [row for row in range(len(sources)) if row not in problems]
        x, kinds = (
            np.zeros((len(sources), self.schema.n_features)),
            np.zeros(len(sources), np.uint8),
        )
        if good:
            assert self.embedder is not None
            x[good], kinds[good] = self.embedder.embed(
                [sources[row] for row in good], SILENT.progress("")
            )
        return Batch(x, kinds, problems=problems)

    def _need_backbone(self) -> None:
        if self.embedder is None or self.schema.names:
            raise InputError(
                "The model has no backbone for images. Fit it on photos, or on the output of "
                "extract-features."
            )

    def _embed(self, items: Sequence[Any], logger: ProgressLogger) -> Batch:
        assert self.embedder is not None
        if not self.cached:
            return Batch(*self.embedder.embed(items, logger.progress("Embedding")))
        embedded, content = embed_once(self.embedder, items, logger)
        return Batch(*embedded, content_hash=content)
