"""Follow a model through the gas sensor batches in time order: review, calibrate and fit again.

The data is Vergara and others' Gas Sensor Array Drift, as the files batch1.dat, batch2.dat, ...
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from nusa import Model
from nusa.support.logger import SILENT
from suite_data import GAS_COLUMNS, read_gas_batches

UNKNOWN_GAS = 6  # never trained on, to show what each model still catches


def measure(model: Model, known: pd.DataFrame, unknown: pd.DataFrame) -> dict[str, float]:
    """Return the false-alarm rate, the accuracy and the share of the unknown gas that is caught."""
    samples = pd.concat([known, unknown])
    metrics = model.evaluate(samples, label="gas", feedback=SILENT).metrics
    return {name: metrics[name] for name in ("false_alarm_rate", "accuracy", "caught")}


def main() -> None:
    """Print what each later batch shows, and what each update of the model restores.

    A random half of the batch's known samples is for the updates, and all models are measured on
    the other half. The updates of the batch before show how long they last.
    """
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the batches")
    parser.add_argument("--train", type=int, nargs="+", default=[1], help="the training batches")
    parser.add_argument("--divide", default="auto", help="as for nusa fit")
    args = parser.parse_args()
    batches = read_gas_batches(args.data)
    train = pd.concat([batches.pop(number) for number in args.train])
    train = train[train.gas != UNKNOWN_GAS]
    fit = partial(Model.fit, label="gas", divide=args.divide, feedback=SILENT)
    model = fit(train)

    results = {}
    previous_updates: dict[str, Model] = {}
    for number, batch in batches.items():
        known = batch[batch.gas != UNKNOWN_GAS]
        unknown = batch[batch.gas == UNKNOWN_GAS]
        review = model.review(known)
        print(f"Batch {number}: {review}", *review.changes[:2], review.advice, sep="\n  ")

        is_recent = np.random.default_rng(number).permutation(len(known)) < len(known) / 2
        recent, test = known[is_recent], known[~is_recent]
        updates = {
            "calibrated": model.calibrate(recent[GAS_COLUMNS], feedback=SILENT),
            "fitted again": fit(pd.concat([train, recent])),
        }
        for name, each in ({"unchanged": model} | updates | previous_updates).items():
            results[number, name] = measure(each, test, unknown)
        previous_updates = {f"{name} on the batch before": each for name, each in updates.items()}
    print(pd.DataFrame(results).T.astype(float).round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
