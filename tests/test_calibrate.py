"""`nusa calibrate` and `Model.calibrate`: the rate holds again, and far-out samples stay caught."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nusa import InputError, Model
from nusa.support.logger import SILENT
from support import ROOT, RecordingLogger, mixed_trees, paint_scenes, refused, succeeded, trees

RECENT = mixed_trees(1500, seed=21)
LATER = mixed_trees(3000, seed=22)
STORED_MODELS = sorted((ROOT / "tests/fixtures").glob("v[12]/models/*.safetensors"))

CHANGES = {
    "two columns drift": lambda rows: rows.assign(a=rows.a - 1.5, c=rows.c - 1.5),
    "a column leaves its range": lambda rows: rows.assign(d=rows.d + 20),
    "a column spreads": lambda rows: rows.assign(d=10 + 8 * (rows.d - 10)),
    "a new category": lambda rows: rows.assign(bark=rows.bark.mask(rows.index % 4 == 0, "flaky")),
    "a third of a column is missing": lambda rows: rows.assign(d=rows.d.mask(rows.index % 10 < 3)),
    "a whole column is missing": lambda rows: rows.assign(d=np.nan),
}


def rate(model, rows):
    return model.predict(rows).outlier.mean()


def calibrate(model, rows, **options):
    """Return the new model and the warnings."""
    logger = RecordingLogger()
    return model.calibrate(rows, feedback=logger, **options), logger.text


@pytest.fixture(scope="module")
def blind_model():
    """A model whose detector does not notice far-out samples, so that its range guard must."""
    return Model.fit(mixed_trees(900), label="label", method="directional", feedback=SILENT)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_rate_holds_again_after_a_change(trees_model, change):
    assert rate(trees_model, change(LATER)) > 0.08
    # With these sizes the measured rate has a standard error of 0.005.
    trees_model.calibrate(change(mixed_trees(5000, seed=23))).save("newer.safetensors")
    assert rate(Model.load("newer.safetensors"), change(LATER)) == pytest.approx(0.05, abs=0.02)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("column", ["a", "d"])
@pytest.mark.parametrize("value", [-500, 500])
def test_far_out_samples_are_still_caught(blind_model, change, column, value):
    newer = blind_model.calibrate(change(RECENT), feedback=SILENT)
    assert rate(newer, change(LATER[:50]).assign(**{column: value})) == 1


def test_only_the_checks_that_the_samples_violate_are_loosened(blind_model):
    newer, warnings = calibrate(blind_model, RECENT.assign(d=np.nan, bark="flaky"))
    assert "A missing value is now accepted in the column(s) 'd'." in warnings
    assert "Any new category is now accepted in the column(s) 'bark'." in warnings
    assert rate(newer, LATER[:50].assign(a=np.nan)) == 1
    assert rate(newer, LATER[:50].assign(site="east")) == 1


def test_unchanged_samples_leave_the_range_guard_as_it_is(trees_model):
    newer, warnings = calibrate(trees_model, RECENT)
    assert warnings == ""
    np.testing.assert_equal(
        newer.pipeline.range_guard_.state(), trees_model.pipeline.range_guard_.state()
    )


def test_one_stray_cell_among_few_samples_opens_no_other_column(blind_model):
    few = RECENT[:60].assign(d=RECENT.d[:60].mask(RECENT.index[:60] == 0))
    assert rate(blind_model.calibrate(few), LATER[:50].assign(a=np.nan)) == 1


def test_wild_values_among_the_samples_do_not_widen_the_range_guard(blind_model):
    wild = RECENT.assign(d=RECENT.d.mask(RECENT.index % 30 == 0, -9999))
    newer, warnings = calibrate(blind_model, wild)
    assert "50 of the 1,500 samples lie very far from all others" in warnings
    assert rate(newer, LATER[:50].assign(d=-500)) == 1
    assert rate(newer, LATER) == pytest.approx(0.05, abs=0.02)


def test_the_old_model_is_left_as_it_is(trees_model):
    trees_model.save("before.safetensors")
    before = trees_model.predict(LATER).to_frame()
    trees_model.calibrate(RECENT.assign(d=np.nan, a=RECENT.a + 20), false_alarm_rate=0.2)
    pd.testing.assert_frame_equal(trees_model.predict(LATER).to_frame(), before)
    assert trees_model.metadata == Model.load("before.safetensors").metadata


def test_the_classes_and_confidences_do_not_change(trees_model):
    newer = trees_model.calibrate(CHANGES["two columns drift"](RECENT))
    columns = ["nearest_class", "confidence"]
    before, after = (model.predict(LATER).to_frame()[columns] for model in (trees_model, newer))
    pd.testing.assert_frame_equal(before, after)


def test_the_new_model_takes_another_rate(trees_model):
    newer = trees_model.calibrate(RECENT, false_alarm_rate=0.2)
    assert rate(newer, LATER) == pytest.approx(0.2, abs=0.03)
    assert newer.metadata["settings"]["false_alarm_rate"] == 0.2


def test_per_class_thresholds_are_set_again():
    model = Model.fit(trees(600), label="label", method="mahalanobis", per_class=True)

    def oaks_spread(rows):
        return rows.assign(d=rows.d.mask(rows.label == "oak", 10 + 3 * (rows.d - 10)))

    newer = model.calibrate(oaks_spread(trees(3000, seed=1)))
    later = oaks_spread(trees(9000, seed=2))
    by_class = newer.predict(later).to_frame().outlier.groupby(later.label).mean()
    assert by_class.tolist() == pytest.approx([0.05] * 3, abs=0.02)


def patients(n_patients, seed):
    """Return 20 similar rows for each patient, shuffled."""
    rows = trees(n_patients, seed=seed).rename_axis("patient").reset_index()
    rows = rows.loc[rows.index.repeat(20)].sample(frac=1, random_state=0, ignore_index=True)
    rows[list("abcd")] += np.random.default_rng(seed).normal(0, 0.3, (len(rows), 4))
    return rows


def test_the_models_group_column_makes_dependent_samples_count_as_fewer():
    model = Model.fit(patients(90, 0), label="label", group="patient", method="mahalanobis")
    recent = patients(90, 1)
    assert model.calibrate(recent).calibrator.overall_threshold_.design_effect >= 5
    without_groups = model.calibrate(recent.drop(columns="patient"), divide="random")
    assert without_groups.calibrator.overall_threshold_.design_effect == 1
    with pytest.raises(InputError, match="only 3 group"):
        model.calibrate(patients(3, 1))


def test_correlated_consecutive_samples_count_as_fewer():
    model = Model.fit(trees(300), label="label", method="mahalanobis")
    drifting = trees(1500, seed=1)
    drifting[list("abcd")] += np.random.default_rng(0).normal(0, 1, (50, 4)).repeat(30, axis=0)
    newer, warnings = calibrate(model, drifting)
    assert "taken as dependent" in warnings
    assert newer.calibrator.overall_threshold_.design_effect > 1


@pytest.mark.parametrize("drift", [0, 1])
def test_unknown_samples_are_warned_of(trees_model, drift):
    recent = RECENT.assign(a=RECENT.a + drift)
    assert "unknown" not in calibrate(trees_model, recent)[1]
    mixed = recent.assign(d=recent.d + 7 * (recent.index % 7 == 0))
    assert "look as if they hold unknown ones" in calibrate(trees_model, mixed)[1]


def test_a_shift_that_costs_much_detection_is_warned_of(trees_model):
    assert "will detect fewer" in calibrate(trees_model, RECENT.assign(d=RECENT.d + 7))[1]


def test_training_samples_are_warned_of():
    train = trees(600, columns=8)
    model = Model.fit(train, label="label", method="knn", parameters={"n_neighbors": 2})
    assert "If it was fitted on some of them" in calibrate(model, train)[1]


def test_samples_that_are_labelled_as_another_class_are_left_out(trees_model):
    yews = LATER[:300].assign(label="yew", d=17)
    newer, warnings = calibrate(trees_model, pd.concat([RECENT, yews]))
    assert "300 of the 1,800 calibration samples are labelled as other classes" in warnings
    assert newer.summary().rows.sum() == len(RECENT)


def test_a_class_without_samples_is_named(trees_model):
    _, warnings = calibrate(trees_model, RECENT[RECENT.label != "elm"])
    assert "may not hold for them: elm." in warnings


def test_a_row_that_cannot_be_read_is_left_out(trees_model):
    recent = RECENT.assign(a=["many", *RECENT.a[1:]])
    newer, warnings = calibrate(trees_model, recent)
    assert "1 calibration sample(s) cannot be scored" in warnings
    assert newer.summary().rows.sum() == len(RECENT) - 1


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (RECENT[:18], {}, "needs at least 19 calibration samples, and there are 18"),
        (RECENT[:50], {"false_alarm_rate": 0.01}, "needs at least 99"),
        (pd.concat([RECENT[:5]] * 20), {}, "repeats of only 5"),
        (RECENT, {"false_alarm_rate": 5}, "between 0 and 1"),
        (RECENT, {"divide": "time"}, "must be one of auto, random, blocks"),
        (RECENT, {"group": "forest"}, "no column 'forest'"),
        (RECENT.assign(label="yew"), {}, "No calibration sample is of a known class"),
        (RECENT.assign(a="many"), {}, "No calibration sample could be scored"),
        (RECENT.drop(columns="a"), {}, "lacks the model's column"),
        (RECENT[:0], {}, "has no rows"),
    ],
)
def test_bad_input_is_refused(trees_model, rows, options, message):
    with pytest.raises(InputError, match=message):
        trees_model.calibrate(rows, **options)


@pytest.mark.parametrize("path", STORED_MODELS, ids=lambda p: f"{p.parents[1].name}-{p.stem}")
def test_a_model_of_an_earlier_format_can_be_calibrated(path):
    model = Model.load(path)
    table = pd.read_csv(path.parents[1] / "table.csv")
    rng = np.random.default_rng(0)
    rows = table.sample(2000, replace=True, random_state=0, ignore_index=True)[model.columns]
    numbers = [column.name for column in model.schema.columns if column.categories is None]
    rows[numbers] += rows[numbers].std().to_numpy() * rng.normal(0.5, 0.5, (2000, len(numbers)))
    rows.loc[::5, numbers[-1]] = np.nan

    model.calibrate(rows[:1000], false_alarm_rate=0.1, feedback=SILENT).save("newer.safetensors")
    newer = Model.load("newer.safetensors")
    lowest = 0 if model.method == "knn-ratio" else 0.06  # its scores tie
    assert lowest <= rate(newer, rows[1000:]) <= 0.14
    assert rate(newer, rows[:20].assign(**{numbers[0]: 1e9})) == 1


def test_images_in_class_folders_calibrate_without_the_other_classes(tiny_timm):
    model = Model.fit(paint_scenes("train", count=8), method="cosine-mean", backbone=tiny_timm)
    newer, warnings = calibrate(model, paint_scenes("recent", classes=4, count=7, seed=1))
    assert "7 of the 28 calibration samples are labelled as other classes" in warnings
    assert newer.summary().rows.tolist() == [7, 7, 7]


# The command


@pytest.fixture
def command(trees_model_file):
    CHANGES["two columns drift"](RECENT).to_csv("recent.csv", index=False)
    return ["calibrate", trees_model_file, "recent.csv", "--out"]


def test_the_command_writes_a_new_model_and_leaves_the_old_file(nusa, command, trees_model):
    old_file = Path(command[1]).read_bytes()
    result = succeeded(nusa(*command, "newer.safetensors", "--false-alarm", 0.1))
    assert Path(command[1]).read_bytes() == old_file
    assert f"old model flags {rate(trees_model, 'recent.csv'):.1%} of these" in result.stdout
    assert rate(Model.load("newer.safetensors"), "recent.csv") == pytest.approx(0.1, abs=0.01)


def test_the_command_never_replaces_the_model_that_it_reads(nusa, command):
    refused(nusa(*command, command[1], "--overwrite"), "would overwrite the input")


def test_the_command_replaces_another_file_only_when_told_to(nusa, command):
    Path("notes.safetensors").write_text("mine")
    refused(nusa(*command, "notes.safetensors"), "--overwrite")
    assert Path("notes.safetensors").read_text() == "mine"
    succeeded(nusa(*command, "notes.safetensors", "--overwrite"))


def test_the_command_writes_nothing_for_too_few_samples(nusa, command):
    RECENT[:10].to_csv("recent.csv", index=False)
    refused(nusa(*command, "newer.safetensors"), "at least 19")
    assert not Path("newer.safetensors").exists()
