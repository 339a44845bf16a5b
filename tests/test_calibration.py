"""The false-alarm rate holds: with the range guard, unequal classes and dependent samples."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import norm

from nusa import InputError, Model, read
from nusa.calibration.calibrator import ConformalCalibrator, RawScores
from nusa.calibration.conformal import ConformalThreshold, estimate_design_effect
from nusa.data.reader import Reader
from nusa.settings.settings import Experiment
from nusa.splitting.stratified import stratified_split
from nusa_experiments.execution.preparation import prepare
from support import RecordingLogger, mixed_trees, trees

# The conformal threshold


def test_the_conformal_rate_is_exact_and_its_95_percent_interval_covers_the_true_rate():
    rng = np.random.default_rng(0)
    thresholds = [ConformalThreshold(rng.random(59), false_alarm_rate=0.05) for _ in range(1500)]
    # A uniform score exceeds t with probability 1 − t.
    true_rates = np.array([1 - threshold.value for threshold in thresholds])
    low, high = thresholds[0].rate_interval()
    covered = (low <= true_rates) & (true_rates <= high)
    assert true_rates.mean() == pytest.approx(0.05, abs=0.002)
    assert covered.mean() == pytest.approx(0.95, abs=0.015)


@given(
    scores=st.lists(st.integers(-9, 9), min_size=19, max_size=80),
    rate=st.sampled_from([0.05, 0.1, 0.29]),
)
def test_a_score_exceeds_the_threshold_exactly_when_its_p_value_is_at_most_the_rate(scores, rate):
    threshold = ConformalThreshold(np.array(scores, float), false_alarm_rate=rate)
    new_scores = np.arange(-10, 10.5, 0.5)
    n_at_least_as_high = np.array([sum(score >= new for score in scores) for new in new_scores])
    p_values = (1 + n_at_least_as_high) / (len(scores) + 1)
    np.testing.assert_allclose(threshold.p_values(new_scores), p_values)
    np.testing.assert_array_equal(new_scores > threshold.value, p_values <= rate)


# The range guard


def out_of_range(model, samples):
    """Return which samples the model's range guard flags."""
    x = Reader(model.schema).read_all(samples).x
    return model.pipeline.range_guard_.distance(x) > 0


@pytest.mark.parametrize("n_train", [100, 2000])
def test_on_heavy_tails_the_range_guard_flags_extreme_values_within_a_fifth_of_the_rate(n_train):
    guard_false_alarm_rates = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        n_samples = n_train + 3000
        x = np.c_[rng.lognormal(0, 2, (n_samples, 12)), rng.standard_cauchy((n_samples, 3))]
        x[0, 0] = -9999  # a typing error among the training samples
        train, test = x[:n_train], x[n_train:]
        model = Model.fit(train, method="cosine-mean")
        guard_false_alarm_rates.append(out_of_range(model, test).mean())

        along_each_axis = np.r_[np.eye(15), -np.eye(15)]
        extreme = test[-1] + 1000 * train.std(axis=0) * along_each_axis
        assert model.predict(extreme).outlier.all()
    assert np.mean(guard_false_alarm_rates) <= 0.0125


def test_a_new_category_or_missing_value_is_out_of_range_only_in_a_column_that_never_has_one():
    frame = mixed_trees(600)
    # With this long tail, known samples often have an owner that training never saw.
    frame["owner"] = [f"p{number}" for number in np.random.default_rng(0).zipf(1.5, 600)]
    model = Model.fit(frame, label="label", method="mahalanobis")
    row = frame.dropna()[:1]

    def is_flagged_with(**cells):
        return out_of_range(model, row.assign(**cells))[0]

    assert not is_flagged_with()
    assert is_flagged_with(bark="flaky")
    assert not is_flagged_with(bark="ROUGH")  # a known category in another case
    assert not is_flagged_with(owner="new")
    assert is_flagged_with(a=np.nan)
    assert is_flagged_with(bark=None)
    assert not is_flagged_with(b=np.nan)
    assert not is_flagged_with(site=None)


