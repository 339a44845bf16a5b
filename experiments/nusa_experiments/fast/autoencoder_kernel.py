"""A compiled CPU kernel that trains PyOD's autoencoders, with a hand-written backward pass.

ReLU and dropout leave two activations in three at zero, and the products pass over those.
Units come in groups of WIDTH, padded with zeros, and every array has rows of one group:

- `state` (3 × rows, WIDTH): each row of parameters, then Adam's two moments of it. A group of a
  layer's outputs has a row of weights for each input, then a bias, batch norm's scale and shift.
- `work` (3, groups × batch, WIDTH): activations, which start with the input; their gradients;
  and what a layer keeps for its backward pass.
- `running` (3, groups, WIDTH): batch norm's means, variances and last 1/σ.
"""

from functools import partial
from typing import Any

import numpy as np

from nusa.support.arrays import Array
from nusa.support.compiled import Adam, adam_factors, compiled
from nusa_experiments.fast.lanes import (
    WIDTH,
    as_wide,
    first_half,
    load,
    lowest_bit,
    nonzero,
    root,
    store,
    surviving,
    total,
    zeros,
)

# What follows a layer's matrix product. SAMPLE's outputs are the code's means, then log variances.
LINEAR, RELU, NORM_RELU, SAMPLE = range(4)
# The columns of a layout, which has a row for each layer: its first row in `state`, and its
# first group in `work`.
KIND, INPUTS, OUTPUTS, START, GROUP = range(5)
BIAS, SCALE, SHIFT, EXTRA_ROWS = range(4)
NORM_EPSILON, NORM_MOMENTUM = np.float32(1e-5), np.float32(0.1)
LOG_VARIANCE_RANGE = (-30.0, 20.0)
HALF, ONE = np.float32(0.5), np.float32(1)
WORD = 32  # rows of a batch whose activity in one unit is one number's bits


@compiled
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
    """A step for each row of `batches`, with its `noise` (batch, code) and its dropout key.

    `x` is (rows × groups, WIDTH).
    """
    size, groups, active = batches.shape[1], layout[0, GROUP], work[0]
    for step in range(len(batches)):
        for i in range(size):
            for group in range(groups):
                store(active, group * size + i, load(x, batches[step, i] * groups + group))
        forward(state, running, work, layout, noise[step], keys[step], dropout)
        adam = adam_factors(done + step + 1, rate, weight_decay)
        backward(state, running, work, layout, noise[step], dropout, adam)


@compiled
def forward(
    state: Array,
    running: Array,
    work: Array,
    layout: Array,
    noise: Array,
    key: int,
    dropout: float,
) -> None:
    below, size, active, kept = 0, len(noise), work[0], work[2]
    for layer in layout:
        kind, n_in, n_out, start, first = layer
        for group in range(first, first + _groups(n_out)):
            weights = state[3 * (start + (group - first) * (n_in + EXTRA_ROWS)) :]
            own = group * size
            out = active[own : own + size]
            if n_out <= WIDTH // 2:
                _product(weights, n_in, active[below * size :], out, first_half(zeros()))
            else:
                _product(weights, n_in, active[below * size :], out, zeros())
            if kind == NORM_RELU:
                _normalise(out, kept[own:], weights[3 * n_in :], running[:, group])
            if kind in (RELU, NORM_RELU):
                relu_dropout(out, key + own * WIDTH, dropout)
        if kind == SAMPLE:
            _sample(active[first * size :], kept[first * size :], noise)
        below = first


@compiled
def backward(
    state: Array,
    running: Array,
    work: Array,
    layout: Array,
    noise: Array,
    dropout: float,
    adam: Adam,
) -> None:
    """After `forward`, descend the mean squared error: each row as soon as it has been read."""
    size, active, deltas, kept = len(noise), work[0], work[1], work[2]
    last, mean = layout[-1, GROUP] * size, 2 / (layout[0, INPUTS] * size)
    for i in range(len(active) - last):
        store(deltas, last + i, mean * (load(active, last + i) - load(active, i)))
    for number in range(len(layout) - 1, -1, -1):
        kind, n_in, n_out, start, first = layout[number]
        below = (layout[number - 1, GROUP] if number else 0) * size
        boost = 1 if layout[number - 1, KIND] == SAMPLE else 1 / (1 - dropout)
        inputs = active[below : first * size]
        passed, bits = deltas[below : first * size if number else 0], _active_rows(inputs, size)
        for i in range(len(passed)):
            store(passed, i, zeros())
        if kind == SAMPLE:
            _unsample(deltas[first * size :], kept[first * size :], noise)
        for group in range(first, first + _groups(n_out)):
            weights = state[3 * (start + (group - first) * (n_in + EXTRA_ROWS)) :]
            own = group * size
            delta, bias = deltas[own : own + size], zeros()
            if kind == NORM_RELU:
                _unnormalise(delta, kept[own:], weights[3 * n_in :], running[2, group:], adam)
            for i in range(size):
                bias = bias + load(delta, i)
            _descend(weights, n_in + BIAS, bias, adam)
            if n_out <= WIDTH // 2:
                _unproduct(weights, n_in, inputs, bits, delta, passed, adam, first_half(zeros()))
            else:
                _unproduct(weights, n_in, inputs, bits, delta, passed, adam, zeros())
        for i in range(len(passed)):
            store(passed, i, boost * load(passed, i))


@compiled
def _groups(units: int) -> int:
    return (units + WIDTH - 1) // WIDTH


