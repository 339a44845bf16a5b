"""What the known classes looked like: the averages that a review compares a batch with."""

from typing import Literal, Self

import numpy as np

from nusa.monitoring.profile import HIGH, LOW, MIN_CLASS_SIZE, TYPICAL, ColumnProfile
from nusa.pipeline import OpenSetPipeline
from nusa.preprocessing.column_encoder import MISSING, ColumnEncoder
from nusa.preprocessing.schema import UNSEEN
from nusa.support.arrays import Array, subsample_evenly
from nusa.support.disclosure import Disclosure
from nusa.support.state import StoresArrays

MAX_CLASS_SAMPLES = 2000
MAX_CATEGORIES = 10  # of a column, whose shares are kept
WINSORIZING_QUANTILES = (0.025, 0.975)
MIN_RELATIVE_SCALE = 0.3  # of a class, relative to the scale of all classes
CONSTANT_SCALE = 1e-6  # of a column that never varied, relative to its value
HUBER_THRESHOLD = 1.5
HUBER_ITERATIONS = 12
USUAL_RANGE_IN_SDS = 3.29  # the central 90% of a normal distribution


class ReferenceStatistics(StoresArrays):
    """The centre and spread of each class in each feature, and the shares of its categories.

    All are averages over a class of at least ten samples, so they hold no sample.

    Parameters
    ----------
    pipeline : OpenSetPipeline
        The fitted pipeline whose input they describe.

    Attributes
    ----------
    class_sizes_ : ndarray of shape (n_classes,)
        The number of samples behind each class's figures; 0 if it was too small to describe.
    centres_ : ndarray of shape (n_classes, n_features)
        Huber's robust mean of a numeric column, the most frequent category of a categorical one,
        and the mean of a dimension of an embedding.
    scales_ : ndarray of shape (n_classes, n_features)
        The standard deviation, without a column's extreme values.
    events_ : ndarray of shape (n_events, 2)
        A column and a code: `MISSING`, `UNSEEN` or one of its frequent categories.
    event_shares_ : ndarray of shape (n_classes, n_events)
        The share of a class's samples that have each event; NaN if that is not known.
    centre_kind : {"huber", "median", "mean"}
        What the centres of numeric columns are. Only `approximate` gives another than "huber".
    """

    stored_attributes = ("class_sizes_", "centres_", "scales_", "events_", "event_shares_")
    disclosure = Disclosure(
        "summaries",
        "The centre and spread of each class of ten or more samples, and the shares of its "
        "categories. After calibrating again, those of the recent samples.",
    )

    def __init__(self, pipeline: OpenSetPipeline) -> None:
        self.schema = schema = pipeline.schema_
        self.n_classes = len(pipeline.classes_)
        self.centre_kind: Literal["huber", "median", "mean"] = "huber"
        is_embedding = pipeline.scale == "embedding" or schema.kind in ("text", "image")
        self.n_columns = len(schema.columns) or (0 if is_embedding else schema.n_features)
        self.numeric_columns = schema.numeric[schema.numeric < self.n_columns]
        self.embedding_dimensions = np.arange(self.n_columns, schema.n_features)

    @property
    def is_approximate(self) -> bool:
        """Whether these figures were made from what else a model holds."""
        return self.centre_kind != "huber"

    def fit(self, x: Array, y: Array) -> Self:
        """Describe samples of the known classes, given each one's true or predicted class index."""
        classes = [
            subsample_evenly(x[y == label], MAX_CLASS_SAMPLES) for label in range(self.n_classes)
        ]
        sizes = np.array([len(members) for members in classes])
        self.class_sizes_ = np.where(sizes >= MIN_CLASS_SIZE, sizes, 0)
        self.centres_ = np.full((self.n_classes, x.shape[1]), np.nan)
        self.scales_ = np.zeros(self.centres_.shape)
        described = {int(label): classes[label] for label in np.flatnonzero(self.class_sizes_)}
        self._fit_events(x, described)

        numeric = self.numeric_columns
        embedding = self.embedding_dimensions
        for label, members in described.items():
            self.scales_[label, numeric] = _winsorized_sd(members[:, numeric])
            self.scales_[label, embedding] = members[:, embedding].std(axis=0)
            self.centres_[label, embedding] = members[:, embedding].mean(axis=0)
            for column in self.schema.categorical:
                self.centres_[label, column] = _most_frequent(members[:, column])
        self._raise_small_scales(subsample_evenly(x, MAX_CLASS_SAMPLES))
        for label, members in described.items():
            scales = self.scales_[label, numeric]
            self.centres_[label, numeric] = _huber_mean(members[:, numeric], scales)
        return self

    @classmethod
    def approximate(cls, pipeline: OpenSetPipeline, profile: ColumnProfile | None) -> Self | None:
        """Return rough figures for a model that holds none, or None if it holds too little.

        They come from its profile, or else from its encoder, which knows nothing of the classes.
        """
        self = cls(pipeline)
        encoder = pipeline.encoder_
        self.centres_ = np.full((self.n_classes, self.schema.n_features), np.nan)
        self.scales_ = np.zeros(self.centres_.shape)
        if profile is not None and profile.n_columns == self.n_columns:
            self.centre_kind = "median"
            usual = profile.usual_values_
            self.centres_[:, : self.n_columns] = usual[:, TYPICAL]
            widths = np.nan_to_num(usual[:, HIGH] - usual[:, LOW])
            self.scales_[:, : self.n_columns] = widths / USUAL_RANGE_IN_SDS
        elif self.n_columns and isinstance(encoder, ColumnEncoder) and encoder.scale == "standard":
            self.centre_kind = "mean"
            n_numeric = len(encoder.numeric_columns_)  # its first features are those columns
            self.centres_[:, encoder.numeric_columns_] = encoder.mean_[:n_numeric]
            self.scales_[:, encoder.numeric_columns_] = encoder.scale_[:n_numeric]
        else:
            return None

        assert pipeline.calibrator_ is not None
        n_calibration = len(pipeline.calibrator_.overall_threshold_.scores)
        self.class_sizes_ = np.full(self.n_classes, max(n_calibration // self.n_classes, 1))
        self.embedding_dimensions = self.embedding_dimensions[:0]
        self._raise_small_scales(self.centres_)
        self.events_ = self._missing_and_unseen_events()
        self.event_shares_ = np.full((self.n_classes, len(self.events_)), np.nan)
        return self

    def describes(self, labels: Array) -> Array:
        """Return for each of these class indices whether its class was large enough to describe."""
        return self.class_sizes_[labels] > 0

    def pooled_scales(self, class_counts: Array | None = None) -> Array:
        """Return each feature's standard deviation within classes: of these sizes, or their own."""
        class_counts = self.class_sizes_ if class_counts is None else class_counts
        return np.sqrt(class_counts @ self.scales_**2 / max(class_counts.sum(), 1))

    def nearest_classes(self, x: Array) -> Array:
        """Return the class with the nearest centre in the numeric columns, by city-block distance.

        Unlike a classifier's answer, that hardly depends on any one column.
        """
        columns = self.numeric_columns
        labels = np.flatnonzero(self.class_sizes_)
        scales = self.pooled_scales()[columns]
        values = x[:, columns] / scales
        centres = self.centres_[labels][:, columns] / scales
        distances = [np.nansum(np.abs(values - centre), axis=1) for centre in centres]
        return labels[np.argmin(distances, axis=0)]

    def offsets(self, x: Array, labels: Array) -> Array:
        """Return how far samples of these classes lie, on average, from their classes' centres."""
        residuals = x - self.centres_[labels]
        offsets = np.zeros(x.shape[1])
        offsets[self.embedding_dimensions] = residuals[:, self.embedding_dimensions].mean(axis=0)
        columns = self.numeric_columns[~np.isnan(residuals[:, self.numeric_columns]).all(axis=0)]
        if self.centre_kind == "huber":
            offsets[columns] = _huber_mean(residuals[:, columns], self.scales_[labels][:, columns])
        elif self.centre_kind == "median":
            offsets[columns] = np.nanmedian(residuals[:, columns], axis=0)
        else:
            offsets[columns] = np.nanmean(residuals[:, columns], axis=0)
        return np.nan_to_num(offsets)

    def _missing_and_unseen_events(self) -> Array:
        events = [(column, MISSING) for column in range(self.n_columns)]
        events += [(column, UNSEEN) for column in self.schema.categorical]
        return np.array(events, int).reshape(-1, 2)

    def _fit_events(self, x: Array, classes: dict[int, Array]) -> None:
        events = self._missing_and_unseen_events().tolist()
        unseen_shares = {}
        for column in self.schema.categorical:
            values = x[:, column]
            counts = np.bincount(values[values >= 0].astype(int))
            frequent = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
            events += [[column, code] for code in frequent if counts[code] >= MIN_CLASS_SIZE]
            unseen_shares[column] = (counts == 1).sum() / len(x)  # the Good-Turing estimate
        self.events_ = np.array(events, int).reshape(-1, 2)
        self.event_shares_ = np.zeros((self.n_classes, len(events)))
        for label, members in classes.items():
            self.event_shares_[label] = has_events(members, self.events_).mean(axis=0)
        for column, share in unseen_shares.items():
            self.event_shares_[:, events.index([column, UNSEEN])] += share

    def _raise_small_scales(self, x: Array) -> None:
        """Give a column that hardly varies within a class a scale from the others, or from `x`."""
        columns = self.numeric_columns
        pooled = self.pooled_scales()[columns]
        values = _without_empty_columns(x[:, columns])
        least = CONSTANT_SCALE * np.maximum(np.nanmax(np.abs(values), axis=0), CONSTANT_SCALE)
        fallback = np.maximum(np.nanstd(values, axis=0), least)
        floor = np.where(pooled > least, MIN_RELATIVE_SCALE * pooled, fallback)
        self.scales_[:, columns] = np.maximum(self.scales_[:, columns], floor)


def has_events(x: Array, events: Array) -> Array:
    """Return for each sample and each (column, code) whether the sample has that code there."""
    columns, codes = events.T
    return np.where(codes == MISSING, np.isnan(x[:, columns]), x[:, columns] == codes)


def _huber_mean(x: Array, scales: Array) -> Array:
    """Return each column's m for which clip((x − m) / scale) sums to zero; NaN if it is empty."""
    is_present = ~np.isnan(x)
    mean = np.nanmedian(_without_empty_columns(x), axis=0)
    x = np.where(is_present, x, mean)
    for _ in range(HUBER_ITERATIONS):  # iteratively reweighted least squares
        residuals = x - mean
        weights = is_present / np.maximum(scales, np.abs(residuals) / HUBER_THRESHOLD)
        total = weights.sum(axis=0)
        mean = mean + (weights * residuals).sum(axis=0) / np.where(total > 0, total, 1)
    return np.where(is_present.sum(axis=0) >= min(MIN_CLASS_SIZE, len(x)), mean, np.nan)


def _winsorized_sd(x: Array) -> Array:
    x = _without_empty_columns(x)
    if not x.size:
        return np.zeros(x.shape[1])
    quantile = np.nanquantile if np.isnan(x).any() else np.quantile  # the first is far slower
    return np.nanstd(x.clip(*quantile(x, WINSORIZING_QUANTILES, axis=0)), axis=0)


def _without_empty_columns(x: Array) -> Array:
    """Return `x` with zeros in each column that has only missing values."""
    return np.where(np.isnan(x).all(axis=0), 0, x)


def _most_frequent(codes: Array) -> float:
    seen = codes[codes >= 0].astype(int)
    return float(np.bincount(seen).argmax()) if len(seen) else np.nan
