"""Read new samples together with their labels and groups, and match the labels to a model's."""

import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nusa.data.batch import Batch
from nusa.data.classes import INTEGER_LABEL, ONE_CLASS
from nusa.data.feature_files import read_label_names
from nusa.data.loading import check_same_index_order
from nusa.data.reader import Reader, array_to_score
from nusa.data.tables import DEFAULT_LABEL_NAMES, MISSING_LABELS
from nusa.io.cells import OpenTable, cell_text
from nusa.io.frames import check_labels
from nusa.io.libraries import to_pandas
from nusa.io.names import fold_case, normalize_text
from nusa.io.npz import holds_arrays
from nusa.io.table_files import is_table_file
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option
from nusa.support.spreadsheet import unescape_formula

# What a label stands for, if not the index of a known class.
UNKNOWN = -1
UNLABELLED = -2


class LabelMatcher:
    """Finds a model's classes by their labels, as a table or a folder's name writes them.

    "7.0" is the class 7, and "TRUE" the class True. Otherwise letter case matters, since a label
    that the model lacks may differ from one of its own in nothing else.

    Parameters
    ----------
    classes : sequence
        The model's labels.
    aliases : mapping of str to int, optional
        Other labels that stand for classes, with the index of each one's class.
    """

    def __init__(self, classes: Sequence[Any], aliases: Mapping[str, int] | None = None) -> None:
        self._are_booleans = all(isinstance(label, bool) for label in classes)
        self._index_of = {canonical_label(text): index for text, index in (aliases or {}).items()}
        self._index_of |= {cell_text(label): index for index, label in enumerate(classes)}
        self.classes = classes

    def index(self, label: str) -> int:
        """Return the index of the class with this label, or `UNKNOWN` or `UNLABELLED`."""
        text = normalize_text(label)
        as_written = text.capitalize() if self._are_booleans else text
        for spelling in (as_written, canonical_label(text), unescape_formula(text)):
            if spelling in self._index_of:
                return self._index_of[spelling]
        return UNLABELLED if text in MISSING_LABELS else UNKNOWN

    def indices(self, labels: Array) -> Array:
        """Return the `index` of each of many labels."""
        index_of = {label: self.index(label) for label in set(labels.tolist())}
        return np.array([index_of[label] for label in labels.tolist()], int)

    def looks_misspelt(self, label: str) -> bool:
        """Return whether a label is of no known class, but is spelt nearly like one."""
        return self.index(label) == UNKNOWN and _loosely(label) in map(_loosely, self._index_of)


def _loosely(label: str) -> str:
    """Return a label without its letter case, character width and final punctuation."""
    return fold_case(unicodedata.normalize("NFKC", label)).rstrip(".,;:")


def canonical_label(label: str) -> str:
    """Return one spelling for all the ways to write a label: "7" for " 7.0"."""
    text = normalize_text(label)
    if INTEGER_LABEL.fullmatch(text):
        return str(int(text.replace(",", ".").partition(".")[0]))
    return text


def is_fitted_without_labels(classes: Sequence[Any]) -> bool:
    """Return whether a model's only class is the one that unlabelled training samples get."""
    return tuple(classes) == ONE_CLASS.names


