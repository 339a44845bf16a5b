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

from nusa_experiments.config.paths import BUNDLED_FEATURES

NUSA = [sys.executable, "-c", "from nusa_cli.main import main; main()"]


def measure(*words):
    """The seconds of a nusa command, and the peak resident gigabytes of its largest process."""
    start = time.perf_counter()
    process = subprocess.Popen([*NUSA, *map(str, words)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e9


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


def predict(folder):
    """A million rows of 16 columns through `nusa predict`."""
    rng = np.random.default_rng(0)
    header = ",".join([*(f"c{i}" for i in range(16)), "label"])
    for name, count in (("train", 10_000), ("new", 1_000_000)):
        y = rng.integers(7, size=count)
        table = np.c_[rng.normal(size=(count, 16)) + 3 * np.eye(16)[y], y]
        np.savetxt(folder / f"{name}.csv", table, "%.6g", ",", header=header, comments="")
    model = folder / "model.safetensors"
    for method in ("nusa", "knn"):
        measure("fit", "--features", folder / "train.csv", "--method", method, "--out", model)
        seconds, peak = measure("predict", model, folder / "new.csv", "--out", folder / "out.csv")
        print(f"{method}: {seconds:.0f} s, {peak:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "what", nargs=argparse.REMAINDER, help="workers, rows, predict, or a nusa command"
    )
    what = parser.parse_args().what
    named = {function.__name__: function for function in (workers, rows, predict)}
    if len(what) == 1:
        with tempfile.TemporaryDirectory() as scratch:
            named[what[0]](Path(scratch))
    else:
        print("{:.0f} s, {:.2f} GB".format(*measure(*what)))
