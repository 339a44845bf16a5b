"""Each fast path against its reference.

A fast path may decline a job, and the reference then runs without a word. So every test here that
expects a fast path runs it under `reference_forbidden`, and checks which path gave the scores.
"""

from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pyod.models import abod, auto_encoder, hbos, iforest, knn, lof, mcd, ocsvm, pca, vae
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

from nusa import make_detector, read
from nusa.settings.paths import BUNDLED_FEATURES
from nusa_experiments.evaluation.jobs import Result
from nusa_experiments.execution import engine
from nusa_experiments.fast import networks
from nusa_experiments.fast.mcd import ConcentrationSteps, minimize_determinant
from nusa_experiments.fast.ocsvm import NystromSVM, _nystrom_whitening
from nusa_experiments.fast.registry import PATHS
from support import QUICK_PARAMETERS, blobs, save_features, stored, study

PYOD_DETECTORS = [
    abod.ABOD,
    auto_encoder.AutoEncoder,
    hbos.HBOS,
    iforest.IForest,
    knn.KNN,
    lof.LOF,
    mcd.MCD,
    ocsvm.OCSVM,
    pca.PCA,
    vae.VAE,
]
OVERLAPPING_SPLITS = ["0,1,2,3", "1,2,4", "0,3,4"]  # enough to share a neighbour table


def forbidden(*args, **kwargs):
    raise AssertionError("a fallback ran in place of the fast path")


@contextmanager
def reference_forbidden():
    """Make PyOD's detectors and training by autograd fail."""
    with pytest.MonkeyPatch.context() as patch:
        for detector in PYOD_DETECTORS:
            patch.setattr(detector, "fit", forbidden)
        patch.setattr(torch.optim.Adam, "step", forbidden)
        yield


@contextmanager
def recording_paths():
    """Yield a dict that gets, for each job that a fast path has scored, that path's name."""
    path_of_job = {}

    def recording(name, run):
        def run_and_record(*args):
            results = run(*args)
            path_of_job.update(dict.fromkeys(results, name))
            return results

        return run_and_record

    with pytest.MonkeyPatch.context() as patch:
        for name, path in PATHS.items():
            patch.setattr(path, "run", recording(name, path.run))
        yield path_of_job


class Pair(NamedTuple):
    """The results of one job by both engines."""

    fast: Result
    reference: Result

    @property
    def auroc_difference(self):
        return auroc(self.fast) - auroc(self.reference)


def auroc(result):
    return result.evaluation.metrics["auroc"]


def run_both_engines(arrays, path, **options):
    """Return a pair for each job, having checked that the fast path named `path` scored it.

    With `path=None`, the detector's own implementation must run, and not its reference.
    """
    features = save_features("data.npz", arrays)
    with reference_forbidden(), recording_paths() as path_of_job:
        fast = study(features, "fast", engine="fast", **options)
    assert {path_of_job.get(job) for job in fast} == {path}
    assert {result.engine for result in fast.values()} == {"fast"}

    with recording_paths() as path_of_job:
        reference = study(features, "reference", engine="reference", **options)
    assert path_of_job == {}
    assert {result.engine for result in reference.values()} == {"reference"}
    assert fast.keys() == reference.keys()
    return [Pair(fast=fast[job], reference=reference[job]) for job in fast]


# Networks


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_network_methods_agree(scale):
    methods = "nusa,plain,energy,vim"
    splits = ["0,1,2", "1,3,4", "2,4"]
    pairs = run_both_engines(blobs(), "networks", methods=methods, known=splits, scale=scale)
    for fast, reference in pairs:
        assert_allclose(fast.scores, reference.scores, atol=1e-6)
        assert fast.evaluation.metrics == pytest.approx(reference.evaluation.metrics, abs=1e-4)


def test_a_single_network_detector_uses_the_compiled_trainer():
    data = blobs()
    detector = make_detector("nusa", **QUICK_PARAMETERS["nusa"])
    reference = detector.reference().fit(data["train_x"], data["train_y"])
    with reference_forbidden():
        detector.fit(data["train_x"], data["train_y"])
    queries = data["test_x"]
    assert_allclose(detector.outlier_score(queries), reference.outlier_score(queries), atol=1e-6)


