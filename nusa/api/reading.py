"""Any input to a `Dataset`: what the DATA options of the commands mean."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from nusa.data.classes import ONE_CLASS, Classes
from nusa.data.dataset import Dataset, DataSplit
from nusa.data.feature_files import backbone_of, read_features
from nusa.data.image_folders import LabelledImages, read_folders
from nusa.data.reader import Reader, as_photos, items_of
from nusa.data.tables import Labels, Table, read_table, table_of
from nusa.io import images as photos
from nusa.io import table_files
from nusa.io.cells import Cells, written
from nusa.io.frames import is_frame, label_array, number_rows
from nusa.io.images import BLANK, NOISE
from nusa.io.limits import check_size
from nusa.io.options import DataOptions, Scale, TableOptions
from nusa.persistence.weights_file import load_backbone
from nusa.preprocessing.backbone import frozen_backbone, weights_beside
from nusa.preprocessing.cache import embed_once
from nusa.preprocessing.embedder import Embedder
from nusa.preprocessing.schema import Schema
from nusa.preprocessing.text_encoder import TextEncoder
from nusa.support.arrays import Array, is_varying
from nusa.support.errors import InputError, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.logger import DEFAULT_LOGGER, ProgressLogger

MIN_EMBEDDING = 128  # columns


def read(source: Any, labels: Any = None, *, device: str = "auto", **options: Any) -> Dataset:
    """Read a table, a feature file or a folder of photos; or take data that is in memory.

    `source` is a path, a data frame, an array, or a list of sentences or photos. Data in memory
    has one class unless it is given `labels`, or for a frame the option `label`. The `options`
    are the DATA options of the commands, such as `label="Class"` or `no_header=True`.
    """
    return read_dataset(
        source, DataOptions.checked(options, "read"), labels, device, DEFAULT_LOGGER
    )


def read_dataset(
    source: Any, options: DataOptions, labels: Any, device: str, logger: ProgressLogger
) -> Dataset:
    """`read`, with options that are already checked."""
    if isinstance(source, Dataset):
        return _changed(source, options, labels, logger)
    paths = {name: path for name, path in options.outside.items() if isinstance(path, str)}
    if absent := [path for path in paths.values() if not Path(path).exists()]:
        raise InputError(f"{spell_option('outside')}: there is no file or folder {absent[0]}.")
    given = options.model_dump(mode="json", exclude_defaults=True, exclude={"outside"})
    given |= {"outside": paths} if paths else {}
    if isinstance(source, str | PathLike):
        if labels is not None:
            raise InputError(
                f"A file brings its own labels: name them with {spell_option('label')}."
            )
        data = _from_path(Path(source), options, device, logger)
        given = {"features": str(source), **given}
    else:
        data = _from_memory(source, labels, options, device, logger)
    _check_outlier_label(data.classes, options)
    if twice := data.ood_sets.keys() & options.outside.keys():
        raise InputError(f"There are two outside sets named '{twice.pop()}'. Rename one.")
    inputs = Reader(data.schema, data.embedder, backbone_of(data.meta), options, logger, True)
    blocks = {name: inputs.read_all(rows) for name, rows in options.outside.items()}
    embedded = [name for name, block in blocks.items() if block.content_hash]
    return replace(
        data,
        scale=_choose_scale(data, options.scale, logger),
        divide=options.divide,
        division_seed=options.division_seed,
        ood_sets=data.ood_sets | {name: block.x for name, block in blocks.items()},
        ood_content_hashes={name: blocks[name].content_hash for name in embedded},
        outlier_label=options.outlier_label,
        options=given,
    )


def _changed(data: Dataset, options: DataOptions, labels: Any, logger: ProgressLogger) -> Dataset:
    """Data that has been read can still be scaled or divided in another way."""
    changes = options.model_dump(exclude_unset=True)
    if labels is not None or changes.keys() - {"scale", "divide", "division_seed"}:
        raise InputError("A Dataset has its labels and options already. Give them to nusa.read.")
    data = replace(data, options=data.options | changes)
    if "scale" in changes:
        changes["scale"] = _choose_scale(data, options.scale, logger)
    return replace(data, **changes)


def _choose_scale(data: Dataset, asked: str, logger: ProgressLogger) -> Scale:
    """Resolve the option `scale`. Embeddings are not standardised column by column."""
    stated = data.meta.get("scale")
    if asked == "standard" or (asked == "auto" and stated == "standard"):
        return "standard"
    if stated == "none":
        return "embedding"
    if not (data.schema.text_column or data.schema.categorical) and _like_embeddings(
        data.parts["train"].x
    ):
        logger.warning(
            f"The {data.n_columns:,} columns look like an embedding, and are not standardised. "
            f"{spell_option('scale', 'standard')} does that."
        )
        return "embedding"
    return "none" if asked == "none" else "standard"


def blank_and_noise_shares(kinds: Array) -> list[float]:
    """For a data set's `meta`."""
    return [float((kinds == kind).mean()) for kind in (BLANK, NOISE)]


