"""The real false-alarm rate of each method that can be saved, over 20 divisions of the rows.

Each division fits on 60% of the rows, calibrates on 20% and counts alarms on the other 20%. The
last class stands for labelled outliers and is not known. Rows that trained a backbone are left out.
"""

import sys

import numpy as np
from nusa.data.loading import STUDY_SHARES, load_dataset
from nusa_experiments.fitting import fit_dataset

from nusa.arrays import identical_rows
from nusa.data.dataset import Dataset, Part
from nusa.data.division import divide
from nusa.detectors.registry import METHODS, detector_class
from nusa_experiments.config.settings import load_settings

DIVISIONS = 20


def main(features):
    whole = load_dataset(load_settings(features=features))
    classes = whole.classes
    used = [
        part
        for name, part in whole.parts.items()
        if name != "train" or "backbone" not in whole.meta
    ]
    x, y = (np.concatenate(arrays) for arrays in zip(*used, strict=True))
    print("| Method | Conformal | Classical |\n|---|--:|--:|")
    for method in (name for name in METHODS if detector_class(name).offers("state")):
        classical, rates = detector_class(method).offers("classical_threshold"), []
        for seed in range(DIVISIONS):
            rows = divide(y, identical_rows(x), STUDY_SHARES, seed, classes.name)
            parts = {name: Part(x[index], y[index]) for name, index in rows.items()}
            settings = load_settings(
                method=method,
                seed=seed,
                threshold="classical" if classical else "conformal",
                outlier_label=classes.names[-1],
            )
            model = fit_dataset(settings, Dataset(parts, classes, whole.meta)).model
            verdict = model.predict(parts["test"].of(classes.values[:-1]).x)
            # The p-values are conformal under either threshold.
            rates.append([(verdict.p_value <= 0.05).mean(), verdict.outlier.mean()])
        conformal, own = np.mean(rates, 0)
        print(f"| {method} | {conformal:.4f} | {f'{own:.4f}' if classical else ''} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "bundled")
