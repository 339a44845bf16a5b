"""A numba kernel that trains PyOD's autoencoders, with a hand-written backward pass.

The units of all layers, starting with the input, are numbered in groups of GROUP_SIZE. See
`linear_kernels` for why. A layer is a linear map followed by what its `kind` says.
"""

from typing import Any, NamedTuple

import numpy as np

from nusa.support.arrays import Array
from nusa.support.compiled import adam_factors, compiled_without_allocation, inlined, subroutine
from nusa_experiments.fast.linear_kernels import (
    GROUP_SIZE,
    Activations,
    Optimizer,
    backward_dense,
    backward_sparse,
    forward_dense,
    forward_sparse,
    mark_nonzero,
    slice_activations,
    update_row,
)
from nusa_experiments.fast.stack_array import stack_zeros

# The kinds of layer. Dropout follows each ReLU. A LATENT layer, in a VAE, gives the means and
# then the log variances of the latent vector, and samples it.
LINEAR, RELU, BATCH_NORM_RELU, LATENT = range(4)

# A record, not a NamedTuple, so that one compiled kernel serves any number of layers.
LAYER = np.dtype(
    [
        ("kind", np.int64),
        ("n_inputs", np.int64),
        ("first_input_group", np.int64),
        ("first_group", np.int64),  # of its outputs, and the end of its inputs
        ("end_group", np.int64),
        ("first_row", np.int64),  # in `Network.parameters`
    ]
)

# A group of outputs has a row of weights for each input, and then these rows.
N_EXTRA_ROWS = 3
BIAS, NORM_SCALE, NORM_SHIFT = range(N_EXTRA_ROWS)

# What batch norm keeps for each unit.
N_STATISTICS = 3
RUNNING_MEAN, RUNNING_VARIANCE, BATCH_INVERSE_STD = range(N_STATISTICS)

# The defaults of `torch.nn.BatchNorm1d`, and the limits in PyOD's VAE.
NORM_EPSILON = np.float32(1e-5)
NORM_MOMENTUM = np.float32(0.1)
MIN_LOG_VARIANCE = np.float32(-30)
MAX_LOG_VARIANCE = np.float32(20)

# Dropout's hash multiplies by 2³² / φ, and then takes two rounds of MurmurHash3's finaliser.
GOLDEN_RATIO = np.uint32(0x9E3779B1)
FIRST_SHIFT = np.uint32(16)
FIRST_FACTOR = np.uint32(0x85EBCA6B)
SECOND_SHIFT = np.uint32(13)
SECOND_FACTOR = np.uint32(0xC2B2AE35)
N_HASHES = 2**32

# Plain Python numbers would turn float32 arithmetic into float64.
ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)


class Network(NamedTuple):
    """An autoencoder's parameters and working memory, in float32."""

    layers: Array  # of dtype LAYER
    parameters: Array  # (rows, ROW_LENGTH)
    activations: Activations
    gradients: Array  # (groups, batch, GROUP_SIZE): of the loss by the activations
    saved: Array  # the same shape: what batch norm and sampling keep for the backward pass
    norm_statistics: Array  # (groups, N_STATISTICS, GROUP_SIZE)


class RandomDraws(NamedTuple):
    """The random draws of one epoch."""

    batches: Array  # (steps, batch): indices of samples
    noise: Array  # (steps, batch, latent dimensions)
    dropout_seeds: Array  # (steps,)


class Rates(NamedTuple):
    """The hyperparameters of training."""

    learning_rate: float
    weight_decay: float
    dropout: float


@compiled_without_allocation
def train_epoch(
    network: Network, x: Array, draws: RandomDraws, steps_before: int, rates: Rates
) -> None:
    """Take a step of Adam on each batch of `x`, which is (samples, groups, GROUP_SIZE)."""
    n_layers = len(network.layers)
    for step in range(len(draws.batches)):
        _gather(x, draws.batches[step], network.activations.values)
        noise = draws.noise[step]
        for number in range(n_layers):
            _forward(network, number, noise, draws.dropout_seeds[step], rates.dropout)
        _set_loss_gradient(network)
        optimizer = Optimizer(
            adam=adam_factors(steps_before + step + 1, rates.learning_rate, np.float32),
            weight_decay=np.float32(rates.weight_decay),
        )
        for number in range(n_layers - 1, -1, -1):
            _backward(network, number, noise.shape[1], rates.dropout, optimizer)


@subroutine
def _gather(x: Array, batch: Array, activations: Array) -> None:
    """Copy the samples of a batch to the input units."""
    for position in range(len(batch)):
        sample = batch[position]
        for group in range(x.shape[1]):
            for k in range(x.shape[2]):
                activations[group, position, k] = x[sample, group, k]


