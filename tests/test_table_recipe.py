"""`nusa-auto` on tables that distances alone cannot learn, and its parts against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from nusa import Model, make_detector
from nusa.classifiers.table.boosting import BoostedTrees
from nusa.classifiers.table.categories import TargetEncoding
from nusa.classifiers.table.forest import Forest
from nusa.classifiers.table.neighbours import LandmarkNeighbours
from nusa.classifiers.table.quantiles import QuantileBlend
from support import mixed_trees, trees


def fit(x, y=None, **options):
    """Fit on three quarters of the samples and calibrate on the rest, which needs no folds."""
    n_train = len(x) * 3 // 4
    return Model.fit(x[:n_train], None if y is None else y[:n_train], x[n_train:], **options)


def accuracy(x, y):
    """Return the accuracy on the last fifth of the samples of a model fitted on the others."""
    n_seen = len(x) * 4 // 5
    prediction = fit(x[:n_seen], y[:n_seen]).predict(x[n_seen:])
    return np.mean(prediction.nearest_class == y[n_seen:])


def gaussian_classes(y, n_columns, rng):
    """Return samples whose class y lies 6 deviations along column y."""
    return rng.normal(size=(len(y), n_columns)) + 6 * np.eye(n_columns)[y]


def test_log_normal_columns_are_learned():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1500)
    amounts = np.exp(2 * (rng.normal(size=(1500, 5)) + 4 * np.eye(5)[y]))
    assert accuracy(amounts, y) > 0.98


def test_a_category_of_200_values_decides_the_class():
    rng = np.random.default_rng(0)
    product = rng.integers(200, size=4000)
    table = pd.DataFrame({"product": [f"p{code}x" for code in product], "a": rng.normal(size=4000)})
    assert accuracy(table, rng.integers(4, size=200)[product]) > 0.98


def test_40_integer_codes_decide_the_class():
    rng = np.random.default_rng(0)
    code = rng.integers(40, size=2000)
    table = pd.DataFrame({"code": code, "a": rng.normal(size=2000)})
    assert accuracy(table, rng.integers(4, size=40)[code]) > 0.98


def test_a_category_matters_only_together_with_a_number():
    rng = np.random.default_rng(0)
    suburb = rng.integers(30, size=4000)
    price = rng.normal(size=4000)
    table = pd.DataFrame({"suburb": [f"s{code}x" for code in suburb], "price": price})
    assert accuracy(table, 1 * (price > rng.uniform(-1, 1, 30)[suburb])) > 0.95


def test_200_columns_of_noise_hide_neither_the_classes_nor_a_new_one(caplog):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=2000)
    x = gaussian_classes(y, 205, rng)
    model = fit(x[:1600], y[:1600])
    assert "columns are related to no class" in caplog.text
    known = model.predict(x[1600:])
    assert np.mean(known.nearest_class == y[1600:]) > 0.99
    assert known.outlier.mean() < 0.09
    # The new class differs only in a column that is noise to the known ones.
    assert model.predict(gaussian_classes(np.full(300, 4), 205, rng)).outlier.mean() > 0.9


def test_a_new_class_is_caught_in_a_column_that_does_not_separate_the_known_ones():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1200)
    model = fit(gaussian_classes(y, 5, rng), y)
    new = gaussian_classes(np.zeros(300, int), 5, rng) + 6 * np.eye(5)[4]
    assert model.predict(new).outlier.mean() > 0.97


def test_2000_small_clusters_are_learned():
    rng = np.random.default_rng(0)
    centres = 4 * rng.normal(size=(2200, 20))
    cluster = rng.integers(2000, size=31_000)
    x, y = rng.normal(centres[cluster]), rng.integers(3, size=2000)[cluster]
    model = Model.fit(x[:30_000], y[:30_000], x[30_000:30_500])
    assert np.mean(model.predict(x[30_500:]).nearest_class == y[30_500:]) > 0.99
    assert model.predict(rng.normal(centres[2000:])).outlier.mean() > 0.98


def test_rare_classes_are_not_flagged_far_more_than_the_setting():
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(np.arange(4), [1940, 20, 20, 20]))
    model = Model.fit(gaussian_classes(y, 10, rng), y)
    new_y = np.repeat(np.arange(4), 500)
    rates = model.predict(gaussian_classes(new_y, 10, rng)).outlier.reshape(4, -1).mean(axis=1)
    assert rates[0] == pytest.approx(0.05, abs=0.025)
    assert rates[1:].max() < 0.2


@pytest.mark.parametrize("seed", range(3))
def test_the_rate_holds_if_only_one_column_of_few_values_is_relevant(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(2300, 6))).add_prefix("noise")
    table["kind"] = rng.choice(["oak", "elm", "ash"], len(table))
    model = Model.fit(table[:300], table.kind[:300].str.upper())
    assert 0.015 < model.predict(table[300:]).outlier.mean() < 0.1


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_sum_that_drifts_is_caught(has_labels):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1400)
    parts = gaussian_classes(y, 10, rng)
    is_leak = np.arange(1400) >= 1200
    x = np.c_[parts, parts.sum(axis=1) + rng.normal(0, 0.02, 1400) + 0.5 * is_leak]
    model = fit(x[:1000], y[:1000] if has_labels else None)
    assert roc_auc_score(is_leak[1000:], model.predict(x[1000:]).score) > 0.99


def test_a_sum_of_columns_that_look_irrelevant_is_checked():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    parts = rng.normal(size=(600, 10)) + np.outer(40 * y, np.eye(10)[0])
    is_leak = np.arange(600) >= 500
    x = np.c_[parts, parts.sum(axis=1) + rng.normal(0, 0.02, 600) + 0.5 * is_leak]
    model = fit(x[:400], y[:400])
    assert len(model.pipeline.classifier_.features_.irrelevant_) >= 5
    assert roc_auc_score(is_leak[400:], model.predict(x[400:]).score) > 0.99
    model.export("m.onnx")  # which checks the graph against the model


def test_few_samples_of_distant_classes_are_classified_rightly():
    new = trees(600, seed=2)
    model = Model.fit(trees(90), label="label")
    assert np.mean(model.predict(new).nearest_class == new.label) > 0.99


def test_the_kernel_heads_parameters_need_no_method():
    table = trees(300)
    model = fit(table.drop(columns="label"), table.label, parameters={"landmarks": 12})
    assert model.method == "nusa-auto"
    assert len(model.pipeline.classifier_.kernel_head_.landmarks_) == 12


def test_embeddings_do_not_get_the_recipe_for_tables():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 16)) @ rng.choice([-1, 1], size=(16, 128))
    model = fit(x + rng.normal(size=x.shape), np.arange(200) % 2)
    assert model.pipeline.detector_.table_ is None


def test_a_model_file_holds_no_pickle_and_scores_alike():
    table = mixed_trees(300)
    model = fit(table.drop(columns="label"), table.label)
    model.save("m.safetensors")
    assert all(array.dtype != object for array in model.pipeline.classifier_.state().values())
    new = mixed_trees(100, seed=1)
    loaded = Model.load("m.safetensors").predict(new)
    np.testing.assert_array_equal(loaded.score, model.predict(new).score)


def test_the_score_grows_with_the_distance_from_the_data():
    x = np.random.default_rng(0).normal(size=(400, 3))
    scores = make_detector("nusa-auto").fit(x).outlier_score(np.outer([0, 4, 10, 100], [1, 0, 0]))
    assert (np.diff(scores) > 0).all()


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_stored_boosted_trees_give_scikit_learns_probabilities(n_classes):
    rng = np.random.default_rng(0)
    x = np.c_[rng.integers(70, size=1200), rng.normal(size=(1200, 3))]
    y = (rng.integers(n_classes, size=70)[x[:, 0].astype(int)] + (x[:, 1] > 0)) % n_classes
    boosting = HistGradientBoostingClassifier(
        max_iter=5, categorical_features=[0], min_samples_leaf=5
    )
    boosting.fit(x[:1000], y[:1000])
    odds = np.exp(BoostedTrees.from_scikit_learn(boosting).logits(x[1000:]))
    expected = boosting.predict_proba(x[1000:])
    np.testing.assert_allclose(odds / odds.sum(axis=1, keepdims=True), expected, atol=1e-6)


def test_the_stored_forest_gives_the_votes_of_scikit_learns_trees():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(500, 4)), rng.integers(3, size=500)
    forest = ExtraTreesClassifier(7, random_state=0).fit(x[:300], y[:300])
    stored = Forest.from_scikit_learn([tree.tree_ for tree in forest], n_classes=3)
    new = rng.normal(size=(5000, 4))  # enough for several groups of trees, and for dropping paths
    np.testing.assert_allclose(stored.vote_shares(new), forest.predict_proba(new), atol=1e-12)


@pytest.mark.parametrize("n_leaves", [1, 2, 400])
def test_boosted_trees_of_any_size_give_scikit_learns_logits(n_leaves):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(3000, 3)), rng.integers(2, size=3000)
    boosting = HistGradientBoostingClassifier(
        max_iter=2, max_leaf_nodes=max(n_leaves, 2), min_samples_leaf=1 if n_leaves > 1 else 2000
    ).fit(x, y)
    stored = BoostedTrees.from_scikit_learn(boosting)
    assert stored.is_leaf().sum() == 2 * n_leaves
    np.testing.assert_allclose(stored.logits(x)[:, 1], boosting.decision_function(x), atol=1e-6)


@pytest.mark.parametrize("offset", [0, 1e2, 1e4])  # far from zero, float32 cannot order them
def test_the_search_finds_the_nearest_landmarks_whatever_float32_rounds_to(offset):
    rng = np.random.default_rng(0)
    points, x = offset + rng.normal(size=(2, 300, 4))
    search = LandmarkNeighbours().fit(points, x, np.arange(300), rng)
    squared = cdist(x, search.points_, "sqeuclidean")
    np.testing.assert_array_equal(search.search(x).indices, squared.argsort()[:, :5])
    np.fill_diagonal(squared, np.inf)
    np.testing.assert_array_equal(search.leave_one_out_.indices, squared.argsort()[:, :5])


def test_the_quantile_blend_interpolates_between_its_knots():
    rng = np.random.default_rng(0)
    blend = QuantileBlend().fit(np.c_[rng.lognormal(size=500), rng.integers(2, size=500)])
    new = rng.normal(scale=20, size=(300, 2))
    z = (new - blend.mean_) / blend.std_
    corrections = list(map(np.interp, z.T, blend.knots_, blend.corrections_))
    np.testing.assert_allclose(blend.transform(new), z + np.transpose(corrections), rtol=1e-14)


def test_a_training_samples_target_encoding_does_not_show_its_own_label():
    y = np.random.default_rng(0).integers(2, size=200)
    unique_codes = np.arange(200)[:, None]
    encoded = TargetEncoding().fit_transform(unique_codes, y, np.array([200]), seed=0)
    np.testing.assert_array_equal(encoded, np.zeros((200, 2)))


def test_the_quantile_blend_keeps_the_order_and_is_the_same_for_one_row():
    x = np.random.default_rng(0).lognormal(sigma=2, size=(1000, 1))
    blend = QuantileBlend().fit(x)
    values = np.geomspace(1e-3, 1e6, 50)[:, None]
    blended = blend.transform(values)
    assert (np.diff(blended[:, 0]) > 0).all()
    np.testing.assert_allclose([blend.transform(row[None])[0] for row in values], blended)
