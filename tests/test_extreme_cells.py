"""A valid value that is beyond the limit once it is scaled makes an outlier, and stops nothing."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from nusa import InputError, Model, OpenSetClassifier, OpenSetPipeline
from nusa.detectors.base import Savable
from nusa.detectors.registry import methods_that_are

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SPREADS = {"a": 1, "b": 1, "c": 0.1, "d": 1e-12, "e": 1e-115, "f": 1e-150, "g": 1e-200}
Y = np.arange(240) % 3
NOISE = np.random.default_rng(0).normal(size=(len(Y), len(SPREADS)))
X = (NOISE + 4 * np.eye(len(SPREADS))[Y]) * list(SPREADS.values())
N_EXTREME = 2 * len(SPREADS)


def with_extreme_cells(x):
    """Return a copy whose first rows have the largest and the smallest value, in each column."""
    x = x.copy()
    rows = np.arange(N_EXTREME)
    x[rows, rows // 2] = 1e18 * (-1) ** rows
    return x


def as_frame(x):
    return pd.DataFrame(x, columns=list(SPREADS))


def assert_only_extreme_rows_change(model, as_input=np.asarray):
    prediction = model.predict(as_input(with_extreme_cells(X)))
    assert prediction.outlier[:N_EXTREME].all()
    assert np.isfinite(prediction.score).all()
    ordinary = model.predict(as_input(X))
    assert prediction.score[N_EXTREME:].tolist() == ordinary.score[N_EXTREME:].tolist()


@pytest.fixture(scope="module")
def model():
    return Model.fit(as_frame(X[:180]), Y[:180], as_frame(X[180:]))


@pytest.mark.parametrize("scale", ["standard", "none"])
@pytest.mark.parametrize("method", methods_that_are(Savable))
def test_every_savable_method_flags_an_extreme_cell(method, scale):
    outliers = 5 * X[:20] if method == "knn-ratio" else None
    pipeline = OpenSetPipeline(detector=method, scale=scale).fit(
        X[:180], Y[:180], outliers=outliers
    )
    assert_only_extreme_rows_change(pipeline.calibrate(X[180:]))


def test_a_users_encoder_flags_an_extreme_cell():
    pipeline = OpenSetPipeline(encoder=StandardScaler(), detector="knn").fit(X[:180], Y[:180])
    assert_only_extreme_rows_change(pipeline.calibrate(X[180:]))


def test_a_users_encoder_is_not_clipped_in_training():
    pipeline = OpenSetPipeline(encoder=FunctionTransformer(lambda x: 1e30 * x), detector="knn")
    with pytest.raises(InputError, match="FunctionTransformer, returned a feature beyond"):
        pipeline.fit(X, Y)


def test_the_scikit_learn_classifier_flags_an_extreme_cell():
    classifier = OpenSetClassifier().fit(X[:180], Y[:180]).calibrate(X[180:])
    assert (classifier.predict_open(with_extreme_cells(X), outlier=-1)[:N_EXTREME] == -1).all()


def test_why_names_the_extreme_cell(model):
    assert_only_extreme_rows_change(model, as_frame)
    why = model.predict(as_frame(with_extreme_cells(X)), why=True).to_frame()["why"]
    assert [text[0] for text in why[:N_EXTREME]] == np.repeat(list(SPREADS), 2).tolist()


@pytest.mark.parametrize("command", ["evaluate", "review", "calibrate"])
def test_a_command_finishes_despite_an_extreme_cell(model, nusa, command):
    model.save("model.safetensors")
    x = with_extreme_cells(np.tile(X, (3, 1)) * np.linspace(1, 1.01, 3 * len(X))[:, None])
    as_frame(x).assign(label=np.tile(Y, 3)).to_csv("new.csv", index=False)
    out = "new.safetensors" if command == "calibrate" else "out"
    source = ["--features", "new.csv"] if command == "evaluate" else ["new.csv"]
    result = nusa(command, "model.safetensors", *source, "--out", out)
    assert result.status == 0, result


def test_the_exported_graph_scores_an_extreme_cell_as_predict_does(model):
    runtime = pytest.importorskip("onnxruntime")
    model.export("model.onnx")
    frame = as_frame(with_extreme_cells(X))
    inputs = {name: frame[name].to_numpy() for name in frame}
    outlier, score = runtime.InferenceSession("model.onnx").run(["outlier", "score"], inputs)
    prediction = model.predict(frame)
    assert outlier.tolist() == prediction.outlier.tolist()
    np.testing.assert_allclose(score, prediction.score, rtol=1e-4, atol=1e-4)