@compiled
def _product(weights: Array, n_in: int, inputs: Array, out: Array, zero: Any) -> None:
    """In as many lanes as `zero` has."""
    size = len(out)
    for group in range(_groups(n_in)):  # outermost, so that its weights stay in the first cache
        for i in range(size):
            row = np.uint64(group * size + i)
            sums = as_wide(load(out, i) if group else load(weights, 3 * (n_in + BIAS)), zero)
            bits = nonzero(load(inputs, row))
            while bits:
                j, bits = lowest_bit(bits), bits & (bits - 1)
                weight = load(weights, 3 * (group * WIDTH + j))
                sums = sums + inputs[row, np.uint64(j)] * weight
            store(out, i, sums)


@compiled
def _active_rows(inputs: Array, size: int) -> Array:
    """(words, units): for each unit, a bit for each row of the batch in which it is not zero."""
    groups = len(inputs) // size
    bits = np.zeros(((size + WORD - 1) // WORD, groups * WIDTH), np.uint32)
    for group in range(groups):
        for i in range(size):
            row, bit = np.uint64(group * size + i), np.uint32(1 << i % WORD)
            word, first = np.uint64(i // WORD), np.uint64(group * WIDTH)
            for j in range(np.uint64(WIDTH)):
                bits[word, first + j] |= bit if inputs[row, j] != 0 else np.uint32(0)
    return bits


@compiled
def _unproduct(
    weights: Array,
    n_in: int,
    inputs: Array,
    active: Array,
    delta: Array,
    passed: Array,
    adam: Adam,
    zero: Any,
) -> None:
    """Update the weights. Add the active inputs' gradient to `passed`, unless it is empty."""
    for j in range(n_in):
        sums, lane = zero, np.uint64(j % WIDTH)
        for word in range(len(active)):
            bits = np.int64(active[word, j])
            while bits:
                i, bits = word * WORD + lowest_bit(bits), bits & (bits - 1)
                row, change = np.uint64(j // WIDTH * len(delta) + i), as_wide(load(delta, i), zero)
                sums = sums + inputs[row, lane] * change
                if len(passed):
                    passed[row, lane] += total(load(weights, 3 * j) * change)
        _descend(weights, j, sums, adam)


@compiled
def _sample(out: Array, kept: Array, noise: Array) -> None:
    """Leaves the code in place of its means. Keeps its slope by each log variance in that place."""
    (size, half), (low, high) = noise.shape, LOG_VARIANCE_RANGE
    for j in range(half):
        for i in range(size):
            place = (half + j) // WIDTH * size + i, (half + j) % WIDTH
            step = noise[i, j] * np.exp(HALF * np.float32(min(max(out[place], low), high)))
            out[j // WIDTH * size + i, j % WIDTH] += step
            kept[place], out[place] = HALF * step * (low <= out[place] <= high), 0


@compiled
def _unsample(delta: Array, kept: Array, noise: Array) -> None:
    size, half = noise.shape
    for j in range(half):
        for i in range(size):
            place = (half + j) // WIDTH * size + i, (half + j) % WIDTH
            delta[place] = delta[j // WIDTH * size + i, j % WIDTH] * kept[place]


@compiled
def relu_dropout(out: Array, key: int, dropout: float) -> None:
    cut, boost = np.uint32(dropout * 2**32), 1 / (1 - dropout)
    for i in range(len(out)):
        store(out, i, boost * surviving(load(out, i), np.uint32(key + i * WIDTH), cut))


@partial(compiled, forceinline=True)
def _descend(state: Array, row: int, gradient: Any, adam: Adam) -> None:
    """A step of `torch.optim.Adam` on one row of parameters."""
    keep1, take1, keep2, take2, decay, epsilon, size = adam
    value = load(state, 3 * row)
    gradient = gradient + decay * value
    mean = keep1 * load(state, 3 * row + 1) + take1 * gradient
    square = keep2 * load(state, 3 * row + 2) + take2 * gradient * gradient
    store(state, 3 * row, value - size * mean / (root(square) + epsilon))
    store(state, 3 * row + 1, mean)
    store(state, 3 * row + 2, square)


@compiled
def _normalise(out: Array, normal: Array, rest: Array, running: Array) -> None:
    size, moments = len(out), np.empty((3, WIDTH), np.float32)
    mean, variance = zeros(), zeros()
    for i in range(size):
        mean = mean + load(out, i)
    mean = mean * (1 / size)
    for i in range(size):
        variance = variance + (load(out, i) - mean) * (load(out, i) - mean)
    store(moments, 0, mean)
    store(moments, 1, variance * (1 / size))
    for j in range(WIDTH):
        running[0, j] += NORM_MOMENTUM * (moments[0, j] - running[0, j])
        running[1, j] += NORM_MOMENTUM * (moments[1, j] * size / (size - 1) - running[1, j])
        running[2, j] = moments[2, j] = ONE / np.sqrt(moments[1, j] + NORM_EPSILON)
    for i in range(size):
        store(normal, i, (load(out, i) - mean) * load(moments, 2))
        store(out, i, load(normal, i) * load(rest, 3 * SCALE) + load(rest, 3 * SHIFT))


@compiled
def _unnormalise(delta: Array, normal: Array, rest: Array, inverse: Array, adam: Adam) -> None:
    along, sums, share = zeros(), zeros(), 1 / len(delta)
    for i in range(len(delta)):
        along, sums = along + load(delta, i) * load(normal, i), sums + load(delta, i)
    gain = load(rest, 3 * SCALE) * load(inverse, 0)
    _descend(rest, SCALE, along, adam)
    _descend(rest, SHIFT, sums, adam)
    for i in range(len(delta)):
        store(delta, i, gain * (load(delta, i) - share * (sums + along * load(normal, i))))
