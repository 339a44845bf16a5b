"""Data frames of any library, lists of records and sparse matrices."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import nusa
from nusa import InputError, Model, OpenSetClassifier, OpenSetPipeline, TableSchema, make_detector
from nusa_experiments import compare


def plants(n_rows, seed):
    rng = np.random.default_rng(seed)
    kind = np.arange(n_rows) % 3
    return pd.DataFrame(
        {
            "height": rng.normal(10 + 4 * kind),
            "weight": rng.normal(200 - 30 * kind, 5),
            "leaves": pd.Series(rng.integers(3, 9, n_rows), dtype="Int64").mask(kind == 2),
            "site": rng.choice(["north", "south", None], n_rows),
            "label": np.array(["ash", "elm", "oak"])[kind],
        }
    )


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def polars(frame):
    return pl.from_arrow(arrow(frame))


def arrow_batch(frame):
    return arrow(frame).to_batches()[0]


def records(frame):
    return arrow(frame).to_pylist()


def backwards(frame):
    return frame[frame.columns[::-1]]


TRAIN = plants(90, seed=0)
NEW = plants(45, seed=1)
FEATURES = ["height", "weight", "leaves", "site"]
NUMBERS = ["height", "weight"]
RECORD = {"height": 10.0, "weight": 200.0, "leaves": 4, "site": "north"}
QUICK = {"method": "mahalanobis", "divide": "random"}

any_frame = pytest.mark.parametrize("convert", [polars, arrow, arrow_batch])
any_table = pytest.mark.parametrize("convert", [polars, arrow, arrow_batch, records])


@pytest.fixture(scope="module")
def model():
    return Model.fit(TRAIN, label="label", **QUICK)


@any_table
def test_predict_matches_the_columns_by_name(model, convert):
    scores = model.predict(convert(backwards(NEW[FEATURES]))).score
    np.testing.assert_array_equal(scores, model.predict(NEW).score)


@any_table
def test_review_matches_the_columns_by_name(model, convert):
    assert model.review(convert(backwards(NEW[FEATURES]))).flagged == model.review(NEW).flagged


@any_table
def test_fit_gives_the_model_of_the_pandas_frame(model, convert):
    fitted = Model.fit(convert(TRAIN), label="label", **QUICK)
    np.testing.assert_array_equal(fitted.predict(NEW).score, model.predict(NEW).score)


@any_table
def test_calibration_samples_and_outliers_are_matched_by_name(convert):
    def scores(convert):
        fitted = Model.fit(
            TRAIN,
            label="label",
            method="knn-ratio",
            calibration_x=convert(NEW[FEATURES]),
            outliers=convert(NEW[FEATURES].assign(height=NEW.height + 30)),
        )
        return fitted.predict(NEW).score

    np.testing.assert_array_equal(scores(lambda x: convert(backwards(x))), scores(pd.DataFrame))


@any_table
def test_an_ood_set_is_matched_by_name(convert):
    sets = {"other": convert(backwards(NEW[FEATURES])), "pandas": NEW}
    data = nusa.read(TRAIN, label="label", outside=sets)
    np.testing.assert_array_equal(data.ood_sets["other"], data.ood_sets["pandas"])


@any_table
def test_a_table_schema_takes_any_table(convert):
    matrix = TableSchema(drop="label").fit(convert(TRAIN)).transform(convert(backwards(NEW)))
    np.testing.assert_array_equal(matrix, TableSchema(drop="label").fit(TRAIN).transform(NEW))


@any_frame
def test_a_pipeline_takes_any_frame(convert):
    def scores(train, new):
        pipeline = OpenSetPipeline(detector="mahalanobis", classifier=None)
        return pipeline.fit(train, polars(TRAIN)["label"]).outlier_score(new)

    actual = scores(convert(TRAIN[FEATURES]), convert(backwards(NEW[FEATURES])))
    np.testing.assert_array_equal(actual, scores(TRAIN[FEATURES], NEW))


@any_table
def test_a_detector_matches_the_columns_by_name(convert):
    detector = make_detector("mahalanobis").fit(convert(TRAIN[NUMBERS]), arrow(TRAIN)["label"])
    of_arrays = make_detector("mahalanobis").fit(TRAIN[NUMBERS].to_numpy(), TRAIN.label)
    np.testing.assert_allclose(
        detector.outlier_score(convert(backwards(NEW))),
        of_arrays.outlier_score(NEW[NUMBERS].to_numpy()),
    )


@pytest.mark.parametrize("convert", [polars, arrow])
@pytest.mark.parametrize("estimator", [None, LogisticRegression(C=0.01)], ids=["none", "own"])
def test_a_classifier_matches_the_columns_by_name(convert, estimator):
    classifier = OpenSetClassifier(estimator, method="mahalanobis")
    expected = classifier.fit(TRAIN[NUMBERS], TRAIN.label).predict_proba(NEW)
    classifier.fit(convert(TRAIN[NUMBERS]), convert(TRAIN)["label"])
    actual = classifier.predict_proba(convert(backwards(NEW[NUMBERS])))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("convert", [polars, arrow])
def test_a_column_that_is_passed_as_the_labels_is_no_feature(convert):
    frame = convert(TRAIN)
    assert nusa.read(frame, frame["label"]).schema.names == FEATURES


def test_labels_in_a_frame_of_one_column_are_no_feature():
    assert nusa.read(TRAIN, TRAIN[["label"]]).schema.names == FEATURES


@pytest.mark.parametrize(
    "labels",
    [
        pl.Series(["a", None, "b"]),
        pl.Series(["a", None, "b"], dtype=pl.Categorical),
        pa.array([1, None, 2]),
        pa.chunked_array([pa.array(["a", None, "b"]).dictionary_encode()]),
    ],
)
def test_a_missing_label_is_named_in_any_series(labels):
    with pytest.raises(InputError, match="label of row 2 is missing"):
        nusa.read(np.eye(3), labels)


@pytest.mark.parametrize("convert", [polars, arrow])
def test_a_declared_category_stays_one(convert):
    frame = TRAIN.assign(site=pd.Categorical(["1", "2"] * 45))
    assert nusa.read(convert(frame), label="label").schema.categorical == {3: ("1", "2")}


def test_a_large_id_beside_a_missing_one_is_carried_exactly(model):
    frame = polars(NEW[:2]).with_columns(id=pl.Series([2**60 + 1, None]))
    assert model.predict(frame, carry="id").extra["id"].tolist() == [str(2**60 + 1), ""]


@pytest.mark.parametrize("dtype", [pl.List(pl.Float64), pl.Array(pl.Float64, 2)])
def test_polars_lists_are_features(dtype):
    x = TRAIN[NUMBERS].to_numpy()
    frame = pl.DataFrame({"vector": pl.Series(x.tolist(), dtype=dtype)})
    for source in (frame, frame.to_arrow(), frame["vector"], frame.to_dicts()):
        np.testing.assert_array_equal(nusa.read(source, TRAIN.label).parts["train"].x, x)


def test_a_record_with_a_list_is_one_sample():
    frame = pd.DataFrame({"vector": TRAIN[NUMBERS].to_numpy().tolist()})
    fitted = Model.fit(frame, TRAIN.label, **QUICK)
    alone = fitted.predict({"vector": frame.vector[0]})
    np.testing.assert_allclose(alone.score, fitted.predict(frame).score[:1])


def test_a_structured_array_is_matched_by_name(model):
    scores = model.predict(backwards(NEW[FEATURES]).to_records(index=False)).score
    np.testing.assert_array_equal(scores, model.predict(NEW).score)


def test_named_tuples_and_pandas_rows_are_matched_by_name(model):
    frame = backwards(NEW[FEATURES])
    for rows in (frame.itertuples(index=False), (row for _, row in frame.iterrows())):
        np.testing.assert_array_equal(model.predict(list(rows)).score, model.predict(NEW).score)


def test_a_model_without_column_names_says_so_of_a_frame_and_refuses_records(caplog):
    fitted = Model.fit(TRAIN[NUMBERS].to_numpy(), TRAIN.label, **QUICK)
    fitted.predict(polars(NEW[NUMBERS]))
    assert "taken in their order" in caplog.text
    with pytest.raises(InputError, match="Expected rows of numbers"):
        fitted.predict(records(NEW[NUMBERS]))


def test_a_lazy_frame_is_refused(model):
    with pytest.raises(InputError, match="collect"):
        model.predict(polars(NEW).lazy())


def test_a_repeated_column_name_in_arrow_is_refused(model):
    with pytest.raises(InputError, match="height"):
        model.predict(arrow(NEW).append_column("height", arrow(NEW)["weight"]))


def test_predicting_from_pandas_or_a_file_does_not_import_narwhals(model):
    model.save("m.safetensors")
    NEW.to_csv("new.csv", index=False)
    code = (
        "import sys, nusa, pandas; model = nusa.Model.load('m.safetensors');"
        "model.predict('new.csv'); model.predict(pandas.read_csv('new.csv'));"
        "sys.exit('narwhals' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (None, "is not a record"),
        ("text", "is not a record"),
        (RECORD | {"site": "\ud800"}, "column 'site' is not valid Unicode"),
        (RECORD | {"height": "1\udc80"}, "column 'height' is not valid Unicode"),
        (RECORD | {"height": 10**400}, "column 'height'"),
        (RECORD | {"height": -(10**5000)}, "column 'height'"),
        (RECORD | {"height": [1, 2]}, "column 'height'"),
        ({"hieght": 10.0, "weight": 200.0, "leaves": 4, "site": None}, "lacks 'height'"),
    ],
)
def test_a_bad_record_is_a_problem_of_its_own_row(model, bad, problem):
    frame = model.predict([bad, RECORD]).to_frame()
    assert problem in frame.problem[0]
    assert frame.score[1] == pytest.approx(model.predict(RECORD).score[0])


def test_a_lone_surrogate_is_a_problem_in_every_form_of_input(model):
    record = RECORD | {"site": "\ud800"}
    columns = {name: [value] for name, value in record.items()}
    Path("new.jsonl").write_text(json.dumps(record))
    frame = pd.DataFrame(columns, dtype=object)
    for x in (record, columns, [list(record.values())], frame, "new.jsonl"):
        assert "not valid Unicode" in model.predict(x).problem[0]


def test_a_lone_surrogate_in_a_carried_column_is_escaped(model):
    frame = model.predict(RECORD | {"note": "a\ud800"}, carry="note").to_frame()
    assert (frame.problem[0], frame.note[0]) == ("", r"a\ud800")


def test_each_record_may_spell_its_keys_in_another_case(model):
    upper = {name.upper(): value for name, value in RECORD.items()}
    first, second = model.predict([RECORD, upper]).score
    assert second == pytest.approx(first)


@pytest.mark.parametrize("x", [None, [None], [], {}, {"height": [1], "weight": [1, 2]}])
def test_input_that_is_no_table_is_refused(model, x):
    with pytest.raises(InputError):
        model.predict(x)


def test_a_huge_integer_in_an_array_is_refused():
    with pytest.raises(InputError, match="Expected rows of numbers"):
        nusa.read([[10**400, 1], [1, 2]])


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array])
def test_a_sparse_matrix_gives_the_scores_of_the_dense_one(kind):
    x = TRAIN[NUMBERS].to_numpy()
    expected = Model.fit(x, TRAIN.label, **QUICK).predict(x).score
    of_sparse = Model.fit(kind(x), TRAIN.label, **QUICK)
    of_frame = Model.fit(TRAIN[NUMBERS], TRAIN.label, **QUICK)
    np.testing.assert_allclose(of_sparse.predict(kind(x)).score, expected)
    np.testing.assert_allclose(of_frame.predict(kind(x)).score, expected)


def test_a_sparse_matrix_past_the_limit_is_refused_before_it_is_made_dense(model):
    huge = sparse.coo_array((4_000_000, 10_000))
    for call in (nusa.read, model.predict):
        with pytest.raises(InputError, match="40,000,000,000 cells; the limit"):
            call(huge)


def test_compare_gives_the_results_of_the_pandas_frame():
    def auroc(x, labels, outside, out):
        options = {"methods": ["mahalanobis"], "known": ["ash", "elm"], "divide": "random"}
        comparison = compare(x, labels, outside={"new": outside}, out=out, **options)
        return comparison.metrics.auroc.tolist()

    frame = polars(TRAIN)
    actual = auroc(frame.drop("label"), frame["label"], arrow(backwards(NEW)), "polars")
    assert actual == auroc(TRAIN[FEATURES], TRAIN.label, NEW, "pandas")
