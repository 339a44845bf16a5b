"""Batch normalization and ReLU as one compiled step, for training in bfloat16 on one CPU thread.

torch's own layers take a fifth of a WideResNet's training step there. Like them, these kernels
compute in float32, and round each result to bfloat16 once. For each channel,

    y = max(0, weight × z + bias), where z = (x − mean) / deviation over the batch, and
    d_x = weight / deviation × (g − mean(g) − z × mean(g × z)), where g is d_y if y > 0, else 0.

The kernels see a channels-last tensor as a matrix that has a line of pixels in each row, so that
their inner loops are long enough to vectorise. NumPy has no bfloat16, so the matrix holds its bits.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nusa.preprocessing.wideresnet import normalize_and_rectify
from nusa.support.arrays import Array
from nusa.support.compiled import compiled, inlined

DROPPED_BITS = 16  # a bfloat16 is the upper half of a float32
UNDER_HALF = 2 ** (DROPPED_BITS - 1) - 1  # of a bfloat16's last bit
ZERO = np.float32(0)


def fused_normalize_and_rectify(norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """Return `normalize_and_rectify(norm, x)`, up to rounding, for a tensor on the CPU."""
    if not norm.training or x.dtype != torch.bfloat16:
        return normalize_and_rectify(norm, x)
    return _NormalizeAndRectify.apply(x, norm.weight, norm.bias, norm)


class _Layer(NamedTuple):
    """The state of a `BatchNorm2d`, as views of its tensors."""

    weight: Array
    bias: Array
    running_mean: Array
    running_var: Array
    num_batches_tracked: Array
    momentum: float
    eps: float


class _Standardization(NamedTuple):
    """The terms of y, each with a value for every column of the matrix."""

    mean: Array
    inverse_deviation: Array
    weight: Array
    bias: Array


class _NormalizeAndRectify(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any) -> Tensor:
        layer = _Layer(
            weight=weight.numpy(),
            bias=bias.numpy(),
            running_mean=norm.running_mean.numpy(),
            running_var=norm.running_var.numpy(),
            num_batches_tracked=norm.num_batches_tracked.numpy().reshape(1),
            momentum=norm.momentum,
            eps=norm.eps,
        )
        x_bits = _as_matrix(x)
        y = torch.empty_like(x, memory_format=torch.channels_last)
        ctx.terms = _fit_batch(x_bits, layer)
        _normalize(x_bits, ctx.terms, _as_matrix(y))
        ctx.save_for_backward(x)
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        [x] = ctx.saved_tensors
        inputs = _as_matrix(x), _as_matrix(d_y), ctx.terms
        d_weight, d_bias = _parameter_gradients(*inputs, x.shape[1])
        d_x = torch.empty_like(x, memory_format=torch.channels_last)
        _input_gradient(*inputs, d_weight, d_bias, _as_matrix(d_x))
        return d_x, torch.from_numpy(d_weight), torch.from_numpy(d_bias), None


def _as_matrix(x: Tensor) -> Array:
    """Return a tensor's bits as (batch × height, width × channels): a view, if channels-last."""
    batch, channels, height, width = x.shape
    pixels = x.view(torch.uint16).numpy().transpose(0, 2, 3, 1)
    return np.ascontiguousarray(pixels).reshape(batch * height, width * channels)


@compiled
def _fit_batch(x: Array, layer: _Layer) -> _Standardization:
    """Return the terms for this batch, and update the layer's running statistics as torch does."""
    n_rows, n_columns = x.shape
    n_channels = len(layer.weight)
    # The variance is a difference of sums, which in float32 must be taken about a typical value.
    shift = _mean_of_first_row(x, n_channels)
    sums = np.zeros(n_columns, np.float32)
    squares = np.zeros(n_columns, np.float32)
    for row in range(n_rows):
        for column in range(n_columns):
            value = _as_float(x[row, column]) - shift[column]
            sums[column] += value
            squares[column] += value * value

    n_values = x.size // n_channels
    rows = np.zeros((4, n_columns), np.float32)
    terms = _Standardization(mean=rows[0], inverse_deviation=rows[1], weight=rows[2], bias=rows[3])
    for channel in range(n_channels):
        offset = _channel_sum(sums, channel, n_channels) / n_values
        mean = shift[channel] + offset
        variance = max(_channel_sum(squares, channel, n_channels) / n_values - offset * offset, 0.0)
        unbiased = variance * n_values / (n_values - 1)
        layer.running_mean[channel] += layer.momentum * (mean - layer.running_mean[channel])
        layer.running_var[channel] += layer.momentum * (unbiased - layer.running_var[channel])
        for column in range(channel, n_columns, n_channels):
            terms.mean[column] = mean
            terms.inverse_deviation[column] = 1 / np.sqrt(variance + layer.eps)
            terms.weight[column] = layer.weight[channel]
            terms.bias[column] = layer.bias[channel]
    layer.num_batches_tracked[0] += 1
    return terms


