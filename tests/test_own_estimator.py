"""`estimator=` and `--estimator`: the user's classifier gives the classes, and is stored."""

import copy
import pickle
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from nusa import InputError, Model, OpenSetPipeline, read
from nusa.detectors.registry import DEFAULT_METHOD
from nusa.export.estimators import classifiers
from support import RecordingLogger, predictions, refused, requests, succeeded

QUICK = {"method": "mahalanobis", "divide": "random"}
TEXTS = ["site", "bark"]
HELD_OUT_TEXTS = [f"play song number {number}" for number in range(20)]


def plots(rows, seed, n_classes=3, mixed=False):
    """Return a table and its labels, which overlap. float32 cannot tell all values of `easting`.

    With `mixed` it also has categories, a boolean and missing values.
    """
    rng = np.random.default_rng(seed)
    a, b, c, noise = rng.normal(size=(4, rows)).round(2)
    soil = rng.integers(5, size=rows)
    site = rng.integers(12, size=rows)
    frame = pd.DataFrame({"a": a, "easting": 1e6 + b, "height": 10 + c, "soil": soil})
    signal = a + b + soil % 2 + noise / 2
    if mixed:
        frame["height"] = frame.height.mask(rng.random(rows) < 0.1)
        frame["site"] = pd.Series([f"site {i}" for i in site]).mask(rng.random(rows) < 0.1)
        frame["bark"] = rng.choice(["rough", "smooth"], rows)
        frame["tall"] = c > 0
        signal += site % 3 - 1 + frame.height.isna() - frame.site.isna()
    return frame, np.array(["oak", "Elm", "ash"])[np.digitize(signal, [0, 1][: n_classes - 1])]


def fit(estimator, x, y, **options):
    """Return a model whose estimator is trained on all of `x`."""
    calibration_x = x[:60].assign(a=x.a[:60] + 0.001)
    return Model.fit(x, y, calibration_x, estimator=estimator, **QUICK | options)


def assert_predicts_as(model, estimator, train, y, new):
    """Assert that the model's classes and confidence are those of the estimator, fitted alone."""
    classes, codes = np.unique(y, return_inverse=True)
    own = clone(estimator).fit(train, codes)
    prediction = model.predict(new)
    np.testing.assert_array_equal(prediction.nearest_class, classes[own.predict(new)])
    expected = own.predict_proba(new).max(axis=1) if hasattr(own, "predict_proba") else np.nan
    np.testing.assert_allclose(prediction.confidence, expected, atol=1e-5)


def boosting(**options):
    return HistGradientBoostingClassifier(max_iter=8, **options)


def forest(**options):
    return RandomForestClassifier(8, random_state=0, **options)


def lightgbm(**options):
    return LGBMClassifier(n_estimators=8, verbose=-1, min_data_per_group=5, n_jobs=1, **options)


def xgboost(**options):
    return XGBClassifier(n_estimators=8, n_jobs=1, **options)


def unshuffled_target_encoder():
    takes_splitter = TargetEncoder().shuffle == "deprecated"  # since scikit-learn 1.9
    return TargetEncoder(cv=KFold(3)) if takes_splitter else TargetEncoder(shuffle=False)


def scaled(*steps):
    return make_pipeline(StandardScaler(), *steps)


def by_name(encoder, classifier, names=TEXTS, **options):
    columns = make_column_transformer((encoder, names), remainder="passthrough", **options)
    return make_pipeline(columns, classifier)


