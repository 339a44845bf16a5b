"""Measure `nusa-auto`'s term for a broad known class: where it is needed, and everywhere else.

The first table is for models of the textures banded, blotchy and braided, which take crystalline
for blotchy. The second has the test metrics of the suite's embeddings, with and without the term.
"""

from itertools import product

import numpy as np
import pandas as pd

from nusa import ConformalCalibrator, Dataset, Model
from nusa.calibration.calibrator import RawScores
from nusa.data.dataset import DataSplit
from nusa.detectors.auto.embedding import EmbeddingDetector
from nusa.settings.settings import Selection
from nusa.support.logger import SILENT
from nusa_experiments.config.splits import select_splits
from nusa_experiments.evaluation.metrics import ood_set_metrics
from suite_command import suite_parser
from suite_data import EMBEDDED, predict, read, read_subsampled, train_test_split

KNOWN = ("banded", "blotchy", "braided")
HIDDEN = ("crystalline",)
METHODS = ("nusa-kernel", "mahalanobis", "nusa-auto")
N_SEEDS = 5
SETS = ",".join([*EMBEDDED, "cifar10-seen"])


def measure_textures(data: Dataset, method: str, seed: int) -> dict[str, float]:
    """Return the shares of photos flagged by a model of all known photos, and of four fifths."""
    train, test, everything = train_test_split(data, seed)
    known, hidden = (data.classes.parse(names, "classes") for names in (KNOWN, HIDDEN))
    whole, held_out = (
        Model.fit(samples, known=KNOWN, method=method, seed=seed, feedback=SILENT)
        for samples in (data, train)
    )

    def flagged(model: Model, samples: DataSplit) -> float:
        return float(predict(model, data, samples).outlier.mean())

    unknown = everything.select_classes(set(data.classes.values) - set(known))
    return {
        "crystalline": flagged(whole, everything.select_classes(hidden)),
        "all unknown": flagged(whole, unknown),
        "crystalline, four fifths": flagged(held_out, everything.select_classes(hidden)),
        "known, four fifths": flagged(held_out, test.select_classes(known)),
    }


def measure_class_split(data: Dataset, known: tuple[int, ...]) -> dict[tuple[str, str], float]:
    """Return the raw score's test AUROC, and the shares that are flagged after calibration."""
    train, val = (data.parts[name].select_classes(known) for name in ("train", "val"))
    test = data.parts["test"]
    is_known = np.isin(test.y, known)
    detector = EmbeddingDetector(unit_length=True).fit(train.x, train.y)

    def raw_scores(samples: DataSplit) -> RawScores:
        scores, classification = detector.score_and_classify(samples.x)
        return RawScores(scores, classification.predicted, guard_distance=np.zeros(len(scores)))

    def measure() -> dict[str, float]:
        calibrator = ConformalCalibrator().fit(raw_scores(val), len(known), embeddings=True)
        raw = raw_scores(test)
        flagged = calibrator.predict(raw).outlier
        return {
            "auroc": ood_set_metrics(raw.score[is_known], raw.score[~is_known])["auroc"],
            "true positive rate": flagged[~is_known].mean(),
            "false alarms": flagged[is_known].mean(),
        }

    with_term = measure()
    detector.broad_classes_.slope_ = np.zeros(1)
    results = {"without": measure(), "with": with_term}
    return {(metric, name): results[name][metric] for metric in with_term for name in results}


def main() -> None:
    """Print both tables."""
    parser = suite_parser(__doc__)
    parser.add_argument("--sets", default=SETS, help="separated by commas")
    parser.add_argument("--first", type=int, help="use only this many class splits of each set")
    options = parser.parse_args()

    textures = read(options.data, "textures")
    rows = [
        {"method": method} | measure_textures(textures, method, seed)
        for method, seed in product(METHODS, range(N_SEEDS))
    ]
    print(pd.DataFrame(rows).groupby("method").agg(["mean", "min"]).round(3).to_string(), "\n")

    means = {}
    for name in options.sets.split(","):
        data = read_subsampled(options.data, name)
        class_splits = select_splits(Selection(), data.classes)[: options.first]
        means[name] = pd.DataFrame(
            [measure_class_split(data, each) for each in class_splits]
        ).mean()
    print(pd.DataFrame(means).round(4).to_string())


if __name__ == "__main__":
    main()
