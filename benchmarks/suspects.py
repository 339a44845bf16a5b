"""Compare `find_suspects` with cleanlab: flip 3% of the labels, and count them in the top 3%.

cleanlab (`pip install cleanlab`) gets five-fold probabilities of HistGradientBoostingClassifier.
At its defaults that diverges on classes of a few samples, so it also runs with an L2 penalty.
"""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from nusa import Dataset, find_suspects
from nusa.support.arrays import Array
from nusa.support.logger import SILENT
from suite_command import mean_over_seeds, suite_parser
from suite_data import MAX_TRAINING_SAMPLES, TABLES, stratified_subsample

FLIPPED_SHARE = 0.03
N_FOLDS = 5
TOOLS = ["nusa", "cleanlab"]


def with_flipped_labels(data: Dataset, seed: int) -> tuple[Dataset, Array]:
    """Return a subsample in which some labels are another class at random, and their rows."""
    train = data.parts["train"]
    train = train.take(stratified_subsample(train.y, MAX_TRAINING_SAMPLES))
    rng = np.random.default_rng(seed)
    classes, y = np.unique(train.y, return_inverse=True)
    flipped = rng.choice(len(y), round(FLIPPED_SHARE * len(y)), replace=False)
    y[flipped] = (y[flipped] + rng.integers(1, len(classes), len(flipped))) % len(classes)
    return replace(data, parts={"train": replace(train, y=classes[y])}), flipped


def cleanlab_ranking(data: Dataset, seed: int, l2_regularization: float) -> Array:
    """Return the rows from the most suspect, by cleanlab's label quality score."""
    from cleanlab.rank import get_label_quality_scores

    train = data.parts["train"]
    _, y = np.unique(train.y, return_inverse=True)
    boosting = HistGradientBoostingClassifier(
        categorical_features=list(data.schema.categorical) or None,
        l2_regularization=l2_regularization,
        random_state=seed,
    )
    folds = StratifiedKFold(N_FOLDS, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # of classes with fewer samples than folds
        probabilities = cross_val_predict(boosting, train.x, y, cv=folds, method="predict_proba")
    return np.argsort(get_label_quality_scores(y, probabilities), kind="stable")


def measure(data: Dataset, seed: int, tools: list[str]) -> dict[str, float]:
    """Return the precision of each ranking's top 3%. Places that a list leaves empty are misses."""
    noisy, flipped = with_flipped_labels(data, seed)
    rankings = {}
    if "cleanlab" in tools:
        rankings["cleanlab"] = cleanlab_ranking(noisy, seed, l2_regularization=0)
        rankings["cleanlab, L2"] = cleanlab_ranking(noisy, seed, l2_regularization=1)
    if "nusa" in tools:
        rankings["nusa"] = find_suspects(noisy, seed=seed, feedback=SILENT).row.to_numpy() - 1
    return {
        name: np.isin(rows[: len(flipped)], flipped).sum() / len(flipped)
        for name, rows in rankings.items()
    }


def main() -> None:
    """Print the precisions on each table, and their means."""
    parser = suite_parser(__doc__, TABLES)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    args = parser.parse_args()
    table = mean_over_seeds(args, partial(measure, tools=args.tools), args.seeds)
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
