"""Make a data set from images or texts, by embedding them with a frozen network.

The image and text code is imported where it is used, so that reading a table does not load it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nusa.data.classes import Classes
from nusa.data.dataset import Dataset, DataSplit
from nusa.data.tables import TableData
from nusa.io.limits import check_size
from nusa.io.options import DataOptions
from nusa.preprocessing.cache import embed_cached
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressLogger

if TYPE_CHECKING:
    from nusa.data.image_folders import LabelledImages

MAX_PROBLEM_SHARE = 0.5  # beyond it, a model could not score most of the samples that it is for
MAX_TEXT_SHOWN = 40  # characters


def embed_images(
    classes: Classes,
    splits: dict[str, "LabelledImages"],
    options: DataOptions,
    device: str,
    logger: ProgressLogger,
    *,
    root: Path | None = None,
) -> Dataset:
    """Return the data set of these images' embeddings, by split. Their ids start below `root`."""
    from nusa.preprocessing.backbone import pretrained_backbone

    ids = {name: _image_ids(images.sources, root) for name, images in splits.items()}
    if options.images_per_class:
        chosen = {
            name: images.subsample_indices(options.images_per_class, options.division_seed)
            for name, images in splits.items()
        }
        splits = {name: splits[name].take(indices) for name, indices in chosen.items()}
        ids = {name: ids[name][indices] for name, indices in chosen.items()}
    backbone = pretrained_backbone(options.backbone, device, options.defects)
    backbone.header["depth"] = choose_bit_depth(splits["train"].sources, logger)
    try:
        backbone = backbone.with_graph()
    except InputError as error:
        logger.warning(f"{backbone.name} runs in torch, which predicting will need too. {error}")
    sources = [source for images in splits.values() for source in images.sources]
    embedded, content_hash = embed_cached(backbone, sources, logger)
    report_image_problems(embedded.problems, sources, logger)
    bounds = np.cumsum([0, *(len(images.y) for images in splits.values())])
    rows = {name: slice(*pair) for name, pair in zip(splits, pairwise(bounds), strict=True)}
    return Dataset(
        parts={
            name: DataSplit(
                x=embedded.x[rows[name]],
                y=images.y,
                ids=ids[name],
                layers={key: layer[rows[name]] for key, layer in embedded.layers.items()},
            )
            for name, images in splits.items()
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


def choose_bit_depth(train_images: Sequence[Any], logger: ProgressLogger) -> int | None:
    """Return the "depth" for a backbone's header, and tell the user of it."""
    from nusa.io.images import find_bit_depth

    depth = find_bit_depth(train_images)
    if depth:
        logger.warning(
            f"All 16-bit images are read as {depth} bits, from 0 for black to {2**depth - 1:,} for "
            "white. For another range, convert them to 8 bits first."
        )
    return depth


def _image_ids(sources: Sequence[Any], root: Path | None) -> Array:
    """Return what `predict` names the images by: their files if all have one, else their rows."""
    if not all(isinstance(source, Path) for source in sources):
        return np.arange(1, len(sources) + 1)
    names = [path.relative_to(root).as_posix() if root else str(path) for path in sources]
    return np.array(names, object)


def embed_text_column(
    table: TableData, options: DataOptions, device: str, logger: ProgressLogger
) -> Dataset:
    """Return the table's data set, with the embedding of its text column after its features."""
    from nusa.preprocessing.text_encoder import TextEncoder

    data = table.dataset
    train = data.parts["train"]
    encoder = TextEncoder.load(options.backbone, device, logger)
    check_size("With its text embedded, the table", len(train.y), data.n_columns + encoder.width)
    encoder.choose_layer(table.texts, logger)
    embedded, text_hash = embed_cached(encoder, table.texts, logger)
    _report_text_problems(embedded.problems, table.texts, logger)
    for warning in embedded.warnings:
        logger.warning(warning)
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
        parts={"train": replace(train, x=x, layers=embedded.layers)},
        schema=replace(data.schema, n_features=x.shape[1]),
        meta=meta,
        embedder=encoder,
        content_hash=hash_arrays({"columns": train.x}, text_hash),
    )


def report_image_problems(
    problems: Mapping[int, str],
    sources: Sequence[Any],
    logger: ProgressLogger,
    max_share: float = MAX_PROBLEM_SHARE,
) -> None:
    """Warn of the images that could not be read whole; beyond `max_share`, raise `InputError`."""
    from nusa.io.images import image_name

    if problems:
        row = min(problems)
        message = (
            f"{len(problems):,} of {len(sources):,} images cannot be read whole. The first is "
            f"{image_name(sources[row])}: {problems[row]}."
        )
        _warn_or_refuse(message, len(problems) > max_share * len(sources), logger)


def _report_text_problems(
    problems: Mapping[int, str], texts: list[str], logger: ProgressLogger
) -> None:
    """Warn of the texts that are mostly unknown tokens. Raise `InputError` if most are."""
    from nusa.preprocessing.text_encoder import MULTILINGUAL_MODEL

    if problems:
        example = texts[min(problems)][:MAX_TEXT_SHOWN]
        message = (
            f"{len(problems):,} of {len(texts):,} texts, such as {example!r}, are mostly "
            "characters that are unknown to the encoder, so it cannot tell them apart. Use a "
            f"multilingual encoder, such as {spell_option('backbone', MULTILINGUAL_MODEL)}."
        )
        _warn_or_refuse(message, len(problems) > MAX_PROBLEM_SHARE * len(texts), logger)


def _warn_or_refuse(message: str, are_too_many: bool, logger: ProgressLogger) -> None:
    if are_too_many:
        raise InputError(message)
    logger.warning(f"{message} They are kept here, but get a `problem` in predictions.")


def blank_and_noise_shares(blank_or_noise: Array) -> list[float]:
    """Return the shares of samples that are blank and that are noise, for a data set's `meta`."""
    from nusa.io.images import BLANK, NOISE

    return [float((blank_or_noise == kind).mean()) for kind in (BLANK, NOISE)]
