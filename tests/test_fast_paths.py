"""Each fast path against its reference."""

import numpy as np
import pytest
import torch
from numba import njit
from sklearn.metrics import roc_auc_score

import nusa
from nusa import make_detector
from nusa.classifiers import compiled_trainer as compiled_trainer
from nusa.classifiers.autograd_trainer import nusa_loss, train
from nusa.classifiers.training import NuSAHyperparameters, Training, Weights
from nusa.settings.paths import BUNDLED_FEATURES
from nusa.support.compiled import compiled
from nusa_experiments.execution import engine
from nusa_experiments.fast import autoencoder_kernel
from nusa_experiments.fast.autoencoders import FlatModel, in_groups
from nusa_experiments.fast.mcd import ConcentrationSteps, least_determinant
from nusa_experiments.fast.network_stack import train_stacked
from nusa_experiments.fast.ocsvm import NystromSVM
from support import QUICK, blobs, save_features, stored, study

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def both_engines(arrays, **flags):
    path = save_features("data.npz", arrays)
    fast, reference = (study(path, name, engine=name, **flags) for name in ("fast", "reference"))
    assert fast.keys() == reference.keys()
    assert {result.engine for result in reference.values()} == {"reference"}
    return [(fast[job], reference[job]) for job in fast]


def auroc(result):
    return result.evaluation.metrics["auroc"]


@pytest.mark.parametrize("shape", [(12, 8, 3), (4, 8, 3), (12, 3, 3)])
@pytest.mark.parametrize("weight", [0.0, -0.1, 1.0])
@pytest.mark.parametrize("rows", [9, 70])
def test_the_network_kernels_gradient_is_autograds(shape, weight, rows):
    rng, (d, h, k) = np.random.default_rng(0), shape
    flat = rng.normal(size=h * d + h + k * h + k)
    x, y = rng.normal(size=(rows, d)), rng.integers(k, size=rows)
    x[0] = 0
    ours = np.empty_like(flat)
    compiled_trainer.gradient(flat, ours, shape, x, y, weight)
    net = Weights(
        *(torch.tensor(w, requires_grad=True) for w in compiled_trainer.unpack(flat, shape))
    )
    nusa_loss(net, torch.tensor(x), torch.tensor(y), weight).backward()
    np.testing.assert_allclose(ours, np.concatenate([w.grad.ravel() for w in net]), atol=1e-11)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("decay", ["none", "cosine"])
def test_a_net_is_the_same_alone_compiled_or_in_a_stack_of_unequal_nets(device, decay):
    data, hyperparameters = (
        blobs(),
        NuSAHyperparameters(hidden=8, epochs=4, min_steps=0, decay=decay),
    )
    x, y = data["train_x"], data["train_y"]
    trainings = [Training(x[:n], y[:n], hyperparameters, n) for n in (330, 76, 200)]
    for training, stacked in zip(trainings, train_stacked(trainings, device), strict=True):
        compiled = compiled_trainer.train_compiled(training)
        for alone, *others in zip(train(training), stacked, compiled, strict=True):
            np.testing.assert_allclose(others, [alone, alone], atol=1e-7)


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_network_methods_agree(scale):
    flags = {"methods": "nusa,plain,energy,vim", "known": ["0,1,2", "1,3,4", "2,4"], "scale": scale}
    for fast, reference in both_engines(blobs(), **flags):
        assert fast.engine == "fast"
        np.testing.assert_allclose(fast.scores, reference.scores, atol=1e-6)
        assert fast.evaluation.metrics == pytest.approx(reference.evaluation.metrics, abs=1e-4)


def test_the_plain_net_is_trained_once_for_all_that_score_it(features, monkeypatch):
    calls, real = [], compiled_trainer.train_compiled
    counting = lambda training: calls.append(1) or real(training)  # noqa: E731
    monkeypatch.setattr("nusa_experiments.fast.networks.train_compiled", counting)
    study(features, methods="plain,msp,max-logit,energy,vim", known=["0,1"])
    assert len(calls) == 1