def test_methods_that_score_the_same_network_train_it_once(features, monkeypatch):
    trainings = []
    train_compiled = networks.train_compiled

    def train_and_record(training):
        trainings.append(training)
        return train_compiled(training)

    monkeypatch.setattr(networks, "train_compiled", train_and_record)
    with reference_forbidden(), recording_paths() as path_of_job:
        results = study(features, methods="plain,msp,max-logit,energy,vim", known=["0,1"])
    assert path_of_job == dict.fromkeys(results, "networks")
    assert len(trainings) == 1


# Neighbours


@pytest.mark.parametrize(("columns", "spread"), [(12, 1), (40, 1e-3), (5, 1e4)])
@pytest.mark.parametrize(
    ("splits", "path"), [(["0,1"], None), (OVERLAPPING_SPLITS, "neighbours")], ids=["own", "table"]
)
def test_neighbour_methods_agree(columns, spread, splits, path):
    data = blobs(columns=columns, spread=spread, rows=(14, 20, 20))  # some classes have under k
    for fast, reference in run_both_engines(data, path, methods="knn,lof,abod", known=splits):
        assert_allclose(fast.scores, reference.scores, rtol=1e-6)


@pytest.mark.parametrize(("scale", "path"), [("none", "neighbours"), ("standard", None)])
def test_neighbour_methods_agree_on_duplicate_samples(scale, path):
    data = blobs()
    x = data["train_x"]
    data["test_x"][:15] = x[:15] + 0.01
    x[40:80] = x[:40]  # across classes too
    x[80:110] = x[0]
    options = {"methods": "knn,lof,abod", "known": OVERLAPPING_SPLITS, "scale": scale}
    for pair in run_both_engines(data, path, **options):
        assert_allclose(pair.fast.scores, pair.reference.scores, rtol=1e-6)
        assert pair.auroc_difference == pytest.approx(0, abs=1e-4)


# pca, iforest and hbos


def degenerate_blobs():
    """Return more samples than a tree takes, with constant, integer and dependent features."""
    data = blobs(rows=(150, 25, 25))
    for x in (data["train_x"], data["test_x"]):
        x[:, 0] = 3
        x[:, 1] = x[:, 1].round()
        x[:, 2] = x[:, 3] + x[:, 4]
    return data


@pytest.mark.parametrize(
    ("method", "path"), [("pca", "pca"), ("hbos", "hbos"), ("iforest", "shifted iforest")]
)
def test_stored_scores_agree(method, path):
    [(fast, reference)] = run_both_engines(
        degenerate_blobs(), path, methods=method, known=["0,1,2"]
    )
    assert_allclose(fast.scores, reference.scores, rtol=1e-9)
    assert fast.evaluation.metrics == pytest.approx(reference.evaluation.metrics, abs=1e-9)


@pytest.mark.parametrize("method", ["pca", "hbos", "iforest"])
def test_metrics_agree_in_a_run_that_stores_no_scores(method):
    for fast, reference in run_both_engines(degenerate_blobs(), method, methods=method, n_known=4):
        assert fast.evaluation.metrics == pytest.approx(reference.evaluation.metrics, abs=1e-9)


def test_pca_agrees_with_its_solver_for_many_features(monkeypatch):
    monkeypatch.setattr("nusa_experiments.fast.pca.MAX_AUTO_SOLVER_FEATURES", 5)
    splits = ["0,1,2", "0,1,2,3"]
    for fast, reference in run_both_engines(degenerate_blobs(), "pca", methods="pca", known=splits):
        assert_allclose(fast.scores, reference.scores, rtol=1e-9)
        assert fast.evaluation.metrics == pytest.approx(reference.evaluation.metrics, abs=1e-9)


# ocsvm


