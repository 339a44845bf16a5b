"""Mask the training values that a model file would otherwise give back.

A landmark hides its samples by mixing them. That fails in four cases:

1. Neighbours share a value, or nearly so, as a person's salary is the same at every visit.
2. Neighbours are near-copies of one sample.
3. A class is so small that its landmarks can be solved for its samples.
4. There are more features than samples, so that the eigenvectors span just the samples.

Such values get a random offset before the landmarks and the kernel's space are made from them, so
whoever undoes the mixing finds only masked values. Equal values get the same offset, and so do
near-copies, so that averaging does not remove it. This is not differential privacy.
"""

import numpy as np

from nusa.classifiers.landmarks import MIN_FEATURES, Landmarks
from nusa.support.arrays import Array, batch_slices, class_means, row_hashes

# The size of an offset, in mean absolute deviations of the feature from its class means.
OFFSET_RANGE = (0.1, 0.4)
MIN_CLASS_SIZE = 10
MIN_VALUES_TO_MASK = 3  # rounding would take the offset off an indicator
N_COLUMNS_IN_SEED = 16

# A shared value is personal only if it is one of many in its column, and is not a common one.
MIN_PERSONAL_VALUES = 8
MAX_PERSONAL_SHARE = 0.2
# Rounding makes neighbours equal about half as often as one step apart. Repeats do far more often.
TIES_PER_STEP = 2
CHANCE_TIES = 10
BIN_WIDTH = 0.05  # in the unit of the offsets; values in one bin count as nearly the same


def mask_samples(x: Array, y: Array, landmarks: Landmarks, sparingly: bool = False) -> Array | None:
    """Return a copy of `x` with the values masked that `landmarks` expose, or None if none are.

    A few landmarks may pass a value on unmixed in a column where neighbours seldom tie. That whole
    column is masked, or `sparingly` only those landmarks' samples. Offsets are large beside the
    distances between neighbours, so a nearest-neighbour score needs the second.
    """
    spreads = _within_class_spreads(x, y)
    is_exposed_row = _exposed_rows(x, y, landmarks)
    repeated, unmixed_rows = _repeated_columns(x, spreads, landmarks)
    if not sparingly:
        repeated |= {column: x[:, column] for column in unmixed_rows}
    columns = list(range(x.shape[1])) if is_exposed_row.any() else sorted(repeated | unmixed_rows)
    if not columns:
        return None

    masked = x.astype(np.float64)
    rng = _generator_from_data(x[:, columns[:N_COLUMNS_IN_SEED]])
    for column in columns:
        ranks, shares = _ranks_and_shares(repeated.get(column, x[:, column]))
        n_values = ranks.max() + 1
        if n_values < MIN_VALUES_TO_MASK:
            continue
        offsets = _random_offsets((n_values,), rng)
        is_personal = (column in repeated) & (shares <= MAX_PERSONAL_SHARE)
        is_personal[unmixed_rows.get(column, [])] = True
        rows = np.flatnonzero(is_exposed_row | is_personal)
        masked[rows, column] += spreads[column] * offsets[ranks[landmarks.originals[rows]]]
    return None if np.array_equal(masked, x) else masked


def add_secret_offsets(x: Array, known: Array) -> Array:
    """Return `x` with an offset on every value, sized by how far the `known` samples spread."""
    spreads = _within_class_spreads(known, np.zeros(len(known), int))
    rng = _generator_from_data(np.concatenate([x, known])[:, :N_COLUMNS_IN_SEED])
    return x + spreads * _random_offsets(x.shape, rng)


