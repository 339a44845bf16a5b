"""Follow a model through the gas sensor batches in time order: review, calibrate and fit again.

The data is Vergara and others' Gas Sensor Array Drift, as the files batch1.dat, batch2.dat, ...
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file

from nusa import Model
from nusa.support.logger import SILENT

N_SENSORS = 16
FEATURES_PER_SENSOR = 8
COLUMNS = [
    f"sensor{sensor + 1}_{feature + 1}"
    for sensor in range(N_SENSORS)
    for feature in range(FEATURES_PER_SENSOR)
]
TRAINING_BATCHES = (1, 2)
UNKNOWN_GAS = 6  # never trained on, to show what each model still catches


def read_batches(folder: Path) -> dict[int, pd.DataFrame]:
    """Return each batch in the folder as a table with the label "gas", in time order."""
    batches = {}
    for path in folder.glob("batch*.dat"):
        x, y = load_svmlight_file(str(path), n_features=len(COLUMNS))
        table = pd.DataFrame(x.toarray(), columns=COLUMNS).assign(gas=y.astype(int))
        batches[int(path.stem.removeprefix("batch"))] = table
    return dict(sorted(batches.items()))


def measure(model: Model, known: pd.DataFrame, unknown: pd.DataFrame) -> str:
    """Return the false-alarm rate, the accuracy and the share of the unknown gas that is caught."""
    prediction = model.predict(known)
    accuracy = np.mean(prediction.nearest_class == known.gas.to_numpy())
    caught = f"{model.predict(unknown).outlier.mean():.2f}" if len(unknown) else "-"
    return f"{prediction.outlier.mean():.2f}; {accuracy:.2f}; {caught}"


def main() -> None:
    """Print what each later batch shows, and what each cure restores on half of it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the batches")
    batches = read_batches(parser.parse_args().data)
    train = pd.concat([batches.pop(number) for number in TRAINING_BATCHES])
    train = train[train.gas != UNKNOWN_GAS]
    model = Model.fit(train, label="gas", feedback=SILENT)

    print("Each cell has the false-alarm rate, the accuracy and the share caught.")
    previous_cures: dict[str, Model] = {}
    for number, batch in batches.items():
        known = batch[batch.gas != UNKNOWN_GAS]
        unknown = batch[batch.gas == UNKNOWN_GAS]
        review = model.review(known)
        print(f"\nBatch {number}: {review}", *review.changes[:2], review.advice, sep="\n  ")
        print(f"  new_class {review.new_class}; {len(review.shifted_columns)} shifted columns")

        is_recent = np.random.default_rng(number).permutation(len(known)) < len(known) / 2
        recent, test = known[is_recent], known[~is_recent]
        cures = {
            "calibrated": model.calibrate(recent[COLUMNS], feedback=SILENT),
            "fitted again": Model.fit(pd.concat([train, recent]), label="gas", feedback=SILENT),
        }
        for name, each in ({"unchanged": model} | cures | previous_cures).items():
            print(f"  {name}: {measure(each, test, unknown)}", flush=True)
        previous_cures = {f"{name} on the batch before": each for name, each in cures.items()}


if __name__ == "__main__":
    main()