FOR_NUMBERS = {
    "boosting": boosting(),
    "boosting of encoded categories": boosting(categorical_features=["soil"]),
    "forest": forest(),
    "extra trees": ExtraTreesClassifier(8, min_samples_leaf=3, random_state=0),
    "gradient boosting": GradientBoostingClassifier(n_estimators=8, random_state=0),
    "lightgbm": lightgbm(),
    "xgboost": xgboost(),
    "logistic": scaled(LogisticRegression()),
    "ridge": RidgeClassifier(),
    "lda": LinearDiscriminantAnalysis(),
    "svc": scaled(SVC()),
    "svc unscaled": SVC(gamma=0.5),
    "svc polynomial": scaled(SVC(kernel="poly", coef0=1)),
    "mlp": scaled(MLPClassifier(8, learning_rate_init=0.1, tol=0.01, random_state=0)),
    "union": scaled(make_union(PCA(2), SelectKBest(k=2)), GaussianNB()),
    "search": GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [1, 4]}, cv=2),
    "voting": VotingClassifier([("a", lightgbm()), ("b", forest())], voting="soft", weights=[2, 1]),
}

FOR_MIXED_TABLES = {
    "one-hot": by_name(OneHotEncoder(handle_unknown="ignore"), forest()),
    "ordinal": by_name(
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), boosting()
    ),
    "target": by_name(unshuffled_target_encoder(), lightgbm()),
    "sparse xgboost": by_name(
        OneHotEncoder(handle_unknown="ignore"), xgboost(), sparse_threshold=1
    ),
    "one-hot numbers": by_name(
        OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=4, sparse_output=False),
        boosting(),
        ["soil", "tall", *TEXTS],
    ),
    "by dtype": make_pipeline(
        make_column_transformer(
            (
                make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
                make_column_selector(dtype_include="float64"),
            ),
            (FunctionTransformer(np.log1p), make_column_selector(dtype_include="int64")),
            (
                make_pipeline(
                    SimpleImputer(strategy="most_frequent"),
                    OneHotEncoder(handle_unknown="ignore", drop="if_binary"),
                ),
                make_column_selector(dtype_exclude=["number", "bool"]),
            ),
        ),
        LogisticRegression(),
    ),
}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", FOR_NUMBERS)
def test_the_classes_are_those_of_the_estimator_fitted_alone(name, n_classes):
    train, y = plots(300, 0, n_classes)
    model = fit(FOR_NUMBERS[name], train, y)
    assert_predicts_as(model, FOR_NUMBERS[name], train, y, plots(1000, 1)[0])


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("name", FOR_MIXED_TABLES)
def test_a_pipeline_gets_the_columns_by_name_with_their_dtypes(name):
    train, y = plots(300, 0, mixed=True)
    new, _ = plots(1000, 1, mixed=True)
    new.loc[::7, "site"] = "unseen"
    new.loc[::11, "soil"] = 9
    new.loc[::13, "a"] = np.nan
    estimator = FOR_MIXED_TABLES[name]
    assert_predicts_as(fit(estimator, train, y), estimator, train, y, new)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [boosting(), lightgbm(), xgboost(enable_categorical=True)],
    ids=["boosting", "lightgbm", "xgboost"],
)
def test_boosted_trees_split_on_text_columns_as_categories(estimator, n_classes):
    train, y = plots(400, 0, n_classes, mixed=True)
    new, _ = plots(1000, 1, mixed=True)
    new.loc[::13, "a"] = np.nan
    dtypes = train[TEXTS].astype("category").dtypes.to_dict()
    model = fit(estimator, train, y)
    assert_predicts_as(model, estimator, train.astype(dtypes), y, new.astype(dtypes))


def test_a_categorical_of_integers_keeps_its_values():
    train, y = plots(300, 0)
    dtypes = {"soil": pd.CategoricalDtype([4, 3, 2, 1, 0])}
    new = plots(500, 1)[0].astype(dtypes)
    for estimator in (forest(), lightgbm()):
        model = fit(estimator, train.astype(dtypes), y)
        assert_predicts_as(model, estimator, train.astype(dtypes), y, new)


def test_the_estimator_gets_corrupt_cells_as_they_are():
    train, y = plots(400, 0)
    new, _ = plots(500, 1)
    train.loc[np.flatnonzero(y == "oak")[:20], "height"] = -9999
    train.loc[5, "a"] = 1e5
    new.loc[::5, "height"] = -9999
    estimator = scaled(LogisticRegression())
    model = fit(estimator, train, y)
    assert model.pipeline.corrupt_cells_.code_values_.tolist() == [-9999]
    assert_predicts_as(model, estimator, train, y, new)


