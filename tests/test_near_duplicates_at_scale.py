"""The search for near-duplicates in a large class."""

import numpy as np

from nusa.splitting.near_duplicates import near_duplicate_groups


def near_copies(n_samples, n_copies=4):
    """Return shuffled near-copies, and the index of each one's original."""
    rng = np.random.default_rng(0)
    originals = rng.permutation(n_samples) // n_copies
    centres = rng.normal(size=(n_samples // n_copies, 10))
    return centres[originals] + rng.normal(0, 1e-3, (n_samples, 10)), originals


def n_distances_ranked(n_samples, monkeypatch):
    sizes = []
    argpartition = np.argpartition

    def counting(values, *arguments):
        sizes.append(values.size)
        return argpartition(values, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(np, "argpartition", counting)
        near_duplicate_groups(near_copies(n_samples)[0], np.zeros(n_samples, int))
    return sum(sizes)


def test_four_times_the_near_copies_take_less_than_five_times_the_work(monkeypatch):
    work = n_distances_ranked(5000, monkeypatch)
    assert work > 5000
    assert n_distances_ranked(20_000, monkeypatch) < 5 * work


def test_the_groups_of_a_large_class_are_the_copies_of_each_original():
    x, originals = near_copies(6000)
    _, first_copies = np.unique(originals, return_index=True)
    groups = near_duplicate_groups(x, np.zeros(len(x), int))
    np.testing.assert_array_equal(groups, first_copies[originals])
