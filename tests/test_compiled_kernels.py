"""The hand-written backward passes and trainers against torch's autograd."""

import numpy as np
import pytest
import torch
from numba import njit
from numpy.testing import assert_allclose

from nusa import make_detector
from nusa.classifiers.autograd_trainer import nusa_loss, train
from nusa.classifiers.compiled_trainer import loss_gradient, train_compiled
from nusa.classifiers.training import NuSAHyperparameters, Training, Weights
from nusa.support.compiled import BETA1, compiled
from nusa_experiments.fast import autoencoder_kernel as kernel
from nusa_experiments.fast.autoencoders import Autoencoders, PackedModel, group_columns
from nusa_experiments.fast.linear_kernels import FIRST_MOMENTS, GROUP_SIZE
from support import blobs

N_CLASSES = 3
PYOD_RATES = kernel.Rates(learning_rate=0.001, weight_decay=1e-5, dropout=0.2)


def test_kernels_run_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    with pytest.raises(RuntimeError, match="no locator"):
        njit(cache=True)(lambda a: a + 1)
    assert compiled(lambda a: a + 1)(2) == 3


# The paper's network


@pytest.mark.parametrize(
    ("n_features", "n_hidden"),
    [
        (12, 8),
        (4, 8),  # the first layer has no null space
        (12, N_CLASSES),  # the second has none
    ],
)
@pytest.mark.parametrize("ratio_weight", [0.0, -0.1, 1.0])
@pytest.mark.parametrize("n_samples", [9, 70])
def test_the_compiled_gradient_equals_autograd(n_features, n_hidden, ratio_weight, n_samples):
    rng = np.random.default_rng(0)
    shapes = [(n_hidden, n_features), n_hidden, (N_CLASSES, n_hidden), N_CLASSES]
    weights = Weights(*(rng.normal(size=shape) for shape in shapes))
    x = rng.normal(size=(n_samples, n_features))
    y = rng.integers(N_CLASSES, size=n_samples)
    x[0] = 0
    gradients = Weights(*(np.full(shape, np.nan) for shape in shapes))
    loss_gradient(weights, x, y, ratio_weight, gradients)

    tensors = Weights(*(torch.tensor(w, requires_grad=True) for w in weights))
    nusa_loss(tensors, torch.tensor(x), torch.tensor(y), ratio_weight).backward()
    for gradient, tensor in zip(gradients, tensors, strict=True):
        assert_allclose(gradient, tensor.grad, atol=1e-11)


def unequal_trainings(decay):
    data = blobs()
    hyperparameters = NuSAHyperparameters(hidden=8, epochs=4, min_steps=0, decay=decay)
    return [
        Training(data["train_x"][:size], data["train_y"][:size], hyperparameters, seed=size)
        for size in (330, 76, 200)
    ]


def assert_same_weights(actual, expected):
    assert actual is not None  # which would make the caller fall back to autograd
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_allclose(actual_array, expected_array, atol=1e-7)


@pytest.mark.parametrize("decay", ["none", "cosine"])
def test_the_compiled_trainer_equals_autograd(decay):
    for training in unequal_trainings(decay):
        assert_same_weights(train_compiled(training), train(training))


# PyOD's autoencoders


class FixedDropout(torch.nn.Module):
    def __init__(self, is_kept):
        super().__init__()
        self.factors = torch.tensor(is_kept) / (1 - PYOD_RATES.dropout)

    def forward(self, x):
        return x * self.factors


def build_estimator(method, n_features, **parameters):
    """Return PyOD's estimator with its model built. That seeds torch, so all start alike."""
    estimator = make_detector(method, **parameters).build()
    estimator.feature_size = n_features
    estimator.build_model()
    return estimator


def step_with_kernel(model, x, noise):
    """Train the model for one step, and return it as the kernel holds it."""
    packed = PackedModel(model, batch_size=len(x))
    draws = kernel.RandomDraws(
        batches=np.arange(len(x))[None], noise=noise[None], dropout_seeds=np.array([7])
    )
    kernel.train_epoch(packed.network, group_columns(x), draws, 0, PYOD_RATES)
    packed.update_model()
    return packed