@pytest.mark.parametrize(("columns", "spread"), [(12, 1), (40, 1e-3), (5, 1e4)])
@pytest.mark.parametrize("splits", [["0,1"], ["0,1", "1,2,4", "0,2,4"]])  # the latter share a table
def test_neighbour_methods_agree(columns, spread, splits):
    data = blobs(columns=columns, spread=spread, rows=(14, 20, 20))  # classes smaller than k too
    for fast, reference in both_engines(data, methods="knn,lof,abod", known=splits):
        assert fast.engine == "fast"
        np.testing.assert_allclose(fast.scores, reference.scores, rtol=1e-6)


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_neighbour_methods_agree_on_duplicate_rows(scale):
    data = blobs()
    x = data["train_x"]
    x[40:80], x[80:110], data["test_x"][:15] = x[:40], x[0], x[:15] + 0.01  # across classes too
    flags = {"methods": "knn,lof,abod", "known": ["0,1,2,3", "1,2,4", "0,3,4"], "scale": scale}
    for fast, reference in both_engines(data, **flags):
        assert fast.engine == "fast"
        np.testing.assert_allclose(fast.scores, reference.scores, rtol=1e-6)
        assert auroc(fast) == pytest.approx(auroc(reference), abs=1e-4)


@pytest.mark.parametrize("wide", [1000, 5])
@pytest.mark.parametrize("selection", [{"known": ["0,1,2"]}, {"n_known": 4}])
def test_pca_iforest_and_hbos_agree(selection, wide, monkeypatch):
    monkeypatch.setattr("nusa_experiments.fast.pyod_shortcuts.WIDE", wide)
    data = blobs(rows=(150, 25, 25))  # more than a tree takes
    for x in (data["train_x"], data["test_x"]):
        x[:, 0], x[:, 1], x[:, 2] = 3, x[:, 1].round(), x[:, 3] + x[:, 4]
    for fast, reference in both_engines(data, methods="pca,iforest,hbos", **selection):
        assert fast.engine == "fast"
        assert fast.evaluation.metrics == pytest.approx(reference.evaluation.metrics, abs=1e-9)
        if "known" in selection:
            np.testing.assert_allclose(fast.scores, reference.scores, rtol=1e-9)


def test_the_reference_runs_where_a_fast_path_cannot(features):
    parameters = QUICK | {"vae": {"epoch_num": 1, "capacity": 1.0}}
    flags = {"methods": "mcd,vae", "scale": "standard", "parameters": parameters}
    assert {r.engine for r in study(features, known=["0,1"], **flags).values()} == {"reference"}


def test_everything_runs_without_the_fast_package(features, monkeypatch):
    monkeypatch.setattr(engine, "find_spec", lambda name: None)
    results = study(features, methods="nusa,hbos", known=["0,1"])
    assert [result.engine for result in results.values()] == ["fast", "reference"]


def test_a_fast_method_that_raises_fails_alone(nusa, features, monkeypatch):
    monkeypatch.setattr("nusa.detectors.logits.Energy._score", lambda self, x: 1 / 0)
    run = "run", "--features", features, "--n-known", 4, "--workers", 1, "--out", "run"
    status, _, err = nusa(*run, "--methods", "msp,energy,nusa")
    assert (status, err.count("Failed: energy"), err.count("Failed:")) == (1, 5, 5)
    assert [result.engine for result in stored("run").values()] == ["fast"] * 10


def test_the_kernels_run_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    with pytest.raises(RuntimeError, match="no locator"):
        njit(cache=True)(lambda a: a + 1)
    assert compiled(lambda a: a + 1)(2) == 3


