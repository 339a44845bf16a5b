"""`nusa.read`: load any kind of input as a `Dataset`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from nusa.data.dataset import Dataset
from nusa.data.feature_files import backbone_id
from nusa.data.loading import check_outlier_label, load_memory, load_path
from nusa.data.reader import Reader
from nusa.data.scale import choose_scale
from nusa.io.options import DataOptions, parse_list
from nusa.preprocessing.embedder import Embedder
from nusa.support.errors import InputError, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.keywords import suggests_keywords
from nusa.support.logger import DEFAULT_LOGGER, ProgressLogger
from nusa.support.optional import explain_missing_libraries

CHANGEABLE_OPTIONS = {"scale", "divide", "division_seed"}  # of a data set that has been read


@suggests_keywords
@explain_missing_libraries()
def read(  # noqa: PLR0913 (a public signature lists every option)
    source: Any,
    labels: Any = None,
    *,
    label: str | int | None = None,
    no_label: bool = False,
    drop: str | Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    categories: str | Sequence[str] | None = None,
    numbers: str | Sequence[str] | None = None,
    text: str | int | Sequence[str] | None = None,
    images: str | int | None = None,
    group: str | int | None = None,
    time: str | int | None = None,
    no_header: bool = False,
    encoding: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    scale: Literal["auto", "none", "standard"] | None = None,
    divide: Literal["auto", "random", "blocks"] | None = None,
    division_seed: int | None = None,
    backbone: str | None = None,
    defects: bool = False,
    images_per_class: int | None = None,
    outside: Mapping[str, Any] | Sequence[str] | str | Path | None = None,
    outlier_label: str | int | None = None,
    device: str = "auto",
) -> Dataset:
    """Read a table, an array, images or texts as a `Dataset`.

    The types of a table's columns are inferred, and images and texts are embedded with a frozen
    network. Each choice that is made for you, such as a column that is left out, is logged with the
    option that changes it. The options are those of `nusa fit` and `nusa run`.

    Parameters
    ----------
    source : path, DataFrame, array-like, list or Dataset
        One of:

        - the path of a table (CSV, TSV, ARFF, JSON Lines, xlsx or Parquet), of a feature file
          (.npz), or of a folder with a subfolder of images for each class;
        - a data frame (pandas, polars or Arrow), or a list of dicts. A column of lists of numbers,
          such as an embedding, gives a feature for each number;
        - finite numbers of shape (n_samples, n_features), as an array or a SciPy sparse matrix;
        - a list of texts, image paths or PIL images;
        - a `Dataset`, to change its `scale`, `divide` or `division_seed`.
    labels : array-like of shape (n_samples,), optional
        The class of each sample, for data in memory. Without `labels` or `label`, data in memory
        is all of one class.
    label : str or int, optional
        The table's label column. In a file, the default is the one named "label", "class" or
        "target". An integer is a name, as with `no_header`.
    no_label : bool, default=False
        Whether all samples are of one class.
    drop : str or sequence of str, optional
        Columns that are not features. A string is split at its commas, here and in the next two.
    keep : str or sequence of str, optional
        Columns that are features, although they look like row numbers, ids, dates or free text.
    categories : str or sequence of str, optional
        Columns to treat as categorical, with spellings such as "Oak" and "oak" kept apart. It may
        name the label column.
    numbers : str or sequence of str, optional
        Columns to read as numbers, although they look like codes, dates or row numbers.
    text : str, int or sequence of str, optional
        The columns of texts to embed, as one text.
    images : str or int, optional
        A column of image paths, absolute or relative to the table's folder.
    group : str or int, optional
        A column whose equal values mark rows that must stay in the same split, such as a patient
        id. It is not a feature.
    time : str or int, optional
        A column of numbers or dates that puts the rows in time order for splitting. It is not a
        feature.
    no_header : bool, default=False
        Whether the file has no row of column names. Its columns are then named "1", "2", ...
    encoding : str, optional
        The text encoding of the file. The default is UTF-8.
    decimal : {"point", "comma"}, optional
        The decimal mark of the table's numbers. By default it is detected.
    scale : {"auto", "none", "standard"}, optional
        Whether fitting standardizes the numeric columns. The default, "auto", standardizes all
        data but embeddings.
    divide : {"auto", "random", "blocks"}, optional
        How the samples are split for training, calibration and testing: at random, or in blocks of
        consecutive rows. The default, "auto", uses blocks if neighbouring rows are dependent.
    division_seed : int, optional
        The seed of that split, and of the subset that `images_per_class` takes. The default is 0.
    backbone : str, optional
        The frozen network that embeds images or texts, in place of the default one.
    defects : bool, default=False
        Look for small defects in photos: nusa-auto then scores their patches too.
    images_per_class : int, optional
        Use at most this many images of each class in each split.
    outside : mapping of str to source, optional
        Out-of-distribution (OOD) sets by name, for comparing methods. Each is a path or data in
        memory, of the same kind as `source`. Paths may also be given as "NAME=PATH" strings.
    outlier_label : str or int, optional
        The label of the samples that are outliers, and not a class to learn.
    device : str, default="auto"
        Where the backbone runs, such as "cpu" or "cuda".

    Returns
    -------
    Dataset
        To pass to `Model.fit` or `compare`.

    Raises
    ------
    InputError
        If the data or an option is not valid. The message names the row, column or option.

    Examples
    --------
    >>> import nusa
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"length": [1.2, 3.4, 1.1], "kind": ["ant", "bee", "ant"]})
    >>> nusa.read(frame, label="kind")
    Dataset(3 samples of 1 features; classes: ant, bee)
    """
    options = given_options(
        "read",
        label=label,
        no_label=no_label,
        drop=drop,
        keep=keep,
        categories=categories,
        numbers=numbers,
        text=text,
        images=images,
        group=group,
        time=time,
        no_header=no_header,
        encoding=encoding,
        decimal=decimal,
        scale=scale,
        divide=divide,
        division_seed=division_seed,
        backbone=backbone,
        defects=defects,
        images_per_class=images_per_class,
        outside=outside,
        outlier_label=outlier_label,
    )
    return read_dataset(source, options, labels, device, DEFAULT_LOGGER)


def given_options(caller: str, **options: Any) -> DataOptions:
    """Validate the options that are not None, False or (), since only they may change a Dataset."""
    given = {
        name: value
        for name, value in options.items()
        if not (value is None or value is False or (isinstance(value, tuple) and not value))
    }
    return DataOptions.checked(given, caller)


def known_names(known: Sequence[Any] | str) -> tuple[str, ...]:
    """Return the class names in the option `known`: any sequence of labels, or text like "a,b"."""
    return parse_list(known if isinstance(known, str) else list(known))


def read_dataset(
    source: Any, options: DataOptions, labels: Any, device: str, logger: ProgressLogger
) -> Dataset:
    """Return what `read` does, for options that are already validated."""
    if isinstance(source, Dataset):
        return _change_options(source, options, labels, logger)
    for path in _ood_paths(options).values():
        if not Path(path).exists():
            raise InputError(f"{spell_option('outside')}: there is no file or folder {path}.")

    if isinstance(source, str | PathLike):
        if labels is not None:
            raise InputError(
                f"The labels of a file are in the file. Name their column with "
                f"{spell_option('label')}."
            )
        data = load_path(Path(source), options, device, logger)
        if "weights" in data.meta:
            data = replace(
                data, embedder=_find_backbone(Path(source), data.meta["weights"], device)
            )
    else:
        data = load_memory(source, labels, options, device, logger)
    check_outlier_label(data.classes, options)
    data = _add_ood_sets(data, options, logger)
    return replace(
        data,
        scale=choose_scale(data, options.scale, logger),
        divide=options.divide,
        division_seed=options.division_seed,
        outlier_label=options.outlier_label,
        options=_options_to_record(source, options),
    )


def _change_options(
    data: Dataset, options: DataOptions, labels: Any, logger: ProgressLogger
) -> Dataset:
    changes = options.model_dump(exclude_unset=True)
    if labels is not None or changes.keys() - CHANGEABLE_OPTIONS:
        raise InputError(
            "A Dataset already has its labels and options. Give them to nusa.read with the data."
        )
    recorded = data.options | changes
    if "scale" in changes:
        changes["scale"] = choose_scale(data, options.scale, logger)
    return replace(data, options=recorded, **changes)


def _find_backbone(feature_file: Path, weights_hash: str, device: str) -> Embedder | None:
    """Return the backbone that made a feature file, if its weights are stored next to the file.

    Without it the features can still be used, but a model of them cannot take images.
    """
    # Imported here, so that reading a table does not load the image code.
    from nusa.persistence.weights_file import load_backbone, weights_path_for

    try:
        backbone = load_backbone(weights_path_for(feature_file), device)
        backbone.header.pop("trained_on", None)  # a model need not list the training images
        return backbone if hash_arrays(backbone.weights()) == weights_hash else None
    except InputError:
        return None


def _add_ood_sets(data: Dataset, options: DataOptions, logger: ProgressLogger) -> Dataset:
    """Return the data with the OOD sets of the option `outside`, encoded like its samples."""
    if repeated := data.ood_sets.keys() & options.outside.keys():
        raise InputError(f"There are two OOD sets named '{min(repeated)}'. Rename one.")
    reader = Reader(
        schema=data.schema,
        embedder=data.embedder,
        backbone=backbone_id(data.meta),
        file_options=options,
        logger=logger,
        cached=True,
    )
    ood_sets = dict(data.ood_sets)
    ood_layers = dict(data.ood_layers)
    content_hashes = dict(data.ood_content_hashes)
    for name, source in options.outside.items():
        samples = reader.read_all(source)
        ood_sets[name] = samples.x
        ood_layers[name] = dict(samples.layers)
        if samples.content_hash:
            content_hashes[name] = samples.content_hash
    return replace(
        data, ood_sets=ood_sets, ood_layers=ood_layers, ood_content_hashes=content_hashes
    )


def _ood_paths(options: DataOptions) -> dict[str, str]:
    return {name: source for name, source in options.outside.items() if isinstance(source, str)}


def _options_to_record(source: Any, options: DataOptions) -> dict[str, Any]:
    """Return the settings with which a command would read the same data, as plain JSON data."""
    recorded = {"features": str(source)} if isinstance(source, str | PathLike) else {}
    changed = options.model_dump(mode="json", exclude_defaults=True, exclude={"outside"})
    if paths := _ood_paths(options):
        changed["outside"] = paths
    return recorded | changed