def test_an_estimator_of_numbers_gets_one_hot_categories_and_medians_and_the_user_is_told():
    train, y = plots(300, 0, mixed=True)
    new, _ = plots(500, 1, mixed=True)
    train, new = train.dropna(subset="site"), new.dropna(subset="site")
    y = y[train.index]
    logger = RecordingLogger()
    model = fit(scaled(LogisticRegression()), train, y, feedback=logger)
    assert "one-hot encoded for it: site, bark" in logger.text
    assert "commonest category in: height" in logger.text
    steps = make_pipeline(SimpleImputer(strategy="median"), scaled(LogisticRegression()))
    new.loc[::3, "a"] = np.nan  # which had no missing value in training
    assert_predicts_as(model, by_name(OneHotEncoder(sparse_output=False), steps), train, y, new)


def test_an_encoder_that_refuses_unseen_categories_still_gives_every_row_a_class():
    train, y = plots(300, 0, mixed=True)
    train.loc[0, "site"] = "rare"  # which one fold does not see
    model = Model.fit(train, y, estimator=by_name(OneHotEncoder(), forest()), **QUICK)
    assert model.predict(train[:1].assign(site="unseen")).nearest_class[0] in y


@pytest.mark.parametrize(
    ("key", "is_warned"), [([3], True), (slice(3, 4), True), (["soil"], False)]
)
def test_the_user_is_told_what_positions_mean_once_a_column_is_left_out(key, is_warned):
    train, y = plots(200, 0)
    train.insert(0, "id", range(200))
    logger = RecordingLogger()
    fit(by_name(OneHotEncoder(), forest(), key), train, y, drop="id", feedback=logger)
    assert ("0 a, 1 easting, 2 height, 3 soil" in logger.text) == is_warned


def test_class_weights_name_the_users_labels():
    train, y = plots(300, 0)
    estimator = scaled(LogisticRegression(class_weight={"oak": 20, "Elm": 1, "ash": 1}))
    expected = clone(estimator).fit(train, y).predict(train)
    assert fit(estimator, train, y).predict(train).nearest_class.tolist() == expected.tolist()


@pytest.mark.parametrize("labels", [[True, False], [30, 7], ["9", "10"]], ids=str)
@pytest.mark.parametrize("estimator", [GaussianNB(), xgboost()], ids=["skl2onnx", "xgboost"])
def test_labels_keep_their_type(estimator, labels):
    train, y = plots(200, 0, n_classes=2)
    y = np.where(y == "oak", *labels)
    assert_predicts_as(fit(estimator, train, y), estimator, train, y, train)


def test_the_estimator_gets_the_embedding_of_a_text():
    frame = requests()
    data = read(frame, label="label", text="text")
    model = Model.fit(data, estimator=LogisticRegression(), calibration_x=HELD_OUT_TEXTS)
    texts = ["play some jazz", "is it raining"]
    own = LogisticRegression().fit(data.parts["train"].x, frame.label)
    expected = own.predict_proba(read(texts).parts["train"].x).max(axis=1)
    np.testing.assert_allclose(model.predict(texts).confidence, expected, atol=1e-3)


@pytest.mark.parametrize("rows", [300, 2000], ids=["out of fold", "held out"])
def test_calibration_samples_are_classified_by_a_fit_that_never_saw_them(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3))
    y = rng.integers(2, size=rows)
    model = Model.fit(x, y, estimator=DecisionTreeClassifier(), **QUICK)
    assert (model.predict(x).nearest_class == y).mean() > 0.85  # it has learned them by heart
    assert model.summary().accuracy.mean() < 0.6


