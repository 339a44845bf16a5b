"""The fast engine beside a plain loop, at one thread each, on the bundled features."""

import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from joblib import cpu_count
from pyod.models import abod, auto_encoder, hbos, iforest, knn, lof, mcd, ocsvm, pca, vae
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from nusa import make_detector
from nusa.preprocessing.column_encoder import ColumnEncoder
from nusa.settings.methods import expand_sets, resolve_method
from nusa.settings.settings import Experiment, load_settings
from nusa.support.devices import keep_freed_memory
from nusa.support.hashing import split_seed
from nusa.support.logger import SILENT
from nusa_experiments.comparison import read_data, run_settings
from nusa_experiments.config.description import environment
from nusa_experiments.config.splits import select_splits
from nusa_experiments.execution.preparation import prepare, unsuitable_methods
from nusa_experiments.store.database import open_store

LOOP_SPLITS = 3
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


def one_thread():
    torch.set_num_threads(1)
    threadpool_limits(1)
    keep_freed_memory()  # for the loop too
    warnings.simplefilter("ignore")


def fast_engine(settings):
    """The wall seconds of a whole run, set-up and store included, and its results."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        assert not run_settings(settings, Path(folder), (), SILENT).failures
        seconds = time.perf_counter() - start
        with open_store(Path(folder)) as store:
            return seconds, {(r.job.method, r.job.split): r for r in store.results()}


def divided(settings):
    return prepare(read_data(settings, SILENT), settings.only(Experiment), SILENT)[0]


def plain_loop(settings, split, name):
    """A method's seconds and AUROC on one split: PyOD itself, or one torch net at a time."""
    data = divided(settings)
    train, test = (
        data.parts["train"].select_classes(split),
        data.parts["test"].select_classes(data.classes.values),
    )
    encoder, seed = ColumnEncoder(data.scale).fit(train.x, None, data.schema), split_seed(0, split)
    x, queries = encoder.transform(train.x), encoder.transform(test.x)
    # So that importing and compiling are not timed.
    warm = PYOD[name](seed) if name in PYOD else make_detector(name, min_steps=0).reference()
    warm.fit(few := x[:200, :8].copy(), *[np.arange(200) % 2] * (name not in PYOD))
    (warm.decision_function if name in PYOD else warm.outlier_score)(few)
    start = time.perf_counter()
    if name in PYOD:
        scores = PYOD[name](seed).fit(x).decision_function(queries)
    else:
        scores = make_detector(name, seed=seed).reference().fit(x, train.y).outlier_score(queries)
    return time.perf_counter() - start, roc_auc_score(~np.isin(test.y, split), scores)


def side_by_side(**flags):
    """On two cores, so that both meet the same conditions. The loop takes a few of the splits."""
    settings = load_settings(**flags, workers=1, device="cpu")
    data = divided(settings)
    splits = select_splits(settings, data.classes)
    looped = splits[:: len(splits) // LOOP_SPLITS or 1][:LOOP_SPLITS]
    methods = [resolve_method(name, {}) for name in expand_sets(settings.methods, {})]
    skipped = unsuitable_methods(methods, data, splits, SILENT)
    names = [method.name for method in methods if method.name not in skipped]
    with ProcessPoolExecutor(min(2, cpu_count()), get_context("spawn"), one_thread) as pool:
        fast_run = pool.submit(fast_engine, settings)
        loops = {n: [pool.submit(plain_loop, settings, s, n) for s in looped] for n in names}
        loops = {name: np.transpose([run.result() for run in runs]) for name, runs in loops.items()}
        fast_total, results = fast_run.result()

    print("| Method | Loop, s | Fast, s | Ratio | Largest AUROC gap |\n|---|--:|--:|--:|--:|")
    for name, (seconds, aurocs) in loops.items():
        loop, fast = seconds.mean(), np.mean([results[name, split].seconds for split in splits])
        gap = np.abs([results[name, s].evaluation.metrics["auroc"] for s in looped] - aurocs).max()
        print(f"| {name} | {loop:.2f} | {fast:.2f} | {loop / fast:.1f} | {gap:.0e} |")
    loop, fast = sum(seconds.mean() for seconds, _ in loops.values()), fast_total / len(splits)
    print(f"| all | {loop:.1f} | {fast:.2f} | {loop / fast:.1f} | |", flush=True)
    for name, reason in skipped.items():
        print(f"Both leave out {name}. {reason}")


if __name__ == "__main__":
    print(environment())
    side_by_side(features="bundled", methods="paper", n_known=5, sample=64)