def copy_dropout(network, model):
    """Make the model drop the units that were inactive in the kernel's last step."""
    modules = [module for module in [*model.encoder, *model.decoder] if hasattr(module, "dropout")]
    layers = network.layers[np.isin(network.layers["kind"], [kernel.RELU, kernel.BATCH_NORM_RELU])]
    for module, layer in zip(modules, layers, strict=True):
        activations = np.hstack(network.activations.values[layer["first_group"] :])
        module.dropout = FixedDropout(activations[:, : module.linear.out_features] > 0)


@pytest.mark.parametrize("method", ["autoencoder", "vae"])
@pytest.mark.parametrize(
    ("batch_norm", "n_features", "batch_size", "n_latent"),
    [
        (False, 11, 32, 2),
        (True, 70, 45, 40),  # an odd batch of two masks; inputs and log variances in two groups
    ],
)
def test_a_step_of_the_autoencoder_kernel_equals_pyod(  # noqa: PLR0917 (pytest passes them)
    method, batch_norm, n_features, batch_size, n_latent, monkeypatch
):
    sizes = {"latent_dim": n_latent} if method == "vae" else {"hidden_neuron_list": (65, n_latent)}
    pyod = build_estimator(method, n_features, batch_norm=batch_norm, **sizes)
    model = build_estimator(method, n_features, batch_norm=batch_norm, **sizes).model
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch_size, n_features), np.float32)
    noise = rng.standard_normal((batch_size, n_latent), np.float32)
    packed = step_with_kernel(model, x, noise)

    copy_dropout(packed.network, pyod.model)
    monkeypatch.setattr(torch, "randn_like", lambda _: torch.tensor(noise))
    pyod.training_prepare()
    pyod.training_forward(torch.tensor(x))

    gradients = packed.network.parameters[:, FIRST_MOMENTS:] / (1 - BETA1)
    for actual, expected in zip(model.parameters(), pyod.model.parameters(), strict=True):
        location = packed.locations[actual]
        with_decay = expected.grad + PYOD_RATES.weight_decay * expected.data
        assert_allclose(gradients[location.rows, location.columns], with_decay, 1e-3, atol=2e-6)
        above_rounding = expected.grad.abs() > 1e-5  # Adam magnifies a gradient that is only noise
        torch.testing.assert_close(
            actual[above_rounding], expected[above_rounding], atol=2e-6, rtol=0
        )
    for actual, expected in zip(model.buffers(), pyod.model.buffers(), strict=True):
        if actual.ndim > 0:  # not batch norm's count of batches
            torch.testing.assert_close(actual, expected)


def test_an_autoencoder_that_diverges_gives_scores_that_are_not_finite():
    x = blobs()["train_x"]
    detector = make_detector("vae", lr=1e20, epoch_num=1, decoder_neuron_list=(3,))
    assert not np.isfinite(Autoencoders().score(detector, x, x)).any()


@pytest.fixture(scope="module")
def ones_after_dropout():
    relu_dropout = compiled(kernel.relu_dropout)
    values = np.ones((200, 32 * GROUP_SIZE), np.float32)
    seeds = np.random.default_rng(0).integers(kernel.N_HASHES, size=len(values))
    for batch, seed in zip(values, seeds, strict=True):
        relu_dropout(batch.reshape(-1, GROUP_SIZE), seed, 0.2)
    return values


def test_dropout_has_the_given_rate(ones_after_dropout):
    assert (ones_after_dropout == 0).mean() == pytest.approx(0.2, abs=0.003)


def test_dropout_scales_the_units_that_it_keeps(ones_after_dropout):
    assert set(np.unique(ones_after_dropout)) == {0, 1.25}


@pytest.mark.parametrize("lag", [1, 32, GROUP_SIZE])
def test_units_are_dropped_independently(ones_after_dropout, lag):
    dropped = ones_after_dropout == 0
    assert (dropped[:, lag:] & dropped[:, :-lag]).mean() == pytest.approx(0.2**2, abs=0.002)
