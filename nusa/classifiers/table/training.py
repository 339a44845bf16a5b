"""Fit the forest and the boosted trees, with fixed hyperparameters."""

from typing import NamedTuple

import numpy as np

from nusa.classifiers.table.boosting import BoostedTrees
from nusa.classifiers.table.forest import Forest
from nusa.support.arrays import Array, stratified_subsample

N_TREES = 40
MAX_FOREST_ROWS = 20_000
MAX_FOREST_DEPTH = 20
MAX_FEATURES_PER_SPLIT = 64

NOISY_COPIES_RANGE = (500, 4000)
NOISE_STD_RANGE = (0.1, 1.2)
NOISY_SHARE = 0.5  # of a copy's features

N_ROUNDS = 30
LEARNING_RATE = 0.25
MAX_BOOSTING_DEPTH = 7
ROWS_PER_BOOSTED_LEAF = 500  # so a tree has more leaves for more rows, within these limits:
BOOSTED_LEAVES_RANGE = (16, 64)
MIN_ROWS_FOR_THREADS = 20_000  # for fewer, waking the threads takes longer than the work


class FittedForest(NamedTuple):
    """Extremely randomized trees, and each feature's mean decrease in impurity."""

    trees: Forest
    importances: Array


def fit_forest(x: Array, y: Array, rng: np.random.Generator) -> FittedForest:
    """Fit what `ExtraTreesClassifier` does. On small data its checks take longer than the trees."""
    # Scikit-learn is slow to import, and not needed to predict.
    from sklearn import config_context
    from sklearn.tree import ExtraTreeClassifier

    rows = stratified_subsample(y, MAX_FOREST_ROWS, rng)
    samples = np.asfortranarray(x[rows], np.float32)
    estimator = ExtraTreeClassifier(
        max_features=int(np.clip(x.shape[1] // 2, 1, MAX_FEATURES_PER_SPLIT)),
        max_depth=MAX_FOREST_DEPTH,
        min_samples_leaf=2,
        random_state=np.random.RandomState(rng.integers(2**31)),  # each fit draws from it anew
    )
    with config_context(skip_parameter_validation=True):
        trees = [estimator.fit(samples, y[rows], check_input=False).tree_ for _ in range(N_TREES)]
    return FittedForest(
        trees=Forest.from_scikit_learn(trees, n_classes=y.max() + 1),
        importances=np.mean([tree.compute_feature_importances() for tree in trees], axis=0),
    )


def fit_forest_against_noise(x: Array, rng: np.random.Generator) -> Forest:
    """Return a forest that tells standardized samples (class 0) from noisy copies (class 1)."""
    n_copies = np.clip(len(x), *NOISY_COPIES_RANGE)
    clean = np.resize(rng.permutation(x), (n_copies, x.shape[1]))
    noise = rng.normal(size=clean.shape) * rng.uniform(*NOISE_STD_RANGE, (n_copies, 1))
    noisy = clean + noise * (rng.random(clean.shape) < NOISY_SHARE)
    return fit_forest(np.concatenate([clean, noisy]), np.repeat([0, 1], n_copies), rng).trees


def fit_boosting(x: Array, y: Array, n_categorical: int, rng: np.random.Generator) -> BoostedTrees:
    """Return gradient-boosted trees. The first `n_categorical` columns are `FrequencyRanks`."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    from nusa.support.threads import thread_pools

    boosting = HistGradientBoostingClassifier(
        max_iter=N_ROUNDS,
        learning_rate=LEARNING_RATE,
        max_depth=MAX_BOOSTING_DEPTH,
        max_leaf_nodes=int(np.clip(len(x) // ROWS_PER_BOOSTED_LEAF, *BOOSTED_LEAVES_RANGE)),
        min_samples_leaf=10,
        max_features=0.5,
        l2_regularization=1.0,
        categorical_features=list(range(n_categorical)) or None,
        early_stopping=False,
        random_state=int(rng.integers(2**31)),
    )
    n_threads = 1 if len(x) < MIN_ROWS_FOR_THREADS else None
    with thread_pools().limit(limits=n_threads, user_api="openmp"):
        return BoostedTrees.from_scikit_learn(boosting.fit(x, y))