def _random_offsets(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    return rng.uniform(*OFFSET_RANGE, shape) * rng.choice([-1, 1], shape)


def _within_class_spreads(x: Array, y: Array) -> Array:
    """Return each column's mean absolute deviation from its class means."""
    means = class_means(x, y)
    batches = batch_slices(len(x), values_per_row=4 * x.shape[1])
    sums = [np.abs(x[rows] - means[y[rows]]).sum(axis=0) for rows in batches]
    return np.sum(sums, axis=0) / len(x)


def _exposed_rows(x: Array, y: Array, landmarks: Landmarks) -> Array:
    """Return which samples are exposed as a whole: cases 2 to 4."""
    within_class_rank = (landmarks.class_sizes - 1).clip(min=0).sum()
    if within_class_rank <= x.shape[1]:
        return np.ones(len(x), bool)
    has_near_copy = np.bincount(landmarks.originals)[landmarks.originals] > 1
    return has_near_copy | (landmarks.class_sizes[y] < MIN_CLASS_SIZE)


def _repeated_columns(
    x: Array, spreads: Array, landmarks: Landmarks
) -> tuple[dict[int, Array], dict[int, Array]]:
    """Return the columns of case 1, of two kinds.

    Where neighbours tie often, a column comes with what its samples share: their values, or bins.
    Otherwise it comes with the samples of the landmarks that pass a personal value on unmixed.
    """
    repeated = {}
    unmixed_rows = {}
    anchors = landmarks.anchors
    for column, values in enumerate(x.T):
        if x.shape[1] >= MIN_FEATURES and spreads[column] > 0:
            bins = np.floor(values / (BIN_WIDTH * spreads[column]))
            if _shares_bins(bins, landmarks):
                repeated[column] = bins
                continue
        is_equal = values[landmarks.neighbours] == values[anchors, None]
        if not is_equal.any():
            continue
        ranks, _ = _ranks_and_shares(values)
        is_personal = _is_personal(values)[anchors]
        is_unmixed = is_personal & is_equal.all(axis=1)
        if _ties_often(ranks, landmarks, is_personal):
            repeated[column] = values
        elif is_unmixed.any():
            unmixed_rows[column] = np.append(anchors[is_unmixed], landmarks.neighbours[is_unmixed])
    return repeated, unmixed_rows


def _shares_bins(bins: Array, landmarks: Landmarks) -> bool:
    """Return whether neighbours often fall in the same personal bin."""
    every_landmark = np.ones(len(landmarks.anchors), bool)
    if not _ties_often(bins, landmarks, every_landmark):  # which is quicker to rule out
        return False
    ranks, _ = _ranks_and_shares(bins)  # rounded values may leave every other bin empty
    return _ties_often(ranks, landmarks, _is_personal(bins)[landmarks.anchors])


def _ties_often(ranks: Array, landmarks: Landmarks, is_counted: Array) -> bool:
    """Return whether neighbours have their anchor's rank far more often than the next one."""
    anchors = landmarks.anchors[is_counted, None]
    neighbours = landmarks.neighbours[is_counted]
    steps = np.abs(ranks[neighbours] - ranks[anchors])[neighbours != anchors]
    return bool((steps == 0).sum() > TIES_PER_STEP * (steps == 1).sum() + CHANCE_TIES)


def _is_personal(values: Array) -> Array:
    """Return which values may be one person's. A clipped measurement's limits are not."""
    ranks, shares = _ranks_and_shares(values)
    has_many_values = ranks.max() + 1 >= MIN_PERSONAL_VALUES
    is_at_limit = np.isin(ranks, [0, ranks.max()])
    return has_many_values & (shares <= MAX_PERSONAL_SHARE) & ~is_at_limit


def _ranks_and_shares(values: Array) -> tuple[Array, Array]:
    """Return each value's rank among the distinct ones, and the share of samples that have it."""
    _, ranks, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ranks, counts[ranks] / len(values)


def _generator_from_data(x: Array) -> np.random.Generator:
    """Return a generator that the same samples reproduce, but a model's recipient cannot.

    The model's seed would not do, since it is no secret. The order of the values is hashed, not
    the values, so that their unit and their rounding do not matter.
    """
    orders = np.argsort(x, axis=0, kind="stable")
    return np.random.default_rng(row_hashes(orders.T))
