"""Records and sparse matrices in calibration, the pipeline and the scikit-learn classifiers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from nusa import Model, OpenSetClassifier, OpenSetPipeline, TableSchema

Y = np.arange(60) % 2
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
FRAME["a"] += 3 * Y
RECORDS = FRAME.to_dict("records")
REORDERED = FRAME[["b", "a"]].to_dict("records")


def test_calibration_records_of_another_class_are_left_out():
    calibration = (FRAME + 0.1).assign(label=Y).to_dict("records")
    model = Model.fit(FRAME.assign(label=Y), label="label", known=[0], calibration_x=calibration)
    assert model.summary().rows.sum() == 30


def test_a_pipeline_is_fitted_on_records():
    pipeline = OpenSetPipeline(detector="mahalanobis", classifier=None)
    expected = pipeline.fit(FRAME, Y).outlier_score(FRAME)
    np.testing.assert_allclose(pipeline.fit(RECORDS, Y).outlier_score(REORDERED), expected)


@pytest.mark.parametrize("estimator", [None, LogisticRegression()], ids=["none", "own"])
@pytest.mark.parametrize(
    ("train", "new"), [(RECORDS, REORDERED), (sparse.csr_array(FRAME.to_numpy()),) * 2]
)
def test_a_classifier_takes_records_and_sparse_matrices(estimator, train, new):
    classifier = OpenSetClassifier(estimator, method="mahalanobis")
    expected = classifier.fit(FRAME, Y).predict_proba(FRAME)
    np.testing.assert_allclose(classifier.fit(train, Y).predict_proba(new), expected, atol=1e-6)


def test_a_users_pipeline_that_was_fitted_on_pandas_is_given_pandas():
    own = make_pipeline(FunctionTransformer(lambda x: x.loc[:, ["a"]]), LogisticRegression())
    classifier = OpenSetClassifier(own, method="mahalanobis").fit(FRAME, Y)
    actual = classifier.predict(pl.DataFrame(REORDERED))
    np.testing.assert_array_equal(actual, classifier.predict(FRAME))


def test_a_schema_without_a_header_matches_a_structured_array_by_name():
    rows = FRAME.set_axis(["1", "2"], axis=1)[["2", "1"]].to_records(index=False)
    np.testing.assert_array_equal(TableSchema().fit(FRAME.to_numpy()).transform(rows), FRAME)
