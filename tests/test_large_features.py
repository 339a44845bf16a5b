"""Memory-mapped features past the limit on cells: the same scores, without a copy.

The limits and batch sizes are scaled down, so that a few megabytes count as too many.
"""

import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from nusa import Dataset, InputError, Model
from nusa.data.classes import Classes
from nusa.data.dataset import DataSplit, LastLayer
from nusa.detectors.registry import METHODS, detector_class
from nusa.preprocessing.schema import Schema
from nusa.support.neighbours import nearest
from nusa_experiments import compare
from support import NAMES, stored

N_ROWS, N_COLUMNS, N_CLASSES = 8000, 64, 4
SMALL_LIMITS = {
    "MAX_CELLS": 100_000,
    "MAX_BASIS_CELLS": 20_000,
    "LARGE_CELLS": 20_000,
    "VALUES_PER_BATCH": 10_000,
    "VALUES_PER_CHUNK": 20_000,
    "MAX_LEAVE_ONE_OUT_SAMPLES": 100,
    "MAX_TEMPERATURE_SAMPLES": 100,
}
BATCHED = [name for name in METHODS if detector_class(name).fits_in_batches]
PARAMETERS = {
    "kernel-pca": {"n_components": 50},
    "nusa-kernel": {"landmarks": 40},
    "nusa-auto": {"landmarks": 40},
}
# These take a subset of very many samples, so their scores are close and not equal.
SUBSAMPLING = ("react", "nusa-kernel", "nusa-auto")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rng = np.random.default_rng(0)
    centres = rng.normal(0.5, 0.6, (N_CLASSES + 1, N_COLUMNS))

    def draw(y):
        noise = rng.normal(size=(len(y), N_COLUMNS))
        return DataSplit(np.maximum(centres[y] + noise, 0).astype(np.float32), y)

    path = tmp_path_factory.mktemp("features") / "train_x.npy"
    train = draw(np.arange(N_ROWS) % N_CLASSES)
    np.save(path, train.x)
    weight = centres[:N_CLASSES] / 4
    names = tuple(NAMES[:N_CLASSES])
    return Dataset(
        parts={
            "train": replace(train, x=np.load(path, mmap_mode="r")),
            "test": draw(np.arange(80) % N_CLASSES),
        },
        classes=Classes(values=tuple(range(N_CLASSES)), names=names),
        schema=Schema.for_array(N_COLUMNS),
        scale="embedding",
        ood_sets={"new": draw(np.full(60, N_CLASSES)).x},
        last_layer=LastLayer(weight, -2 * (weight**2).sum(axis=1), names),
    )


def shrink_limits(monkeypatch):
    for module in [module for name, module in sys.modules.items() if name.startswith("nusa")]:
        for name in SMALL_LIMITS.keys() & vars(module).keys():
            monkeypatch.setattr(module, name, SMALL_LIMITS[name])


def run(data, method, out):
    result = compare(data, methods=[method], parameters=PARAMETERS, out=out, workers=1)
    assert result.failures == []
    [stored_result] = stored(out).values()
    return stored_result.scores


@pytest.mark.parametrize("method", BATCHED)
def test_a_method_gives_its_usual_scores_without_copying_the_features(data, method, monkeypatch):
    expected = run(data, method, "usual")
    shrink_limits(monkeypatch)
    tracemalloc.start()
    scores = run(data, method, "large")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak_bytes < data.parts["train"].x.nbytes
    if method in SUBSAMPLING:
        is_ood = np.arange(len(scores)) >= len(data.parts["test"].y)
        assert roc_auc_score(is_ood, scores) > roc_auc_score(is_ood, expected) - 0.02
    else:
        np.testing.assert_allclose(scores, expected, rtol=1e-7, atol=1e-9)


def test_a_method_that_needs_a_copy_is_skipped_with_its_reason(data, monkeypatch):
    shrink_limits(monkeypatch)
    result = compare(data, methods="mds,lof,energy", known="0,1", out="run", workers=2)
    assert result.metrics.method.tolist() == ["mds"]
    assert list(result.skipped) == ["lof", "energy"]  # which would train a network on two classes
    assert "256,000 training values in memory" in result.skipped["lof"]


def test_fitting_a_model_is_refused_before_anything_is_copied(data, monkeypatch):
    shrink_limits(monkeypatch)
    with pytest.raises(InputError, match="512,000 cells; the limit is 100,000"):
        Model.fit(data, method="mahalanobis")


def test_of_equally_near_samples_in_different_chunks_the_first_comes_first(monkeypatch):
    monkeypatch.setattr("nusa.support.neighbours.VALUES_PER_CHUNK", 3)
    samples = np.array([[5.0], [1.0], [9.0], [7.0], [1.0], [0.0], [-1.0]])
    distances, indices = nearest(np.zeros((1, 1)), samples, k=4)
    assert indices.tolist() == [[5, 1, 4, 6]]
    assert distances.tolist() == [[0, 1, 1, 1]]
