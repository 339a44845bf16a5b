"""The fast engine beside a plain loop, at one thread each, on the bundled features."""

import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from pyod.models import abod, auto_encoder, hbos, iforest, knn, lof, mcd, ocsvm, pca, vae
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from nusa import make_detector
from nusa.detectors.registry import PAPER_METHODS
from nusa_experiments.data.loading import load_dataset
from nusa_experiments.description import environment
from nusa_experiments.devices import keep_freed_memory
from nusa_experiments.runner import run_study
from nusa_experiments.settings import load_settings
from nusa_experiments.splits import select_splits, split_seed
from nusa_experiments.store import open_store

FAST_SPLITS, LOOP_SPLITS = 64, 3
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


def plain_loop(dataset, splits):
    """Seconds and AUROC for each method and split: PyOD itself, and one torch net at a time."""
    seconds, aurocs = defaultdict(list), defaultdict(list)
    queries, labels = dataset.parts["test"].of(dataset.classes.values)
    for split in splits:
        (x, y), seed = dataset.parts["train"].of(split), split_seed(0, split)
        for name in PAPER_METHODS:
            start = time.perf_counter()
            if name in PYOD:
                scores = PYOD[name](seed).fit(x).decision_function(queries)
            else:
                net = make_detector(name, seed=seed).fit(x, np.searchsorted(split, y))
                scores = net.outlier_score(queries)
            seconds[name].append(time.perf_counter() - start)
            aurocs[name].append(roc_auc_score(~np.isin(labels, split), scores))
    return seconds, aurocs


def main():
    torch.set_num_threads(1)
    keep_freed_memory()  # for the loop too
    settings = load_settings(
        features="bundled", n_known=5, sample=FAST_SPLITS, workers=1, device="cpu"
    )
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        assert not run_study(settings, Path(folder)).failures
        fast_total = (time.perf_counter() - start) / FAST_SPLITS
        with open_store(Path(folder)) as store:
            results = {(r.job.method, r.job.split): r for r in store.results()}
    dataset = load_dataset(settings)
    splits = select_splits(settings, dataset.classes)
    looped = splits[:: FAST_SPLITS // LOOP_SPLITS][:LOOP_SPLITS]
    seconds, aurocs = plain_loop(dataset, looped)

    print(environment())
    print("| Method | Loop, s | Fast, s | Ratio | Largest AUROC gap |\n|---|--:|--:|--:|--:|")
    for name in PAPER_METHODS:
        loop, fast = np.mean(seconds[name]), np.mean([results[name, s].seconds for s in splits])
        ours = [results[name, split].evaluation.metrics["auroc"] for split in looped]
        gap = np.abs(np.subtract(ours, aurocs[name])).max()
        print(f"| {name} | {loop:.2f} | {fast:.2f} | {loop / fast:.1f} | {gap:.0e} |")
    loop_total = sum(np.mean(times) for times in seconds.values())
    print(f"| all twelve | {loop_total:.1f} | {fast_total:.2f} | {loop_total / fast_total:.1f} | |")


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
