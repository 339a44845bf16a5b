"""Measure the false-alarm rate of `nusa fit --defects` at its default of 5%.

Each set's good training photos are split at random, by object, into those to fit on and those to
predict. Unlike the sets' own test photos, these are certain to be like the training photos.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import nusa
from defect_data import SETS, lay_out, object_of
from nusa.api.model import Model
from nusa.data.batch import Batch
from nusa.support.logger import SILENT

REPEATS_BY_SIZE = {40: 10, 150: 4}


def false_alarm_rate(data: nusa.Dataset, n_photos: int, seed: int) -> float:
    """Return the share of the other good photos that a model of about `n_photos` flags."""
    good = data.parts["train"]
    _, objects = np.unique([object_of(Path(name)) for name in good.ids], return_inverse=True)
    order = np.random.default_rng(seed).permutation(objects.max() + 1)
    n_objects = np.searchsorted(np.bincount(objects)[order].cumsum(), n_photos) + 1
    is_fitted = np.isin(objects, order[:n_objects])
    model = Model.fit(replace(data, parts={"train": good.take(is_fitted)}), feedback=SILENT)
    others = good.take(~is_fitted)
    return model.pipeline.predict(Batch(others.x, layers=others.layers)).outlier.mean()


def main() -> None:
    """Print the mean rate and its standard error, for each set and number of photos."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that defect_data.py describes.")
    parser.add_argument("work", type=Path, help="For links to the photos.")
    arguments = parser.parse_args()
    for name in SETS:
        data = nusa.read(lay_out(arguments.data, name, arguments.work) / "train", defects=True)
        for n_photos, n_repeats in REPEATS_BY_SIZE.items():
            rates = [false_alarm_rate(data, n_photos, seed) for seed in range(n_repeats)]
            error = np.std(rates, ddof=1) / np.sqrt(n_repeats)
            print(f"{name}, {n_photos} photos: {np.mean(rates):.3f} ± {error:.3f}", flush=True)


if __name__ == "__main__":
    main()
