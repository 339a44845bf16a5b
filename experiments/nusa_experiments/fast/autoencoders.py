"""The fast path of `autoencoder` and `vae`: PyOD builds the model, and a numba kernel trains it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nusa.detectors.adapter import seeded
from nusa.detectors.autoencoder import Reconstruction
from nusa.detectors.base import Detector
from nusa.support.arrays import Array, apply_in_batches
from nusa.support.compiled import aligned_zeros
from nusa_experiments.evaluation.jobs import Context
from nusa_experiments.fast import autoencoder_kernel as kernel
from nusa_experiments.fast.linear_kernels import (
    GROUP_SIZE,
    ROW_LENGTH,
    SAMPLES_PER_MASK,
    Activations,
)
from nusa_experiments.fast.path import PerSplitPath

STD_EPSILON = 1e-8  # PyOD adds this to each standard deviation
VALUES_PER_QUERY = 2048  # sets the batches in which a VAE draws its noise while scoring


class Autoencoders(PerSplitPath):
    """PyOD's models and hyperparameters, with other random draws than PyOD's."""

    def serves(self, detector: Detector, context: Context) -> bool:
        """Return whether the detector is an autoencoder whose loss is the squared error."""
        if not isinstance(detector, Reconstruction):
            return False
        # Above capacity 0 the VAE's KL term has a gradient, which the kernel lacks.
        return getattr(detector.parameters, "capacity", 0) == 0

    def score(self, detector: Reconstruction, x: Array, queries: Array) -> Array | None:
        """Return the reconstruction errors, or None without a full batch or a varying feature."""
        columns = detector.varying_columns(x)
        if len(x) < detector.parameters.batch_size or len(columns) == 0:
            return None
        x, queries = _standardize(x.take(columns, axis=1), queries.take(columns, axis=1))
        with seeded(detector.seed), _flush_denormals(), torch.no_grad():
            estimator = detector.build()
            estimator.feature_size = len(columns)
            estimator.build_model()
            _train(estimator, x, np.random.default_rng(detector.seed))
            errors = partial(_reconstruction_errors, estimator.model.eval())
            return apply_in_batches(errors, queries, VALUES_PER_QUERY)


def _standardize(x: Array, queries: Array) -> tuple[Array, Array]:
    """Return both in float32, standardised by the statistics of `x`. Overwrites them."""
    mean = x.mean(axis=0)
    x -= mean
    queries -= mean
    std = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x)) + STD_EPSILON  # `x.std` makes two copies
    x /= std
    queries /= std
    return x.astype(np.float32), queries.astype(np.float32)


def _reconstruction_errors(model: nn.Module, x: Array) -> Array:
    """Return the distance from each sample to its reconstruction."""
    output = model(torch.from_numpy(x))
    reconstruction = output[0] if isinstance(output, tuple) else output  # a VAE adds μ and log σ²
    return np.linalg.norm(x - reconstruction.numpy(), axis=1)


@contextmanager
def _flush_denormals() -> Iterator[None]:
    """Treat denormal numbers as zero.

    Weight decay drives unused weights into that range, where arithmetic is 100 times slower.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _train(estimator: Any, x: Array, rng: np.random.Generator) -> None:
    """Train a PyOD estimator's model in place."""
    batch_size = estimator.batch_size
    n_steps = len(x) // batch_size  # PyOD drops the last partial batch
    n_latent = getattr(estimator, "latent_dim", 0)
    rates = kernel.Rates(
        learning_rate=estimator.lr,
        weight_decay=estimator.optimizer_params["weight_decay"],
        dropout=estimator.dropout_rate,
    )
    packed = PackedModel(estimator.model, batch_size)
    samples = group_columns(x)
    for epoch in range(estimator.epoch_num):
        draws = kernel.RandomDraws(
            batches=rng.permutation(len(x))[: n_steps * batch_size].reshape(n_steps, batch_size),
            noise=rng.standard_normal((n_steps, batch_size, n_latent), np.float32),
            dropout_seeds=rng.integers(kernel.N_HASHES, size=n_steps),
        )
        kernel.train_epoch(packed.network, samples, draws, epoch * n_steps, rates)
    packed.update_model()


def group_columns(x: Array) -> Array:
    """Return `x` as (samples, groups, GROUP_SIZE), padded with zeros."""
    n_samples, n_features = x.shape
    grouped = _zeros(n_samples, math.ceil(n_features / GROUP_SIZE))
    grouped.reshape(n_samples, -1)[:, :n_features] = x
    return grouped


class _TorchLayer(NamedTuple):
    """The modules of a PyOD model that make up one of the kernel's layers."""

    kind: int
    linears: list[nn.Linear]  # a LATENT layer has one for μ and one for log σ²
    batch_norm: Any = None


class Location(NamedTuple):
    """Where the kernel keeps a tensor: `array[rows, columns]` has the tensor's shape."""

    array: Array
    rows: Array
    columns: Array


