"""`review` tells nothing, a new class and a shift of the known classes apart."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from nusa import Model
from nusa.monitoring.reference import ReferenceStatistics
from support import NAMES, ROOT, V1, mixed_trees, trees

V2 = ROOT / "tests/fixtures/v2"
COLUMNS = list("abcdef")


def known(rows=600, seed=1):
    return trees(rows, columns=6, seed=seed)


def with_new_class(frame, n_new, centre=(10, 10, 10, 17, 3, 10)):
    """Return the table with its first rows replaced by a new class."""
    frame = frame.copy()
    frame.loc[: n_new - 1, COLUMNS] = np.random.default_rng(7).normal(centre, 1, (n_new, 6))
    return frame


def findings(review):
    return {name for name in ("new_class", "shift") if getattr(review, name)}


@pytest.fixture(scope="module")
def model():
    return Model.fit(known(600, seed=0), label="label", calibration_x=known(900, seed=9))


# Nothing


def test_known_rows_alone_in_a_large_batch_give_no_group(model):
    review = model.review(known(15_000))
    assert review.flagged > 500
    assert not review.drift
    assert review.groups == []
    assert review.members.group.isna().all()


def test_a_batch_of_one_known_class_is_no_shift(model):
    assert not model.review(known(1500).query("label == 'elm'")).drift


def test_serially_correlated_known_rows_seldom_show_drift():
    def series(n_rows, seed, correlation=0.98):
        noise = np.random.default_rng(seed).normal(size=(n_rows + 300, 4))
        return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)[300:]

    model = Model.fit(series(20_000, seed=100), method="mahalanobis")
    reviews = [model.review(series(1000, seed)) for seed in range(40)]
    assert sum(review.drift for review in reviews) <= 2
    # Independent rows would exceed this in one batch of a hundred.
    assert sum(review.flagged > 75 for review in reviews) > 4
    worst = max((review for review in reviews if not review.drift), key=lambda r: r.flagged)
    assert worst.inconclusive
    assert "too small to tell" in worst.answer
    assert not min(reviews, key=lambda review: review.flagged).inconclusive


# A new class


def test_a_few_far_rows_in_a_large_batch_are_a_new_class():
    model = Model.fit(known(150, seed=0), label="label", method="mahalanobis")
    review = model.review(with_new_class(known(20_300), 300, centre=[510] * 6))
    assert findings(review) == {"new_class"}
    assert review.members.query("group == 1").row.tolist() == list(range(1, 301))
    assert len(review.groups) == 1


def test_a_small_class_beside_a_known_one_is_new_although_few_more_rows_are_flagged():
    rng = np.random.default_rng(0)
    centres = 8 * np.eye(10)

    def samples(n_rows):
        y = np.arange(n_rows) % 10
        return centres[y] + rng.normal(size=(n_rows, 10)), y

    model = Model.fit(*samples(1000), calibration_x=samples(2000)[0], method="mahalanobis")
    batch, _ = samples(2000)
    replaced = np.flatnonzero(model.predict(batch).outlier)[:30]  # so that no more are flagged
    batch[replaced] = rng.normal(centres[0] - 0.55 * centres[1], 0.8, (30, 10))
    review = model.review(batch)
    assert review.flagged < 1.2 * review.expected
    assert review.answer.startswith("Something new")
    [group] = review.groups
    assert group.nearest_class == 0


@pytest.mark.parametrize("n_new", [120, 400, 600])
def test_a_new_class_is_no_shift_however_large(model, n_new):
    review = model.review(with_new_class(known(), n_new, centre=(15, 6, 6, 14, 6, 14)))
    assert findings(review) == {"new_class"}
    assert review.new_share == pytest.approx(n_new / 600, abs=0.1)
    assert review.groups[0].p_value < 0.001


def test_irrelevant_categories_do_not_split_a_new_class():
    def with_noise(frame, seed):
        rng = np.random.default_rng(seed)
        choices = {"shift": ["day", "night"], "line": ["x", "y", "z"], "checked": [0, 1]}
        return frame.assign(**{name: rng.choice(of, len(frame)) for name, of in choices.items()})

    model = Model.fit(with_noise(known(450), 0), label="label", method="mahalanobis")
    [group] = model.review(with_noise(with_new_class(known(1000, seed=2), 300), 1)).groups
    assert group.size >= 295
    assert not group.mixed
    assert {line.split()[0] for line in group.columns} <= set(COLUMNS)


def test_a_group_that_spans_several_kinds_is_called_mixed(model):
    batch = with_new_class(known(), 200)
    batch.loc[:199, ["e", "f"]] += np.random.default_rng(0).normal(0, 4, (200, 2))
    assert model.review(batch).groups[0].mixed


def test_scattered_outliers_are_new_but_form_no_group(model):
    batch = known(300)
    for row in range(24):  # two rows for each column and direction
        batch.loc[row, COLUMNS[row % 6]] += 200 * (-1) ** (row // 6)
    review = model.review(batch)
    assert findings(review) == {"new_class"}
    assert "form no group" in review.evidence


# A shift


def test_two_shifted_columns_are_named_with_their_offsets(model):
    review = model.review(known().eval("b = b + 2.5\ne = e - 1"))
    assert findings(review) == {"shift"}
    assert review.shifted_columns == ["b", "e"]
    assert review.changes[0].startswith("b is higher by 2.")
    assert review.changes[1].startswith("e is lower by")
    assert review.new_share == 0
    assert "calibrate" in review.advice


def test_all_columns_moved_by_a_part_of_a_deviation_are_a_shift(model):
    batch = known()
    batch[COLUMNS] += 0.7 * batch[COLUMNS].std()
    review = model.review(batch)
    assert findings(review) == {"shift"}
    assert sorted(review.shifted_columns) == COLUMNS
    assert review.groups == []


@pytest.mark.parametrize("method", ["knn", "cosine-knn", "hotelling"])
def test_a_shift_is_found_with_any_method(method):
    model = Model.fit(known(300, seed=0), label="label", method=method)
    review = model.review(known().eval("d = d + 3"))
    assert findings(review) == {"shift"}
    assert review.shifted_columns == ["d"]


def test_a_shift_and_a_new_class_are_both_reported(model):
    review = model.review(with_new_class(known(), 90).eval("f = f + 4"))
    assert findings(review) == {"shift", "new_class"}
    assert review.shifted_columns == ["f"]
    assert (review.members.query("group == 1").row <= 90).mean() > 0.95
    assert review.new_share == pytest.approx(0.15, abs=0.04)


def test_classes_that_each_move_their_own_way_are_a_shift_that_cannot_be_undone(model):
    batch = known()
    offsets = np.random.default_rng(0).normal(3, 3, (3, 6))
    batch[COLUMNS] += offsets[batch.index % 3]
    review = model.review(batch)
    assert findings(review) == {"shift"}
    assert review.unexplained


def test_one_class_that_has_moved_is_named(model):
    batch = known()
    batch.loc[batch.label == "elm", "f"] += 8
    review = model.review(batch)
    assert findings(review) == {"shift"}
    assert review.shifted_columns == ["f"]
    assert review.changes[0].startswith("elm has moved")


def test_a_column_that_has_become_noisy_is_named(model):
    noise = np.random.default_rng(0).normal(0, 6, 600)
    review = model.review(known().assign(e=lambda frame: frame.e + noise))
    assert findings(review) == {"shift"}
    assert review.shifted_columns == ["e"]


@pytest.mark.parametrize(
    ("column", "value", "sentence"),
    [
        ("bark", None, "bark is missing in 33% of the batch, up from 0%."),
        ("d", np.nan, "d is missing in 33% of the batch, up from 0%."),
        ("site", "west", "site has a value that training never saw in 33% of the batch"),
    ],
)
def test_a_column_that_went_missing_or_has_a_new_value_is_named(
    trees_model, column, value, sentence
):
    batch = mixed_trees(600, seed=3)
    batch.loc[400:, column] = value
    review = trees_model.review(batch)
    assert findings(review) == {"shift"}
    assert review.shifted_columns == [column]
    assert review.changes[0].startswith(sentence)


@pytest.mark.parametrize("share", [0.3, 1])
def test_a_missing_total_of_other_columns_is_no_new_class(share):
    def with_total(frame):
        return frame.assign(total=frame[list(COLUMNS)].sum(axis=1))

    model = Model.fit(with_total(known(600)), label="label")
    batch = with_total(known(600, seed=2))
    batch["total"] = batch.total.mask(np.random.default_rng(0).random(600) < share)
    review = model.review(batch)
    assert review.shifted_columns == ["total"]
    assert not review.new_class


def test_calibrating_on_a_shifted_batch_settles_the_shift(model):
    recent, later = (known(900, seed).eval("d = d + 2") for seed in (3, 4))
    assert model.review(later).shift
    assert not model.calibrate(recent).review(later).drift


# Embeddings


def embeddings(labels, seed):
    centres = np.random.default_rng(0).normal(size=(10, 64))
    return centres[labels] + np.random.default_rng(seed).normal(0, 0.8, (len(labels), 64))


@pytest.fixture(scope="module")
def embedding_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("features") / "features.npz"
    y = np.arange(450) % 3
    meta = '{"scale": "none", "backbone": "timm:resnet18"}'
    np.savez(path, train_x=embeddings(y, 1), train_y=y, classes=NAMES[:3], meta=meta)
    model = Model.fit(path, method="cosine-mean")
    assert model.pipeline.scale == "embedding"
    return model


def test_an_embedding_that_moved_is_a_shift_without_columns(embedding_model):
    offset = np.random.default_rng(5).normal(0, 0.7, 64)
    review = embedding_model.review(embeddings(np.arange(300) % 3, 2) + offset)
    assert findings(review) == {"shift"}
    assert review.shifted_columns == []


def test_a_batch_of_mostly_new_classes_gives_a_pure_group_for_each(embedding_model):
    y = np.arange(600) % 10
    review = embedding_model.review(embeddings(y, 2))
    assert findings(review) == {"new_class"}
    grouped = review.members.dropna()
    table = pd.crosstab(grouped.group.to_numpy(), y[grouped.row - 1])
    assert sorted(table.idxmax(axis=1)) == list(range(3, 10))
    assert (table.max(axis=1) / table.sum(axis=1)).min() > 0.9
    assert not any(group.mixed for group in review.groups)


# What a model stores


def test_a_saved_model_gives_the_same_review(model):
    batch = with_new_class(known(), 90).eval("f = f + 4")
    model.save("m.safetensors")
    before, after = model.review(batch), Model.load("m.safetensors").review(batch)
    assert (after.p_value, after.changes, after.groups) == (
        before.p_value,
        before.changes,
        before.groups,
    )


def test_the_reference_holds_no_value_of_a_row_and_nothing_of_a_small_class(model):
    x = np.random.default_rng(0).normal(size=(31, 6))
    y = np.repeat([0, 1, 2], [11, 11, 9])
    reference = ReferenceStatistics(model.pipeline).fit(x, y)
    assert not any(np.isin(x, stored).any() for stored in reference.state().values())
    assert np.isnan(reference.centres_[2]).all()


def test_a_model_without_reference_statistics_still_names_a_missing_column(trees_model):
    batch = mixed_trees(600, seed=3)
    batch.loc[400:, "bark"] = None
    review = replace(trees_model, reference=None).review(batch)
    assert findings(review) == {"shift"}
    assert review.changes == ["bark is missing in 33% of the batch."]


@pytest.mark.parametrize("folder", [V1, V2], ids=["format 1", "format 2"])
def test_an_old_model_tells_the_three_cases_apart_and_says_what_it_lacks(folder):
    model = Model.load(folder / "models/mahalanobis.safetensors")
    table = pd.read_csv(folder / "table.csv")
    table = table[table.isin(model.classes).any(axis=1)].reset_index(drop=True)
    column = next(each.name for each in model.schema.columns if each.categories is None)
    moved = table[column] + 20 * table[column].std()

    assert not model.review(table).drift
    new = model.review(table.assign(**{column: moved.where(table.index % 4 == 0, table[column])}))
    assert findings(new) == {"new_class"}
    shifted = model.review(table.assign(**{column: moved}))
    assert findings(shifted) == {"shift"}
    assert shifted.shifted_columns == [column]
    assert "Fit it again" in shifted.limits


def test_an_old_model_of_images_says_that_it_cannot_see_a_shift():
    model = Model.load(V2 / "photos/wrn-model.safetensors")
    assert "looks like a new class" in model.review(V2 / "photos/wrn.npz").limits


def customers(n_samples, seed):
    """Return three classes with a log-normal amount, whose deviation is 0.5 on the log scale."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n_samples)
    table = pd.DataFrame(10 + rng.normal(size=(n_samples, 3)) + 5 * np.eye(3)[y], columns=[*"abc"])
    return table.assign(amount=rng.lognormal(3 + 1.5 * y, 0.5), label=np.array([*"xyz"])[y])


@pytest.fixture(scope="module")
def customers_model():
    return Model.fit(customers(2000, seed=0), label="label")


@pytest.mark.parametrize("factor", [0.4, 2.5])
def test_a_skewed_column_that_was_rescaled_is_a_shift_and_no_new_class(customers_model, factor):
    batch = customers(1000, seed=1)
    review = customers_model.review(batch.assign(amount=factor * batch.amount))
    assert (review.new_class, review.shifted_columns) == (False, ["amount"])


def test_a_new_class_with_large_amounts_is_no_rescaled_column(customers_model):
    batch = customers(1000, seed=1)
    batch.loc[:199, ["a", "b", "c"]] = 10 + np.random.default_rng(2).normal(size=(200, 3))
    batch.loc[:199, "amount"] = 3000
    review = customers_model.review(batch)
    assert (review.new_class, review.shift) == (True, False)