def test_a_training_row_with_many_missing_values_leaves_the_other_columns_checked():
    frame = trees(240, columns=8)
    frame.loc[0, ["a", "b", "c", "d", "e"]] = np.nan
    model = Model.fit(frame, label="label")
    assert out_of_range(model, trees(9, columns=8, seed=1).assign(h=np.nan)).all()


def test_a_sample_that_is_unusual_in_every_column_at_once_is_out_of_range():
    x = np.random.default_rng(0).normal(size=(500, 30))
    model = Model.fit(x, method="cosine-mean")
    assert out_of_range(model, np.full((1, 30), 4.0))[0]
    assert not out_of_range(model, np.zeros((1, 30)))[0]


# Classes of unequal size and spread

RARE_CLASS = 2


def unequal_classes(rng, size_factor=1):
    """Return x and y for two compact classes, and a rare one that is three times as spread out."""
    y = np.repeat([0, 1, RARE_CLASS], size_factor * np.array([340, 340, 40]))
    spread = np.where(y == RARE_CLASS, 3, 1)[:, None]
    return 9 * np.eye(4)[y] + rng.normal(size=(len(y), 4)) * spread, y


@pytest.mark.parametrize(("per_class", "max_rate_in_rare_class"), [(False, 0.35), (True, 0.12)])
def test_a_rare_class_does_not_take_all_the_false_alarms(per_class, max_rate_in_rare_class):
    rng = np.random.default_rng(0)
    flagged = []
    for _ in range(5):
        train_x, train_y = unequal_classes(rng)
        test_x, test_y = unequal_classes(rng, size_factor=3)
        model = Model.fit(train_x, train_y, method="knn", per_class=per_class)
        flagged.append(model.predict(test_x).outlier)
    assert np.mean(flagged) == pytest.approx(0.05, abs=0.015)
    assert np.array(flagged)[:, test_y == RARE_CLASS].mean() < max_rate_in_rare_class


def test_fit_suggests_per_class_thresholds_only_if_one_class_takes_the_false_alarms(nusa):
    x, y = unequal_classes(np.random.default_rng(0))
    pd.DataFrame(x).add_prefix("c").assign(label=y).to_csv("t.csv", index=False)
    fit = ["fit", "--features", "t.csv", "--method", "knn", "--out", "m.safetensors"]
    assert "--per-class" in nusa(*fit).stdout
    assert "--per-class" not in nusa(*fit, "--known", "0,1").stdout


def scores_with_class_medians_0_4_8(seed):
    predicted = np.arange(3000) % 3
    score = np.random.default_rng(seed).normal(4.0 * predicted)
    return RawScores(score=score, predicted=predicted, guard_distance=np.zeros(3000))


def test_scores_are_centred_on_the_median_of_their_class():
    calibrator = ConformalCalibrator().fit(scores_with_class_medians_0_4_8(seed=0), n_classes=3)
    assert calibrator.scaling_.centres == pytest.approx([0, 4, 8], abs=0.15)


def test_for_embeddings_no_class_is_centred_below_the_overall_median_and_the_rate_holds():
    held_out = scores_with_class_medians_0_4_8(seed=0)
    calibrator = ConformalCalibrator().fit(held_out, n_classes=3, embeddings=True)
    assert calibrator.scaling_.centres == pytest.approx([4, 4, 8], abs=0.15)
    flagged = calibrator.predict(scores_with_class_medians_0_4_8(seed=1)).outlier
    assert flagged.mean() == pytest.approx(0.05, abs=0.015)


def test_a_class_with_too_few_samples_shares_the_overall_threshold_but_is_still_centred():
    x, y = unequal_classes(np.random.default_rng(0))
    logger = RecordingLogger()
    model = Model.fit(x[:690], y[:690], per_class=True, feedback=logger)  # 10 of the rare class
    assert "share the overall threshold: 2." in logger.text
    model.save("m.safetensors")
    calibrator = Model.load("m.safetensors").calibrator
    assert list(calibrator.class_thresholds_) == [0, 1]
    assert calibrator.scaling_.centres.argmax() == RARE_CLASS


