"""Real false-alarm rates, and what the guard does, as means over 20 divisions of the rows.

Each division holds a fifth of the rows out as `nusa fit` would, in blocks if they follow one
another. The model is fitted and calibrated on the rest, and the held-out rows count its alarms.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import nusa
from nusa import Model, fitting
from nusa.calibration.calibrator import Judged, Rule
from nusa.detectors.base import HasClassicalThreshold, Savable
from nusa.detectors.registry import detector_class, methods_that_are
from nusa.splitting.policy import group_dependent_samples, split_dataset
from nusa.support.logger import SILENT
from suite_data import EMBEDDED, TABLES, read

DIVISIONS = 20


def division(data, seed):
    """The rows for the model, with their groups, and fresh ones."""
    grouped = group_dependent_samples(
        replace(data.without_outliers("train")[0], division_seed=seed), 3, SILENT
    )[0]
    parts = split_dataset(grouped, {"train": 0.8, "test": 0.2}).parts
    return replace(grouped, parts={"train": parts["train"]}), parts["test"], grouped.parts["train"]


def verdict(model, data, x):
    return model.decision.decide(model.schema.recode(x, data.schema)).verdict


def methods(folder, names, divide):
    """Every savable method, with each class hidden in turn. knn-ratio sees half of its rows."""
    fit, latest, calibrate = fitting.Stage.fit, {}, Rule.fit

    def share_classifier(detector, encoding, x, y, *more):
        """The classifier beside each method is the same one: fit it once."""
        if not isinstance(detector, detector_class("nusa-kernel")):
            return fit(detector, encoding, x, y, *more)
        key = detector.seed, x.tobytes()
        latest[key] = latest.get(key) or fit(detector, encoding, x, y)
        return latest[key]

    def note_calibration(held_out, *arguments):
        latest["unguarded"] = calibrate(
            held_out._replace(distance=0 * held_out.distance), *arguments
        )
        return calibrate(held_out, *arguments)

    fitting.Stage.fit, Rule.fit = share_classifier, note_calibration
    for name in names:
        whole, records = replace(read(folder, name), divide=divide), []
        for seed in range(DIVISIONS):
            latest.clear()
            data, fresh, everything = division(whole, seed)
            values, rng = data.classes.values, np.random.default_rng(seed)
            hidden = values[seed % len(values)]
            known = data.classes.others([hidden])
            rows, unknown = (
                fresh.select_classes(known).x,
                everything.select_classes([hidden]).x[:500],
            )
            examples = unknown[::2]
            steps = 1000 * np.diag(np.nanstd(everything.x, 0))
            steps = np.tile(np.r_[steps, -steps], (3, 1))
            moved = rng.choice(rows[~np.isnan(rows).any(1)], len(steps)) + steps
            for method in methods_that_are(Savable):
                options = {"method": method, "seed": seed, "known": data.classes.label_texts(known)}
                model = Model.fit(data, outliers=examples, feedback=SILENT, **options)
                decision, new = model.decision, unknown[1::2]
                judged = Judged(*decision.scorer.judge(new, len(known))[:2], np.zeros(len(new)))
                unguarded = latest["unguarded"].verdict(judged).outlier.mean()
                record = {
                    "method": method,
                    "rate": verdict(model, data, rows).outlier.mean(),
                    "far": verdict(model, data, moved).outlier.mean(),
                    "guard's gain": verdict(model, data, new).outlier.mean() - unguarded,
                }
                if issubclass(detector_class(method), HasClassicalThreshold):
                    options |= {"threshold": "classical", "outliers": examples}
                    model = Model.fit(data, feedback=SILENT, **options)
                    record["classical"] = verdict(model, data, rows).outlier.mean()
                records.append(record)
        grouped = pd.DataFrame(records).groupby("method", sort=False)
        table = grouped.mean().assign(error=grouped.rate.sem())
        print(f"{name}\n{table.round(4).to_string()}", flush=True)


def rates(data, **options):
    """The mean rate, and that of the class with the highest."""
    flagged = []
    for seed in range(DIVISIONS):
        rows, fresh, _ = division(data, seed)
        model = Model.fit(rows, seed=seed, feedback=SILENT, **options)
        flagged.append(pd.DataFrame({"y": fresh.y, "alarm": verdict(model, rows, fresh.x).outlier}))
    alarms = pd.concat(flagged)
    return f"{alarms.alarm.mean():.4f}; worst class {alarms.groupby('y').alarm.mean().max():.3f}"


def default(folder, names, divide):
    """The default model, with every class known."""
    for name in names:
        print(f"{name}: {rates(replace(read(folder, name), divide=divide))}", flush=True)


def unequal(_, names, divide):
    """Any table whose classes differ in size, with and without a threshold for each."""
    for path in names:
        for method in ("nusa-kernel", "knn"):
            for per_class in (False, True):
                found = rates(nusa.read(path, divide=divide), method=method, per_class=per_class)
                print(f"{Path(path).name}, {method}, per class {per_class}: {found}", flush=True)


def correlated(*_):
    """3,000 simulated rows of 12 columns and three classes, each row like the one before it."""

    def rows(correlation, seed):
        noise = np.random.default_rng(seed).normal(size=(3000, 12)) * np.sqrt(1 - correlation**2)
        y = np.arange(3000) // 1000
        return lfilter([1], [1, -correlation], noise, axis=0) + 4 * np.eye(12)[y], y

    for divide in ("auto", "random"):
        found = [
            Model.fit(*rows(0.9, seed), divide=divide, feedback=SILENT)
            .predict(rows(0.9, 100 + seed)[0])
            .outlier.mean()
            for seed in range(DIVISIONS)
        ]
        print(f"Correlation 0.9, divide {divide}: {np.mean(found):.4f}", flush=True)


def hidden(folder, names, divide):
    """The share caught of each class, hidden in turn, by the default model and by lof's."""
    for name in names:
        data = replace(read(folder, name), divide=divide)
        for method in ("nusa-kernel", "lof"):
            caught = {}
            for value, label in data.classes.name_of.items():
                known = data.classes.label_texts(data.classes.others([value]))
                model = Model.fit(data, method=method, known=known, feedback=SILENT)
                caught[label] = verdict(
                    model, data, data.parts["train"].select_classes([value]).x
                ).outlier.mean()
            shares = ", ".join(f"{label} {share:.2f}" for label, share in caught.items())
            print(f"{name}, {method}: {np.mean(list(caught.values())):.3f} ({shares})", flush=True)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (methods, default, unequal, correlated, hidden)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("data", type=Path, nargs="?", help="the suite's folder")
    parser.add_argument("sets", nargs="*", default=[*TABLES, *EMBEDDED])
    parser.add_argument("--divide", choices=["auto", "random"], default="auto")
    flags = parser.parse_args()
    cases[flags.case](flags.data, flags.sets, flags.divide)
