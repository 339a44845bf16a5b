"""`predict` in daily use: bad samples, carried columns, another rate, confidence and threads."""

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from nusa import Model
from support import blobs, mixed_trees, paint_scenes, predictions, refused

# Samples that cannot be scored


def test_a_bad_cell_affects_only_its_row(nusa, trees_model, trees_model_file):
    new = mixed_trees(6, seed=1).astype({"a": object})
    undamaged = trees_model.predict(new).to_frame()
    new.loc[[1, 2, 4], "a"] = ["inf", "=oops", 1e30]
    new.to_csv("new.csv", index=False)

    result = nusa("predict", trees_model_file, "new.csv", "--out", "p.csv")
    assert result.status == 1
    assert "3 samples could not be scored" in result.stderr

    found = pd.read_csv("p.csv")
    bad = found.problem.notna()
    assert found.row[bad].tolist() == [2, 3, 5]  # counted from 1
    assert found.problem[2] == "column 'a': '=oops' is not a finite number"
    assert found.outlier[bad].all()
    assert found.loc[bad, "class":"confidence"].drop(columns="outlier").isna().all(axis=None)
    np.testing.assert_allclose(found.score[~bad], undamaged.score[~bad], rtol=1e-7)
    np.testing.assert_allclose(trees_model.predict(new).score, found.score, rtol=1e-7)


def test_nan_in_an_array_affects_only_its_row():
    prediction = Model.fit(blobs()["train_x"]).predict([[0] * 12, [0, np.nan] * 6])
    assert prediction.problem.tolist() == ["", "column 2 is nan"]


@pytest.fixture
def image_model_file(tiny_timm):
    """A saved model of the images in the folder "photos"."""
    Model.fit(paint_scenes("photos"), backbone=tiny_timm).save("m.safetensors")
    return "m.safetensors"


def test_a_damaged_image_does_not_affect_the_others(nusa, image_model_file):
    undamaged = predictions(nusa("predict", image_model_file, "photos/ant")).set_index("file")
    image = Path("photos/ant/3.png")
    image.write_bytes(image.read_bytes()[:200])

    result = nusa("predict", image_model_file, "photos/ant")
    found = pd.read_csv(io.StringIO(result.stdout), index_col="file")
    assert result.status == 1
    assert "not a readable image" in found.problem["3.png"]
    pd.testing.assert_series_equal(found.score.drop("3.png"), undamaged.score.drop("3.png"))


def test_the_options_for_tables_are_refused_for_images(nusa, image_model_file):
    predict = ["predict", image_model_file, "photos/bee"]
    refused(nusa(*predict, "--why"), "numbers or categories")
    refused(nusa(*predict, "--carry", "id"), "columns of a table")


# --carry


@pytest.fixture
def tickets():
    """A table, saved as new.csv, with cells that would change if they were parsed."""
    frame = mixed_trees(3).assign(ticket=["007", "=1+1", "NA"], score=["1.50", "", "a, b"])
    frame.to_csv("new.csv", index=False)
    return frame


def test_carried_columns_stay_as_they_were_written(nusa, trees_model_file, tickets):
    result = nusa("predict", trees_model_file, "new.csv", "--carry", "Ticket,score", "--carry", "a")
    found = pd.read_csv(io.StringIO(result.stdout), dtype=str, na_filter=False)
    # The input's "score" is renamed, since the output has a column of that name.
    assert list(found.columns[6:]) == ["confidence", "problem", "ticket", "input_score", "a"]
    assert found.input_score.tolist() == tickets.score.tolist()
    # The apostrophe keeps a spreadsheet from running the cell as a formula.
    assert found.ticket.tolist() == ["007", "'=1+1", "NA"]


def test_a_misspelt_carried_column_gets_a_suggestion(nusa, trees_model_file, tickets):
    result = nusa("predict", trees_model_file, "new.csv", "--carry", "tiket")
    refused(result, "Did you mean 'ticket'")


# Another false-alarm rate


@pytest.mark.parametrize("rate", [0.01, 0.2])
def test_the_false_alarm_rate_can_change_without_a_new_fit(trees_model, rate):
    new = mixed_trees(3000, seed=2)
    flagged = trees_model.predict(new, false_alarm_rate=rate).outlier
    np.testing.assert_array_equal(flagged, trees_model.predict(new).p_value <= rate)
    assert flagged.mean() == pytest.approx(rate, rel=0.25, abs=0.01)


def test_a_rate_too_low_for_the_calibration_set_is_refused(nusa, trees_model_file):
    mixed_trees(3000, seed=2).to_csv("new.csv", index=False)
    refused(nusa("predict", trees_model_file, "new.csv", "--false-alarm", 0.001), "at least 999")


# Confidence

OVERLAPPING = blobs(columns=2, rows=(300, 30, 300))


def predict_overlapping_classes(method):
    data = OVERLAPPING
    model = Model.fit(data["train_x"], data["train_y"], data["val_x"], method=method)
    return model.predict(data["test_x"])


def test_the_confidence_of_mahalanobis_is_the_posterior_of_linear_discriminant_analysis():
    lda = LinearDiscriminantAnalysis(priors=np.full(5, 0.2))
    lda.fit(OVERLAPPING["train_x"], OVERLAPPING["train_y"])
    expected = lda.predict_proba(OVERLAPPING["test_x"]).max(axis=1)
    confidence = predict_overlapping_classes("mahalanobis").confidence
    np.testing.assert_allclose(confidence, expected, atol=0.01)


@pytest.mark.parametrize("method", ["knn", "nusa", "cosine-mean"])
def test_the_mean_confidence_is_close_to_the_accuracy(method):
    prediction = predict_overlapping_classes(method)
    accuracy = (prediction.nearest_class == OVERLAPPING["test_y"]).mean()
    assert prediction.confidence.mean() == pytest.approx(accuracy, abs=0.06)


# Threads


def test_a_model_is_safe_to_share_between_threads(trees_model, trees_model_file):
    batches = [mixed_trees(50, seed=seed) for seed in range(16)]
    shared = Model.load(trees_model_file)  # newly loaded, so the threads race to fill its caches
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda batch: shared.predict(batch, why=True).to_frame(), batches))
    for batch, result in zip(batches, results, strict=True):
        pd.testing.assert_frame_equal(result, trees_model.predict(batch, why=True).to_frame())