# Calibration out of fold, when there are too few samples to hold some out


def test_a_small_table_is_calibrated_out_of_fold_at_the_requested_rate():
    test = trees(600, seed=99)
    models = [Model.fit(trees(60, seed=seed), label="label") for seed in range(30)]
    rates = [model.predict(test).outlier.mean() for model in models]
    # Each fold is fitted on fewer samples than the final model, so the rate errs on the low side.
    assert 0.02 < np.mean(rates) < 0.06


def test_a_table_too_small_for_the_rate_is_refused():
    with pytest.raises(InputError, match="at least 19 calibration samples"):
        Model.fit(trees(18), label="label")


def test_out_of_fold_scores_of_ocsvm_are_on_the_scale_of_the_final_fit():
    x = np.random.default_rng(0).normal(size=(3900, 4))
    model = Model.fit(x[:900], method="ocsvm", false_alarm_rate=0.002)
    calibration_scores = model.calibrator.overall_threshold_.scores
    test_scores = model.predict(x[900:]).score
    assert len(calibration_scores) == 900
    expected = np.quantile(test_scores, 0.9)
    assert np.quantile(calibration_scores, 0.9) == pytest.approx(expected, rel=0.1)


def test_knn_ratio_keeps_the_rate_with_few_groups():
    frame = trees(300).assign(site=np.arange(300) % 30)
    outliers = trees(40, seed=1).assign(a=30)
    model = Model.fit(frame, label="label", group="site", method="knn-ratio", outliers=outliers)
    assert model.predict(trees(300, seed=2)).outlier.mean() <= 0.05
    assert model.predict(trees(40, seed=3).assign(a=30)).outlier.all()


# Dependent samples


def time_series(n_rows, autocorrelation, seed):
    """Return a table of three classes, one after the other, with AR(1) noise of variance 1."""
    innovations = np.random.default_rng(seed).normal(size=(n_rows, 12))
    innovations *= np.sqrt(1 - autocorrelation**2)
    noise = lfilter([1], [1, -autocorrelation], innovations, axis=0)
    y = np.arange(n_rows) * 3 // n_rows
    return pd.DataFrame(noise + 6 * np.eye(12)[y]).add_prefix("c").assign(label=y)


def false_alarm_rate(train, **options):
    """Fit knn to a `time_series`, and return the share of independent known samples it flags."""
    model = Model.fit(train, label="label", method="knn", **options)
    return model.predict(time_series(3000, autocorrelation=0, seed=99)).outlier.mean()


def test_autocorrelated_rows_keep_the_rate_which_a_random_split_would_not():
    frames = [time_series(1800, autocorrelation=0.9, seed=seed) for seed in range(4)]
    assert np.mean([false_alarm_rate(frame) for frame in frames]) < 0.08
    assert false_alarm_rate(frames[0], divide="random") > 0.2


def test_shuffled_autocorrelated_rows_keep_the_rate_given_their_time_column():
    days = pd.date_range("2020-01-01", periods=1800).strftime("%d/%m/%Y")
    rates = []
    for seed in range(4):
        frame = time_series(1800, autocorrelation=0.9, seed=seed).assign(day=days)
        rates.append(false_alarm_rate(frame.sample(frac=1, random_state=0), time="day"))
    assert np.mean(rates) < 0.08


def test_near_duplicates_are_kept_together_which_a_random_split_would_not_do():
    originals = time_series(240, autocorrelation=0, seed=0)
    frame = pd.concat([originals] * 10).sample(frac=1, random_state=0)
    frame.iloc[:, :12] += np.random.default_rng(0).normal(0, 0.01, (2400, 12))
    assert false_alarm_rate(frame) < 0.2
    assert false_alarm_rate(frame, divide="random") > 0.5


def true_rate_and_coverage(thresholds):
    """Return the mean false-alarm rate on N(0, 1) scores, and how often its interval covers it."""
    true_rates = norm.sf([threshold.value for threshold in thresholds])
    low, high = np.transpose([threshold.rate_interval() for threshold in thresholds])
    covered = (low <= true_rates) & (true_rates <= high)
    return true_rates.mean(), covered.mean()


