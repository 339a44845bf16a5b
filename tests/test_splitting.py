"""The splitting policy: duplicates, groups, blocks, hold-out splits and folds."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import nusa
from nusa.data.dataset import DataSplit
from nusa.splitting import dependence
from nusa.splitting.policy import drop_train_duplicates, group_dependent_samples, split_dataset
from nusa.splitting.stratified import merge_groups, stratified_folds, stratified_split
from nusa.support.logger import SILENT
from support import RecordingLogger

SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}
CLASS_NAMES = {0: "a", 1: "b"}
LABELS = np.arange(20) % 2
NO_GROUPS = np.arange(20)
GROUPS = np.array([0, 0, 0, 1, 1, 2, 3, 4, 5, 5, 6, 7, 8, 8, 8, 9, 10, 11, 12, 13])


def noise(n_samples=60, seed=0):
    return np.random.default_rng(seed).normal(size=(n_samples, 4))


def random_walk(n_samples=60):
    return noise(n_samples).cumsum(axis=0)


def near_duplicates():
    """Samples i, i + 20 and i + 40 are nearly equal."""
    return np.tile(noise(20), (3, 1)) + 1e-4 * noise(60, seed=1)


def two_classes(x, group=None, time=None, **options):
    data = nusa.read(x, np.arange(len(x)) % 2, **options)
    return replace(data, parts={"train": replace(data.parts["train"], group=group, time=time)})


def groups_of(data, logger=SILENT):
    grouped, _ = group_dependent_samples(data, 2, logger)
    return grouped.parts["train"].group


def as_sets(groups):
    return {frozenset(np.flatnonzero(groups == group).tolist()) for group in np.unique(groups)}


# Stored runs and models rely on a seed giving the same splits in every release. The expected values
# of the next three tests are those of release 0.2.


@pytest.mark.parametrize(
    ("groups", "seed", "val", "test"),
    [
        (NO_GROUPS, 0, [0, 6, 13, 17], [2, 3, 9, 12]),
        (NO_GROUPS, 1, [5, 7, 8, 18], [0, 9, 11, 16]),
        (GROUPS, 0, [0, 1, 2, 17], [3, 4, 10, 11]),
    ],
)
def test_a_seed_gives_the_splits_of_release_0_2(groups, seed, val, test):
    splits = stratified_split(LABELS, groups, SHARES, seed, CLASS_NAMES)
    assert splits["val"].tolist() == val
    assert splits["test"].tolist() == test


@pytest.mark.parametrize(
    ("groups", "seed", "folds"),
    [
        (NO_GROUPS, 0, [0, 0, 2, 0, 0, 0, 1, 2, 2, 2, 1, 1, 1, 2, 0, 1, 0, 1, 2, 1]),
        (NO_GROUPS, 1, [1, 1, 1, 0, 2, 1, 0, 2, 0, 2, 0, 0, 0, 0, 2, 2, 2, 1, 1, 1]),
        (GROUPS, 0, [1, 1, 1, 1, 1, 1, 0, 2, 2, 2, 1, 0, 0, 0, 0, 0, 0, 2, 2, 1]),
    ],
)
def test_a_seed_gives_the_folds_of_release_0_2(groups, seed, folds):
    assert stratified_folds(LABELS, groups, 3, seed).tolist() == folds


@pytest.mark.parametrize(
    ("make_samples", "expected_divide", "val"),
    [
        (noise, "random", [9, 20, 21, 28, 30, 35, 39, 40, 41, 46, 51, 52]),
        (random_walk, "blocks", [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]),
        (near_duplicates, "blocks", [0, 5, 12, 19, 20, 25, 32, 39, 40, 45, 52, 59]),
    ],
)
def test_the_policy_holds_out_the_samples_of_release_0_2(make_samples, expected_divide, val):
    x = make_samples()
    grouped, divide = group_dependent_samples(two_classes(x), 2, SILENT)
    held_out = split_dataset(grouped, {"train": 0.8, "val": 0.2}).parts["val"]
    assert divide == expected_divide
    np.testing.assert_array_equal(held_out.x, x[val])


def test_each_class_is_split_by_the_shares():
    labels = np.repeat([0, 1], [100, 10])
    splits = stratified_split(labels, np.arange(110), SHARES, 0, CLASS_NAMES)
    counts = {name: np.bincount(labels[rows]).tolist() for name, rows in splits.items()}
    assert counts == {"train": [60, 6], "val": [20, 2], "test": [20, 2]}


def test_a_class_that_cannot_reach_every_split_is_refused():
    groups = np.where(LABELS == 1, -1, NO_GROUPS)
    with pytest.raises(nusa.InputError, match=r"'b' is too small.*10 sample\(s\) in 1 group"):
        stratified_split(LABELS, groups, SHARES, 0, CLASS_NAMES)


@given(seed=st.integers(0, 999), n_folds=st.integers(2, 10))
def test_folds_spread_each_class_evenly(seed, n_folds):
    labels = np.random.default_rng(seed).integers(3, size=100)
    folds = stratified_folds(labels, np.arange(100), n_folds, seed)
    for label in range(3):
        assert np.ptp(np.bincount(folds[labels == label], minlength=n_folds)) <= 1


@given(seed=st.integers(0, 999))
def test_folds_cut_no_group(seed):
    folds = stratified_folds(LABELS, GROUPS, 3, seed)
    for group in np.unique(GROUPS):
        assert len(set(folds[group == GROUPS])) == 1


def test_merged_groups_follow_chains():
    merged = merge_groups(np.array([7, 7, -1, -1, 3]), np.array([0, 1, 1, 2, 7]))
    assert as_sets(merged) == {frozenset({0, 1, 2, 3}), frozenset({4})}


def test_serial_correlation_recovers_that_of_an_autoregressive_process():
    x = lfilter([1], [1, -0.8], noise(5000), axis=0)
    correlation = dependence.serial_correlation(x, np.zeros(5000), in_time_order=False)
    spearman = 6 / np.pi * np.arcsin(0.8 / 2)  # of two Gaussians with a correlation of 0.8
    assert correlation.value == pytest.approx(spearman, abs=0.015)
    assert correlation.is_significant


@pytest.mark.parametrize("in_time_order", [False, True])
def test_a_trend_along_a_sorted_column_counts_only_in_time_order(in_time_order):
    size = np.linspace(0, 10, 500)[:, None]
    x = np.hstack([size, size + noise(500)])
    correlation = dependence.serial_correlation(x, np.zeros(500), in_time_order)
    assert correlation.is_significant == in_time_order


def test_near_duplicates_form_groups():
    expected = {frozenset({i, i + 20, i + 40}) for i in range(20)}
    assert as_sets(groups_of(two_classes(near_duplicates()))) == expected


def test_a_random_split_groups_only_identical_samples():
    x = near_duplicates()
    x[2] = x[0]
    groups = groups_of(two_classes(x, divide="random"))
    assert {group for group in as_sets(groups) if len(group) > 1} == {frozenset({0, 2})}


def test_the_users_groups_replace_the_search_for_dependence():
    group = np.arange(60) // 2
    assert as_sets(groups_of(two_classes(random_walk(), group=group))) == as_sets(group)


def test_blocks_follow_the_time_column():
    time = np.random.default_rng(0).permutation(60)
    groups = groups_of(two_classes(noise(), time=time))
    first_class_by_time = groups[::2][time[::2].argsort()]
    assert as_sets(first_class_by_time) == as_sets(np.arange(30) // 6)


def test_splitting_in_blocks_is_announced_with_the_way_to_turn_it_off():
    logger = RecordingLogger()
    groups_of(two_classes(random_walk()), logger)
    assert "Consecutive samples are correlated" in logger.text
    assert "divide='random'" in logger.text


def test_a_class_whose_blocks_are_chained_by_duplicates_is_not_split_in_blocks():
    x = noise()
    x[::12] = x[0]  # one sample in each of the first class's five blocks
    groups = groups_of(two_classes(x, divide="blocks"))
    assert len(set(groups[::2])) == 26
    assert len(set(groups[1::2])) == 5


def test_a_class_with_too_few_groups_is_left_out():
    data = nusa.read(noise(21), ["oak"] * 20 + ["elm"])
    logger = RecordingLogger()
    grouped, _ = group_dependent_samples(data, 2, logger)
    assert grouped.classes.names == ("oak",)
    assert "'elm'" in logger.text


def test_data_in_which_every_class_is_too_small_is_refused():
    with pytest.raises(nusa.InputError, match="Every class is too small"):
        group_dependent_samples(two_classes(noise(4)), 3, SILENT)


def test_duplicates_of_training_samples_are_dropped_from_a_given_split():
    data = two_classes(noise())
    new = noise(3, seed=1)
    val = DataSplit(x=np.vstack([noise()[:2], new]), y=np.zeros(5, int))
    logger = RecordingLogger()
    cleaned = drop_train_duplicates(replace(data, parts=data.parts | {"val": val}), logger)
    np.testing.assert_array_equal(cleaned.parts["val"].x, new)
    assert "2 of the 5 validation" in logger.text


def test_the_split_of_embeddings_does_not_depend_on_their_rounding():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 8))
    validation_rows = []
    for rounded in (x, x * (1 + 1e-7 * rng.normal(size=x.shape))):
        data = nusa.read(rounded, np.arange(300) % 3, divide="blocks")
        grouped, _ = group_dependent_samples(replace(data, embedder=object()), 2, SILENT)
        splits = split_dataset(grouped, {"train": 0.8, "val": 0.2}).parts
        validation_rows.append(splits["val"].x)
    np.testing.assert_allclose(*validation_rows, rtol=1e-5)