@pytest.mark.parametrize(
    ("columns", "spread", "nu"), [(4, 0.7, 0.5), (24, 0.1, 0.5), (10, 0.3, 0.2)]
)
def test_the_svm_agrees(columns, spread, nu):
    data = blobs(columns=columns, spread=spread, rows=(720, 1, 150))
    flags = {"methods": "ocsvm", "known": ["0,1,2"], "parameters": {"ocsvm": {"nu": nu}}}
    [(fast, reference)] = both_engines(data, **flags)
    assert fast.engine == "fast"
    assert auroc(fast) == pytest.approx(auroc(reference), abs=1e-3)
    assert np.abs(fast.scores - reference.scores).mean() < 0.01 * reference.scores.std()


def test_the_svm_takes_the_whole_kernel_where_landmarks_cannot_capture_it(monkeypatch):
    x = np.random.default_rng(0).normal(size=(2100, 30)) * 1.5
    reference = make_detector("ocsvm").fit(x).outlier_score(x[:50] + 0.1)
    fast = NystromSVM().score(make_detector("ocsvm"), x, x[:50] + 0.1)
    np.testing.assert_allclose(fast, reference, atol=2e-3)  # libsvm stops at 1e-3
    monkeypatch.setattr("nusa_experiments.fast.ocsvm.MAX_EXACT_ROWS", 2000)
    assert NystromSVM().score(make_detector("ocsvm"), x, x[:5]) is None


@pytest.mark.parametrize("cached", [128, 4])
def test_mcd_finds_the_references_estimate_and_declines_a_singular_one(cached, monkeypatch):
    monkeypatch.setattr("nusa_experiments.fast.mcd.CACHED_COLUMNS", cached)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1590, 5)) * [1, 10, 100, 0.1, 1]
    x[:400] += 6 * x.std(0)
    fast = ConcentrationSteps().score(make_detector("mcd"), x, x)
    reference = make_detector("mcd").fit(x, None).outlier_score(x)
    assert np.median(np.abs(fast / reference - 1)) < 0.03
    assert roc_auc_score(np.arange(1590) < 400, fast) > 0.999
    assert ConcentrationSteps().score(make_detector("mcd"), np.c_[x, x[:, 0]], x) is None


class Mask(torch.nn.Module):
    def __init__(self, factors):
        super().__init__()
        self.factors = factors

    def forward(self, x):
        return x * self.factors


@pytest.mark.parametrize("name", ["autoencoder", "vae"])
@pytest.mark.parametrize(("batch_norm", "columns", "size"), [(False, 11, 32), (True, 70, 45)])
def test_a_step_of_the_autoencoder_kernel_is_pyods_with_autograd(
    name, batch_norm, columns, size, monkeypatch
):
    code = 2 if size == 32 else 40  # whose log variances reach into a second group
    wide = {"latent_dim": code} if name == "vae" else {"hidden_neuron_list": (65, code)}
    estimators = []
    for _ in range(2):  # building seeds torch, so the two start alike
        estimators.append(estimator := make_detector(name, batch_norm=batch_norm, **wide).build())
        estimator.feature_size = columns
        estimator.build_model()
    theirs, ours = estimators
    flat, rng = FlatModel(ours.model, size), np.random.default_rng(0)
    x = rng.standard_normal((size, columns), np.float32)
    noise = rng.standard_normal((1, size, code), np.float32)
    arrays = flat.state, flat.running, flat.work, flat.layout, in_groups(x), np.arange(size)[None]
    autoencoder_kernel.train_epoch(*arrays, noise, np.array([7]), 0, 0.001, 1e-5, 0.2)
    flat.update_model()

    # Give PyOD the kernel's random choices: which units stayed, and the noise in the code.
    blocks = [m for m in [*theirs.model.encoder, *theirs.model.decoder] if hasattr(m, "dropout")]
    kinds = autoencoder_kernel.RELU, autoencoder_kernel.NORM_RELU
    layers = [row for row in flat.layout if row[0] in kinds]
    for block, (_, _, width, _, group) in zip(blocks, layers, strict=True):
        active = np.hstack(flat.work[0].reshape(-1, size, 64)[group:])[:, :width]
        block.dropout = Mask(torch.tensor(active > 0) / 0.8)
    monkeypatch.setattr(torch, "randn_like", lambda _: torch.tensor(noise[0]))
    theirs.training_prepare()
    theirs.training_forward(torch.tensor(x))

    places = {id(tensor): place for tensor, place in flat.places}
    for mine, other in zip(ours.model.parameters(), theirs.model.parameters(), strict=True):
        gradient = 10 * flat.state.ravel()[places[id(mine)] + 64]  # from Adam's first moment
        np.testing.assert_allclose(gradient, other.grad + 1e-5 * other.data, atol=2e-6, rtol=1e-3)
        sure = other.grad.abs() > 1e-5  # Adam magnifies a gradient that is only rounding
        torch.testing.assert_close(mine[sure], other[sure], atol=2e-6, rtol=0)
    for mine, other in zip(ours.model.buffers(), theirs.model.buffers(), strict=True):
        if mine.ndim:
            torch.testing.assert_close(mine, other)


