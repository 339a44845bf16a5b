"""From a data set to the divided rows of a study, and the methods that suit them."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from nusa.data.classes import ClassSplit
from nusa.data.dataset import Dataset
from nusa.detectors.base import Size
from nusa.detectors.on_head import NullSpaceDetector
from nusa.io.options import format_list
from nusa.preprocessing.column_encoder import Encoding
from nusa.settings.methods import Method, logit_readers
from nusa.settings.settings import Experiment
from nusa.splitting.policy import drop_train_duplicates, group_dependent_samples, split_dataset
from nusa.support.errors import InputError, UnsuitableError, format_names, spell_option
from nusa.support.logger import ProgressLogger
from nusa_experiments.config.description import Description, describe

SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}


def prepare(
    data: Dataset, experiment: Experiment, logger: ProgressLogger
) -> tuple[Dataset, Description]:
    """Set labelled outliers apart, and hold out what the data does not."""
    part, name = experiment.evaluate_on, data.options.get("features", "The data")
    if (label := data.outlier_label) is not None:
        [value] = data.classes.parse([label], spell_option("outlier_label"))
        saw = (
            {"backbone_saw_outliers": True}
            if value in data.meta.get("backbone_classes", ())
            else {}
        )
        label = data.classes.name[value]
        data, rows = data.without_outliers(part if part in data.parts else "train")
        assert rows is not None
        if not len(rows) or label in data.ood_sets:
            raise InputError(f"{name} has no {part} rows of '{label}', or an outside set so named.")
        content = {label: f"{data.content} {part}"} if data.content else {}
        data = replace(
            data,
            ood_sets={label: rows, **data.ood_sets},
            ood_content_hashes=data.ood_content_hashes | content,
            meta=data.meta | saw,
        )
    together = data.parts["train"].group is not None
    if part not in data.parts:
        # A backbone may have been trained on a feature file's training rows.
        if name.lower().endswith(".npz"):
            raise InputError(f"{name} has no arrays {part}_x and {part}_y to evaluate on.")
        shares = SHARES if len(data.parts) == 1 else {"train": 0.8, part: 0.2}
        data, way = group_dependent_samples(data, len(shares), logger)
        data, together = split_dataset(data, shares), together or way == "blocks"
    fingerprint = data.fingerprint()
    data = drop_train_duplicates(data, logger)
    return data, describe(data, fingerprint, experiment, together)


def summary_line(data: Dataset) -> str:
    meta = data.meta
    source = f" ({meta['source']})" if "backbone" in meta and "source" in meta else ""
    sizes = {name: len(part.y) for name, part in data.parts.items()}
    sizes |= {f"outside ({name})": len(x) for name, x in data.ood_sets.items()}
    return (
        f"Features: {data.options.get('features', 'in memory')}{source}. "
        f"{len(data.classes.values)} class(es), {data.n_columns} columns; "
        f"rows: {', '.join(f'{size:,} {name}' for name, size in sizes.items())}."
    )


def check_rows(data: Dataset, splits: Sequence[ClassSplit], part: str) -> None:
    needed = {"train": {value for split in splits for value in split}, part: data.classes.values}
    for name, values in needed.items():
        if absent := set(values) - set(np.unique(data.parts[name].y).tolist()):
            raise InputError(
                f"{data.options.get('features', 'The data')} has no {name} rows of class "
                f"'{data.classes.name[min(absent)]}'{', other than copies' * (name != 'train')}."
            )


def unsuitable(
    methods: Iterable[Method], data: Dataset, splits: Sequence[ClassSplit], logger: ProgressLogger
) -> dict[str, str]:
    """The methods that cannot suit some split, with the reason."""
    train = data.parts["train"]
    rows, fewest = Counter(train.y.tolist()), dict[int, tuple[int, ClassSplit]]()
    for split in splits:
        entry = sum(rows[value] for value in split), split
        fewest[len(split)] = min(entry, fewest.get(len(split), entry))
    encoding = Encoding(data.schema, "none")
    sizes = [
        Size(count, len(encoding.fit(train.of(split).x).spread), k)
        for k, (count, split) in sorted(fewest.items())
    ]
    reasons = {}
    for method in methods:
        detector = method.build()
        try:
            for size in sizes:
                detector.check_size(size)
        except UnsuitableError as error:
            reasons[method.name] = str(error)
            logger.warning(f"Skipped {method.name}. {error}")
        else:
            if isinstance(detector, NullSpaceDetector):
                logger.info(detector.describe_null_spaces(method.name, sizes))
    return reasons


def say_what_is_read(
    run: Description,
    splits: Sequence[ClassSplit],
    methods: Iterable[Method],
    logger: ProgressLogger,
) -> None:
    """Where the logits come from, and that outside sets are not held out."""
    readers = format_names(logit_readers({method.name: method.setting for method in methods}), 20)
    if readers and run.own_head_for in splits:
        logger.info(f"The backbone's own last layer serves {readers}.")
    elif readers and run.own_head_for and len(run.own_head_for) < len(run.classes.values):
        known = shlex.quote(format_list(run.classes.words(run.own_head_for)))
        logger.warning(
            f"No split has the backbone's classes as its known ones, so its own last layer does "
            f"not serve {readers}. It does under --known {known}."
        )
    if run.outside and run.evaluate_on == "val":
        logger.warning(
            "The outside sets are the same rows in a test run. Report other sets than you tune on."
        )
