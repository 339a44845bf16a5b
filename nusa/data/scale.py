"""Decide whether the columns of a data set are standardised."""

import numpy as np

from nusa.data.dataset import Dataset
from nusa.io.options import Scale
from nusa.support.arrays import Array, is_varying, subsample_evenly
from nusa.support.errors import spell_option
from nusa.support.logger import ProgressLogger

MIN_EMBEDDING_COLUMNS = 128
MAX_ROWS_SAMPLED = 2000
MAX_COLUMNS_SAMPLED = 1000
MIN_EXCESS_IN_STDS = 0.5
# The standard deviations of an embedding's columns are alike:
MAX_HIGH_TO_LOW_SPREAD = 6  # their 95th percentile over their 5th
MAX_TOP_TO_MEDIAN_SPREAD = 20  # their maximum over their median


def choose_scale(data: Dataset, requested: str, logger: ProgressLogger) -> Scale:
    """Return the scale for the option `scale`. By default all but embeddings are standardised."""
    stated = data.meta.get("scale")
    if requested == "standard" or (requested == "auto" and stated == "standard"):
        return "standard"
    if stated == "none":
        return "embedding"
    is_all_numeric = not data.schema.text_column and not data.schema.categorical
    if is_all_numeric and _looks_like_embeddings(data.parts["train"].x):
        logger.warning(
            f"The {data.n_columns:,} columns look like an embedding, and are not standardised. "
            f"{spell_option('scale', 'standard')} standardises them."
        )
        return "embedding"
    return "none" if requested == "none" else "standard"


def _looks_like_embeddings(x: Array) -> bool:
    """Return whether there are many correlated columns of like spread, none missing or integer."""
    if x.shape[1] < MIN_EMBEDDING_COLUMNS:
        return False
    sample = subsample_evenly(x, max_rows=MAX_ROWS_SAMPLED).astype(np.float64)
    if np.isnan(sample).any():
        return False
    sample = sample[:, is_varying(sample)]
    if sample.shape[1] < MIN_EMBEDDING_COLUMNS:
        return False
    low, median, high, top = np.quantile(sample.std(axis=0), [0.05, 0.5, 0.95, 1])
    has_integer_column = (sample == np.rint(sample)).all(axis=0).any()
    return bool(
        high <= MAX_HIGH_TO_LOW_SPREAD * low
        and top <= MAX_TOP_TO_MEDIAN_SPREAD * median
        and not has_integer_column
        and _most_columns_are_correlated(sample)
    )


def _most_columns_are_correlated(x: Array) -> bool:
    """Return whether the median column is correlated with the others beyond chance.

    An embedding's columns are. A table with many columns of noise looks like one otherwise.
    """
    n_samples = len(x)
    correlations = np.corrcoef(subsample_evenly(x.T, max_rows=MAX_COLUMNS_SAMPLED))
    n_others = len(correlations) - 1
    # For an independent column this is about chi-squared, with a degree of freedom for each other.
    statistics = (n_samples - 1) * ((correlations**2).sum(axis=1) - 1)
    return bool(np.median(statistics) > n_others + MIN_EXCESS_IN_STDS * np.sqrt(2 * n_others))