def test_out_of_fold_accuracy_is_the_estimators_and_not_the_methods():
    x = np.random.default_rng(0).normal(size=(300, 2))
    y = x.prod(axis=1) > 0  # which the nearest mean cannot learn
    assert Model.fit(x, y, estimator=forest(), **QUICK).summary().accuracy.min() > 0.85


def test_the_false_alarm_rate_holds_and_the_detector_is_that_of_a_model_without_it():
    train, y = plots(2000, 0)
    new, _ = plots(4000, 1)
    model = Model.fit(train, y, estimator=forest(), **QUICK)
    assert 0.025 < model.predict(new).outlier.mean() < 0.08
    expected = Model.fit(train, y, **QUICK).pipeline.outlier_score(new)
    np.testing.assert_array_equal(model.pipeline.outlier_score(new), expected)


def test_the_users_object_is_not_changed():
    train, y = plots(200, 0, mixed=True)
    estimator = by_name(OneHotEncoder(), RandomForestClassifier(3))
    before = pickle.dumps(estimator)
    fit(estimator, train, y)
    assert pickle.dumps(estimator) == before


@pytest.mark.parametrize(
    "estimator",
    [RandomForestClassifier(3), by_name(TargetEncoder(), GaussianNB(), ["soil"])],
    ids=["forest", "target encoder"],
)
def test_the_seed_decides_an_unseeded_estimator(estimator):
    train, y = plots(200, 0)
    first, again, other = (
        fit(estimator, train, y, seed=seed).predict(train).confidence.tolist() for seed in (0, 0, 1)
    )
    assert first == again != other


def test_the_user_is_told_of_an_earlier_fit_and_of_stored_samples():
    train, y = plots(200, 0)
    logger = RecordingLogger()
    fit(SVC().fit(train, y), train, y, feedback=logger)
    assert "already fitted" in logger.text
    assert "keeps training samples" in logger.text


@pytest.fixture(scope="module")
def default_model():
    return fit(FOR_MIXED_TABLES["one-hot"], *plots(300, 0, mixed=True), method=DEFAULT_METHOD)


def test_a_loaded_copied_or_pickled_model_gives_the_same_answers(default_model, monkeypatch):
    new, _ = plots(100, 1, mixed=True)
    expected = default_model.predict(new).to_frame()
    default_model.save("m.safetensors")
    for library in ("onnx", "skl2onnx"):  # predicting needs only onnxruntime
        monkeypatch.setitem(sys.modules, library, None)
    pickled = pickle.loads(pickle.dumps(default_model))
    for model in (Model.load("m.safetensors"), copy.deepcopy(default_model), pickled):
        pd.testing.assert_frame_equal(model.predict(new).to_frame(), expected)


def test_the_export_has_the_estimators_classes(default_model):
    new, _ = plots(300, 1, mixed=True)
    default_model.export("m.onnx")
    inputs = {
        name: cells.fillna("").to_numpy(object) if name in TEXTS else cells.to_numpy(float)
        for name, cells in new.items()
    }
    class_index, outlier, *_ = onnxruntime.InferenceSession("m.onnx").run(None, inputs)
    own = clone(FOR_MIXED_TABLES["one-hot"]).fit(*plots(300, 0, mixed=True))
    np.testing.assert_array_equal(np.array(default_model.classes)[class_index], own.predict(new))
    np.testing.assert_array_equal(outlier, default_model.predict(new).outlier)


def test_outliers_are_explained_and_reviewed(default_model):
    new, _ = plots(200, 1, mixed=True)
    new.loc[:59, "height"] = 40
    assert default_model.predict(new, why=True).why[0].startswith("height")
    assert default_model.review(new).drift


def test_a_recalibrated_model_keeps_the_estimator(default_model):
    new, _ = plots(200, 1, mixed=True)
    newer = default_model.calibrate(plots(200, 2, mixed=True)[0])
    np.testing.assert_array_equal(
        newer.predict(new).confidence, default_model.predict(new).confidence
    )


