"""The splitting policy for images that are not embedded yet, as in `extract-features`.

A backbone is trained on the training split, so the split is made before there are features. The
steps of `nusa.splitting.policy` that compare features therefore do not apply, and duplicates are
found by a hash of each file. A class that is too small to split is an error.

Stored weights list the images that they were trained on, and are refused if any of those would be
held out. The same images and seed must therefore give the same split in every release.
"""

from collections.abc import Mapping, Set

import numpy as np

from nusa.splitting.policy import describe_dropped_duplicates
from nusa.splitting.stratified import stratified_split
from nusa.support.arrays import Array
from nusa.support.errors import InputError
from nusa.support.logger import ProgressLogger

TEST_SHARE = 0.2


def hold_out_shares(given_splits: Set[str], val_share: float) -> dict[str, float]:
    """Return the shares in which to split the training images, to make the splits not given.

    The test images are set aside first, and `val_share` is a share of the rest.
    """
    test = 0 if "test" in given_splits else TEST_SHARE
    val = 0 if "val" in given_splits else val_share * (1 - test)
    shares = {"train": 1 - val - test, "val": val, "test": test}
    return {split: share for split, share in shares.items() if share}


def split_images(
    labels: Array,
    hashes: Array,
    shares: Mapping[str, float],
    seed: int,
    class_names: Mapping[int, str],
) -> dict[str, Array]:
    """Return the image indices of each split. Images with the same hash stay in one split."""
    _, groups = np.unique(hashes, return_inverse=True)
    return stratified_split(labels, groups, shares, seed, class_names)


def unseen_images(
    hashes: Array, train_hashes: Set[str], split_name: str, logger: ProgressLogger
) -> Array:
    """Return the indices of the held-out images that copy no training image; warn of the others."""
    indices = np.flatnonzero([image_hash not in train_hashes for image_hash in hashes.tolist()])
    if len(indices) == 0:
        raise InputError(f"Every image in {split_name}/ is a copy of a training image.")
    if n_dropped := len(hashes) - len(indices):
        logger.warning(describe_dropped_duplicates(n_dropped, len(hashes), split_name))
    return indices
