"""`LogitDetector`, and the columns that say which last layer a run's methods read."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from nusa import InputError, LogitDetector
from nusa.classifiers.linear import LinearHead
from nusa_experiments import compare
from nusa_experiments.evaluation.metrics import ood_set_metrics
from support import QUICK_PARAMETERS, blobs, refused, save_features, stored, study

DATA = blobs()
X, Y = DATA["train_x"], DATA["train_y"]
WEIGHT = np.stack([X[label == Y].mean(axis=0) for label in range(5)])
BIAS = -(WEIGHT**2).sum(axis=1) / 2
ALL_CLASSES = "0,1,2,3,4"

USER_FILE = """
import nusa

class MyScore(nusa.LogitDetector):
    def score(self, features, logits):
        return -logits.max(axis=1)

class FromTheLayer(nusa.LogitDetector):
    class Parameters(nusa.LogitDetector.Parameters):
        factor: float = 1.0

    def score(self, features, logits):
        return -self.parameters.factor * (features @ self.weight.T + self.bias).max(axis=1)
"""


@pytest.fixture
def features_with_layer():
    Path("mine.py").write_text(USER_FILE)
    meta = json.dumps({"scale": "none", "backbone_classes": [0, 1, 2, 3, 4]})
    far = np.random.default_rng(0).normal(1, 1.5, (40, X.shape[1]))
    arrays = DATA | {"head_weight": WEIGHT, "head_bias": BIAS, "meta": meta, "outside_far_x": far}
    return save_features("f.npz", arrays)


@pytest.mark.parametrize("known", [ALL_CLASSES, "0,1,2"])
def test_a_users_score_reads_the_layer_that_the_built_in_ones_read(features_with_layer, known):
    network = QUICK_PARAMETERS["nusa"]
    parameters = {
        "nusa": network,
        "./mine.py:MyScore": network,
        "./mine.py:FromTheLayer": network | {"factor": 2},
    }
    methods = ["max-logit", "./mine.py:MyScore", "./mine.py:FromTheLayer"]
    results = study(features_with_layer, methods=methods, known=[known], parameters=parameters)
    scores = {job.method.partition("@")[0]: result.scores for job, result in results.items()}
    np.testing.assert_allclose(scores["MyScore"], scores["max-logit"])
    np.testing.assert_allclose(scores["FromTheLayer"], 2 * scores["max-logit"])


def test_the_column_head_says_which_last_layer_was_read(features_with_layer):
    methods = ["energy", "plain", "knn", "./mine.py:MyScore"]
    study(features_with_layer, methods=methods, known=[ALL_CLASSES, "0,1"])
    Path("mine.py").unlink()  # the run folder must know without the user's file
    study(features_with_layer, methods=["knn"], known=["0,1"])

    table = pd.read_csv("run/metrics.csv", keep_default_na=False)
    table["method"] = table["method"].str.partition("@")[0]
    heads = table.pivot(index="n_known", columns="method", values="head").to_dict("index")
    assert heads == {
        5: {"energy": "backbone", "MyScore": "backbone", "plain": "trained", "knn": ""},
        2: {"energy": "trained", "MyScore": "trained", "plain": "trained", "knn": ""},
    }


def test_an_ood_sets_oscr_is_that_of_the_main_metrics_where_it_is_all_that_is_unknown(
    features_with_layer,
):
    result = compare(features_with_layer, methods=["energy", "knn"], out="run", workers=1)
    written = pd.read_csv("run/outside.csv").set_index("method")
    assert written.oscr["energy"] == pytest.approx(result.metrics.set_index("method").oscr.energy)
    assert written.oscr["energy"] < written.auroc["energy"]
    assert np.isnan(written.oscr["knn"])  # it predicts no class
    assert len(stored("run")) == 2


def test_aupr_in_is_the_average_precision_of_the_known_samples():
    rng = np.random.default_rng(0)
    known, ood = rng.integers(0, 12, 70), rng.integers(5, 20, 40)  # with ties
    expected = average_precision_score([1] * 70 + [0] * 40, -np.r_[known, ood])
    assert ood_set_metrics(known, ood)["aupr_in"] == pytest.approx(expected)


def test_a_score_that_changes_its_arguments_harms_nothing_else():
    class InPlace(LogitDetector):
        def setup(self, features, labels):
            self.weight *= 0

        def score(self, features, logits):
            features *= 0
            logits *= 0
            return logits[:, 0]

    layer, queries = LinearHead(WEIGHT.copy(), BIAS), X.copy()
    _, classification = InPlace().fit(X, Y, layer).score_and_classify(queries)
    np.testing.assert_array_equal(queries, X)
    np.testing.assert_allclose(classification.logits, X @ WEIGHT.T + BIAS)


def test_a_score_of_the_wrong_shape_is_refused():
    class Matrix(LogitDetector):
        def score(self, features, logits):
            return logits

    with pytest.raises(InputError, match="one number for each sample"):
        Matrix().fit(X, Y, LinearHead(WEIGHT, BIAS)).outlier_score(X)


def test_a_class_with_its_own_fit_is_told_of_setup(nusa, features_with_layer):
    Path("mine.py").write_text(USER_FILE + "\n    def fit(self, x, y):\n        return self\n")
    result = nusa("run", "--features", features_with_layer, "--methods", "./mine.py:FromTheLayer")
    refused(result, "Rename your fit to setup")
