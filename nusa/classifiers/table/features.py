"""From the encoder's output to the features that the table classifier's members read."""

from typing import NamedTuple

import numpy as np

from nusa.classifiers.table.categories import FrequencyRanks, TargetEncoding
from nusa.classifiers.table.quantiles import QuantileBlend
from nusa.classifiers.table.relevance import find_irrelevant, would_tie_often
from nusa.preprocessing.encoder import FeatureSchema
from nusa.support.arrays import Array
from nusa.support.state import StoresArrays


class Views(NamedTuple):
    """The same samples in the forms that the members read."""

    linear: Array  # the relevant features as they were encoded, then the target encodings
    blended: Array  # the same, with the numbers through `QuantileBlend`
    native: Array  # the ranks of the relevant categories, then the features that are not one-hot
    irrelevant: Array  # the other features, through `QuantileBlend`


class TableFeatures(StoresArrays):
    """Adds target encodings and quantiles to the encoded samples, and sets irrelevant ones apart.

    Its input is the encoder's `WITH_CODES` features.

    Attributes
    ----------
    target_encoding_ : TargetEncoding
    ranks_ : FrequencyRanks
    quantiles_ : QuantileBlend
        For the relevant numbers.
    irrelevant_quantiles_ : QuantileBlend
        For the irrelevant ones.
    relevant_, irrelevant_ : ndarray
        Positions among the encoded features followed by the target encodings.
    irrelevant_columns_ : ndarray
        The schema's columns that are left out.
    native_codes_, native_features_ : ndarray
        The positions, among the codes and among the encoded features, of what boosting reads.
    """

    stored_attributes = (
        "relevant_",
        "irrelevant_",
        "irrelevant_columns_",
        "native_codes_",
        "native_features_",
    )
    stored_parts = (
        ("target_encoding_", TargetEncoding),
        ("ranks_", FrequencyRanks),
        ("quantiles_", QuantileBlend),
        ("irrelevant_quantiles_", QuantileBlend),
    )

    def fit_transform(
        self,
        x: Array,
        y: Array,
        feature_schema: FeatureSchema,
        outliers: Array,
        rng: np.random.Generator,
    ) -> Array:
        """Fit, and return the `blended` view with target encodings from the other folds' labels."""
        n_encoded = len(feature_schema.sources)
        codes = x[:, n_encoded:].astype(np.intp)
        self.ranks_ = FrequencyRanks().fit(codes, feature_schema.n_codes)
        self.target_encoding_ = TargetEncoding()
        seed = int(rng.integers(2**31))
        targets = self.target_encoding_.fit_transform(codes, y, feature_schema.n_codes, seed)
        target_sources = feature_schema.code_sources[self.target_encoding_.columns_]
        sources = np.r_[
            feature_schema.sources, target_sources.repeat(self.target_encoding_.table_.shape[1])
        ]

        quantiles = QuantileBlend().fit(x[:, : feature_schema.n_numeric])
        blended = _blend(np.hstack([x[:, :n_encoded], targets]), quantiles)
        is_irrelevant = find_irrelevant(
            blended, y, sources, _blend(self._extended(outliers), quantiles), rng
        )
        if is_irrelevant.any() and would_tie_often(self._extended(x), is_irrelevant):
            is_irrelevant[:] = False
        is_numeric = np.arange(len(sources)) < feature_schema.n_numeric
        self.irrelevant_columns_ = np.unique(sources[is_irrelevant])
        self.relevant_ = np.flatnonzero(~is_irrelevant)
        self.irrelevant_ = np.flatnonzero(is_irrelevant & is_numeric)
        self.quantiles_ = quantiles.select(np.flatnonzero(~is_irrelevant & is_numeric))
        self.irrelevant_quantiles_ = quantiles.select(self.irrelevant_)

        self.native_codes_ = np.flatnonzero(
            np.isin(feature_schema.code_sources, sources[self.relevant_])
        )
        self.native_features_ = self.relevant_[
            ~np.isin(sources[self.relevant_], feature_schema.code_sources)
        ]
        return blended[:, self.relevant_]

    def transform(self, x: Array) -> Views:
        """Return the views of some samples."""
        extended = self._extended(x)
        linear = extended[:, self.relevant_]
        ranks = self.ranks_.transform(self._codes(x))
        irrelevant = extended[:, self.irrelevant_]
        return Views(
            linear=linear,
            blended=self.blend(linear),
            native=np.hstack([ranks[:, self.native_codes_], extended[:, self.native_features_]]),
            irrelevant=self.irrelevant_quantiles_.transform(irrelevant)
            if irrelevant.size
            else irrelevant,
        )

    @property
    def n_numeric(self) -> int:
        """The number of relevant numbers, which come first in the `linear` and `blended` views."""
        return len(self.quantiles_.mean_)

    def blend(self, linear: Array) -> Array:
        """Return the `blended` view of samples in the `linear` one."""
        return _blend(linear, self.quantiles_)

    def _codes(self, x: Array) -> Array:
        return x[:, x.shape[1] - len(self.ranks_.offsets_) :].astype(np.intp)

    def _extended(self, x: Array) -> Array:
        """Return the encoded features, followed by the target encodings."""
        codes = self._codes(x)
        if codes.shape[1] == 0:
            return x
        return np.hstack([x[:, : -codes.shape[1]], self.target_encoding_.transform(codes)])


def _blend(x: Array, quantiles: QuantileBlend) -> Array:
    """Return a copy of `x` whose first columns, the numbers, went through `quantiles`."""
    n_numeric = len(quantiles.mean_)
    return np.hstack([quantiles.transform(x[:, :n_numeric]), x[:, n_numeric:]])
