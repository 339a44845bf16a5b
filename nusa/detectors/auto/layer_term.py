"""Score terms that read an encoder's layers, beside its output."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, Self

import numpy as np

from nusa.classifiers.kernel import KernelHead, KernelHyperparameters
from nusa.classifiers.linear import LinearHead
from nusa.support.arrays import Array, State
from nusa.support.disclosure import Disclosure
from nusa.support.errors import InputError, format_names
from nusa.support.state import StoresArrays

Layers = Mapping[str, Array]  # by name, each of shape (n_samples, width)


class TermSamples(NamedTuple):
    """The training samples of a `LayerTerm`, and what was fitted on them before it."""

    x: Array  # the encoder's output. Like the layers, it may be memory-mapped float32.
    layers: Layers  # those that no earlier term reads
    y: Array  # from 0 to n_classes − 1
    kind: str  # the schema's kind of input
    head: KernelHead  # fitted on `x`
    last_layer: LinearHead | None  # the backbone's, if it has exactly the known classes
    parameters: KernelHyperparameters
    seed: int


class LayerTerm(StoresArrays, ABC):
    """A term that `nusa-auto` adds to its score for embeddings, in units of that score.

    A subclass is one line in `NuSAAuto.layer_term_parts`, and one in `export.auto.LAYER_TERMS`.

    Attributes
    ----------
    is_optional : bool
        Whether a model may leave the term out for samples that come without their layers. It then
        uses a second calibration, which was made without the term.
    widths_ : dict of str to int
        The number of columns of each layer that the term reads. `fit` sets it.
    """

    is_optional: ClassVar[bool] = True
    disclosure: Disclosure
    widths_: dict[str, int]

    @staticmethod
    @abstractmethod
    def applies_to(samples: TermSamples) -> bool:
        """Return whether the term is for such samples."""

    @abstractmethod
    def fit(self, samples: TermSamples) -> Self:
        """Learn from samples that the term applies to."""

    @abstractmethod
    def score(self, layers: Layers, predicted: Array) -> Array:
        """Return the term of each sample of a batch, given its predicted class index."""

    def revise_logits(self, layers: Layers, logits: Array) -> Array:
        """Return a batch's logits, which are changed only by a term that has a say in the class."""
        return logits

    def state(self) -> State:
        """Return the fitted state as named arrays."""
        widths = np.frombuffer(json.dumps(self.widths_).encode(), np.uint8)
        return super().state() | {"widths": widths}

    def restore(self, state: State) -> None:
        """Take the arrays that `state()` returned, in place of fitting."""
        super().restore(state)
        self.widths_ = json.loads(state["widths"].tobytes())


def take_rows(layers: Layers, rows: Array | slice) -> dict[str, Array]:
    """Return the layers of some of the samples."""
    return {name: layer[rows] for name, layer in layers.items()}


def select_layers(layers: Layers, widths: Mapping[str, int]) -> dict[str, Array]:
    """Return the layers that `widths` names, or raise `InputError` unless they are as wide."""
    if missing := [name for name in widths if name not in layers]:
        raise InputError(
            f"The model reads the encoder's layers {format_names(missing)}, which these samples "
            "lack. Pass the images or texts themselves, or a feature file with those layers."
        )
    for name, width in widths.items():
        if layers[name].shape[1:] != (width,):
            raise InputError(
                f"The layer {name} has {layers[name].shape[-1]:,} columns, and the model's "
                f"{width:,}. It comes from another network."
            )
    return {name: layers[name] for name in widths}