@pytest.mark.parametrize(
    ("columns", "spread", "nu"), [(4, 0.7, 0.5), (24, 0.1, 0.5), (10, 0.3, 0.2)]
)
def test_the_nystrom_svm_agrees(columns, spread, nu, monkeypatch):
    monkeypatch.setattr("nusa_experiments.fast.ocsvm._fit_exact", forbidden)
    data = blobs(columns=columns, spread=spread, rows=(720, 1, 150))
    [pair] = run_both_engines(
        data, "ocsvm", methods="ocsvm", known=["0,1,2"], parameters={"ocsvm": {"nu": nu}}
    )
    assert pair.auroc_difference == pytest.approx(0, abs=1e-3)
    mean_error = np.abs(pair.fast.scores - pair.reference.scores).mean()
    assert mean_error < 0.01 * pair.reference.scores.std()


@pytest.mark.parametrize("n_repeated", [0, 5])
def test_nystrom_features_reproduce_the_kernel_of_the_distinct_landmarks(n_repeated):
    distinct = np.random.default_rng(0).normal(size=(40, 6)) * 0.4
    landmarks = np.concatenate([distinct, distinct[:n_repeated]])
    kernel = rbf_kernel(landmarks, gamma=1)
    features = kernel @ _nystrom_whitening(landmarks)
    assert features.shape[1] == len(distinct)
    assert_allclose(features @ features.T, kernel, atol=1e-10)


def spread_out_samples():
    """Return samples so far apart that no set of landmarks captures their kernel."""
    return np.random.default_rng(0).normal(size=(2100, 30)) * 1.5


def test_the_svm_uses_the_whole_kernel_where_landmarks_cannot_capture_it():
    x = spread_out_samples()
    queries = x[:50] + 0.1
    with reference_forbidden():
        fast = NystromSVM().score(make_detector("ocsvm"), x, queries)
    assert fast is not None
    reference = make_detector("ocsvm").fit(x).outlier_score(queries)
    assert_allclose(fast, reference, atol=2e-3)  # libsvm stops at 1e-3


def test_the_svm_declines_where_the_whole_kernel_is_also_too_large(monkeypatch):
    monkeypatch.setattr("nusa_experiments.fast.ocsvm.MAX_EXACT_SAMPLES", 2000)
    x = spread_out_samples()
    assert NystromSVM().score(make_detector("ocsvm"), x, x[:5]) is None


# mcd

N_CONTAMINATED = 400


def contaminated_gaussian():
    x = np.random.default_rng(0).normal(size=(1590, 5)) * [1, 10, 100, 0.1, 1]
    x[:N_CONTAMINATED] += 6 * x.std(axis=0)
    return x


@pytest.mark.parametrize("unused", ["_distances_blas", "_distances_kernel"])
def test_mcd_finds_the_estimate_of_the_reference(unused, monkeypatch):
    monkeypatch.setattr(f"nusa_experiments.fast.mcd.{unused}", forbidden)
    if unused == "_distances_kernel":
        monkeypatch.setattr("nusa_experiments.fast.mcd.MAX_KERNEL_FEATURES", 4)
    x = contaminated_gaussian()
    with reference_forbidden():
        fast = ConcentrationSteps().score(make_detector("mcd"), x, x)
    assert fast is not None
    reference = make_detector("mcd").fit(x).outlier_score(x)
    assert np.median(np.abs(fast / reference - 1)) < 0.03
    assert roc_auc_score(np.arange(len(x)) < N_CONTAMINATED, fast) > 0.999


def test_mcd_declines_a_singular_covariance():
    x = contaminated_gaussian()
    singular = np.column_stack([x, x[:, 0]])
    assert ConcentrationSteps().score(make_detector("mcd"), singular, singular) is None