def test_the_kernels_dropout_has_the_right_rate_and_no_pattern():
    values = np.ones((200, 2048), np.float32)
    for row, key in zip(values, np.random.default_rng(0).integers(2**32, size=200), strict=True):
        autoencoder_kernel.relu_dropout(row.reshape(-1, 64), key, 0.2)
    dropped = values == 0
    assert dropped.mean() == pytest.approx(0.2, abs=0.003)
    assert values.max() == 1.25
    for lag in (1, 32):
        assert (dropped[:, lag:] & dropped[:, :-lag]).mean() == pytest.approx(0.04, abs=0.002)


def test_mcd_reaches_the_references_determinant_where_there_are_several_optima():
    # What scikit-learn's fast_mcd finds with seeds 0 and 1, which takes it over a minute.
    references = {(0, 2, 3, 7, 9): (-229.365, -229.362), (1, 2, 4, 6, 8): (-231.282, -231.246)}
    train = nusa.read(BUNDLED_FEATURES).parts["train"]
    for split, expected in references.items():
        x, generators = train.of(split).x, map(np.random.default_rng, range(3))
        found = [least_determinant(x, (len(x) + 66) // 2, g).log_determinant for g in generators]
        assert (min(found), max(found)) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(("method", "rows"), [("autoencoder", 100), ("vae", 100), ("mcd", 500)])
def test_random_methods_agree_over_ten_paired_runs_on_rows_that_take_learning(method, rows):
    # Each class lies near a line of its own through one centre, so distance alone tells nothing.
    data, rng = blobs(columns=6, rows=(rows, 1, 80)), np.random.default_rng(0)
    lines = rng.normal(size=(5, 6))
    for part in ("train", "test"):
        y = data[f"{part}_y"]
        data[f"{part}_x"] = lines[y] * rng.normal(size=(len(y), 1)) + rng.normal(
            0, 0.1, (len(y), 6)
        )
    learning = {"epoch_num": 12, "lr": 0.01, "dropout_rate": 0.05}
    flags = {
        "methods": method,
        "n_known": 3,
        "parameters": {"autoencoder": learning, "vae": learning},
    }
    pairs = both_engines(data, **flags)
    assert [fast.engine for fast, _ in pairs] == ["fast"] * 10
    gaps = np.array([auroc(fast) - auroc(reference) for fast, reference in pairs])
    tolerance = max(0.01, 3 * gaps.std(ddof=1) / np.sqrt(10))
    assert abs(gaps.mean()) <= tolerance
    # The check can tell: a method that has learnt nothing is well outside it.
    idle = {"support_fraction": 1} if method == "mcd" else {"epoch_num": 1, "lr": 1e-9}
    unlearnt = study("data.npz", "idle", **flags | {"parameters": {method: idle}})
    lost = np.mean([auroc(reference) - auroc(unlearnt[reference.job]) for _, reference in pairs])
    assert abs(lost) > 2 * tolerance
