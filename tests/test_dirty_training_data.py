"""No single cell, and no choice of seed, changes much how a model treats ordinary samples."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.preprocessing import StandardScaler

from nusa import InputError, Model, OpenSetClassifier, OpenSetPipeline
from nusa.monitoring.explanation import NO_SINGLE_CAUSE
from nusa.preprocessing.corrupt_cells import CorruptCells
from nusa.preprocessing.schema import Schema
from support import SAVABLE, RecordingLogger, paint_scenes, save_features, study, trees

QUICK_KERNEL = {"parameters": {"landmarks": 80}}


def new_class(n_samples=300, seed=5):
    """Return trees that differ from the known ones only in column d, by six deviations."""
    frame = trees(n_samples, seed=seed)
    return frame.assign(d=frame.d - 6)


def with_cell(frame, row, column, value):
    changed = frame.copy()
    changed.loc[row, column] = value
    return changed


def flagged_share(model, frame):
    return model.predict(frame).outlier.mean()


def find(x, y=None):
    y = np.zeros(len(x), int) if y is None else y
    return CorruptCells().fit(x, y, Schema.for_array(x.shape[1]), embeddings=False)


# Corrupt cells


@pytest.mark.parametrize("method", SAVABLE)
def test_one_sentinel_leaves_every_method_catching_what_it_caught(method):
    clean = trees(450)
    options = {"label": "label", "calibration_x": trees(400, seed=1), "method": method}
    if method == "knn-ratio":
        options["outliers"] = new_class(40, seed=6)
    expected = flagged_share(Model.fit(clean, **options), new_class())
    dirty = Model.fit(with_cell(clean, 7, "d", -9999), **options)
    assert flagged_share(dirty, new_class()) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("row", range(5))
@pytest.mark.parametrize("n_samples", [90, 1800])
def test_a_sentinel_does_not_blind_the_range_guard_whichever_split_it_falls_in(row, n_samples):
    frame = with_cell(trees(n_samples), row, "d", -9999)
    model = Model.fit(frame, label="label", method="cosine-mean", division_seed=row)
    far_below = trees(20, seed=1).assign(d=-40)
    assert (model.pipeline.raw_scores(far_below)[0].guard_distance > 0).all()


@pytest.mark.parametrize("split", ["training", "calibration"])
def test_the_corrupt_cell_is_named(split):
    frames = {"training": trees(), "calibration": trees(seed=1)}
    frames[split].loc[7, "d"] = -9999
    logger = RecordingLogger()
    Model.fit(frames["training"], None, frames["calibration"], label="label", feedback=logger)
    assert f"1 {split} cell(s)" in logger.text
    assert "-9999 in 'd'" in logger.text


def test_a_frequent_sentinel_is_a_missing_value_in_new_samples_too():
    def with_sentinels(frame, value):
        return frame.assign(a=frame.a.mask(frame.index % 10 == 0, value))

    train, new = trees(400), pd.concat([trees(300, seed=1), new_class()], ignore_index=True)

    def fit(value):
        held_out = with_sentinels(trees(200, seed=2), value)
        return Model.fit(
            with_sentinels(train, value), None, held_out, label="label", **QUICK_KERNEL
        )

    as_missing = fit(np.nan)
    fit(-9999).save("m.safetensors")
    model = Model.load("m.safetensors")
    pd.testing.assert_frame_equal(
        model.predict(with_sentinels(new, -9999), why=True).to_frame(),
        as_missing.predict(with_sentinels(new, np.nan), why=True).to_frame(),
    )
    model.export("m.onnx")  # which checks the graph on samples that hold the sentinel


def test_a_sentinel_that_is_rare_in_each_column_but_common_in_the_table_is_a_code():
    x = np.random.default_rng(0).normal(size=(1000, 20))
    x[np.arange(60), np.arange(60) % 20] = -99
    found = find(x)
    assert found.code_columns_.tolist() == list(range(20))
    assert found.stray_cells_ == []


def test_stray_cells_on_both_sides_become_the_median_of_the_rest():
    x = np.random.default_rng(0).normal(size=(600, 1))
    dirty = np.concatenate([x, [[-1e9], [-500], [1e4]]])
    assert find(dirty).repair(dirty)[600:, 0].tolist() == [np.median(x)] * 3


@pytest.mark.parametrize(
    "column",
    [
        np.repeat([0, 1], [598, 2]),
        np.repeat([0, 500], [570, 30]),
        np.r_[np.linspace(0, 1, 570), np.linspace(900, 901, 30)],
        np.r_[np.zeros(400), np.geomspace(1, 1e9, 200)],
    ],
    ids=["a rare flag", "two values", "a second cluster", "a heavy tail"],
)
def test_real_extremes_stay(column):
    assert not find(column.astype(float)[:, None]).changes_samples


def test_a_jump_that_is_stray_among_even_values_is_natural_in_a_heavy_tail():
    def with_next(values, next_value):
        return find(np.append(values, next_value)[:, None]).changes_samples

    assert with_next(np.linspace(0, 100, 99), 600)
    assert not with_next(np.geomspace(1e-3, 100, 99), 600)
    assert with_next(np.geomspace(1e-3, 100, 99), -9999)


def test_the_cells_that_set_a_tiny_class_apart_stay():
    x = np.r_[np.linspace(0, 1, 600), 900, 950][:, None]
    assert find(x).changes_samples
    assert not find(x, np.repeat([0, 1], [600, 2])).changes_samples


@pytest.mark.parametrize("scale", ["standard", "none"])
def test_both_engines_of_a_comparison_repair_the_cell(scale):
    frame = trees(600, columns=5).assign(label=lambda f: f.label + (f.index % 2).astype(str))
    frame["e"] += 6 * (frame.index % 2)
    frame.to_csv("clean.csv", index=False)
    frame.assign(e=frame.e.mask(frame.index.isin([0, 1]), -9999 - frame.index.to_numpy())).to_csv(
        "dirty.csv", index=False
    )
    options = {"methods": "knn,pca", "n_unknown": 1, "scale": scale}

    def aurocs(name, engine):
        results = study(f"{name}.csv", f"{name}-{engine}", engine=engine, **options)
        return {job: result.evaluation.metrics["auroc"] for job, result in results.items()}

    dirty = aurocs("dirty", "fast")
    assert dirty == pytest.approx(aurocs("dirty", "reference"), abs=1e-6)
    assert dirty == pytest.approx(aurocs("clean", "fast"), abs=0.03)


@settings(max_examples=12, phases=[Phase.generate])
@given(
    row=st.integers(0, 299),
    column=st.sampled_from("abcd"),
    value=st.sampled_from([-9999, 1e12, 999, -99, 0, np.nan]),
    seed=st.integers(0, 99),
)
def test_a_corrupt_cell_and_another_seed_barely_change_the_decisions(row, column, value, seed):
    clean = trees(300)
    ordinary = pd.concat([trees(300, seed=1), new_class()])
    expected = Model.fit(clean, label="label", **QUICK_KERNEL).predict(ordinary)
    dirty = with_cell(clean, row, column, value)
    model = Model.fit(dirty, label="label", seed=seed, division_seed=seed, **QUICK_KERNEL)
    found = model.predict(ordinary)
    assert (found.outlier != expected.outlier).mean() < 0.04
    assert (found.nearest_class != expected.nearest_class)[:300].mean() < 0.02  # the known samples


# The seed of the split


@pytest.mark.parametrize("seed", range(6))
def test_one_missing_or_rare_category_is_treated_alike_whichever_split_it_falls_in(seed):
    frame = trees(1600).assign(site=np.where(np.arange(1600) % 2, "north", "south"))
    frame.loc[:1, "site"] = [None, "west"]
    frame.loc[2:4, "site"] = ["w2", "w3", "w4"]
    model = Model.fit(frame, label="label", method="cosine-mean", division_seed=seed)
    new = trees(50, seed=1)

    def out_of_range(site):
        raw, _ = model.pipeline.raw_scores(new.assign(site=site))
        return (raw.guard_distance > 0).mean()

    assert out_of_range(None) == 1
    assert [out_of_range(site) for site in ("west", "w2", "w3", "w4")] == [0, 0, 0, 0]
    assert out_of_range("never seen") == 1


# Calibration


@pytest.mark.parametrize("form", ["frame", "file", "series"])
def test_calibration_samples_labelled_as_other_classes_are_left_out(form):
    train, held_out = trees(300), trees(300, seed=1)
    held_out.loc[:4, "label"] = "yew"
    held_out.to_csv("held-out.csv", index=False)
    labelled = {"x": train, "label": "label"}
    if form == "series":
        train, held_out = (f.rename(columns={"label": "kind"}) for f in (train, held_out))
        labelled = {"x": train.drop(columns="kind"), "y": train.kind}
    options = labelled | {"known": ["oak", "elm"], "method": "knn"}
    logger = RecordingLogger()
    source = "held-out.csv" if form == "file" else held_out
    model = Model.fit(calibration_x=source, feedback=logger, **options)

    is_known = held_out.iloc[:, -1].isin(["oak", "elm"])
    expected = Model.fit(calibration_x=held_out[is_known].iloc[:, :-1], **options)
    np.testing.assert_array_equal(model.predict(train).p_value, expected.predict(train).p_value)
    assert "104 of the 300 calibration samples" in logger.text


def test_other_classes_in_a_calibration_feature_file_are_left_out():
    y = np.arange(300) % 3
    train, held_out = (trees(300, seed=seed).iloc[:, :4].to_numpy() for seed in (0, 1))
    path = save_features("held-out.npz", {"x": held_out, "y": y})
    model = Model.fit(train, y, path, known=[0, 1], method="knn")
    assert model.summary().rows.sum() == 200


def test_other_classes_in_a_calibration_folder_are_left_out(tiny_timm):
    paint_scenes("train", count=8)
    paint_scenes("held-out", count=12, seed=1)
    model = Model.fit(
        "train", calibration_x="held-out", known="ant,bee", method="knn", backbone=tiny_timm
    )
    assert model.summary().rows.sum() == 24


def test_repeats_of_too_few_samples_cannot_calibrate():
    x, y = trees(300).iloc[:, :4].to_numpy(), np.arange(300) % 3
    repeats = np.repeat(trees(10, seed=1).iloc[:, :4].to_numpy(), 30, axis=0)
    with pytest.raises(InputError, match="repeats of only 10"):
        Model.fit(x, y, repeats, method="knn")
    with pytest.raises(InputError, match="repeats of only 10"):
        OpenSetClassifier(method="knn").fit(x, y).calibrate(repeats)


@pytest.mark.parametrize("n_samples", [40, 58, 66, 150])
def test_the_rate_of_mahalanobis_holds_with_about_as_many_features_as_samples(n_samples):
    rates = []
    for seed in range(25):
        y = np.arange(n_samples + 200) % 2
        x = np.random.default_rng(seed).normal(size=(len(y), 60)) + y[:, None]
        options = {"method": "mahalanobis", "divide": "random"}
        rates.append(flagged_share(Model.fit(x[200:], y[200:], **options), x[:200]))
    assert 0.02 < np.mean(rates) < 0.075


# The user's classifier and outliers


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), RandomForestClassifier(20, random_state=0)]
)
def test_msp_reads_the_users_probabilities(estimator):
    frame, new = trees(200), new_class(50).drop(columns="label")
    classifier = OpenSetClassifier(estimator, method="msp").fit(frame.iloc[:, :4], frame.label)
    expected = 1 - classifier.estimator_.predict_proba(new).max(axis=1)
    np.testing.assert_allclose(classifier.outlier_score(new), expected, atol=1e-12)

    classifier.calibrate(trees(200, seed=1).iloc[:, :4])
    is_refused = pd.isna(classifier.predict_open(trees(1000, seed=2).iloc[:, :4]))
    assert is_refused.mean() == pytest.approx(0.05, abs=0.035)


def test_max_logit_in_a_pipeline_reads_the_users_decision_function():
    x, y = trees(200).iloc[:, :4].to_numpy(), np.arange(200) % 3
    standardized = StandardScaler().fit_transform(x)
    expected = -RidgeClassifier().fit(standardized, y).decision_function(standardized).max(axis=1)
    pipeline = OpenSetPipeline(classifier=RidgeClassifier(), detector="max-logit").fit(x, y)
    np.testing.assert_allclose(pipeline.outlier_score(x), expected)


@pytest.mark.parametrize(
    ("estimator", "method", "message"),
    [
        (RidgeClassifier(), "msp", "predict_proba"),
        (RandomForestClassifier(), "energy", "decision_function"),
    ],
)
def test_a_classifier_without_the_logits_that_the_method_needs_is_refused(
    estimator, method, message
):
    frame = trees()
    with pytest.raises(InputError, match=message):
        OpenSetClassifier(estimator, method=method).fit(frame.iloc[:, :4], frame.label)


@pytest.mark.parametrize("n_samples", [120, 1800])
def test_outliers_that_the_method_cannot_use_are_mentioned(n_samples):
    logger = RecordingLogger()
    options = {"label": "label", "method": "cosine-mean", "feedback": logger}
    Model.fit(trees(n_samples), outliers=new_class(7), **options)
    assert "the 7 example(s) of them are not used" in logger.text


def test_labels_is_another_name_for_y():
    frame = trees()
    assert Model.fit(frame.iloc[:, :4], labels=frame.label, method="knn").classes == [
        "ash",
        "elm",
        "oak",
    ]


# Explanations


def test_no_usual_value_is_named_as_the_cause():
    rng = np.random.default_rng(0)
    a = rng.uniform(0, 1, 600)
    frame = pd.DataFrame({"a": a, "b": a + rng.normal(0, 0.01, 600), "constant": 3.0})
    model = Model.fit(frame, no_label=True, method="mahalanobis")
    prediction = model.predict({"a": 0.3, "b": 0.7, "constant": 3.0}, why=True)
    assert prediction.why.tolist() == [NO_SINGLE_CAUSE]
