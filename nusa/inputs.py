"""New rows of any form, coded as the training rows were, a block at a time."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from nusa.arrays import Array
from nusa.data import npz, photos, table_files
from nusa.data.cells import Cells, written
from nusa.data.coding import coded_chunks, named_by_position, open_like
from nusa.data.dataset import Dataset, Embedder
from nusa.data.features import backbone_of, read_meta
from nusa.data.frames import is_frame, number_rows
from nusa.data.layout import Layout
from nusa.data.options import Notation
from nusa.encoders.cache import embed_once
from nusa.errors import InputError
from nusa.feedback import SILENT, Feedback
from nusa.tensor_file import digest

PHOTOS_TOGETHER, TEXTS_TOGETHER = 256, 8192


class Block(NamedTuple):
    x: Array
    featureless: Array | None = None
    files: list[str] | None = None  # of photos
    content: str = ""  # a hash that stands for rows which were embedded through the cache


def items_of(x: Any) -> list[Any] | None:
    """A list of photos or sentences, if that is what `x` is."""
    if isinstance(x, str | PathLike | Image.Image):
        return [x]
    if is_frame(x) or getattr(x, "ndim", 1) != 1 or not hasattr(x, "__len__"):
        return None
    items = list(x)
    return items if any(isinstance(i, str | PathLike | Image.Image) for i in items) else None


def as_photos(items: Sequence[Any]) -> list[photos.Source]:
    if strays := [i for i in items if not isinstance(i, str | PathLike | Image.Image)]:
        raise InputError(f"Expected photo paths or PIL images, and one is {strays[0]!r:.40}.")
    sources = [item if isinstance(item, Image.Image) else Path(item) for item in items]
    if absent := [s for s in sources if isinstance(s, Path) and not s.is_file()]:
        raise InputError(f"{absent[0]}: no such file.")
    return list(sources)


@dataclass(frozen=True)
class Inputs:
    """What a model takes, or a data set as its outside sets."""

    layout: Layout
    embedder: Embedder | None = None
    backbone: str | None = None  # of a feature file, by `backbone_of`
    notation: Notation = Notation()  # noqa: RUF009
    feedback: Feedback = SILENT
    cached: bool = False  # never for what is given to `predict`

    def whole(self, source: Any) -> Block:
        """All of `blocks` as one."""
        x, kinds, files, contents = zip(*self.blocks(source), strict=True)
        return Block(
            np.concatenate(x),
            None if kinds[0] is None else np.concatenate(kinds),
            None if files[0] is None else [name for names in files for name in names],
            "".join(contents),
        )

    def blocks(self, source: Any) -> Iterator[Block]:
        """From a file or folder, a data frame, an array, or a list of photos or sentences."""
        from_file = isinstance(source, str | PathLike)
        empty = True
        for block in self._of_path(Path(source)) if from_file else self._of_values(source):
            empty = False
            yield block
        if empty:
            raise InputError(f"{source if from_file else 'The input'} has no rows or images.")

    def _of_values(self, x: Any) -> Iterator[Block]:
        layout = self.layout
        if isinstance(x, Dataset):
            raise InputError("A Dataset is coded for fitting. Pass its file or data frame itself.")
        # One record: a row of a data frame, or a dictionary.
        named = isinstance(x, dict) or (
            isinstance(x, pd.Series) and set(layout.names) <= set(x.index)
        )
        if named and layout.names:
            x = pd.DataFrame(
                dict(x), [0] if all(np.ndim(v) == 0 for v in dict(x).values()) else None
            )
        items = items_of(x)
        if items is not None and not layout.names:
            sources = as_photos(items)
            names = [str(s) for s in sources if isinstance(s, Path)]
            return self._of_photos(sources, names if len(names) == len(sources) else None)
        if items is not None and layout.text and not layout.columns:
            return self._of_table(Cells.of_frame(pd.DataFrame({layout.text: map(written, items)})))
        if not layout.names:
            return iter([Block(number_rows(x, layout.width))])
        # pandas numbers nameless columns from 0, and we do from 1.
        if is_frame(x) and not (layout.no_header and list(x.columns) == [*range(x.shape[1])]):
            return self._of_table(Cells.of_frame(x))
        array = x if isinstance(x, np.ndarray) or is_frame(x) else np.array(x, object)
        if array.ndim != 2:
            raise InputError(
                f"Expected a data frame, or rows of {len(layout.names)} columns, not shape "
                f"{array.shape}."
            )
        cells = Cells.of_frame(pd.DataFrame(array))
        cells.where = "The array"
        return self._of_table(named_by_position(cells, layout))

    def _of_path(self, path: Path) -> Iterator[Block]:
        suffix = path.suffix.lower()
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long sentence)
            sentences = " A sentence goes in a list." * bool(self.layout.text)
            raise InputError(f"{str(path)[:200]}: no such file or folder.{sentences}")
        if path.is_dir() or photos.is_image(path):
            self._need_backbone()
            files = photos.image_files(path, self.feedback) if path.is_dir() else [path]
            root = path if path.is_dir() else path.parent
            yield from self._of_photos(files, [f.relative_to(root).as_posix() for f in files])
        elif suffix in table_files.SUFFIXES:
            with open_like(path, self.layout, self.notation) as cells:
                yield from self._of_table(cells)
        elif suffix == ".npz":
            yield from self._of_features(path)
        else:
            raise InputError(f"{path}: expected images, .npz, {', '.join(table_files.SUFFIXES)}.")

    def _of_table(self, cells: Cells) -> Iterator[Block]:
        for x, sentences in coded_chunks(cells, self.layout, self.notation.decimal):
            if not self.layout.text:
                yield Block(x)
            for start in range(0, len(sentences), TEXTS_TOGETHER):
                rows = slice(start, start + TEXTS_TOGETHER)
                block = self._embed(sentences[rows], self.feedback)
                content = block.content and digest({"": x[rows]}, block.content)
                yield block._replace(x=np.hstack([x[rows], block.x]), content=content)

    def _of_features(self, path: Path) -> Iterator[Block]:
        if self.layout.categories:
            raise InputError(f"The model has categories, which {path} cannot hold. Pass a table.")
        present = npz.array_names(path)
        only = present[0] if len(present) == 1 else ""
        if not (name := next((n for n in ("x", "test_x") if n in present), only)):
            raise InputError(f"{path} has no array x or test_x. It has: {', '.join(present)}.")
        theirs = backbone_of(read_meta(path))
        if theirs and self.backbone and theirs != self.backbone:
            raise InputError(f"{path} comes from another backbone or crop. Pass the images.")
        self.feedback.status(f"Reading the array {name} of {path}.")
        for x in npz.stream_rows(path, name):
            if x.shape[1] != (width := self.layout.width):
                raise InputError(f"{path}: {name} has {x.shape[1]} columns, the model {width}.")
            yield Block(x)

    def _of_photos(self, sources: Sequence[Any], names: list[str] | None) -> Iterator[Block]:
        self._need_backbone()
        progress = self.feedback.stage("Images")
        for start in range(0, len(sources), PHOTOS_TOGETHER):
            block = slice(start, start + PHOTOS_TOGETHER)
            embedded = self._embed(sources[block], SILENT)
            progress(start + len(embedded.x), len(sources))
            yield embedded._replace(files=names and names[block])

    def _need_backbone(self) -> None:
        if self.embedder is None or self.layout.names:
            raise InputError(
                "The model has no backbone for images. Fit it on photos, or on the output of "
                "extract-features."
            )

    def _embed(self, items: Sequence[Any], feedback: Feedback) -> Block:
        assert self.embedder is not None
        if not self.cached:
            return Block(*self.embedder.embed(items, feedback.stage("Embedding")))
        embedded, content = embed_once(self.embedder, items, feedback)
        return Block(*embedded, content=content)
