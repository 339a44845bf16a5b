"""A compiled CPU kernel that trains PyOD's autoencoders, with a hand-written backward pass.

Activations are (units, batch): with a short batch as the last axis, BLAS runs near its peak.
"""

import numpy as np

from nusa.arrays import Array
from nusa.compiled import adam_step, kernel

# What follows a layer's matrix product. SAMPLE's outputs are the code's means, then log variances.
LINEAR, RELU, NORM_RELU, SAMPLE = range(4)
# The columns of a layout, which has a row for each layer. A layer's parameters start at START:
# weight (out, in), bias, and for NORM_RELU the scale and shift. Its units start at UNIT.
KIND, INPUTS, OUTPUTS, START, UNIT = range(5)
NORM_EPSILON, NORM_MOMENTUM = 1e-5, 0.1
LOG_VARIANCE_RANGE = (-30.0, 20.0)
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)


@kernel
def train_epoch(
    state: Array,
    running: Array,
    work: Array,
    layout: Array,
    x: Array,
    batches: Array,
    noise: Array,
    keys: Array,
    done: int,
    rate: float,
    weight_decay: float,
    dropout: float,
) -> None:
    """A step for each row of `batches`, with its row of `noise` and its dropout key."""
    for step in range(len(batches)):
        for i in range(batches.shape[1]):
            row = x[batches[step, i]]
            for j in range(len(row)):
                work[0, j, i] = row[j]
        forward(state[0], running, work, layout, noise[step], keys[step], dropout)
        backward(state[0], state[1], running, work, layout, noise[step], dropout)
        adam_step(state, done + step + 1, rate, weight_decay)


@kernel
def forward(
    flat: Array, running: Array, work: Array, layout: Array, noise: Array, key: int, dropout: float
) -> None:
    """`work` is (3, units, batch): activations, which start with the input; gradients; and what
    a layer keeps for its backward pass. `running` has batch norm's means, variances and last 1/σ.
    """
    below, size = 0, work.shape[2]
    for layer in layout:
        kind, n_in, n_out, start, unit = layer
        rest = flat[start + n_in * n_out :]
        out, kept = work[0, unit : unit + n_out], work[2, unit : unit + n_out]
        np.dot(
            flat[start : start + n_in * n_out].reshape(n_out, n_in),
            work[0, below : below + n_in],
            out,
        )
        for j in range(n_out):
            bias = rest[j]
            for i in range(size):
                out[j, i] += bias
        if kind == NORM_RELU:
            _normalise(out, kept, rest[n_out:], rest[2 * n_out :], running[:, unit:])
        if kind == SAMPLE:
            half = n_out // 2
            for j in range(half):
                for i in range(size):
                    low, high = LOG_VARIANCE_RANGE
                    kept[j, i] = np.exp(HALF * np.float32(min(max(out[half + j, i], low), high)))
                    out[j, i] += kept[j, i] * noise[j, i]
        elif kind != LINEAR:
            _relu_dropout(out.ravel(), key + unit * size, dropout)
        below = unit


@kernel
def backward(
    flat: Array,
    gradient: Array,
    running: Array,
    work: Array,
    layout: Array,
    noise: Array,
    dropout: float,
) -> None:
    """Write the gradient of the mean squared error after `forward`."""
    size, width, last = work.shape[2], layout[0, INPUTS], layout[-1, UNIT]
    target, output = work[0, :width].ravel(), work[0, last : last + width].ravel()
    error, mean = work[1, last : last + width].ravel(), np.float32(2 / (width * size))
    for i in range(len(error)):
        error[i] = mean * (output[i] - target[i])
    boost = np.float32(1 / (1 - dropout))
    for number in range(len(layout) - 1, -1, -1):
        layer = layout[number]
        kind, n_in, n_out, start, unit = layer
        below, end = layout[number - 1, UNIT] if number else 0, start + n_in * n_out
        out, delta = work[0, unit : unit + n_out], work[1, unit : unit + n_out]
        kept = work[2, unit : unit + n_out]
        if kind == SAMPLE:
            half = n_out // 2
            for j in range(half):
                for i in range(size):
                    inside = LOG_VARIANCE_RANGE[0] <= out[half + j, i] <= LOG_VARIANCE_RANGE[1]
                    delta[half + j, i] = delta[j, i] * noise[j, i] * kept[j, i] * HALF * inside
        elif kind != LINEAR:
            active, change = out.ravel(), delta.ravel()
            for i in range(len(change)):
                change[i] = change[i] * boost if active[i] > 0 else ZERO
        if kind == NORM_RELU:
            _unnormalise(
                delta, kept, flat[end + n_out :], gradient[end + n_out :], running[2, unit:]
            )
        np.dot(delta, work[0, below : below + n_in].T, gradient[start:end].reshape(n_out, n_in))
        np.dot(delta, np.ones(size, np.float32), gradient[end : end + n_out])
        if number:
            np.dot(flat[start:end].reshape(n_out, n_in).T, delta, work[1, below : below + n_in])


@kernel
def _relu_dropout(values: Array, key: int, dropout: float) -> None:
    """Each value's fate is a hash of its position and the key, which vectorises."""
    cut, boost = np.uint32(dropout * 2**32), np.float32(1 / (1 - dropout))
    for i in range(len(values)):
        bits = np.uint32(np.uint32(np.uint32(key) + np.uint32(i)) * np.uint32(0x9E3779B1))
        bits = np.uint32(np.uint32(bits ^ np.uint32(bits >> 16)) * np.uint32(0x85EBCA6B))
        bits = np.uint32(np.uint32(bits ^ np.uint32(bits >> 13)) * np.uint32(0xC2B2AE35))
        values[i] = ZERO if (bits < cut) | (values[i] <= 0) else values[i] * boost


@kernel
def _normalise(out: Array, normal: Array, scale: Array, shift: Array, running: Array) -> None:
    size = out.shape[1]
    for j in range(len(out)):
        mean, variance = ZERO, ZERO
        for i in range(size):
            mean += out[j, i]
        mean /= np.float32(size)
        for i in range(size):
            variance += (out[j, i] - mean) ** 2
        running[0, j] += NORM_MOMENTUM * (mean - running[0, j])
        running[1, j] += NORM_MOMENTUM * (variance / (size - 1) - running[1, j])
        running[2, j] = inverse = ONE / np.sqrt(
            variance / np.float32(size) + np.float32(NORM_EPSILON)
        )
        gain, offset = scale[j], shift[j]
        for i in range(size):
            normal[j, i] = (out[j, i] - mean) * inverse
            out[j, i] = normal[j, i] * gain + offset


@kernel
def _unnormalise(
    delta: Array, normal: Array, scale: Array, gradient: Array, inverse: Array
) -> None:
    n_out, size = delta.shape
    for j in range(n_out):
        along, total = ZERO, ZERO
        for i in range(size):
            along += delta[j, i] * normal[j, i]
            total += delta[j, i]
        gradient[j], gradient[n_out + j] = along, total
        gain, along, total = (
            scale[j] * inverse[j],
            along / np.float32(size),
            total / np.float32(size),
        )
        for i in range(size):
            delta[j, i] = gain * (delta[j, i] - total - along * normal[j, i])
