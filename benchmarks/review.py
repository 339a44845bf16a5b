"""How well `review` finds a hidden class, how often it cries wolf, and whether `--why` is right."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from false_alarms import division
from nusa import Model
from nusa.detectors.base import Savable
from nusa.detectors.registry import methods_that_are
from nusa.support.logger import SILENT
from suite_data import read

BATCH, NEW = 1000, 200
CALIBRATIONS, BATCHES = 40, 5  # of known rows alone: so many for each


def frame(data, x):
    return pd.DataFrame(x, columns=data.schema.names)


def hidden_classes(whole):
    """Each class with rows enough is hidden in turn, and makes up a fifth of a batch."""
    data, fresh, everything = division(whole, 0)
    rng, records = np.random.default_rng(0), []
    for value, name in data.classes.name_of.items():
        known = data.classes.others([value])
        old, new = fresh.select_classes(known).x, everything.select_classes([value]).x
        if len(new) < NEW:
            continue
        model = Model.fit(data, known=data.classes.label_texts(known), feedback=SILENT)
        # Hiding the commonest class can leave fewer fresh rows than a batch needs.
        rows = rng.choice(old, BATCH - NEW, replace=len(old) < BATCH - NEW)
        review = model.review(frame(data, np.r_[rng.choice(new, NEW, replace=False), rows]))
        largest = review.members.row[review.members.group == 1]
        purity = (largest <= NEW).mean() if len(largest) else 0
        error = review.new_share - NEW / BATCH
        records.append((name, review.drift, purity, len(review.groups), error, abs(error)))
    columns = ["class", "drift", "purity", "groups", "share error", "absolute"]
    return pd.DataFrame(records, columns=columns).set_index("class").astype(float)


def false_drift(whole):
    found = []
    for seed in range(CALIBRATIONS):
        data, fresh, _ = division(whole, seed)
        model, rng = Model.fit(data, seed=seed, feedback=SILENT), np.random.default_rng(seed)
        batches = (frame(data, rng.choice(fresh.x, BATCH, replace=False)) for _ in range(BATCHES))
        found += [(review.drift, review.new_share) for review in map(model.review, batches)]
    return np.mean(found, 0)


def blamed(whole, method):
    """Of rows with one cell 20 or 1,000 deviations off, the share in which it is named first."""
    data, fresh, everything = division(whole, 0)
    rng = np.random.default_rng(0)
    x, columns = rng.choice(fresh.x, 300, replace=False), rng.integers(fresh.x.shape[1], size=300)
    x[np.arange(300), columns] += (
        rng.choice([-1000, -20, 20, 1000], 300) * everything.x.std(0)[columns]
    )
    model = Model.fit(data, method=method, outliers=frame(data, 2 * x[:50]), feedback=SILENT)
    why = model.predict(frame(data, x), why=True).why
    return np.mean(
        [w.startswith(f"{data.schema.names[c]} ") for w, c in zip(why, columns, strict=True)]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["hidden", "known", "why"])
    parser.add_argument("data", type=Path, help="the suite's folder")
    parser.add_argument("sets", nargs="*", default=["dry-beans", "pendigits", "frogs"])
    flags = parser.parse_args()
    for name in flags.sets:
        whole = read(flags.data, name)
        if flags.case == "hidden":
            table = hidden_classes(whole)
            text = f"\n{table.round(2)}\nMeans: {table.mean().round(3).to_dict()}"
        elif flags.case == "known":
            text = "drift in {:.3f} of the batches; mean new share {:.3f}".format(
                *false_drift(whole)
            )
        else:
            text = {m: round(float(blamed(whole, m)), 3) for m in methods_that_are(Savable)}
        print(f"{name}: {text}", flush=True)
