"""`Dataset`: encoded samples with their labels, and a record of where they came from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from nusa.data.classes import Classes, ClassSplit
from nusa.io.options import Divide, Scale
from nusa.preprocessing.embedder import Embedder
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array, float64_unless_large, is_large
from nusa.support.errors import InputError, format_names
from nusa.support.hashing import hash_arrays


class LastLayer(NamedTuple):
    """The last linear layer of the backbone that made the features."""

    weight: Array  # (classes, features)
    bias: Array  # (classes,)
    names: tuple[str | None, ...]  # of its classes; None for one that is not in the data


@dataclass(frozen=True)
class DataSplit:
    """The samples of a train, validation or test split.

    Attributes
    ----------
    x : ndarray of shape (n_samples, n_features)
        The features, as the data set's `schema` describes them. Those of a feature file keep the
        dtype that they were stored in.
    y : ndarray of shape (n_samples,)
        The class of each sample, as one of the data set's `classes.values`.
    group : ndarray of shape (n_samples,) or None
        A group id for each sample. A group is always within one split.
    time : ndarray of shape (n_samples,) or None
        Numbers that put the samples in time order.
    ids : ndarray of shape (n_samples,) or None
        What names each sample in the output of `predict`: its file, or its row from 1. With None
        that is its position here.
    layers : mapping of str to ndarray
        The pooled outputs of the backbone's inner layers, by name, each with a row for each sample.
    """

    x: Array
    y: Array
    group: Array | None = None
    time: Array | None = None
    ids: Array | None = None
    layers: Mapping[str, Array] = field(default_factory=dict)

    def take(self, rows: Array) -> "DataSplit":
        """Return some of the samples.

        Parameters
        ----------
        rows : ndarray
            Their indices, or a boolean mask.

        Returns
        -------
        DataSplit
            With their labels, groups, times, ids and layers.
        """
        return DataSplit(
            x=self.x[rows],
            y=self.y[rows],
            group=None if self.group is None else self.group[rows],
            time=None if self.time is None else self.time[rows],
            ids=None if self.ids is None else self.ids[rows],
            layers={name: layer[rows] for name, layer in self.layers.items()},
        )

    def select_classes(self, classes: Iterable[int]) -> "DataSplit":
        """Return the samples of some classes.

        Parameters
        ----------
        classes : iterable of int
            The values of the classes.

        Returns
        -------
        DataSplit
            With `x` in float64. Very large features keep their type, and are not copied if all of
            them are selected.
        """
        is_selected = np.isin(self.y, list(classes))
        selected = self if is_large(self.x) and is_selected.all() else self.take(is_selected)
        return replace(selected, x=float64_unless_large(selected.x))


@dataclass(frozen=True, repr=False)
class Dataset:
    """Labelled samples as a float matrix, ready for fitting a model or comparing methods.

    `nusa.read` makes one. Pass it on to `Model.fit` or `compare`, so that the data is read and
    embedded only once.

    Attributes
    ----------
    parts : dict of str to DataSplit
        The "train" split, and the "val" and "test" splits if the source has them. A table is all
        in "train": it is split later, when a model is fitted.
    classes : Classes
        The `names` of the classes, and the integer `values` that stand for them in the labels.
    schema : Schema
        What each column of the matrix means.
    meta : dict
        Facts about the source, such as its name and its backbone.
    scale : {"standard", "none", "embedding"}
        Whether fitting standardises the numeric columns. Embeddings are not standardised.
    divide : {"auto", "random", "blocks"}
        How the samples are to be split.
    division_seed : int
        The seed of that split.
    ood_sets : dict of str to ndarray
        The features of each out-of-distribution (OOD) set, by name.
    ood_layers : dict of str to mapping
        For each OOD set, what a split has in `layers`. See `layer_names`.
    ood_masks : dict of str to ndarray of shape (n_photos, 224, 224)
        Where the defects are in the photos of an OOD set, if it is a kind of defect with masks.
    ood_content_hashes : dict of str to str
        Like `content`, for each OOD set that was embedded.
    outlier_label : str or None
        The label of the samples that are outliers, and not a class to learn.
    embedder : Embedder or None
        The frozen network that embedded the images or texts.
    last_layer : LastLayer or None
        The last linear layer of the backbone, if a feature file has it.
    content_hash : str or None
        A hash of the images or texts and of their embedder. `fingerprint` uses it in place of the
        embeddings, whose rounding differs between machines.
    options : dict
        The path and the options with which it was read, other than defaults.

    Examples
    --------
    >>> import nusa
    >>> data = nusa.read([[0.1, 1.2], [0.3, 0.9], [2.5, 0.2]], ["ant", "ant", "bee"])
    >>> data.classes.names
    ('ant', 'bee')
    >>> data.parts["train"].y.tolist()
    [0, 0, 1]
    """

    parts: dict[str, DataSplit]
    classes: Classes
    schema: Schema
    meta: dict[str, Any] = field(default_factory=dict)
    scale: Scale = "standard"
    divide: Divide = "auto"
    division_seed: int = 0
    ood_sets: dict[str, Array] = field(default_factory=dict)
    ood_layers: dict[str, Mapping[str, Array]] = field(default_factory=dict)
    ood_masks: dict[str, Array] = field(default_factory=dict)
    ood_content_hashes: dict[str, str] = field(default_factory=dict)
    outlier_label: str | None = None
    embedder: Embedder | None = None
    last_layer: LastLayer | None = None
    content_hash: str | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def n_columns(self) -> int:
        """The number of columns of the feature matrix."""
        return self.schema.n_features

    @property
    def layer_names(self) -> tuple[str, ...]:
        """The backbone's inner layers that every split and OOD set has, in the network's order."""
        everywhere = [split.layers for split in self.parts.values()]
        everywhere += [self.ood_layers.get(name, {}) for name in self.ood_sets]
        return tuple(name for name in everywhere[0] if all(name in each for each in everywhere))

    def fingerprint(self) -> str:
        """Return a hash that identifies the data.

        Returns
        -------
        str
            The SHA-256 of each split's features, layers and labels, of the class names, and of
            which columns are categorical.
        """
        arrays = {f"{name}_y": split.y for name, split in self.parts.items()}
        text = repr(self.classes.names)
        if self.schema.categorical:
            text += repr(list(self.schema.categorical))
        if self.content_hash is None:
            arrays |= {f"{name}_x": split.x for name, split in self.parts.items()}
            for name, split in self.parts.items():
                arrays |= {f"{name}_x_{layer}": split.layers[layer] for layer in self.layer_names}
        else:
            text += self.content_hash
        return hash_arrays(arrays, text)

    def backbone_layer(self) -> tuple[ClassSplit, Array, Array] | None:
        """Return the backbone's last layer, if it can be applied to these features.

        Returns
        -------
        tuple of (ClassSplit, ndarray, ndarray) or None
            The values of the layer's classes, ascending, and its weight and bias in that order.
            None if there is no layer, the features are to be standardised, or the layer has a
            class that the data lacks.
        """
        layer = self.last_layer
        value_of = {name: value for value, name in self.classes.name_of.items()}
        if layer is None or self.scale == "standard" or not set(layer.names) <= set(value_of):
            return None
        values = [value_of[name] for name in layer.names if name is not None]
        order = np.argsort(values)
        weight = layer.weight[order].astype(np.float64)
        bias = layer.bias[order].astype(np.float64)
        return tuple(sorted(values)), weight, bias

    def without(self, values: Iterable[int]) -> Self:
        """Return the data as if it had never had some of its classes.

        Parameters
        ----------
        values : iterable of int
            The values of the classes to remove.

        Returns
        -------
        Dataset
            If the labels are text, the other classes are numbered from 0 again.
        """
        kept = np.setdiff1d(self.classes.values, list(values))
        if len(kept) == len(self.classes.values):
            return self
        classes = self.classes.subset(kept.tolist())
        new_values = np.array(classes.values, np.int64)
        parts = {}
        for name, split in self.parts.items():
            remaining = split.take(np.isin(split.y, kept))
            parts[name] = replace(remaining, y=new_values[np.searchsorted(kept, remaining.y)])
        meta = dict(self.meta)
        if "backbone_classes" in meta and self.classes.textual:
            seen_by_backbone = np.isin(kept, meta["backbone_classes"])
            meta["backbone_classes"] = new_values[seen_by_backbone].tolist()
        return replace(self, parts=parts, classes=classes, meta=meta)

    def without_outliers(self, *names: str) -> tuple[Self, Array | None]:
        """Separate the samples that have the `outlier_label` from the rest.

        Parameters
        ----------
        *names : str
            The splits whose outliers to return, such as "train".

        Returns
        -------
        data : Dataset
            The data without the outliers of any split.
        outliers : ndarray or None
            The features of the outliers in the named splits, or None without an `outlier_label`.
        """
        if self.outlier_label is None:
            return self, None
        values = self.classes.parse([self.outlier_label], "The outlier label")
        if len(self.classes.values) == 1:
            raise InputError("All samples have the outlier label, so there is no known class.")
        outliers = [
            split.select_classes(values).x for name, split in self.parts.items() if name in names
        ]
        return replace(self.without(values), outlier_label=None), np.concatenate(outliers)

    def __repr__(self) -> str:
        """Return the numbers of samples and features, and the names of classes and OOD sets."""
        if len(self.parts) > 1:
            sizes = ", ".join(f"{len(split.y):,} {name}" for name, split in self.parts.items())
        else:
            sizes = f"{sum(len(split.y) for split in self.parts.values()):,}"
        facts = [
            f"{sizes} samples of {self.n_columns:,} features",
            f"classes: {format_names(self.classes.names)}",
        ]
        if self.ood_sets:
            facts.append(f"OOD sets: {format_names(self.ood_sets)}")
        return f"Dataset({'; '.join(facts)})"