@inlined
def _group_parameters(network: Network, layer: Any, group: int) -> tuple[Array, Array]:
    """Return the rows of weights, and the extra rows, of one group of a layer's outputs."""
    start = layer.first_row + (group - layer.first_group) * (layer.n_inputs + N_EXTRA_ROWS)
    end = start + layer.n_inputs
    return network.parameters[start:end], network.parameters[end : end + N_EXTRA_ROWS]


@inlined
def _forward(network: Network, number: int, noise: Array, seed: int, dropout: float) -> None:
    """Compute the activations of layer `number` from those of the layer before."""
    layer = network.layers[number]
    inputs = slice_activations(network.activations, layer.first_input_group, layer.first_group)
    if number > 0:
        mark_nonzero(inputs)
    for group in range(layer.first_group, layer.end_group):
        weights, extra_rows = _group_parameters(network, layer, group)
        outputs = network.activations.values[group]
        bias = extra_rows[BIAS]
        if number > 0:
            forward_sparse(inputs, weights, bias, outputs)
        else:
            forward_dense(inputs.values, weights, bias, outputs)
        if layer.kind == BATCH_NORM_RELU:
            _batch_norm(outputs, network.saved[group], extra_rows, network.norm_statistics[group])
        if layer.kind in (RELU, BATCH_NORM_RELU):
            relu_dropout(outputs, seed + group * outputs.size, dropout)
    if layer.kind == LATENT:
        first = layer.first_group
        _sample_latent(network.activations.values[first:], network.saved[first:], noise)


@inlined
def _set_loss_gradient(network: Network) -> None:
    """Set the output's gradient of the mean squared error: 2 (output − input) / n_values."""
    values = network.activations.values
    batch_size = values.shape[1]
    factor = np.float32(2 / (network.layers[0].n_inputs * batch_size))
    first_output = network.layers[-1].first_group
    for group in range(first_output, len(values)):
        for sample in range(batch_size):
            for k in range(GROUP_SIZE):
                error = values[group, sample, k] - values[group - first_output, sample, k]
                network.gradients[group, sample, k] = factor * error


@inlined
def _backward(
    network: Network, number: int, n_latent: int, dropout: float, optimizer: Optimizer
) -> None:
    """Update the parameters of layer `number`, and set the gradient of its inputs."""
    layer = network.layers[number]
    inputs = slice_activations(network.activations, layer.first_input_group, layer.first_group)
    input_gradients = network.gradients[layer.first_input_group : layer.first_group]
    if number > 0:
        input_gradients.fill(0)
    if layer.kind == LATENT:
        first = layer.first_group
        _backward_sampling(network.gradients[first:], network.saved[first:], n_latent)
    for group in range(layer.first_group, layer.end_group):
        weights, extra_rows = _group_parameters(network, layer, group)
        gradients = network.gradients[group]
        if layer.kind in (RELU, BATCH_NORM_RELU):
            _backward_relu_dropout(gradients, dropout)
        if layer.kind == BATCH_NORM_RELU:
            inverse_std = network.norm_statistics[group, BATCH_INVERSE_STD]
            _backward_batch_norm(
                gradients, network.saved[group], extra_rows, inverse_std, optimizer
            )
        _update_bias(extra_rows, gradients, optimizer)
        if number > 0:
            backward_sparse(inputs, input_gradients, weights, gradients, optimizer)
        else:
            backward_dense(inputs.values, weights, gradients, optimizer)


@subroutine
def _update_bias(extra_rows: Array, gradients: Array, optimizer: Optimizer) -> None:
    """Update the bias, whose gradient is the sum of the outputs' gradients over the batch."""
    bias_gradient = stack_zeros()
    for sample in range(len(gradients)):
        for k in range(GROUP_SIZE):
            bias_gradient[k] += gradients[sample, k]
    update_row(extra_rows[BIAS], bias_gradient, optimizer)


@subroutine
def relu_dropout(outputs: Array, seed: int, dropout: float) -> None:
    """Apply ReLU and dropout in place. Entry i is dropped if the hash of `seed + i` is low.

    Unlike a generator's draws, the hashes do not depend on each other, so the loop vectorises.
    """
    values = outputs.flat
    threshold = np.uint32(dropout * N_HASHES)
    scale = np.float32(1 / (1 - dropout))
    for i in range(outputs.size):
        dropped = _hash(np.add(np.uint32(seed), np.uint32(i))) < threshold
        values[i] = ZERO if dropped | (values[i] <= 0) else scale * values[i]


@inlined
def _backward_relu_dropout(gradients: Array, dropout: float) -> None:
    """Scale the gradients as dropout scaled the units. Those of inactive units are zero already."""
    values = gradients.flat
    scale = np.float32(1 / (1 - dropout))
    for i in range(gradients.size):
        values[i] *= scale


