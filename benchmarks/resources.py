"""Measure the time and peak memory of whole commands. It needs Unix."""

import argparse
import filecmp
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nusa.settings.paths import BUNDLED_FEATURES
from timed.timing import NUSA

GIGABYTES_PER_RSS_UNIT = (1 if sys.platform == "darwin" else 1024) / 1e9
IMPORT_TORCH = (sys.executable, "-c", "import torch")
N_WORKER_RUNS = 3
N_WORKER_SPLITS = 24
N_START_RUNS = 9
SIZE_FACTOR = 10
N_DETECTOR_TRAIN = 100_000
N_DETECTOR_TEST = 20_000
N_PREDICT_TRAIN = 10_000
N_PREDICT_NEW = 1_000_000
N_FIT_ROWS = (100_000, 300_000, 1_000_000)
N_TABLE_CLASSES = 7

# Each detector runs in a process of its own, so that its peak memory is its own.
DETECTOR_SETUPS = {
    "nusa-kernel": "detector = nusa.make_detector('nusa-kernel'); score = detector.outlier_score",
    "PyOD's LOF": (
        "from pyod.models.lof import LOF; detector = LOF(); score = detector.decision_function"
    ),
}
DETECTOR_SCRIPT = """
import nusa, numpy as np, resource, time
{setup}
rng = np.random.default_rng(0)
y = np.arange({n_train} + {n_test}) % 10
x = rng.normal(size=(10, 64))[y] + rng.normal(size=(len(y), 64))
start = time.perf_counter()
detector.fit(x[:{n_train}], y[:{n_train}])
fitted = time.perf_counter()
score(x[{n_train}:])
scored = time.perf_counter()
print(fitted - start, scored - fitted, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


class Usage(NamedTuple):
    """The wall and CPU time of a command, and the peak resident memory of its largest process."""

    seconds: float
    cpu_seconds: float
    gigabytes: float

    def __str__(self) -> str:
        """Show them, rounded."""
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} CPU s, {self.gigabytes:.2f} GB"


def measure(*arguments: object, program: tuple[str, ...] = NUSA) -> Usage:
    """Run a command, by default `nusa`, and return what it used."""
    start = time.perf_counter()
    process = subprocess.Popen([*program, *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        raise SystemExit(f"This command failed: {process.args}")
    return Usage(
        seconds=seconds,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        gigabytes=usage.ru_maxrss * GIGABYTES_PER_RSS_UNIT,
    )


def compare_workers(folder: Path) -> None:
    """Time one worker against two, as the medians of interleaved runs."""
    run = ["run", "--features", "bundled", "--n-known", 5, "--first", N_WORKER_SPLITS]
    seconds = {1: [], 2: []}
    for repeat in range(N_WORKER_RUNS):
        for n_workers, times in seconds.items():
            out = folder / f"{repeat}-{n_workers}"
            times.append(measure(*run, "--workers", n_workers, "--out", out).seconds)
    one = statistics.median(seconds[1])
    two = statistics.median(seconds[2])
    print(f"{seconds}\nOne worker {one:.1f} s, two workers {two:.1f} s: ratio {one / two:.2f}")


def scale_up_features(folder: Path) -> None:
    """Run the paper's methods on one class split, and again with ten times the training samples."""
    arrays = dict(np.load(BUNDLED_FEATURES))
    x = arrays["train_x"].astype(np.float32)
    y = arrays["train_y"]
    n_known_samples = np.isin(y, [0, 2]).sum()
    rng = np.random.default_rng(0)
    for factor in (1, SIZE_FACTOR):
        jitter = 0.1 * x.std(axis=0) * rng.standard_normal((factor, *x.shape), np.float32)
        enlarged = {"train_x": np.concatenate(x + jitter), "train_y": np.tile(y, factor)}
        path = folder / f"{factor}.npz"
        np.savez(path, **(arrays | enlarged))
        out = folder / str(factor)
        usage = measure("run", "--features", path, "--known", "0,2", "--workers", 1, "--out", out)
        print(f"{n_known_samples * factor:,} known samples: {usage}")


def scale_up_table(folder: Path, path: str) -> None:
    """Run the default comparison on a numeric table, and again with ten times the rows."""
    frame = pd.read_csv(path)
    numbers = frame.select_dtypes("number")
    class_means = numbers.groupby(frame.iloc[:, -1]).transform("mean")
    residuals = (numbers - class_means).to_numpy()
    rng = np.random.default_rng(0)
    # The noise is large enough that the new rows are not near-duplicates of the old.
    enlarged = pd.concat(
        frame.assign(**(numbers + 0.3 * rng.permutation(residuals))) for _ in range(SIZE_FACTOR)
    )
    enlarged_path = folder / "enlarged.csv"
    enlarged.to_csv(enlarged_path, index=False)

    small = measure("run", "--features", path, "--out", folder / "small")
    large = measure("run", "--features", enlarged_path, "--out", folder / "large")
    print(f"{len(frame):,} rows: {small}")
    print(f"{len(enlarged):,} rows: {large}")
    time_ratio = large.seconds / small.seconds
    print(f"Ratios: time {time_ratio:.1f}, memory {large.gigabytes / small.gigabytes:.1f}")