def test_the_design_effect_restores_the_rate_and_its_interval_for_grouped_samples():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(30), 20)
    corrected = []
    uncorrected = []
    for _ in range(400):
        # The scores are N(0, 1), and a group shares 80% of their variance.
        scores = np.sqrt(0.8) * rng.normal(size=30)[groups] + np.sqrt(0.2) * rng.normal(size=600)
        design_effect = estimate_design_effect(scores, groups, false_alarm_rate=0.05)
        threshold = ConformalThreshold(scores, false_alarm_rate=0.05, design_effect=design_effect)
        np.testing.assert_array_equal(scores > threshold.value, threshold.p_values(scores) <= 0.05)
        corrected.append(threshold)
        uncorrected.append(ConformalThreshold(scores, false_alarm_rate=0.05))

    rate, coverage = true_rate_and_coverage(corrected)
    assert 0.035 < rate < 0.05
    assert coverage > 0.9
    rate, coverage = true_rate_and_coverage(uncorrected)
    assert rate > 0.05
    assert coverage < 0.7


def warnings_of_a_run(frame):
    """Return what `nusa run` says as it splits a table."""
    logger = RecordingLogger()
    prepare(read(frame, label="label"), Experiment(), logger)
    return logger.text


def test_a_run_splits_autocorrelated_rows_in_time_blocks():
    assert "blocks" in warnings_of_a_run(time_series(900, autocorrelation=0.9, seed=0))


def test_a_run_does_not_take_a_sorted_table_for_a_time_series():
    frame = time_series(900, autocorrelation=0, seed=0)
    # Every column depends on c11, so sorting by it makes each row resemble the one before.
    size = frame.c11 * 5
    frame = frame.assign(**{f"c{i}": frame[f"c{i}"] + size + size**2 / 9 for i in range(11)})
    assert warnings_of_a_run(frame.sort_values(["label", "c11"])) == ""


def test_dates_whose_day_and_month_are_ambiguous_are_refused():
    frame = trees().assign(day=[f"{i % 12 + 1}/{i % 7 + 1}/2020" for i in range(120)])
    with pytest.raises(InputError, match="day or the month"):
        read(frame, label="label", time="day")


@pytest.mark.parametrize("seed", range(6))
def test_a_very_large_group_does_not_crowd_the_others_out_of_the_calibration_samples(seed):
    groups = np.r_[np.zeros(900, int), 1, 1, np.arange(2, 1700)]
    shares = {"train": 0.8, "val": 0.2}
    rows = stratified_split(np.zeros(2600, int), groups, shares, seed, {0: "known"})
    assert len(rows["val"]) == 520
    assert len(np.unique(groups[rows["val"]])) >= 519


@pytest.mark.parametrize("n_samples", [300, 2000], ids=["out of fold", "held out"])
def test_a_very_common_row_far_from_the_others_is_known_and_hides_no_outlier(n_samples):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_samples, 4))
    x[rng.random(n_samples) < 0.15] = [0, 3, 3, 3]
    model = Model.fit(x)
    assert not model.predict([[0, 3, 3, 3]]).outlier[0]
    assert 0.02 < model.predict(rng.normal(size=(2000, 4))).outlier.mean() < 0.1
    assert model.predict(rng.normal([0, -6, 0, 0], size=(300, 4))).outlier.mean() > 0.9


@pytest.mark.parametrize("method", ["nusa-auto", "nusa-kernel"])
def test_the_rate_holds_where_new_samples_repeat_training_samples(method):
    rng = np.random.default_rng(1)
    y = rng.integers(5, size=2150)
    codes = (4 * rng.normal(4 * rng.normal(size=5)[y])).round().astype(int)
    table = pd.DataFrame({"product": [f"p{code}x" for code in codes]})
    model = Model.fit(table[:150], y[:150], method=method)
    assert model.predict(table[150:]).outlier.mean() < 0.1
