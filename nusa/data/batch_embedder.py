"""Embed the images or texts of one batch, leaving zeros for an image that cannot be read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nusa.data.batch import Batch
from nusa.io.image_paths import ImageCells
from nusa.preprocessing.cache import embed_cached
from nusa.preprocessing.embedder import Embedder
from nusa.support.errors import InputError
from nusa.support.hashing import hash_arrays
from nusa.support.logger import SILENT, ProgressLogger, RunningCount


@dataclass(frozen=True, kw_only=True)
class BatchEmbedder:
    """Embeds for a `Reader`, which describes the attributes. `n_features` is its schema's."""

    embedder: Embedder
    n_features: int
    logger: ProgressLogger
    cached: bool
    lenient: bool

    def append_texts(self, batch: Batch, texts: list[str], count: RunningCount) -> Batch:
        """Return a table's batch with the embedding of each row's text after its columns."""
        count.begin_batch(len(texts))
        embedded = self._embed(texts, progress_logger=count)
        content_hash = ""
        if embedded.content_hash:
            content_hash = hash_arrays({"": batch.x}, embedded.content_hash)
        return batch._replace(
            x=np.hstack([batch.x, embedded.x]),
            layers=embedded.layers,
            blank_or_noise=embedded.blank_or_noise,
            content_hash=content_hash,
            problems=(embedded.problems or {}) | (batch.problems or {}),
            items=texts,
        )

    def embed_images(self, sources: Sequence[Any]) -> Batch:
        """Embed all images at once; if that fails, find the damaged ones and embed the rest."""
        try:
            return self._embed(sources)
        except InputError:
            damaged = _find_damaged_images(sources) if self.lenient else {}
            if not damaged:
                raise
        readable = [source for row, source in enumerate(sources) if row not in damaged]
        return self._with_skipped_rows(self._embed(readable) if readable else None, damaged)

    def embed_image_cells(self, images: ImageCells) -> Batch:
        """Embed the images of the rows that have one."""
        found = [source for row, source in enumerate(images.sources) if row not in images.problems]
        embedded = self.embed_images(found) if found else None
        batch = self._with_skipped_rows(embedded, images.problems)
        return batch._replace(files=images.names, items=images.sources)

    def _with_skipped_rows(self, embedded: Batch | None, skipped: Mapping[int, str]) -> Batch:
        """Return the embedded images, with zeros and a problem inserted at each skipped row."""
        n_rows = len(skipped) + (len(embedded.x) if embedded else 0)
        x = np.zeros((n_rows, self.n_features), embedded.x.dtype if embedded else np.float64)
        widths = self.embedder.header.get("layers", {})
        layers = {name: np.zeros((n_rows, width)) for name, width in widths.items()}
        blank_or_noise = np.zeros(n_rows, np.uint8)
        problems = dict(skipped)
        if embedded:
            assert embedded.blank_or_noise is not None
            rows = [row for row in range(n_rows) if row not in skipped]
            x[rows] = embedded.x
            for name, layer in layers.items():
                layer[rows] = embedded.layers[name]
            blank_or_noise[rows] = embedded.blank_or_noise
            problems |= {rows[row]: why for row, why in (embedded.problems or {}).items()}
        return Batch(
            x=x,
            layers=layers,
            blank_or_noise=blank_or_noise,
            content_hash=embedded.content_hash if embedded else "",
            problems=problems,
        )

    def _embed(self, items: Sequence[Any], progress_logger: ProgressLogger = SILENT) -> Batch:
        if self.cached:
            embedded, content_hash = embed_cached(self.embedder, items, progress_logger)
        else:
            embedded = self.embedder.embed(items, progress_logger.progress("Embedding"))
            content_hash = ""
        for warning in embedded.warnings:
            self.logger.warning(warning)
        return Batch(
            x=embedded.x,
            layers=embedded.layers,
            blank_or_noise=embedded.blank_or_noise,
            content_hash=content_hash,
            problems=dict(embedded.problems),
        )


def _find_damaged_images(sources: Sequence[Any]) -> dict[int, str]:
    """Return the error message of each image that cannot be opened, by its index."""
    from nusa.io.images import open_image

    problems = {}
    for row, source in enumerate(sources):
        try:
            open_image(source, side=1)
        except InputError as error:
            problems[row] = str(error)
    return problems