# The log determinants that scikit-learn's fast_mcd finds with seeds 0 and 1, in over a minute.
@pytest.mark.parametrize(
    ("split", "lowest", "highest"),
    [((0, 2, 3, 7, 9), -229.365, -229.362), ((1, 2, 4, 6, 8), -231.282, -231.246)],
)
def test_mcd_reaches_the_determinant_of_the_reference_among_several_optima(split, lowest, highest):
    x = read(BUNDLED_FEATURES).parts["train"].select_classes(split).x
    n_support = (len(x) + x.shape[1] + 2) // 2
    found = [
        minimize_determinant(x, n_support, np.random.default_rng(seed)).log_determinant
        for seed in range(3)
    ]
    assert min(found) == pytest.approx(lowest, abs=0.03)
    assert max(found) == pytest.approx(highest, abs=0.03)


# Methods whose fast path makes other random draws than the reference


def classes_on_lines(n_per_class):
    """Return classes that each lie near a line through the origin, so that norms tell nothing."""
    data = blobs(columns=6, rows=(n_per_class, 1, 80))
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(5, 6))
    for split in ("train", "test"):
        y = data[f"{split}_y"]
        on_lines = directions[y] * rng.normal(size=(len(y), 1))
        data[f"{split}_x"] = on_lines + rng.normal(0, 0.1, on_lines.shape)
    return data


LEARNING = {"epoch_num": 12, "lr": 0.01, "dropout_rate": 0.05}
NOT_LEARNING = {"epoch_num": 1, "lr": 1e-9}


@pytest.mark.parametrize(
    ("method", "path", "n_per_class", "parameters", "useless_parameters"),
    [
        ("autoencoder", "autoencoders", 100, LEARNING, NOT_LEARNING),
        ("vae", "autoencoders", 100, LEARNING, NOT_LEARNING),
        ("mcd", "mcd", 500, {}, {"support_fraction": 1}),
    ],
    ids=["autoencoder", "vae", "mcd"],
)
def test_random_methods_agree_in_the_mean_of_ten_class_splits(
    method, path, n_per_class, parameters, useless_parameters
):
    options = {"methods": method, "n_known": 3}
    data = classes_on_lines(n_per_class)
    pairs = run_both_engines(data, path, parameters={method: parameters}, **options)
    assert len(pairs) == 10
    differences = np.array([pair.auroc_difference for pair in pairs])
    tolerance = max(0.01, 3 * differences.std(ddof=1) / np.sqrt(len(differences)))
    assert abs(differences.mean()) <= tolerance

    # The tolerance is tight enough to catch a method that has learnt nothing.
    useless = study("data.npz", "useless", parameters={method: useless_parameters}, **options)
    losses = [auroc(reference) - auroc(useless[reference.job]) for _, reference in pairs]
    assert abs(np.mean(losses)) > 2 * tolerance


# Falling back


def test_the_reference_runs_where_a_fast_path_cannot(features):
    parameters = QUICK_PARAMETERS | {"vae": {"epoch_num": 1, "capacity": 1.0}}
    results = study(
        features, methods="mcd,vae", known=["0,1"], scale="standard", parameters=parameters
    )
    assert {result.engine for result in results.values()} == {"reference"}


def test_everything_runs_without_the_fast_package(features, monkeypatch):
    monkeypatch.setattr(engine, "find_spec", lambda name: None)
    with recording_paths() as path_of_job:
        results = study(features, methods="nusa,hbos", known=["0,1"])
    assert path_of_job == {}
    engines = {job.method: result.engine for job, result in results.items()}
    assert engines == {"nusa": "fast", "hbos": "reference"}  # nusa has its own compiled trainer


def test_a_method_that_raises_in_a_fast_path_fails_alone(nusa, features, monkeypatch):
    monkeypatch.setattr("nusa.detectors.logits.Energy._score_output", lambda self, x: 1 / 0)
    command = ["run", "--features", features, "--n-known", 4, "--workers", 1, "--out", "run"]
    with recording_paths() as path_of_job:
        status, _, err = nusa(*command, "--methods", "msp,energy,nusa")
    assert status == 1
    assert err.count("Failed: energy") == 5
    assert err.count("Failed:") == 5
    results = stored("run")
    assert [result.engine for result in results.values()] == ["fast"] * 10
    assert path_of_job == dict.fromkeys(results, "networks")
