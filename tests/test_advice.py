"""Which method `run` recommends, and when it calls one best."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from nusa import Model
from nusa_experiments import compare
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.store.loading import load_studies
from support import blobs, save_features, study

# Two equally good detectors: the same score, plus a noise for each that no seed changes.
EQUAL_DETECTORS = """
import numpy as np
from nusa import Detector

class A(Detector):
    def fit(self, x, y):
        self.means = np.array([x[y == label].mean(0) for label in np.unique(y)])
        return self

    def outlier_score(self, x):
        noise = np.random.default_rng(ord(type(self).__name__)).normal(size=len(x))
        jitter = 0.01 * np.random.default_rng(self.seed).normal(size=len(x))
        return np.linalg.norm(x[:, None] - self.means, axis=2).min(1) + noise + jitter

class B(A): pass
"""


@pytest.fixture
def eight_classes():
    return save_features("f.npz", blobs(classes=8, rows=(40, 1, 80)))


@pytest.mark.parametrize("class_splits", [{"n_known": 3, "first": 1}, {"known": ["0,1,2"]}])
def test_one_of_two_equal_methods_is_seldom_called_best(class_splits):
    Path("equal.py").write_text(EQUAL_DETECTORS)
    n_called_best = 0
    for seed in range(20):
        features = save_features("f.npz", blobs(classes=6, rows=(9, 1, 30 + seed), seed=seed))
        folder = Path(str(seed))
        study(features, folder, methods="equal.py:A,equal.py:B", repeats=5, **class_splits)
        [results] = load_studies([folder])
        if " is best" in Ranking.from_study(results).conclusion():
            n_called_best += 1
    assert n_called_best <= 2


def test_the_default_is_recommended_if_no_method_is_significantly_better(eight_classes):
    methods = "nusa-auto,mahalanobis,knn,pca"
    comparison = compare(eight_classes, methods=methods, workers=1, sample=10)
    assert comparison.recommended == "nusa-auto"
    assert "Use the default" in comparison.advice


def test_a_significantly_better_method_is_recommended_over_the_default(eight_classes):
    weakened = {"nusa-auto": {"landmarks": 1, "unit_length": True}}
    comparison = compare(eight_classes, methods="nusa-auto,knn", parameters=weakened, workers=1)
    assert comparison.recommended == "knn"
    assert "the difference is significant" in comparison.advice


def test_the_advice_gives_the_true_positive_rate_of_the_saved_model():
    # Classes 1 and 2 are wide, and the unknown class 3 lies next to the tight class 0. So it is
    # detected only once the scores are centred by class, as a saved model does.
    centres = np.array([[0, 0, 0], [9, 0, 0], [0, 9, 0], [0, 0, 0.5]])
    spreads = np.array([0.1, 1, 1, 0.1])
    rng = np.random.default_rng(0)
    arrays = {}
    for split, n_samples in {"train": 400, "val": 2000, "test": 2000}.items():
        y = np.arange(n_samples) % 4
        arrays[f"{split}_x"] = centres[y] + rng.normal(size=(n_samples, 3)) * spreads[y, None]
        arrays[f"{split}_y"] = y
    features = save_features("f.npz", arrays)

    comparison = compare(features, methods="nusa-kernel", known="0,1,2", workers=1)
    advised_rate = int(re.search(r"saved model to catch about (\d+)%", comparison.advice)[1]) / 100
    unknown_samples = arrays["test_x"][arrays["test_y"] == 3]
    actual_rate = Model.fit(features, known="0,1,2").predict(unknown_samples).outlier.mean()
    assert advised_rate == pytest.approx(actual_rate, abs=0.07)
    assert abs(comparison.ranking.tpr_at_5["nusa-kernel"] - actual_rate) > 0.2


def test_without_the_default_the_best_savable_method_is_recommended(eight_classes):
    variant = {"four": {"method": "knn", "n_neighbors": 4}}
    methods = "abod,knn,four,directional"
    comparison = compare(eight_classes, methods=methods, parameters=variant, workers=1)
    first, second = (name for name in comparison.ranking.index if name in ("knn", "four"))
    assert comparison.recommended == first
    assert f"It is not significantly better than {second}" in comparison.advice


def test_the_advice_names_a_better_method_that_cannot_be_saved(eight_classes):
    comparison = compare(eight_classes, methods="abod,directional", sample=2, workers=1)
    assert comparison.advice.startswith(
        "Use directional. abod ranks higher, but `nusa fit` cannot save it."
    )


def test_there_is_no_recommendation_if_no_method_can_be_saved(eight_classes):
    comparison = compare(eight_classes, methods="abod", sample=2, workers=1)
    assert comparison.recommended is None
    assert "cannot save any of the methods" in comparison.advice


def test_there_is_no_recommendation_if_the_backbone_saw_the_unknown_classes(nusa):
    meta = json.dumps({"backbone_classes": list(range(5))})
    features = save_features("f.npz", blobs() | {"meta": meta})
    assert compare(features, methods="knn", workers=1).recommended is None
    _, out, _ = nusa("run", "--features", features, "--methods", "knn", "--known", "0,1")
    assert "nusa fit" not in out
    assert "--known 0,1 --out fair.npz" in out
