"""Find the columns that hold only noise, which would drown out the others in any distance."""

import numpy as np

from nusa.classifiers.table.training import fit_forest
from nusa.support.arrays import (
    Array,
    batch_slices,
    duplicate_ids,
    first_occurrences,
    is_varying,
    stratified_subsample,
    subsample_evenly,
)
from nusa.support.distances import nearest_other_sample

MIN_IRRELEVANT_COLUMNS = 5  # fewer do little harm, and an unknown class may differ in them
MAX_ROWS = 3000
EXPECTED_CHANCE_CORRELATIONS = 0.25  # among all pairs of independent columns
N_NOISE_COLUMNS = 5
MIN_IMPORTANCE_RATIO = 2.0  # to that of the added noise
MIN_IMPORTANCE_SHARE = 0.2  # of the mean importance; the noise's is zero if classes are far apart
MAX_ACCURACY_LOSS = 0.03
MAX_REFERENCE_ROWS = 20_000
MAX_TIED_SHARE = 0.02
MAX_CHANCE_TIES = 3
MIN_OUTLIER_SHIFT = 3.0  # in standard errors of the confirmed outliers' mean


def find_irrelevant(
    x: Array, y: Array, sources: Array, outliers: Array, rng: np.random.Generator
) -> Array:
    """Return which features come from an irrelevant column.

    `x` and the confirmed `outliers` are centred, and numbers have about unit variance. `sources`
    numbers the column that each feature was made from. A column is irrelevant if:

    1. it is correlated with no other column and with no class, beyond chance;
    2. the confirmed outliers do not differ in it; and
    3. a forest finds it no more important than added columns of noise.

    None is, if the nearest-neighbour rule is less accurate without them. Then the classes
    differ in many columns together, which tests of one column at a time cannot see.
    """
    none = np.zeros(x.shape[1], bool)
    if y.max() == 0:
        return none
    rows = stratified_subsample(y, MAX_ROWS, rng)

    def of_other_columns(is_relevant: Array) -> Array:
        return ~np.isin(sources, sources[is_relevant]) & is_varying(x[rows])

    def are_few(irrelevant: Array) -> bool:
        return len(np.unique(sources[irrelevant])) < MIN_IRRELEVANT_COLUMNS

    is_relevant = _is_correlated(x[rows], y[rows], sources)
    is_relevant |= np.abs(outliers.sum(axis=0)) > MIN_OUTLIER_SHIFT * np.sqrt(len(outliers))
    if are_few(of_other_columns(is_relevant)):
        return none
    irrelevant = of_other_columns(is_relevant | _is_important(x[rows], y[rows], rng))
    if are_few(irrelevant) or not is_varying(x[rows][:, ~irrelevant]).any():
        return none
    return none if _accuracy_loss(x, y, irrelevant, rng) > MAX_ACCURACY_LOSS else irrelevant


def would_tie_often(x: Array, is_irrelevant: Array) -> bool:
    """Return whether many different samples would become equal without those features.

    They would share one score, so a threshold would flag all of them or none, whatever the
    false-alarm rate.
    """
    samples = subsample_evenly(x, MAX_ROWS)
    distinct = samples[first_occurrences(samples)]
    most_ties = np.bincount(duplicate_ids(distinct[:, ~is_irrelevant])).max()
    return bool(most_ties > max(MAX_TIED_SHARE * len(distinct), MAX_CHANCE_TIES))


def _is_correlated(x: Array, y: Array, sources: Array) -> Array:
    """Return which features are correlated with a class, or with a feature of another column."""
    from scipy.special import stdtrit  # slow to import, and not needed to predict

    n_samples, n_features = x.shape
    variables = np.column_stack([x, y[:, None] == np.arange(y.max() + 1)])
    variables -= variables.mean(axis=0)
    variables /= np.where(is_varying(variables), np.linalg.norm(variables, axis=0), np.inf)
    all_sources = np.r_[sources, np.full(y.max() + 1, -1)]

    tail = EXPECTED_CHANCE_CORRELATIONS / (n_features * len(all_sources)) / 2
    degrees_of_freedom = max(n_samples - 2, 1)
    t = stdtrit(degrees_of_freedom, 1 - tail)
    chance_limit = t / np.sqrt(degrees_of_freedom + t**2)

    is_correlated = np.zeros(n_features, bool)
    for batch in batch_slices(n_features, values_per_row=len(all_sources)):
        correlations = variables[:, :n_features][:, batch].T @ variables
        is_other = sources[batch, None] != all_sources
        is_correlated[batch] = ((np.abs(correlations) > chance_limit) & is_other).any(axis=1)
    return is_correlated


def _is_important(x: Array, y: Array, rng: np.random.Generator) -> Array:
    noise = rng.normal(size=(len(x), N_NOISE_COLUMNS))
    importances = fit_forest(np.hstack([x, noise]), y, rng).importances
    of_features, of_noise = np.split(importances, [x.shape[1]])
    floor = MIN_IMPORTANCE_SHARE * importances.mean()
    return of_features > MIN_IMPORTANCE_RATIO * of_noise.max() + floor


def _accuracy_loss(x: Array, y: Array, irrelevant: Array, rng: np.random.Generator) -> float:
    """Return how much less accurate the nearest-neighbour rule is without those features."""
    rows = rng.permutation(len(x))[:MAX_REFERENCE_ROWS]
    labels = y[rows]

    def accuracy(samples: Array) -> float:
        nearest, _ = nearest_other_sample(samples)
        return float((labels[nearest] == labels[: len(nearest)]).mean())

    return accuracy(x[rows]) - accuracy(x[rows][:, ~irrelevant])