def compare_kernel_with_lof(_: Path) -> None:
    """Time `nusa-kernel` against PyOD's LOF on 100,000 samples of 64 features."""
    fit_seconds = {}
    score_seconds = {}
    for name, setup in DETECTOR_SETUPS.items():
        code = DETECTOR_SCRIPT.format(setup=setup, n_train=N_DETECTOR_TRAIN, n_test=N_DETECTOR_TEST)
        output = subprocess.check_output([sys.executable, "-W", "ignore", "-c", code])
        fit_seconds[name], score_seconds[name], peak_rss = map(float, output.split())
        print(
            f"{name}: fit {fit_seconds[name]:.1f} s, "
            f"{N_DETECTOR_TEST / score_seconds[name]:,.0f} samples a second, "
            f"{peak_rss * GIGABYTES_PER_RSS_UNIT:.2f} GB"
        )
    fit_ratio = fit_seconds["PyOD's LOF"] / fit_seconds["nusa-kernel"]
    score_ratio = score_seconds["PyOD's LOF"] / score_seconds["nusa-kernel"]
    print(f"Ratios: fit {fit_ratio:.1f}, score {score_ratio:.1f}")


def predict_one_row(folder: Path, path: str) -> None:
    """Time `nusa predict` on one row against `import torch`, as the medians of interleaved runs."""
    model = folder / "model.safetensors"
    measure("fit", "--features", path, "--out", model)
    pd.read_csv(path, nrows=1).to_csv(folder / "one.csv", index=False)
    predict_runs = []
    torch_runs = []
    for _ in range(N_START_RUNS):
        predict_runs.append(measure("predict", model, folder / "one.csv"))
        torch_runs.append(measure(program=IMPORT_TORCH))
    seconds = statistics.median(run.seconds for run in predict_runs)
    gigabytes = statistics.median(run.gigabytes for run in predict_runs)
    torch_seconds = statistics.median(run.seconds for run in torch_runs)
    print(
        f"{seconds:.2f} s, {gigabytes:.2f} GB; import torch {torch_seconds:.2f} s: "
        f"ratio {seconds / torch_seconds:.2f}"
    )


def write_table(path: Path, n_rows: int, n_columns: int) -> None:
    """Write a CSV of Gaussian classes."""
    rng = np.random.default_rng(n_rows)
    y = rng.integers(N_TABLE_CLASSES, size=n_rows)
    x = rng.normal(size=(n_rows, n_columns)) + 3 * np.eye(n_columns)[y]
    header = ",".join([*(f"c{i}" for i in range(n_columns)), "label"])
    np.savetxt(path, np.column_stack([x, y]), fmt="%.6g", delimiter=",", header=header, comments="")


def fit_many_rows(folder: Path) -> None:
    """Time `nusa fit` on up to a million rows of 50 columns."""
    for n_rows in N_FIT_ROWS:
        write_table(folder / "train.csv", n_rows, n_columns=50)
        model = folder / f"{n_rows}.safetensors"
        usage = measure("fit", "--features", folder / "train.csv", "--out", model)
        print(f"{n_rows:,} rows: {usage}", flush=True)


def predict_on_two_cores(folder: Path, n_rows: str | int = N_PREDICT_NEW) -> None:
    """Time `nusa predict` on one core and on two, as medians of interleaved runs. Needs Linux."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) == 1:
        raise SystemExit("This needs two cores.")
    model = folder / "model.safetensors"
    write_table(folder / "train.csv", N_PREDICT_TRAIN, n_columns=16)
    write_table(folder / "new.csv", int(n_rows), n_columns=16)
    measure("fit", "--features", folder / "train.csv", "--out", model)
    runs = {1: [], 2: []}
    for _ in range(N_WORKER_RUNS):
        for n_cores, usages in runs.items():
            os.sched_setaffinity(0, cores[:n_cores])  # the command inherits it
            out = folder / f"{n_cores}.csv"
            usages.append(measure("predict", model, folder / "new.csv", "--out", out))
    if not filecmp.cmp(folder / "1.csv", folder / "2.csv", shallow=False):
        raise SystemExit("The predictions differ.")
    one, two = (Usage(*np.median(usages, axis=0)) for usages in runs.values())
    print(f"One core: {one}\nTwo cores: {two}\nRatio {one.seconds / two.seconds:.2f}")


def predict_many_rows(folder: Path) -> None:
    """Time `nusa predict` on a million rows of 16 columns."""
    write_table(folder / "train.csv", N_PREDICT_TRAIN, n_columns=16)
    write_table(folder / "new.csv", N_PREDICT_NEW, n_columns=16)
    model = folder / "model.safetensors"
    for method in ("nusa-auto", "nusa-kernel", "knn"):
        measure("fit", "--features", folder / "train.csv", "--method", method, "--out", model)
        usage = measure("predict", model, folder / "new.csv", "--out", folder / "out.csv")
        print(f"{method}: {usage}")


CASES = {
    "workers": compare_workers,
    "rows": scale_up_features,
    "table": scale_up_table,
    "kernel": compare_kernel_with_lof,
    "start": predict_one_row,
    "million": fit_many_rows,
    "predict": predict_many_rows,
    "cores": predict_on_two_cores,
}


def main() -> None:
    """Run the case, or the `nusa` command, that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "what",
        help="workers, rows, table FILE, kernel, start FILE, million, predict, cores [N_ROWS], "
        "or a nusa command",
    )
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    # With arguments, "predict" is the command and not the case.
    if args.what not in CASES or (args.what == "predict" and args.arguments):
        print(measure(args.what, *args.arguments))
        return
    with tempfile.TemporaryDirectory() as folder:
        CASES[args.what](Path(folder), *args.arguments)


if __name__ == "__main__":
    main()
