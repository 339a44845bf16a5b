"""Time the default table model beside gradient boosting with an isolation forest, on one thread.

Each ratio is the peer's CPU time over ours, so above 1 we are faster. Each time is the least of
a few interleaved runs.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from threadpoolctl import threadpool_limits

from nusa import Model
from nusa.support.arrays import Array
from nusa.support.logger import SILENT
from suite_data import read

BATCH_ROWS = 20_000
N_RUNS = 3
N_ONE_ROW_RUNS = 30
SUITE_TABLES = ("dry-beans", "pendigits", "segment")
# Rows, columns and classes.
MADE_UP_SHAPES = ((400, 10, 3), (20_000, 36, 6), (100_000, 50, 4))


class BoostingWithIsolationForest:
    """What a scikit-learn user would build, at its defaults."""

    def __init__(self, x: Array, y: Array) -> None:
        self.classifier = HistGradientBoostingClassifier(random_state=0).fit(x, y)
        self.detector = IsolationForest(random_state=0).fit(x)

    def predict(self, x: Array) -> tuple[Array, Array]:
        """Return the class probabilities and the outlier scores."""
        return self.classifier.predict_proba(x), self.detector.score_samples(x)


def speed_ratio(peer: Callable[[], Any], ours: Callable[[], Any], n_runs: int) -> float:
    """Return the peer's least CPU time over ours."""
    seconds = np.empty((n_runs, 2))
    for run, side in np.ndindex(seconds.shape):
        start = time.process_time()
        (peer, ours)[side]()
        seconds[run, side] = time.process_time() - start
    peer_seconds, our_seconds = seconds.min(axis=0)
    return peer_seconds / our_seconds


def onnx_predictor(model: Model) -> Callable[[Array], Any]:
    """Return a function that runs the model's ONNX export on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        model.export(path, feedback=SILENT)
        session = onnxruntime.InferenceSession(path, options)
    return lambda x: session.run(None, {"x": x})


def measure(x: Array, y: Array) -> dict[str, float]:
    """Return the ratios for fitting, for a batch and for one row."""
    peer = BoostingWithIsolationForest(x, y)
    model = Model.fit(x, y, feedback=SILENT)
    batch = np.random.default_rng(0).choice(x, BATCH_ROWS)
    row = batch[:1]
    run_onnx = onnx_predictor(model)
    return {
        "fit": speed_ratio(
            lambda: BoostingWithIsolationForest(x, y),
            lambda: Model.fit(x, y, feedback=SILENT),
            N_RUNS,
        ),
        "batch": speed_ratio(lambda: peer.predict(batch), lambda: model.predict(batch), N_RUNS),
        "one row": speed_ratio(
            lambda: peer.predict(row), lambda: model.predict(row), N_ONE_ROW_RUNS
        ),
        "batch, ONNX": speed_ratio(lambda: peer.predict(batch), lambda: run_onnx(batch), N_RUNS),
        "one row, ONNX": speed_ratio(
            lambda: peer.predict(row), lambda: run_onnx(row), N_ONE_ROW_RUNS
        ),
    }


def main() -> None:
    """Print the ratios on made-up tables, and on some of the suite's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the suite's folder")
    folder = parser.parse_args().data
    tables = {
        f"made up, {n_rows:,} × {n_columns}": make_classification(
            n_rows, n_columns, n_informative=n_columns // 2, n_classes=n_classes, random_state=0
        )
        for n_rows, n_columns, n_classes in MADE_UP_SHAPES
    }
    for name in SUITE_TABLES if folder else ():
        samples = read(folder, name).parts["train"]
        tables[f"{name}, {len(samples.x):,} × {samples.x.shape[1]}"] = (samples.x, samples.y)
    with threadpool_limits(1):
        ratios = {name: measure(x, y) for name, (x, y) in tables.items()}
    print(pd.DataFrame(ratios).T.round(2).to_string())


if __name__ == "__main__":
    main()