@dataclass(frozen=True, kw_only=True)
class LabelledSource:
    """New samples, and where their labels and groups are.

    Attributes
    ----------
    source : object
        Anything that `Reader` reads.
    y : array-like or None
        The labels, if they are given apart from the samples.
    label, group : str or None
        The columns that the user named. A table must have them.
    fitted_columns : mapping of str to str
        The "label" and "group" columns that the model was fitted with. A table may have them.
    splits : tuple of str
        Which of an image folder's splits to read, in order of preference.
    """

    source: Any
    y: Any = None
    label: str | None = None
    group: str | None = None
    fitted_columns: Mapping[str, str] = field(default_factory=dict)
    splits: tuple[str, ...] = ("test", "val", "train")

    @property
    def path(self) -> Path | None:
        """The source, if it is the path of something that exists."""
        is_path = isinstance(self.source, str | PathLike)
        # Path.exists raises on a long text.
        return Path(self.source) if is_path and os.path.exists(self.source) else None  # noqa: PTH110

    @property
    def is_folder(self) -> bool:
        """Whether the source is a folder of images."""
        path = self.path
        return bool(path and path.is_dir() and not (is_table_file(path) or holds_arrays(path)))

    def batches(self, reader: Reader) -> Iterator[Batch]:
        """Yield the samples. Their `roles` have "label" and "group", where there are any."""
        self._check_arguments()
        reader = replace(reader, find_roles=lambda table: self._find_roles(table, reader))
        batches, labels = self._open(reader)
        n_samples = 0
        for batch in batches:
            roles = dict(batch.roles or {})
            for role, name in (("label", self.label), ("group", self.group)):
                if name is not None and role not in roles:
                    raise InputError(f"{spell_option(role)} is for a column of a table.")
            rows = slice(n_samples, n_samples + len(batch.x))
            n_samples = rows.stop
            if labels is not None:
                if n_samples > len(labels):
                    raise InputError(f"There are more samples than the {len(labels):,} labels.")
                roles["label"] = labels[rows]
            yield batch._replace(roles=roles)
        if labels is not None and n_samples < len(labels):
            raise InputError(f"There are {n_samples:,} samples, but {len(labels):,} labels.")

    def _check_arguments(self) -> None:
        if isinstance(self.y, str):
            raise InputError(f"To name the label column, pass {spell_option('label', self.y)}.")
        if self.y is not None and self.label is not None:
            raise InputError(f"Give either {spell_option('label')} or the labels themselves.")
        check_same_index_order(self.source, self.y)

    def _open(self, reader: Reader) -> tuple[Iterator[Batch], Array | None]:
        """Return the batches, and all labels unless they are in a column."""
        if self.y is not None:
            y = to_pandas(self.y)
            n_labels = len(y) if np.ndim(y) else 1
            return reader.batches(self.source), _as_texts(check_labels(y, n_labels).tolist())
        if self.is_folder:
            return self._open_folders(Path(self.source), reader)
        names = None
        if self.path and holds_arrays(self.path):
            names = read_label_names(self.path, array_to_score(self.path))
        return reader.batches(self.source), None if names is None else _as_texts(names)

    def _open_folders(self, root: Path, reader: Reader) -> tuple[Iterator[Batch], Array | None]:
        """Return the images of a folder, and the name of each one's class folder."""
        from nusa.data.image_folders import read_folders  # a table should not wait for PIL

        reader.check_takes_images()
        classes, splits = read_folders(root, reader.logger)
        split = next(name for name in self.splits if name in splits)
        if len(splits) > 1:
            reader.logger.warning(f"{root} is split into folders, so only its {split} is read.")
        images = splits[split]
        names = [Path(str(source)).relative_to(root).as_posix() for source in images.sources]
        batches = reader.image_batches(images.sources, names)
        if is_fitted_without_labels(classes.names):
            return batches, None
        return batches, _as_texts([classes.name_of[value] for value in images.y.tolist()])

    def _find_roles(self, table: OpenTable, reader: Reader) -> dict[str, int]:
        """Return the positions of a table's label and group columns, as far as it has them."""
        features = {position for name in reader.schema.names for position in table.matches(name)}

        def only_match(*names: str | None) -> int | None:
            found = {p for name in names if name for p in table.matches(name)} - features
            return found.pop() if len(found) == 1 else None

        positions = {role: only_match(self.fitted_columns.get(role)) for role in ("label", "group")}
        if positions["label"] is None:
            positions["label"] = only_match(*DEFAULT_LABEL_NAMES)
        if self.label is not None:
            positions["label"] = table.find(str(self.label), spell_option("label"))
            if positions["label"] in features:
                raise InputError(f"'{self.label}' is one of the model's features, not its labels.")
        if self.group is not None:
            positions["group"] = table.find(str(self.group), spell_option("group"))
        return {role: position for role, position in positions.items() if position is not None}


class GroupNumbers:
    """Numbers the groups of a stream of samples from 0. A sample without a group is its own."""

    def __init__(self) -> None:
        self._number_of: dict[str | int, int] = {}

    def __call__(self, names: Array) -> Array:
        """Return the number of each sample's group, given the cells of the group column."""
        numbers = self._number_of
        keys = (fold_case(name) or len(numbers) for name in names.tolist())
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def _as_texts(labels: Sequence[Any]) -> Array:
    return np.array(list(map(cell_text, labels)), object)
