"""Time the fast engine against a plain loop, with one thread each, on the bundled features."""

import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import cpu_count
from pyod.models import abod, auto_encoder, hbos, iforest, knn, lof, mcd, ocsvm, pca, vae
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from nusa import Dataset, make_detector
from nusa.data.classes import ClassSplit
from nusa.preprocessing.column_encoder import ColumnEncoder
from nusa.settings.methods import expand_sets, resolve_method
from nusa.settings.settings import Experiment, Settings, load_settings
from nusa.support.arrays import Array
from nusa.support.hashing import split_seed
from nusa.support.logger import SILENT
from nusa.support.memory import keep_freed_memory
from nusa_experiments.config.description import environment
from nusa_experiments.config.splits import select_splits
from nusa_experiments.evaluation.jobs import Result
from nusa_experiments.execution.launch import read_data, run_settings
from nusa_experiments.execution.preparation import prepare, unsuitable_methods
from nusa_experiments.store.database import open_store

N_LOOP_SPLITS = 3  # the loop is too slow for all class splits
N_WARM_UP_SAMPLES = 200
N_WARM_UP_FEATURES = 8
PYOD = {
    "abod": lambda seed: abod.ABOD(),
    "hbos": lambda seed: hbos.HBOS(),
    "iforest": lambda seed: iforest.IForest(random_state=seed),
    "knn": lambda seed: knn.KNN(),
    "lof": lambda seed: lof.LOF(),
    "mcd": lambda seed: mcd.MCD(random_state=seed),
    "ocsvm": lambda seed: ocsvm.OCSVM(),
    "pca": lambda seed: pca.PCA(),
    "autoencoder": lambda seed: auto_encoder.AutoEncoder(
        random_state=seed, device="cpu", verbose=0
    ),
    "vae": lambda seed: vae.VAE(random_state=seed, device="cpu", verbose=0),
}


class FastRun(NamedTuple):
    """A whole run of the fast engine."""

    seconds: float  # wall time, with the set-up and the store
    results: dict[tuple[str, ClassSplit], Result]  # by method and class split


class LoopRun(NamedTuple):
    """One method on one class split, in the plain loop."""

    seconds: float  # wall time to fit and score
    auroc: float


def initialize_worker() -> None:
    """Limit the process to one thread, and give the loop the engine's allocator settings too."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    keep_freed_memory()
    warnings.simplefilter("ignore")


def read_and_split(settings: Settings) -> Dataset:
    """Return the data as the engine splits it."""
    data, _ = prepare(read_data(settings, SILENT), settings.only(Experiment), SILENT)
    return data


def time_fast_engine(settings: Settings) -> FastRun:
    """Run every method on every class split, as `nusa run` does."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        summary = run_settings(settings, Path(folder), (), SILENT)
        seconds = time.perf_counter() - start
        assert not summary.failures, summary.failures
        with open_store(Path(folder)) as store:
            results = {(result.job.method, result.job.split): result for result in store.results()}
    return FastRun(seconds=seconds, results=results)


def warm_up(method: str, x: Array, seed: int) -> None:
    """Run a method on a few samples, so that importing and compiling are not timed."""
    x = x[:N_WARM_UP_SAMPLES, :N_WARM_UP_FEATURES].copy()
    if method in PYOD:
        PYOD[method](seed).fit(x).decision_function(x)
    else:
        y = np.arange(N_WARM_UP_SAMPLES) % 2
        make_detector(method, min_steps=0).reference().fit(x, y).outlier_score(x)


def time_plain_loop(settings: Settings, split: ClassSplit, method: str) -> LoopRun:
    """Run one method on one class split: PyOD itself, or one torch network at a time."""
    data = read_and_split(settings)
    train = data.parts["train"].select_classes(split)
    test = data.parts["test"].select_classes(data.classes.values)
    encoder = ColumnEncoder(data.scale).fit(train.x, None, data.schema)
    train_x = encoder.transform(train.x)
    test_x = encoder.transform(test.x)
    seed = split_seed(0, split)
    warm_up(method, train_x, seed)

    start = time.perf_counter()
    if method in PYOD:
        scores = PYOD[method](seed).fit(train_x).decision_function(test_x)
    else:
        scores = (
            make_detector(method, seed=seed).reference().fit(train_x, train.y).outlier_score(test_x)
        )
    seconds = time.perf_counter() - start
    return LoopRun(seconds=seconds, auroc=roc_auc_score(~np.isin(test.y, split), scores))


def print_table(
    fast: FastRun, loop: dict[str, dict[ClassSplit, LoopRun]], splits: list[ClassSplit]
) -> None:
    """Print the seconds per class split of each method, and of all together, as Markdown."""
    print("| Method | Loop, s | Fast, s | Ratio | Largest AUROC difference |")
    print("|---|--:|--:|--:|--:|")
    loop_total = 0.0
    for method, runs in loop.items():
        loop_seconds = np.mean([run.seconds for run in runs.values()])
        fast_seconds = np.mean([fast.results[method, split].seconds for split in splits])
        difference = max(
            abs(fast.results[method, split].evaluation.metrics["auroc"] - run.auroc)
            for split, run in runs.items()
        )
        print(
            f"| {method} | {loop_seconds:.2f} | {fast_seconds:.2f} "
            f"| {loop_seconds / fast_seconds:.1f} | {difference:.0e} |"
        )
        loop_total += loop_seconds
    fast_total = fast.seconds / len(splits)
    ratio = loop_total / fast_total
    print(f"| all | {loop_total:.1f} | {fast_total:.2f} | {ratio:.1f} | |", flush=True)


def compare_speed(**options: Any) -> None:
    """Time both on the run that these options of `nusa run` describe, and print the table.

    They run at the same time on two cores, so that both meet the same load.
    """
    settings = load_settings(**options, workers=1, device="cpu")
    data = read_and_split(settings)
    splits = select_splits(settings, data.classes)
    step = max(len(splits) // N_LOOP_SPLITS, 1)
    loop_splits = splits[::step][:N_LOOP_SPLITS]
    methods = [resolve_method(name, {}) for name in expand_sets(settings.methods, {})]
    skipped = unsuitable_methods(methods, data, splits, SILENT)
    names = [method.name for method in methods if method.name not in skipped]

    with ProcessPoolExecutor(
        max_workers=min(2, cpu_count()),
        mp_context=get_context("spawn"),
        initializer=initialize_worker,
    ) as pool:
        fast = pool.submit(time_fast_engine, settings)
        futures = {
            (name, split): pool.submit(time_plain_loop, settings, split, name)
            for name in names
            for split in loop_splits
        }
    loop = {name: {split: futures[name, split].result() for split in loop_splits} for name in names}
    print_table(fast.result(), loop, splits)
    for name, reason in skipped.items():
        print(f"Both skip {name}. {reason}")


if __name__ == "__main__":
    print(environment())
    compare_speed(features="bundled", methods="paper", n_known=5, sample=64)