class PackedModel:
    """A copy of a PyOD model in the kernel's arrays.

    Attributes
    ----------
    network : Network
        What the kernel trains.
    locations : dict
        For each tensor of the model, where its numbers are in `network`.
    """

    def __init__(self, model: Any, batch_size: int) -> None:
        torch_layers = _torch_layers(model)
        self.network = _empty_network(torch_layers, batch_size)
        self.locations: dict[Tensor, Location] = {}
        for torch_layer, layer in zip(torch_layers, self.network.layers, strict=True):
            self._locate(torch_layer, layer)
        for tensor, location in self.locations.items():
            location.array[location.rows, location.columns] = tensor.detach().numpy()

    def update_model(self) -> None:
        """Copy the trained numbers back to the model."""
        for tensor, location in self.locations.items():
            tensor.data = torch.from_numpy(location.array[location.rows, location.columns])

    def _locate(self, torch_layer: _TorchLayer, layer: Any) -> None:
        """Add the tensors of one layer to `locations`."""
        n_inputs = layer["n_inputs"]
        parameters = partial(Location, array=self.network.parameters)
        first_unit = 0
        for linear in torch_layer.linears:
            groups, columns = np.divmod(first_unit + np.arange(linear.out_features), GROUP_SIZE)
            first_rows = layer["first_row"] + groups * (n_inputs + kernel.N_EXTRA_ROWS)
            weight_rows = first_rows[:, None] + np.arange(n_inputs)
            extra_rows = first_rows + n_inputs
            self.locations[linear.weight] = parameters(rows=weight_rows, columns=columns[:, None])
            self.locations[linear.bias] = parameters(rows=extra_rows + kernel.BIAS, columns=columns)
            first_unit += linear.out_features

        norm = torch_layer.batch_norm
        if norm is not None:  # then the layer has one linear module
            statistics = self.network.norm_statistics
            per_unit = partial(Location, rows=layer["first_group"] + groups, columns=columns)
            self.locations |= {
                norm.weight: parameters(rows=extra_rows + kernel.NORM_SCALE, columns=columns),
                norm.bias: parameters(rows=extra_rows + kernel.NORM_SHIFT, columns=columns),
                norm.running_mean: per_unit(array=statistics[:, kernel.RUNNING_MEAN]),
                norm.running_var: per_unit(array=statistics[:, kernel.RUNNING_VARIANCE]),
            }


def _torch_layers(model: Any) -> list[_TorchLayer]:
    """Return the layers of PyOD's autoencoder or VAE, from input to output."""
    layers = [_hidden_layer(module) for module in model.encoder]
    if hasattr(model, "encoder_mu"):
        layers.append(_TorchLayer(kernel.LATENT, [model.encoder_mu, model.encoder_logvar]))
    *hidden, output = model.decoder
    layers += [_hidden_layer(module) for module in hidden]
    layers.append(_TorchLayer(kernel.LINEAR, [getattr(output, "linear", output)]))
    return layers


def _hidden_layer(module: Any) -> _TorchLayer:
    """Return the layer for one of PyOD's `LinearBlock` modules."""
    if hasattr(module, "bn"):
        return _TorchLayer(kernel.BATCH_NORM_RELU, [module.linear], module.bn)
    return _TorchLayer(kernel.RELU, [module.linear])


def _empty_network(torch_layers: list[_TorchLayer], batch_size: int) -> kernel.Network:
    """Return a network of zeros with room for these layers."""
    layers = np.zeros(len(torch_layers), kernel.LAYER)
    first_input_group = 0
    n_groups = math.ceil(torch_layers[0].linears[0].in_features / GROUP_SIZE)
    n_rows = 0
    for layer, torch_layer in zip(layers, torch_layers, strict=True):
        n_inputs = torch_layer.linears[0].in_features
        n_outputs = sum(linear.out_features for linear in torch_layer.linears)
        n_output_groups = math.ceil(n_outputs / GROUP_SIZE)
        layer["kind"] = torch_layer.kind
        layer["n_inputs"] = n_inputs
        layer["first_input_group"] = first_input_group
        layer["first_group"] = n_groups
        layer["end_group"] = n_groups + n_output_groups
        layer["first_row"] = n_rows
        first_input_group = n_groups
        n_groups += n_output_groups
        n_rows += n_output_groups * (n_inputs + kernel.N_EXTRA_ROWS)

    n_masks = math.ceil(batch_size / SAMPLES_PER_MASK)
    return kernel.Network(
        layers=layers,
        parameters=aligned_zeros((n_rows, ROW_LENGTH), np.float32),
        activations=Activations(
            values=_zeros(n_groups, batch_size),
            unit_masks=np.zeros((n_groups, batch_size), np.uint64),
            sample_masks=aligned_zeros((n_groups, n_masks, GROUP_SIZE), np.uint32),
        ),
        gradients=_zeros(n_groups, batch_size),
        saved=_zeros(n_groups, batch_size),
        norm_statistics=_zeros(n_groups, kernel.N_STATISTICS),
    )


def _zeros(*shape: int) -> Array:
    """Return zeros (*shape, GROUP_SIZE) for the kernel."""
    return aligned_zeros((*shape, GROUP_SIZE), np.float32)
