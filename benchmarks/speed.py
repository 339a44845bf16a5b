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
from nusa.detectors.registry import PAPER_METHODS
from nusa.devices import keep_freed_memory
from nusa.feedback import SILENT
from nusa.model.stage import split_seed
from nusa_experiments.comparison import read_features, run_settings
from nusa_experiments.config.description import environment
from nusa_experiments.config.settings import load_settings
from nusa_experiments.config.splits import select_splits
from nusa_experiments.store.database import open_store

FAST_SPLITS, LOOP_SPLITS = 64, 3
SETTINGS = load_settings(features="bundled", n_known=5, sample=FAST_SPLITS, workers=1, device="cpu")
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


def fast_engine():
    """The wall seconds for each split, set-up and store included, and the results."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        assert not run_settings(SETTINGS, Path(folder), (), SILENT).failures
        seconds = (time.perf_counter() - start) / FAST_SPLITS
        with open_store(Path(folder)) as store:
            return seconds, {(r.job.method, r.job.split): r for r in store.results()}


def plain_loop(split):
    """Each method's seconds and AUROC on one split: PyOD itself, and one torch net at a time."""
    dataset, measured = read_features(SETTINGS, SILENT), {}
    train, test = dataset.parts["train"].of(split), dataset.parts["test"].of(dataset.classes.values)
    x, y, queries, labels, seed = train.x, train.y, test.x, test.y, split_seed(0, split)
    for name in PAPER_METHODS:
        if name in PYOD:
            PYOD[name](seed).fit(x[:200])  # so that compiling is not timed
        start = time.perf_counter()
        if name in PYOD:
            scores = PYOD[name](seed).fit(x).decision_function(queries)
        else:
            net = make_detector(name, seed=seed).reference().fit(x, y)
            scores = net.outlier_score(queries)
        measured[name] = time.perf_counter() - start, roc_auc_score(~np.isin(labels, split), scores)
    return measured


def main():
    splits = select_splits(SETTINGS, read_features(SETTINGS, SILENT).classes)
    looped = splits[:: FAST_SPLITS // LOOP_SPLITS][:LOOP_SPLITS]
    # Side by side on two cores, so that both meet the same conditions.
    with ProcessPoolExecutor(min(2, cpu_count()), get_context("spawn"), one_thread) as pool:
        fast_run = pool.submit(fast_engine)
        loops = list(pool.map(plain_loop, looped))
        fast_total, results = fast_run.result()

    print(environment())
    print("| Method | Loop, s | Fast, s | Ratio | Largest AUROC gap |\n|---|--:|--:|--:|--:|")
    for name in PAPER_METHODS:
        seconds, aurocs = np.transpose([measured[name] for measured in loops])
        loop, fast = seconds.mean(), np.mean([results[name, split].seconds for split in splits])
        gap = np.abs(
            [results[name, split].evaluation.metrics["auroc"] for split in looped] - aurocs
        ).max()
        print(f"| {name} | {loop:.2f} | {fast:.2f} | {loop / fast:.1f} | {gap:.0e} |")
    loop_total = np.mean([sum(seconds for seconds, _ in measured.values()) for measured in loops])
    print(f"| all twelve | {loop_total:.1f} | {fast_total:.2f} | {loop_total / fast_total:.1f} | |")


if __name__ == "__main__":
    main()