def _like_embeddings(x: Array) -> bool:
    if x.shape[1] < MIN_EMBEDDING:
        return False
    x = x[:: -(-len(x) // 2000)].astype(np.float64)
    if np.isnan(x).any() or (x := x[:, is_varying(x)]).shape[1] < MIN_EMBEDDING:
        return False
    low, middle, high, most = np.quantile(x.std(0), [0.05, 0.5, 0.95, 1])
    return bool(high <= 6 * low and most <= 20 * middle and (x != np.rint(x)).any(0).all())


def _from_path(path: Path, options: DataOptions, device: str, logger: ProgressLogger) -> Dataset:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if not path.is_dir() and path.suffix.lower() in table_files.SUFFIXES:
        return _with_text(read_table(path, options, logger), options, device, logger)
    _refuse_table_options(options, path.name)
    if path.is_dir():
        classes, parts = read_folders(path, logger, options.no_label)
        data = _of_photos(classes, parts, options, device, logger)
        return replace(data, meta={"source": f"images in {path.resolve().name}", **data.meta})
    if path.suffix.lower() != ".npz":
        raise InputError(f"{path}: expected a folder, .npz, {', '.join(table_files.SUFFIXES)}.")
    data = read_features(path, logger, options.no_label)
    with suppress(InputError):  # without its backbone it still serves, though not for photos
        if "weights" in data.meta:
            backbone = load_backbone(weights_beside(path), device)
            backbone.header.pop("trained_on", None)
            if hash_arrays(backbone.weights()) == data.meta["weights"]:
                data = replace(data, embedder=backbone)
    return data


def _from_memory(
    x: Any, y: Any, options: DataOptions, device: str, logger: ProgressLogger
) -> Dataset:
    items = items_of(x)
    if isinstance(y, str):
        raise InputError(f"To name the label column, pass {spell_option('label', y)}.")
    indexes = [data.index for data in (x, y) if isinstance(data, pd.DataFrame | pd.Series)]
    if (
        len(indexes) == 2
        and not indexes[0].equals(indexes[1])
        and set(indexes[0]) == set(indexes[1])
    ):
        raise InputError(
            "The rows and the labels have one index in two orders. Pair them by it with "
            "labels.loc[rows.index], or by position with labels.to_numpy()."
        )
    if items is not None and not options.text and 2 * sum(map(_is_photo, items)) > len(items):
        _refuse_table_options(options, "photos")
        classes, values = _labels(y, len(items))
        parts = {"train": LabelledImages(as_photos(items), values)}
        return _of_photos(classes, parts, options, device, logger)
    if items is not None:
        name = options.text or (x.name if isinstance(getattr(x, "name", None), str) else "text")
        x, options = pd.DataFrame({name: items}), options.model_copy(update={"text": name})
    if not is_frame(x):
        _refuse_table_options(options, "an array")
        rows = number_rows(x)
        check_size("The array", *rows.shape)
        classes, values = _labels(y, len(rows))
        return Dataset({"train": DataSplit(rows, values)}, classes, Schema(rows.shape[1]))
    check_size("The data frame", *x.shape)
    if y is None and not options.label and not options.no_label:
        options = options.model_copy(update={"no_label": True})
        logger.warning(
            f"Without labels or {spell_option('label')}, all rows are taken as one class."
        )
    own = getattr(y, "name", None)
    if own is not None and list(x.columns).count(own) == 1 and x[own].equals(y):
        logger.warning(f"The column '{own}' is the labels, and is no feature.")
        x = x.drop(columns=own)
    labels = None if y is None else _labels(y, len(x))
    table = table_of(Cells.of_frame(x), options, logger, labels)
    return _with_text(table, options, device, logger)


def _is_photo(item: Any) -> bool:
    named = isinstance(item, str) and item.lower().endswith(tuple(photos.SUFFIXES))
    return named or isinstance(item, PathLike | Image.Image)


def _labels(y: Any, n_rows: int) -> Labels:
    if y is None:
        return ONE_CLASS, np.zeros(n_rows, np.int64)
    labels = label_array(y, n_rows).tolist()
    if "" in (texts := list(map(written, labels))):
        raise InputError(f"The label of row {texts.index('') + 1} is empty.")
    classes, values = Classes.encode(texts, "The label array", apart=True)
    given = [labels[row] for row in np.unique(values, return_index=True)[1]]
    if all(type(label) in (bool, int, float, str) for label in given):
        classes = replace(classes, given=tuple(given))
    return classes, values


def _check_outlier_label(classes: Classes, options: DataOptions) -> None:
    if options.outlier_label is not None:
        classes.parse([options.outlier_label], spell_option("outlier_label"))


def _refuse_table_options(options: DataOptions, what: str) -> None:
    for name, field in TableOptions.model_fields.items():
        if name != "no_label" and getattr(options, name) != field.default:
            raise InputError(f"{spell_option(name)} is for tables, and the data is {what}.")


def _of_photos(
    classes: Classes,
    parts: dict[str, LabelledImages],
    options: DataOptions,
    device: str,
    logger: ProgressLogger,
) -> Dataset:
    if most := options.images_per_class:
        parts = {name: part.at_most(most, options.division_seed) for name, part in parts.items()}
    _check_outlier_label(classes, options)
    backbone = frozen_backbone(options.backbone, device)
    sources = [source for part in parts.values() for source in part.sources]
    x, about = _embedded(backbone, sources, logger)
    xs = np.split(x, np.cumsum([len(part.y) for part in parts.values()])[:-1])
    rows = {name: DataSplit(x, part.y) for (name, part), x in zip(parts.items(), xs, strict=True)}
    about["meta"] |= {"backbone": backbone.header["backbone"], "scale": "none"}
    return Dataset(rows, classes, Schema(x.shape[1], kind="image"), **about)


def _with_text(table: Table, options: DataOptions, device: str, logger: ProgressLogger) -> Dataset:
    data, train = table.dataset, table.dataset.parts["train"]
    if not data.schema.text_column:
        return data
    _check_outlier_label(data.classes, options)
    model = TextEncoder.named(options.backbone, device)
    check_size("With its text embedded, the table", len(train.y), data.n_columns + model.width)
    x, about = _embedded(model, table.sentences, logger)
    about["meta"] |= data.meta | {"backbone": model.header["sentences"]}
    about["meta"] |= {} if data.schema.columns else {"scale": "none"}
    about["content"] = hash_arrays({"columns": train.x}, about["content"])
    x = np.hstack([train.x, x]) if data.schema.columns else x
    schema = replace(data.schema, n_features=x.shape[1])
    return replace(data, parts={"train": replace(train, x=x)}, schema=schema, **about)


def _embedded(
    embedder: Embedder, items: Sequence[Any], logger: ProgressLogger
) -> tuple[Array, dict[str, Any]]:
    """The rows, and the fields of a `Dataset` that say how they were made."""
    (x, kinds), content = embed_once(embedder, items, logger)
    meta = {"featureless": blank_and_noise_shares(kinds)}
    return x, {"embedder": embedder, "content": content, "meta": meta}
