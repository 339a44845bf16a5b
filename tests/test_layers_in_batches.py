"""A backbone's layers, and a folder of features, in `run`, `fit` and `predict`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import nusa as library
from nusa import Model
from nusa.data.reader import Reader
from support import paint_images, refused, study, succeeded


@pytest.fixture
def data(nusa):
    paint_images("photos", count=10)
    paint_images("far", count=2, seed=1)
    extract = ["extract-features", "--data", "photos", "--weights", "bundled", "--outside", "far"]
    for out in ("folder", "f.npz"):
        succeeded(nusa(*extract, "--out", out))
    return library.read("folder", outside={"again": "far", "test": "f.npz"})


def test_new_samples_have_the_layers_of_the_features(data, monkeypatch):
    assert data.layer_names == ("body.1", "body.2", "body.3", "body.4")
    np.testing.assert_array_equal(
        data.ood_layers["again"]["body.3"], data.ood_layers["far"]["body.3"]
    )

    monkeypatch.setattr("nusa.io.npz.VALUES_PER_BATCH", 4 * data.n_columns)
    reader = Reader(data.schema, data.embedder, lenient=True)
    found = reader.read_all("folder").layers["body.3"]
    np.testing.assert_array_equal(found, data.parts["test"].layers["body.3"])

    Path("far/ant/0.png").write_text("damaged")
    found = reader.read_all("far").layers["body.3"]
    np.testing.assert_allclose(found[1:], data.ood_layers["far"]["body.3"][1:], rtol=2**-10)


def test_run_fit_and_predict_take_a_folder_as_they_take_a_file(nusa, data):
    [from_folder], [from_file] = (
        study(path, out=f"run-{path}", methods="mahalanobis", known=["ant,bee"]).values()
        for path in ("folder", "f.npz")
    )
    np.testing.assert_array_equal(from_folder.scores, from_file.scores)

    model = Model.fit("folder", method="cosine-mean", false_alarm_rate=0.4)
    np.testing.assert_array_equal(model.predict("folder").score, model.predict("f.npz").score)
    assert len(model.predict("far")) == 6

    shutil.copytree("folder", "no-test", ignore=shutil.ignore_patterns("test_*"))
    refused(nusa("run", "--features", "no-test"), "no arrays test_x and test_y")
