"""What `run` recommends, and when it names a winner."""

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

# Each sees the same thing through a noise of its own, which no seed changes.
TWINS = """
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


@pytest.mark.parametrize("selection", [{"n_known": 3, "first": 1}, {"known": ["0,1,2"]}])
def test_methods_that_differ_by_noise_alone_are_seldom_told_apart(selection):
    Path("twins.py").write_text(TWINS)
    winners = 0
    for seed in range(20):
        path = save_features("f.npz", blobs(classes=6, rows=(9, 1, 30 + seed), seed=seed))
        study(path, str(seed), methods="twins.py:A,twins.py:B", repeats=5, **selection)
        winners += " is best" in Ranking.of(load_studies([Path(str(seed))])[0]).answer()
    assert winners <= 2


def test_the_default_is_recommended_unless_it_is_surely_behind():
    path = save_features("f.npz", blobs(classes=8, rows=(40, 1, 80)))
    close = compare(path, methods="nusa-kernel,mahalanobis,knn,pca", workers=1, sample=10)
    assert (close.recommended, "Use the default" in close.advice) == ("nusa-kernel", True)
    crippled = {"nusa-kernel": {"landmarks": 1, "unit_length": False}}
    clear = compare(path, methods="nusa-kernel,knn", parameters=crippled, workers=1)
    assert (clear.recommended, "more than other test rows" in clear.advice) == ("knn", True)


def test_the_share_caught_is_that_of_the_saved_model_whose_scores_are_centred():
    rng, arrays = np.random.default_rng(0), {}
    for part, rows in {"train": 400, "val": 2000, "test": 2000}.items():
        y = np.arange(rows) % 4  # the last class lies beside a tight one, and two others are wide
        noise = rng.normal(size=(rows, 3)) * np.array([0.1, 1, 1, 0.1])[y, None]
        centres = np.array([[0, 0, 0], [9, 0, 0], [0, 9, 0], [0, 0, 0.5]])
        arrays |= {f"{part}_x": centres[y] + noise, f"{part}_y": y}
    path = save_features("f.npz", arrays)
    found = compare(path, methods="nusa-kernel", known="0,1,2", workers=1)
    real = Model.fit(path, known="0,1,2").predict(arrays["test_x"][3::4]).outlier.mean()
    promised = int(re.search(r"saved model to catch about (\d+)%", found.advice)[1]) / 100
    assert promised == pytest.approx(real, abs=0.07)
    assert abs(found.ranking.tpr_at_5["nusa-kernel"] - real) > 0.2


def test_without_the_default_the_best_savable_method_is_named_with_its_equals():
    path = save_features("f.npz", blobs(classes=8, rows=(40, 1, 80)))
    variant = {"four": {"method": "knn", "n_neighbors": 4}}
    found = compare(path, methods="abod,knn,four,directional", parameters=variant, workers=1)
    first, second = (name for name in found.ranking.index if name in ("knn", "four"))
    assert (found.recommended, f"cannot be told from {second}" in found.advice) == (first, True)


def test_a_backbone_that_saw_the_unknown_classes_supports_no_recommendation(nusa):
    meta = json.dumps({"backbone_classes": list(range(5))})
    path = save_features("f.npz", blobs() | {"meta": meta})
    assert compare(path, methods="knn", workers=1).recommended is None
    out = nusa("run", "--features", path, "--methods", "knn", "--known", "0,1")[1]
    assert ("nusa fit" in out, "--known 0,1 --out fair.npz" in out) == (False, True)
