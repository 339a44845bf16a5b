"""The encoder step of the pipeline: the schema's matrix in, named features out."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np

from nusa.io.limits import MAX_VALUE
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array
from nusa.support.errors import InputError

# The names of an encoder's features.
OUTPUT = "output"  # what classifiers and most detectors read
UNCENTRED = "uncentred"  # the same without the mean subtracted, for detectors of direction
WITH_CODES = "with codes"  # `OUTPUT`, followed by a code from 0 for each categorical column


def clip_features(features: Array) -> Array:
    """Clip the features in place to the range that detectors take, and return them.

    Dividing by a small spread can take a valid value beyond it. The range guard reads the values
    before the encoder, so it still sees how far out such a sample is.
    """
    return np.clip(features, -MAX_VALUE, MAX_VALUE, out=features)


class FeatureSchema(NamedTuple):
    """What an encoder's `WITH_CODES` features stand for."""

    n_numeric: int  # the features that are numbers, which come first
    sources: Array  # for each `OUTPUT` feature, the schema's column that it was made from
    code_sources: Array  # the same for each code
    n_codes: Array  # for each code, the number of values that it can take
    is_embedding: bool  # whether some or all of the numbers are an embedding

    @classmethod
    def of_numbers(cls, n_features: int, is_embedding: bool = False) -> Self:
        """Return the schema of features that are all numbers."""
        none = np.zeros(0, int)
        return cls(n_features, np.arange(n_features), none, none, is_embedding)


class Encoder(ABC):
    """Base class of the encoders, which turn samples into float64 features within ±`MAX_VALUE`.

    Their input is the matrix that the schema describes: a number is itself, a category is its
    index, and a missing value is NaN.
    """

    @abstractmethod
    def fit(self, x: Array, y: Array, schema: Schema) -> Self:
        """Learn from the training samples."""

    @abstractmethod
    def transform(self, x: Array) -> Array:
        """Return the features named `OUTPUT`."""

    def encode(self, x: Array, names: Collection[str]) -> dict[str, Array]:
        """Return the features of each name, from one pass over the samples."""
        if others := sorted(set(names) - {OUTPUT, WITH_CODES}):
            raise InputError(f"The detector needs '{others[0]}' features, which the encoder lacks.")
        return dict.fromkeys([OUTPUT, WITH_CODES], self.transform(x))

    def feature_schema(self, x: Array, is_embedding: bool) -> FeatureSchema:
        """Describe the features that the fitted encoder makes of samples such as `x`."""
        return FeatureSchema.of_numbers(self.transform(x[:1]).shape[1], is_embedding)

    def encode_for_fitting(
        self, x: Array, names: Collection[str], in_batches: bool
    ) -> dict[str, Array]:
        """Return `encode` of the training samples.

        If they will be read `in_batches`, an encoder that would not change them may return very
        large ones as they are.
        """
        return self.encode(x, names)


class TransformerEncoder(Encoder):
    """A user's scikit-learn transformer as the encoder.

    Parameters
    ----------
    transformer : transformer
        Any object with `fit(x, y)` and `transform(x)`. It is fitted in place.
    """

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def fit(self, x: Array, y: Array, schema: Schema) -> Self:
        """Fit the transformer."""
        self.transformer.fit(x.astype(np.float64, copy=False), y)
        return self

    def transform(self, x: Array) -> Array:
        """Return the transformer's output as a dense float64 array, clipped to the limit."""
        return clip_features(self._unclipped(x))

    def encode_for_fitting(
        self, x: Array, names: Collection[str], in_batches: bool
    ) -> dict[str, Array]:
        """Return `encode` of the training samples, none of which may need clipping."""
        features = self.encode(x, names)
        if (np.abs(features[OUTPUT]) == MAX_VALUE).any():
            raise InputError(
                f"The encoder, {type(self.transformer).__name__}, returned a feature beyond "
                f"±{MAX_VALUE:g}. Put a scaler after it with make_pipeline."
            )
        return features

    def _unclipped(self, x: Array) -> Array:
        features = self.transformer.transform(x)
        dense = features.toarray() if hasattr(features, "toarray") else features
        dense = np.array(dense, np.float64)  # a copy, since it may be the caller's array
        if not np.isfinite(dense).all():
            raise InputError(
                f"The encoder, {type(self.transformer).__name__}, returned NaN or infinity. If the "
                "data has missing values, put an imputer before it with make_pipeline."
            )
        return dense