class OwnForest(RandomForestClassifier):
    pass


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (OwnForest(), "OwnForest is not from scikit-learn.*OpenSetPipeline"),
        (make_pipeline(FunctionTransformer(lambda x: x), SVC()), "Apply it to the table first"),
        (make_pipeline(TfidfVectorizer(), SVC()), "Leave out TfidfVectorizer"),
        (FrozenEstimator(GaussianNB().fit([[0], [1]], [0, 1])), "without FrozenEstimator"),
        (LinearRegression(), "takes a scikit-learn classifier"),
        (SVC, "takes a scikit-learn classifier"),
        ("forest", "takes a scikit-learn classifier"),
    ],
    ids=["own class", "lambda", "words", "frozen", "regressor", "class", "text"],
)
def test_a_step_that_cannot_be_stored_is_refused_before_the_data_is_read(estimator, message):
    with pytest.raises(InputError, match=message):
        Model.fit("absent.csv", estimator=estimator)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (scaled(SplineTransformer(), SVC()), "cannot convert SplineTransformer.*OpenSetPipeline"),
        (lightgbm(linear_tree=True), "cannot be stored"),
        (by_name(OneHotEncoder(), SVC(), ["id"]), "could not be fitted.*'id'.*a, easting.*keep="),
    ],
    ids=["no converter", "other answers", "absent column"],
)
def test_what_only_a_trial_shows_is_refused_before_the_fit(estimator, message, monkeypatch):
    monkeypatch.delattr(OpenSetPipeline, "fit")
    with pytest.raises(InputError, match=message):
        fit(estimator, *plots(300, 0))


def test_a_graph_that_disagrees_is_refused(monkeypatch):
    monkeypatch.setattr(classifiers, "_as_float32", lambda x: x + 0.05)
    with pytest.raises(InputError, match="gives other answers"):
        fit(forest(), *plots(200, 0))


def test_one_class_and_scores_of_logits_are_refused():
    train, y = plots(200, 0)
    with pytest.raises(InputError, match="only one known class"):
        fit(forest(), train, y, known=["oak"])
    with pytest.raises(InputError, match="logits of another classifier"):
        fit(forest(), train, y, method="energy")


USER_FILE = """
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

def build():
    texts = make_column_selector(dtype_exclude=["number", "bool"])
    columns = make_column_transformer((OneHotEncoder(), texts), remainder="passthrough")
    return make_pipeline(columns, DecisionTreeClassifier(random_state=0))

ready = build()
"""


@pytest.mark.parametrize("name", ["build", "ready"])
def test_the_command_stores_an_estimator_from_a_file_that_it_never_needs_again(name, nusa):
    train, y = plots(200, 0, mixed=True)
    train.assign(label=y).to_csv("t.csv", index=False)
    plots(300, 1, mixed=True)[0].to_csv("new.csv", index=False)
    Path("mine.py").write_text(USER_FILE)
    flags = ["--features", "t.csv", "--method", "mahalanobis", "--out", "m.safetensors"]
    succeeded(nusa("fit", *flags, "--estimator", f"mine.py:{name}"))
    Path("mine.py").unlink()

    definitions = {}
    exec(USER_FILE, definitions)
    own = definitions["ready"].fit(pd.read_csv("t.csv").drop(columns="label"), y)
    table = predictions(nusa("predict", "m.safetensors", "new.csv"))
    assert table.nearest_class.tolist() == own.predict(pd.read_csv("new.csv")).tolist()


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("absent.py:build", "no file absent.py"),
        ("mine.py:biuld", "Did you mean 'build'"),
        ("RandomForestClassifier", "FILE.py:NAME"),
        ("mine.py:OneHotEncoder", "--estimator takes a scikit-learn classifier"),
    ],
)
def test_the_command_names_what_is_wrong_with_the_file(name, phrase, nusa):
    Path("mine.py").write_text(USER_FILE)
    refused(
        nusa("fit", "--features", "t.csv", "--estimator", name, "--out", "m.safetensors"), phrase
    )
