"""Measure `nusa run` on made-up features of ImageNet's size, in a memory-mapped folder.

For each method it prints the command's CPU time and its peak anonymous memory. That leaves out
the mapped file's pages, which the system takes back when it needs them. It needs Linux.

    python benchmarks/imagenet_scale.py                  # 10.5 GB of disk
    python benchmarks/imagenet_scale.py --rows 128000    # a tenth
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
from numpy.lib.format import open_memmap

from nusa.detectors.registry import DEFAULT_METHOD
from nusa.support.arrays import batch_slices
from timed.timing import NUSA

METHODS = f"msp,max-logit,energy,vim,mahalanobis,knn,{DEFAULT_METHOD}"
POLL_SECONDS = 0.02
BYTES_PER_GB = 1e9
CENTRE_SPREAD = 0.4  # in units of the noise


class Usage(NamedTuple):
    """What a command used."""

    cpu_seconds: float
    peak_anonymous_bytes: int


def write_features(folder: Path, n_rows: int, n_columns: int, n_classes: int, n_test: int) -> None:
    """Write rectified Gaussian classes, their last layer, and an OOD set of other classes."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, CENTRE_SPREAD, (2 * n_classes, n_columns)).astype(np.float32)
    test_y = np.arange(n_test) % n_classes
    train_y = np.arange(n_rows) * n_classes // n_rows
    for name, y in {"train": train_y, "test": test_y, "outside_new": test_y + n_classes}.items():
        x = open_memmap(folder / f"{name}_x.npy", "w+", np.float32, (len(y), n_columns))
        for rows in batch_slices(len(y), n_columns):
            noise = rng.standard_normal((len(y[rows]), n_columns), np.float32)
            x[rows] = np.maximum(centres[y[rows]] + noise, 0)
        x.flush()

    weight = centres[:n_classes] - centres[:n_classes].mean(axis=1, keepdims=True)
    meta = {"scale": "none", "backbone_classes": list(range(n_classes))}
    arrays = {
        "train_y": train_y,
        "test_y": test_y,
        "head_weight": weight,
        "head_bias": np.zeros(n_classes),
        "meta": json.dumps(meta),
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


def measure(*arguments: object) -> Usage:
    """Run `nusa` with these arguments, and return what it used."""
    process = subprocess.Popen([*NUSA, *map(str, arguments)], stdout=subprocess.DEVNULL)
    watched = psutil.Process(process.pid)
    peak = 0
    while True:
        memory = watched.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        ended, status, usage = os.wait4(process.pid, os.WNOHANG)
        if ended:
            break
        time.sleep(POLL_SECONDS)
    if status != 0:
        raise SystemExit(f"This command failed: {process.args}")
    return Usage(cpu_seconds=usage.ru_utime + usage.ru_stime, peak_anonymous_bytes=peak)


def main() -> None:
    """Write the features, and run each method on them in a process of its own."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1_281_167, help="of the training split")
    parser.add_argument("--columns", type=int, default=2048)
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--test-rows", type=int, default=1000, help="and as many OOD samples")
    parser.add_argument("--methods", default=METHODS, help="separated by commas")
    parser.add_argument("--workers", type=int, default=1, help="the number of threads")
    parser.add_argument("--scratch", help="a folder on a disk, not in memory, for the features")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        features = Path(scratch, "features")
        features.mkdir()
        write_features(features, options.rows, options.columns, options.classes, options.test_rows)
        size = (features / "train_x.npy").stat().st_size / BYTES_PER_GB
        print(f"{options.rows:,} rows of {options.columns:,} columns: {size:.2f} GB\n")
        print("| Method | CPU s, whole command | CPU s, the method | Peak anonymous GB | AUROC |")
        print("|---|--:|--:|--:|--:|")
        for number, method in enumerate(options.methods.split(",")):
            out = Path(scratch, f"run-{number}")
            run = ["run", "--features", features, "--methods", method, "--out", out]
            usage = measure(*run, "--workers", options.workers)
            [result] = pd.read_csv(out / "metrics.csv").itertuples()
            gigabytes = usage.peak_anonymous_bytes / BYTES_PER_GB
            print(
                f"| `{method}` | {usage.cpu_seconds:.0f} | {result.seconds:.0f} | {gigabytes:.2f} "
                f"| {result.auroc:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
