"""The threshold, the guard and the division: a false-alarm rate that holds."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import norm

import nusa
from nusa import InputError, Model
from nusa.calibration.calibrator import ConformalCalibrator, RawScores
from nusa.calibration.conformal import ConformalThreshold, estimate_design_effect
from nusa.data.reader import Reader
from nusa.settings.settings import Experiment
from nusa_experiments.execution.preparation import prepare
from support import Heard, mixed_trees, trees


def test_the_conformal_rate_is_exact_and_its_interval_covers():
    rng = np.random.default_rng(0)
    calibrations = [ConformalThreshold(rng.random(59), 0.05) for _ in range(1500)]
    rates = np.array([1 - c.value for c in calibrations])  # of uniform scores
    low, high = calibrations[0].rate_interval()
    assert rates.mean() == pytest.approx(0.05, abs=0.002)
    assert ((low <= rates) & (rates <= high)).mean() == pytest.approx(0.95, abs=0.015)


@given(st.lists(st.integers(-9, 9), min_size=19, max_size=80), st.sampled_from([0.05, 0.1, 0.29]))
def test_a_row_is_an_outlier_just_when_its_p_value_is_at_most_the_rate(scores, rate):
    calibration, new = ConformalThreshold(np.array(scores, float), rate), np.arange(-10, 10.5, 0.5)
    expected = np.array([(1 + sum(s >= v for s in scores)) / (len(scores) + 1) for v in new])
    np.testing.assert_allclose(calibration.p_values(new), expected)
    np.testing.assert_array_equal(new > calibration.value, expected <= rate)


def far(model, rows):
    return model.pipeline.range_guard_.distance(Reader(model.schema).read_all(rows).x) > 0


@pytest.mark.parametrize("rows", [100, 2000])
def test_heavy_tails_neither_blunt_the_guard_nor_make_it_spend_over_a_fifth_of_the_rate(rows):
    spent = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x = np.c_[rng.lognormal(0, 2, (rows + 3000, 12)), rng.standard_cauchy((rows + 3000, 3))]
        x[0, 0] = -9999  # a slip among the training rows
        model = Model.fit(x[:rows], method="cosine-mean")
        spent.append(far(model, x[rows:]).mean())
        moved = x[-1] + 1000 * x[:rows].std(0) * np.r_[np.eye(15), -np.eye(15)]
        assert model.predict(moved).outlier.all()
    assert np.mean(spent) <= 0.0125


def test_an_unseen_category_or_new_gap_is_far_only_where_known_rows_never_show_one():
    frame = mixed_trees(600)
    frame["owner"] = [f"p{i}" for i in np.random.default_rng(0).zipf(1.5, 600)]
    model, row = Model.fit(frame, label="label", method="mahalanobis"), frame.dropna()[:1]
    changes = [{"bark": "flaky"}, {"a": np.nan}, {"bark": None}, {"owner": "new"}, {"b": np.nan}]
    changes += [{"site": None}, {"bark": "ROUGH"}, {}]
    assert [far(model, row.assign(**c))[0] for c in changes] == [True] * 3 + [False] * 5


def test_one_training_row_of_gaps_leaves_the_other_columns_watched():
    frame = trees(240, 8)
    frame.loc[0, [*"abcde"]] = np.nan
    model = Model.fit(frame, label="label")
    assert far(model, trees(9, 8, 1).assign(h=np.nan)).all()


def test_a_row_far_in_every_column_at_once_is_far():
    x = np.random.default_rng(0).normal(size=(500, 30))
    model = Model.fit(x, method="cosine-mean")
    assert far(model, np.array([[4.0] * 30, [0.0] * 30])).tolist() == [True, False]


def unequal(rng, times=1):
    """Two tight classes, and a rare one that is three times as wide."""
    y = np.repeat([0, 1, 2], np.multiply([340, 340, 40], times))
    return 9 * np.eye(4)[y] + rng.normal(size=(len(y), 4)) * np.where(y == 2, 3, 1)[:, None], y


@pytest.mark.parametrize(("per_class", "worst"), [(False, 0.35), (True, 0.12)])
def test_a_rare_class_does_not_take_all_the_false_alarms(per_class, worst):
    rng, flagged = np.random.default_rng(0), []
    for _ in range(5):
        model = Model.fit(*unequal(rng), method="knn", per_class=per_class)
        x, y = unequal(rng, 3)
        flagged.append(model.predict(x).outlier)
    assert np.mean(flagged) == pytest.approx(0.05, abs=0.015)
    assert np.mean(flagged, 0)[y == 2].mean() < worst


def test_fit_points_out_a_class_that_takes_the_false_alarms(nusa):
    x, y = unequal(np.random.default_rng(0))
    pd.DataFrame(x).add_prefix("c").assign(label=y).to_csv("t.csv", index=False)
    fit = "fit", "--features", "t.csv", "--method", "knn", "--out", "m.safetensors"
    assert "--per-class" in nusa(*fit)[1]
    assert "--per-class" not in nusa(*fit, "--known", "0,1")[1]


def test_among_embeddings_a_wide_class_is_centred_but_a_tight_one_is_not():
    nearest = np.arange(3000) % 3
    scores = np.random.default_rng(0).normal(4.0 * nearest)
    held_out = RawScores(scores, nearest, np.zeros(3000))
    assert ConformalCalibrator().fit(held_out, 3).scaling_.centres == pytest.approx(
        [0, 4, 8], abs=0.15
    )
    rule = ConformalCalibrator().fit(held_out, 3, embeddings=True)
    assert rule.scaling_.centres == pytest.approx([4, 4, 8], abs=0.15)
    fresh = RawScores(np.random.default_rng(1).normal(4.0 * nearest), nearest, np.zeros(3000))
    assert rule.predict(fresh).outlier.mean() == pytest.approx(0.05, abs=0.015)


def test_a_class_with_too_few_rows_shares_the_common_threshold():
    x, y = unequal(np.random.default_rng(0))
    model = Model.fit(x[:690], y[:690], per_class=True, feedback=(heard := Heard()))
    assert "share the overall threshold: 2." in heard.text
    model.save("m.safetensors")
    rule = Model.load("m.safetensors").calibrator
    assert (list(rule.class_thresholds_), rule.scaling_.centres.argmax()) == (
        [0, 1],
        2,
    )  # and is still centred


def test_a_small_table_is_calibrated_out_of_fold_at_the_rate_asked_for():
    rates = [
        Model.fit(trees(60, seed=seed), label="label").predict(trees(600, seed=99)).outlier.mean()
        for seed in range(30)
    ]
    assert 0.02 < np.mean(rates) < 0.06  # the folds' fits have fewer rows, so it errs low
    with pytest.raises(InputError, match="at least 19 calibration samples"):
        Model.fit(trees(18), label="label")


def drifting(rows, correlation, seed):
    """Three classes in turn, with each row like the one before it."""
    noise = np.random.default_rng(seed).normal(size=(rows, 12)) * np.sqrt(1 - correlation**2)
    y = np.arange(rows) * 3 // rows
    x = lfilter([1], [1, -correlation], noise, axis=0) + 6 * np.eye(12)[y]
    return pd.DataFrame(x).add_prefix("c").assign(label=y)


def rate(frame, fresh, **options):
    return Model.fit(frame, label="label", method="knn", **options).predict(fresh).outlier.mean()


def test_ocsvm_scores_out_of_fold_are_on_the_final_fits_scale():
    x = np.random.default_rng(0).normal(size=(3900, 4))
    model = Model.fit(x[:900], method="ocsvm", false_alarm_rate=0.002)
    held, new = model.calibrator.overall_threshold_.scores, model.predict(x[900:]).score
    assert len(held) == 900
    assert np.quantile(held, 0.9) == pytest.approx(np.quantile(new, 0.9), rel=0.1)


def test_knn_ratio_keeps_the_rate_with_few_groups():
    frame, odd = trees(300).assign(site=np.arange(300) % 30), trees(40, seed=1).assign(a=30)
    model = Model.fit(frame, label="label", group="site", method="knn-ratio", outliers=odd)
    assert model.predict(trees(300, seed=2)).outlier.mean() <= 0.05
    assert model.predict(trees(40, seed=3).assign(a=30)).outlier.all()


def test_rows_that_follow_one_another_are_divided_in_blocks():
    fresh = drifting(3000, 0, 99)
    frames = [drifting(1800, 0.9, seed) for seed in range(4)]
    assert np.mean([rate(frame, fresh) for frame in frames]) < 0.08
    assert rate(frames[0], fresh, divide="random") > 0.2
    days = pd.date_range("2020-01-01", periods=1800).strftime("%d/%m/%Y")
    shuffled = [frame.assign(day=days).sample(frac=1, random_state=0) for frame in frames]
    assert np.mean([rate(frame, fresh, time="day") for frame in shuffled]) < 0.08


def test_rows_in_groups_are_flagged_at_the_rate_asked_for_and_the_interval_covers():
    rng, rates, covered = np.random.default_rng(0), [], []
    groups = np.repeat(np.arange(30), 20)
    for _ in range(400):
        scores = np.sqrt(0.8) * rng.normal(size=30)[groups] + np.sqrt(0.2) * rng.normal(size=600)
        calibration = ConformalThreshold(
            scores, 0.05, None, estimate_design_effect(scores, groups, 0.05)
        )
        np.testing.assert_array_equal(
            scores > calibration.value, calibration.p_values(scores) <= 0.05
        )
        both = calibration, ConformalThreshold(scores, 0.05)
        rates.append(norm.sf([one.value for one in both]))
        low, high = np.transpose([one.rate_interval() for one in both])
        covered.append((low <= rates[-1]) & (rates[-1] <= high))
    ours, as_if_unrelated = np.mean(rates, 0)
    assert 0.035 < ours < 0.05 < as_if_unrelated
    ours, as_if_unrelated = np.mean(covered, 0)
    assert (ours > 0.9, as_if_unrelated < 0.7) == (True, True)


def test_near_copies_stay_on_one_side():
    frame = pd.concat([drifting(240, 0, 0)] * 10).sample(frac=1, random_state=0)
    frame.iloc[:, :12] += np.random.default_rng(0).normal(0, 0.01, (2400, 12))
    fresh = drifting(3000, 0, 99)
    assert rate(frame, fresh) < 0.2 < 0.5 < rate(frame, fresh, divide="random")


def test_a_study_divides_in_blocks_too_but_not_a_table_that_is_merely_sorted():
    def said(frame):
        prepare(nusa.read(frame, label="label"), Experiment(), heard := Heard())
        return heard.text

    assert "blocks" in said(drifting(900, 0.9, 0))
    frame = drifting(900, 0, 0)
    size = frame.c11 * 5
    frame = frame.assign(**{f"c{i}": frame[f"c{i}"] + size + size**2 / 9 for i in range(11)})
    assert said(frame.sort_values(["label", "c11"])) == ""


def test_dates_whose_day_and_month_are_in_doubt_are_refused():
    frame = trees().assign(day=[f"{i % 12 + 1}/{i % 7 + 1}/2020" for i in range(120)])
    with pytest.raises(InputError, match="day or the month"):
        nusa.read(frame, label="label", time="day")
