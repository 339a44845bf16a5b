"""Make a data set from images or texts, by embedding them with a frozen network.

The image and text code is imported where it is used, so that reading a table does not load it.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nusa.data.classes import Classes
from nusa.data.dataset import Dataset, DataSplit
from nusa.data.tables import TableData
from nusa.io.limits import check_size
from nusa.io.options import DataOptions
from nusa.preprocessing.cache import embed_cached
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressLogger

if TYPE_CHECKING:
    from nusa.data.image_folders import LabelledImages


def embed_images(
    classes: Classes,
    splits: dict[str, "LabelledImages"],
    options: DataOptions,
    device: str,
    logger: ProgressLogger,
) -> Dataset:
    """Return the data set of the embeddings of these images, by split."""
    from nusa.preprocessing.backbone import pretrained_backbone

    if options.images_per_class:
        splits = {
            name: images.subsample(options.images_per_class, options.division_seed)
            for name, images in splits.items()
        }
    backbone = pretrained_backbone(options.backbone, device)
    sources = [source for images in splits.values() for source in images.sources]
    embedded, content_hash = embed_cached(backbone, sources, logger)
    sizes = [len(images.y) for images in splits.values()]
    x_by_split = np.split(embedded.x, np.cumsum(sizes)[:-1])
    return Dataset(
        parts={
            name: DataSplit(x=x, y=splits[name].y)
            for name, x in zip(splits, x_by_split, strict=True)
        },
        classes=classes,
        schema=Schema(n_features=embedded.x.shape[1], kind="image"),
        meta={
            "featureless": blank_and_noise_shares(embedded.blank_or_noise),
            "backbone": backbone.header["backbone"],
            "scale": "none",
        },
        embedder=backbone,
        content_hash=content_hash,
    )


def embed_text_column(
    table: TableData, options: DataOptions, device: str, logger: ProgressLogger
) -> Dataset:
    """Return the table's data set, with the embedding of its text column after its features."""
    from nusa.preprocessing.text_encoder import TextEncoder

    data = table.dataset
    train = data.parts["train"]
    encoder = TextEncoder.load(options.backbone, device)
    check_size("With its text embedded, the table", len(train.y), data.n_columns + encoder.width)
    embedded, text_hash = embed_cached(encoder, table.texts, logger)
    meta = {
        "featureless": blank_and_noise_shares(embedded.blank_or_noise),
        **data.meta,
        "backbone": encoder.header["sentences"],
    }
    if data.schema.columns:
        x = np.hstack([train.x, embedded.x])
    else:
        x = embedded.x
        meta["scale"] = "none"
    return replace(
        data,
        parts={"train": replace(train, x=x)},
        schema=replace(data.schema, n_features=x.shape[1]),
        meta=meta,
        embedder=encoder,
        content_hash=hash_arrays({"columns": train.x}, text_hash),
    )


def blank_and_noise_shares(blank_or_noise: Array) -> list[float]:
    """Return the shares of samples that are blank and that are noise, for a data set's `meta`."""
    from nusa.io.images import BLANK, NOISE

    return [float((blank_or_noise == kind).mean()) for kind in (BLANK, NOISE)]