@inlined
def _hash(number: np.uint32) -> np.uint32:
    """Return 32 well-mixed bits. Numba would widen the operators `*`, `^` and `>>` to 64 bits."""
    bits = np.multiply(number, GOLDEN_RATIO)
    bits = np.multiply(np.bitwise_xor(bits, np.right_shift(bits, FIRST_SHIFT)), FIRST_FACTOR)
    return np.multiply(np.bitwise_xor(bits, np.right_shift(bits, SECOND_SHIFT)), SECOND_FACTOR)


@inlined
def _index(sample: int, unit: int) -> tuple[int, int, int]:
    """Return where a unit's value for a sample is, in an array (groups, batch, GROUP_SIZE)."""
    return unit // GROUP_SIZE, sample, unit % GROUP_SIZE


@subroutine
def _sample_latent(outputs: Array, slopes: Array, noise: Array) -> None:
    """Replace each mean μ by z = μ + noise · exp(log σ² / 2), and each log σ² by zero.

    Saves ∂z / ∂log σ² in `slopes`, at the place of log σ².
    """
    batch_size, n_latent = noise.shape
    for unit in range(n_latent):
        for sample in range(batch_size):
            at_variance = _index(sample, n_latent + unit)
            log_variance = outputs[at_variance]
            clamped = min(max(log_variance, MIN_LOG_VARIANCE), MAX_LOG_VARIANCE)
            deviation = noise[sample, unit] * np.exp(HALF * clamped)
            outputs[_index(sample, unit)] += deviation
            outputs[at_variance] = 0
            slopes[at_variance] = HALF * deviation if clamped == log_variance else ZERO


@subroutine
def _backward_sampling(gradients: Array, slopes: Array, n_latent: int) -> None:
    """Set the gradient of each log σ² from that of z. The gradient of μ is that of z."""
    for unit in range(n_latent):
        for sample in range(gradients.shape[1]):
            at_variance = _index(sample, n_latent + unit)
            gradients[at_variance] = gradients[_index(sample, unit)] * slopes[at_variance]


@subroutine
def _batch_norm(outputs: Array, normalized: Array, extra_rows: Array, statistics: Array) -> None:
    """Replace x by scale · x̂ + shift, where x̂ = (x − mean) / √(variance + ε) over the batch.

    Saves x̂ in `normalized`, and updates the `statistics`.
    """
    batch_size = len(outputs)
    per_sample = np.float32(1 / batch_size)
    mean = stack_zeros()
    for sample in range(batch_size):
        for k in range(GROUP_SIZE):
            mean[k] += per_sample * outputs[sample, k]
    variance = stack_zeros()
    for sample in range(batch_size):
        for k in range(GROUP_SIZE):
            deviation = outputs[sample, k] - mean[k]
            variance[k] += per_sample * deviation * deviation

    running_mean = statistics[RUNNING_MEAN]
    running_variance = statistics[RUNNING_VARIANCE]
    inverse_std = statistics[BATCH_INVERSE_STD]
    unbiased = np.float32(batch_size / (batch_size - 1))
    for k in range(GROUP_SIZE):
        running_mean[k] += NORM_MOMENTUM * (mean[k] - running_mean[k])
        running_variance[k] += NORM_MOMENTUM * (unbiased * variance[k] - running_variance[k])
        inverse_std[k] = ONE / np.sqrt(variance[k] + NORM_EPSILON)

    scale = extra_rows[NORM_SCALE]
    shift = extra_rows[NORM_SHIFT]
    for sample in range(batch_size):
        for k in range(GROUP_SIZE):
            normalized[sample, k] = (outputs[sample, k] - mean[k]) * inverse_std[k]
            outputs[sample, k] = scale[k] * normalized[sample, k] + shift[k]


@subroutine
def _backward_batch_norm(
    gradients: Array,
    normalized: Array,
    extra_rows: Array,
    inverse_std: Array,
    optimizer: Optimizer,
) -> None:
    """Replace g by scale / σ · (g − mean(g) − x̂ mean(g x̂)), and update the scale and shift."""
    batch_size = len(gradients)
    shift_gradient = stack_zeros()
    scale_gradient = stack_zeros()
    for sample in range(batch_size):
        for k in range(GROUP_SIZE):
            shift_gradient[k] += gradients[sample, k]
            scale_gradient[k] += gradients[sample, k] * normalized[sample, k]

    scale = extra_rows[NORM_SCALE]
    per_sample = np.float32(1 / batch_size)
    for sample in range(batch_size):
        for k in range(GROUP_SIZE):
            through_statistics = shift_gradient[k] + normalized[sample, k] * scale_gradient[k]
            centred = gradients[sample, k] - per_sample * through_statistics
            gradients[sample, k] = scale[k] * inverse_std[k] * centred
    update_row(extra_rows[NORM_SCALE], scale_gradient, optimizer)
    update_row(extra_rows[NORM_SHIFT], shift_gradient, optimizer)
