"""Time and peak memory of whole commands: workers, more rows, more splits, and `predict`. Unix."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from nusa.settings.paths import BUNDLED_FEATURES

UNIT = (1 if sys.platform == "darwin" else 1024) / 1e9  # of ru_maxrss, in gigabytes
NUSA = [sys.executable, "-c", "from nusa_cli.main import main; main()"]


def measure(*words, program=NUSA):
    """The seconds of a nusa command, and the peak resident gigabytes of its largest process."""
    start = time.perf_counter()
    process = subprocess.Popen([*program, *map(str, words)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * UNIT


def workers(folder):
    """One worker against two: the median of three interleaved runs."""
    seconds = {1: [], 2: []}
    for turn in range(3):
        for count, times in seconds.items():
            words = "--features", "bundled", "--n-known", 5, "--first", 24, "--workers", count
            times.append(measure("run", *words, "--out", folder / f"{turn}-{count}")[0])
    one, two = map(statistics.median, seconds.values())
    print(f"{seconds}\nOne worker {one:.1f} s, two workers {two:.1f} s: ratio {one / two:.2f}")


def rows(folder):
    """The twelve methods on one split, with the training rows as they are and ten times over."""
    arrays, rng = dict(np.load(BUNDLED_FEATURES)), np.random.default_rng(0)
    x, y = arrays["train_x"].astype(np.float32), arrays["train_y"]
    for factor in (1, 10):
        jitter = 0.1 * x.std(0) * rng.standard_normal((factor, *x.shape), np.float32)
        more = {"train_x": np.concatenate(x + jitter), "train_y": np.tile(y, factor)}
        np.savez(path := folder / f"{factor}.npz", **arrays | more)
        words = "--features", path, "--known", "0,2", "--workers", 1
        seconds, peak = measure("run", *words, "--out", folder / str(factor))
        print(f"{np.isin(y, [0, 2]).sum() * factor:,} known rows: {seconds:.0f} s, {peak:.2f} GB")


def table(folder, path):
    """`run` with no other flag on a table of numbers, as it is and with ten times the rows."""
    frame, rng = pd.read_csv(path), np.random.default_rng(0)
    numbers = frame.select_dtypes("number")
    within = (numbers - numbers.groupby(frame.iloc[:, -1]).transform("mean")).to_numpy()
    # New rows of the same shape, far enough from the old not to be near-copies.
    more = pd.concat(frame.assign(**numbers + 0.3 * rng.permutation(within)) for _ in range(10))
    more.to_csv(folder / "more.csv", index=False)
    found = [
        measure("run", "--features", source, "--out", folder / str(number))
        for number, source in enumerate([path, folder / "more.csv"])
    ]
    for count, (seconds, peak) in zip((len(frame), len(more)), found, strict=True):
        print(f"{count:,} rows: {seconds:.0f} s, {peak:.2f} GB")
    print("Ratios: time {:.1f}, memory {:.1f}".format(*np.divide(found[1], found[0])))


def kernel(folder):
    """The default method beside PyOD's LOF on 100,000 rows of 64 columns, a process for each."""
    found = {}
    for name, maker in {
        "nusa-kernel": "nusa.make_detector('nusa-kernel'); score = d.outlier_score",
        "PyOD's LOF": "__import__('pyod.models.lof').models.lof.LOF(); score = d.decision_function",
    }.items():
        code = (
            f"import nusa, numpy as np, resource, time; d = {maker}\n"
            "rng, y = np.random.default_rng(0), np.arange(120_000) % 10\n"
            "x = rng.normal(size=(10, 64))[y] + rng.normal(size=(120_000, 64))\n"
            "a = time.perf_counter(); d.fit(x[:100_000], y[:100_000])\n"
            "b = time.perf_counter(); score(x[100_000:])\n"
            "print(b - a, time.perf_counter() - b, resource.getrusage(0).ru_maxrss)"
        )
        words = [sys.executable, "-W", "ignore", "-c", code]
        found[name] = fit, score, peak = np.array(subprocess.check_output(words).split(), float)
        print(f"{name}: fit {fit:.1f} s, {20_000 / score:,.0f} rows a second, {peak * UNIT:.2f} GB")
    ours, theirs = found.values()
    print("Ratios: fit {:.1f}, score {:.1f}".format(*theirs / ours))


def start(folder, path):
    """`nusa predict` on one row beside `import torch`: the medians of nine interleaved runs."""
    measure("fit", "--features", path, "--out", model := folder / "model.safetensors")
    pd.read_csv(path, nrows=1).to_csv(folder / "one.csv", index=False)
    ours, theirs = [], []
    for _ in range(9):
        ours.append(measure("predict", model, folder / "one.csv"))
        theirs.append(measure(program=[sys.executable, "-c", "import torch"]))
    (seconds, peak), (torch, _) = np.median(ours, 0), np.median(theirs, 0)
    print(
        f"{seconds:.2f} s, {peak:.2f} GB; import torch {torch:.2f} s: ratio {seconds / torch:.2f}"
    )


def predict(folder):
    """A million rows of 16 columns through `nusa predict`."""
    rng = np.random.default_rng(0)
    header = ",".join([*(f"c{i}" for i in range(16)), "label"])
    for name, count in (("train", 10_000), ("new", 1_000_000)):
        y = rng.integers(7, size=count)
        table = np.c_[rng.normal(size=(count, 16)) + 3 * np.eye(16)[y], y]
        np.savetxt(folder / f"{name}.csv", table, "%.6g", ",", header=header, comments="")
    model = folder / "model.safetensors"
    for method in ("nusa-kernel", "knn"):
        measure("fit", "--features", folder / "train.csv", "--method", method, "--out", model)
        seconds, peak = measure("predict", model, folder / "new.csv", "--out", folder / "out.csv")
        print(f"{method}: {seconds:.0f} s, {peak:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "what",
        nargs=argparse.REMAINDER,
        help="workers, rows, table FILE, kernel, start FILE, predict, or a command",
    )
    what = parser.parse_args().what
    named = {function.__name__: function for function in (workers, rows, table, kernel, start)}
    if what[0] in named or what == ["predict"]:
        with tempfile.TemporaryDirectory() as scratch:
            named.get(what[0], predict)(Path(scratch), *what[1:])
    else:
        print("{:.0f} s, {:.2f} GB".format(*measure(*what)))