@compiled
def _normalize(x: Array, terms: _Standardization, y: Array) -> None:
    mean, inverse_deviation, weight, bias = terms
    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            z = (_as_float(x[row, column]) - mean[column]) * inverse_deviation[column]
            value = weight[column] * z + bias[column]
            y[row, column] = _as_bits(ZERO if value <= 0 else value)


@compiled
def _parameter_gradients(
    x: Array, d_y: Array, terms: _Standardization, n_channels: int
) -> tuple[Array, Array]:
    """Return each channel's sum of g × z, which is the weight's gradient, and of g, the bias's."""
    mean, inverse_deviation, weight, bias = terms
    sums = np.zeros(x.shape[1], np.float32)
    products = np.zeros(x.shape[1], np.float32)
    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            z = (_as_float(x[row, column]) - mean[column]) * inverse_deviation[column]
            g = _before_relu(d_y[row, column], weight[column] * z + bias[column])
            sums[column] += g
            products[column] += g * z

    d_weight = np.zeros(n_channels, np.float32)
    d_bias = np.zeros(n_channels, np.float32)
    for channel in range(n_channels):
        d_weight[channel] = _channel_sum(products, channel, n_channels)
        d_bias[channel] = _channel_sum(sums, channel, n_channels)
    return d_weight, d_bias


@compiled
def _input_gradient(  # noqa: PLR0917 (numba's callers pass arrays by position)
    x: Array, d_y: Array, terms: _Standardization, d_weight: Array, d_bias: Array, d_x: Array
) -> None:
    mean, inverse_deviation, weight, bias = terms
    n_channels = len(d_weight)
    n_values = x.size // n_channels
    mean_g = np.zeros(x.shape[1], np.float32)
    mean_g_z = np.zeros(x.shape[1], np.float32)
    for column in range(x.shape[1]):
        mean_g[column] = d_bias[column % n_channels] / n_values
        mean_g_z[column] = d_weight[column % n_channels] / n_values

    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            z = (_as_float(x[row, column]) - mean[column]) * inverse_deviation[column]
            g = _before_relu(d_y[row, column], weight[column] * z + bias[column])
            scale = weight[column] * inverse_deviation[column]
            d_x[row, column] = _as_bits(scale * (g - mean_g[column] - z * mean_g_z[column]))


@inlined
def _mean_of_first_row(x: Array, n_channels: int) -> Array:
    """Return for each column the mean of its channel in the first line of pixels."""
    n_columns = x.shape[1]
    means = np.zeros(n_columns, np.float32)
    for column in range(n_columns):
        means[column] = _as_float(x[0, column])
    for channel in range(n_channels):
        mean = _channel_sum(means, channel, n_channels) / (n_columns // n_channels)
        for column in range(channel, n_columns, n_channels):
            means[column] = mean
    return means


@inlined
def _channel_sum(by_column: Array, channel: int, n_channels: int) -> float:
    total = 0.0
    for column in range(channel, len(by_column), n_channels):
        total += by_column[column]
    return total


@inlined
def _before_relu(d_y: int, value: float) -> Any:
    """Return the gradient by the ReLU's input `value`, given the bits of that by its output."""
    gradient = _as_float(d_y)
    return ZERO if value <= 0 else gradient


@inlined
def _as_float(bits: int) -> Any:
    return np.uint32(np.uint32(bits) << DROPPED_BITS).view(np.float32)


@inlined
def _as_bits(value: float) -> Any:
    """Round to the nearest bfloat16, and a tie to the even one."""
    bits = np.float32(value).view(np.uint32)
    is_odd = (bits >> DROPPED_BITS) & 1
    return np.uint16(np.uint32(bits + UNDER_HALF + is_odd) >> DROPPED_BITS)
