"""What fitting and calibrating learn, against values worked out by hand."""

import numpy as np
import pandas as pd
import pytest

from nusa import Model, OpenSetPipeline
from nusa.preprocessing.column_encoder import ColumnEncoder
from nusa.preprocessing.schema import FeatureColumn, Schema


def test_the_encoder_standardizes_numbers_but_only_centres_indicators():
    schema = Schema(
        n_features=2, columns=(FeatureColumn("size"), FeatureColumn("bark", ("rough", "smooth")))
    )
    x = np.array([[2, 0], [6, 0], [4, 0], [np.nan, 1]])  # once filled, size has mean 4, variance 2
    encoder = ColumnEncoder("standard").fit(x, None, schema)
    # The features: size, "size is missing", "bark is rough", "bark is smooth".
    assert encoder.transform(x)[0] == pytest.approx([-2 / np.sqrt(2), -0.25, 0.25, -0.25])


def test_out_of_fold_classes_stay_right_when_a_fold_lacks_a_class():
    y = np.repeat([0, 1, 2], [3, 30, 30])
    x = 20 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(63, 3))
    groups = np.r_[0, 0, 0, 1:61]  # class 0 is one group, so one fold trains without it
    pipeline = OpenSetPipeline().fit_calibrate(x, y, groups=groups)
    assert pipeline.summary_.n_correct == [0, 30, 30]


def test_four_nearly_identical_visits_of_a_held_out_patient_count_as_one_sample():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(2000), 4)  # enough patients to hold a fifth out
    x = rng.normal(size=(2000, 3))[patient] + rng.normal(0, 1e-4, (8000, 3))
    frame = pd.DataFrame(x, columns=list("abc")).assign(patient=patient)
    model = Model.fit(frame, group="patient", method="mahalanobis")
    assert not model.pipeline.summary_.out_of_fold
    assert model.calibrator.overall_threshold_.design_effect == 4
