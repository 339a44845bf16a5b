"""The forward and backward pass of a linear layer, for the autoencoder kernel.

ReLU and dropout leave about three activations in four at zero, and the sparse functions skip
those. The dense functions are for the first layer, whose inputs are the data.

Units come in groups of GROUP_SIZE, padded with zeros, so that each innermost loop has a fixed
length and compiles to a few vector instructions. A function handles one group of outputs:

- `outputs` and `output_gradients` are (batch, GROUP_SIZE).
- `weights` are (inputs, ROW_LENGTH): row j holds the weights from input j.

Measure the speed after any change. Numba vectorises these loops only while they index arrays by
`range` (iterating over an array loses its layout) and their helpers are `inlined`.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from nusa.support.arrays import Array
from nusa.support.compiled import AdamFactors, adam_update, inlined, subroutine
from nusa_experiments.fast.stack_array import LENGTH, stack_zeros

GROUP_SIZE = LENGTH
SAMPLES_PER_MASK = 32

# A row of parameters holds GROUP_SIZE values, followed by Adam's moments of them. These fixed
# offsets show the compiler that the three do not overlap.
FIRST_MOMENTS = GROUP_SIZE
SECOND_MOMENTS = 2 * GROUP_SIZE
ROW_LENGTH = 3 * GROUP_SIZE


class Optimizer(NamedTuple):
    """One step of Adam with weight decay, in float32."""

    adam: AdamFactors
    weight_decay: np.float32


class Activations(NamedTuple):
    """The values of groups of units in a batch, and bit masks of those that are not zero."""

    values: Array  # (groups, batch, GROUP_SIZE)
    unit_masks: Array  # (groups, batch), uint64: a bit for each unit
    sample_masks: Array  # (groups, batch / SAMPLES_PER_MASK, GROUP_SIZE), uint32: for each sample


@inlined
def slice_activations(activations: Activations, start: int, end: int) -> Activations:
    """Return a view of some groups."""
    return Activations(
        values=activations.values[start:end],
        unit_masks=activations.unit_masks[start:end],
        sample_masks=activations.sample_masks[start:end],
    )


@subroutine
def mark_nonzero(activations: Activations) -> None:
    """Set the bit masks from the values."""
    activations.sample_masks.fill(0)
    for group in range(len(activations.values)):
        values = activations.values[group]
        for sample in range(len(values)):
            unit_mask = np.uint64(0)
            for unit in range(GROUP_SIZE):
                unit_mask |= np.uint64(values[sample, unit] != 0) << np.uint64(unit)
            activations.unit_masks[group, sample] = unit_mask

            sample_masks = activations.sample_masks[group, sample // SAMPLES_PER_MASK]
            bit = np.uint32(1 << sample % SAMPLES_PER_MASK)
            for unit in range(GROUP_SIZE):
                sample_masks[unit] |= bit if values[sample, unit] != 0 else np.uint32(0)


@subroutine
def forward_sparse(inputs: Activations, weights: Array, bias: Array, outputs: Array) -> None:
    """Write `inputs @ weights + bias` to `outputs`."""
    # The input groups are outermost so that a group's weights stay in the L1 cache.
    for group in range(len(inputs.values)):
        values = inputs.values[group]
        group_weights = weights[group * GROUP_SIZE :]
        for sample in range(len(outputs)):
            sums = stack_zeros()
            mask = inputs.unit_masks[group, sample]
            while mask:
                unit, mask = _pop_lowest_bit(mask)
                if unit >= len(group_weights):  # padding, which is NaN if training has diverged
                    break
                _add_multiple(sums, values[sample, unit], group_weights[unit])
            _add(sums, outputs[sample] if group > 0 else bias)
            _copy(outputs[sample], sums)


@subroutine
def backward_sparse(
    inputs: Activations,
    input_gradients: Array,
    weights: Array,
    output_gradients: Array,
    optimizer: Optimizer,
) -> None:
    """Add `output_gradients @ weightsᵀ` to the nonzero inputs' gradients, and update the weights.

    The weights' gradient is `inputsᵀ @ output_gradients`. A row is updated once it is read.
    """
    for row in range(len(weights)):
        row_weights = stack_zeros()  # a copy, which stays in registers
        _copy(row_weights, weights[row])
        group, unit = divmod(row, GROUP_SIZE)
        weight_gradient = stack_zeros()
        for number in range(inputs.sample_masks.shape[1]):
            mask = np.uint64(inputs.sample_masks[group, number, unit])
            while mask:
                bit, mask = _pop_lowest_bit(mask)
                sample = number * SAMPLES_PER_MASK + bit
                activation = inputs.values[group, sample, unit]
                input_gradient = np.float32(0)
                for k in range(GROUP_SIZE):
                    weight_gradient[k] += activation * output_gradients[sample, k]
                    input_gradient += row_weights[k] * output_gradients[sample, k]
                input_gradients[group, sample, unit] += input_gradient
        update_row(weights[row], weight_gradient, optimizer)


@subroutine
def forward_dense(inputs: Array, weights: Array, bias: Array, outputs: Array) -> None:
    """Write `inputs @ weights + bias` to `outputs`, for `inputs` (groups, batch, GROUP_SIZE).

    Two samples at a time share each load of the weights, and their sums run side by side.
    """
    for group in range(len(inputs)):
        group_weights = weights[group * GROUP_SIZE : (group + 1) * GROUP_SIZE]
        for first in range(0, len(outputs), 2):
            second = min(first + 1, len(outputs) - 1)
            first_sums = stack_zeros()
            second_sums = stack_zeros()
            for unit in range(len(group_weights)):
                _add_multiple(first_sums, inputs[group, first, unit], group_weights[unit])
                _add_multiple(second_sums, inputs[group, second, unit], group_weights[unit])
            _add(first_sums, outputs[first] if group > 0 else bias)
            _add(second_sums, outputs[second] if group > 0 else bias)
            _copy(outputs[first], first_sums)
            _copy(outputs[second], second_sums)


@subroutine
def backward_dense(
    inputs: Array, weights: Array, output_gradients: Array, optimizer: Optimizer
) -> None:
    """Update the weights by their gradient, `inputsᵀ @ output_gradients`, two rows at a time."""
    n_rows = len(weights)
    for row in range(0, n_rows, 2):
        group, unit = divmod(row, GROUP_SIZE)
        first_gradient = stack_zeros()
        second_gradient = stack_zeros()
        for sample in range(len(output_gradients)):
            gradients = output_gradients[sample]
            _add_multiple(first_gradient, inputs[group, sample, unit], gradients)
            _add_multiple(second_gradient, inputs[group, sample, unit + 1], gradients)
        update_row(weights[row], first_gradient, optimizer)
        if row + 1 < n_rows:  # otherwise that input was padding
            update_row(weights[row + 1], second_gradient, optimizer)


@inlined
def update_row(row: Array, gradient: Array, optimizer: Optimizer) -> None:
    """Take the optimizer's step on one row of parameters."""
    for k in range(GROUP_SIZE):
        with_decay = gradient[k] + optimizer.weight_decay * row[k]
        row[k], row[FIRST_MOMENTS + k], row[SECOND_MOMENTS + k] = adam_update(
            row[k], with_decay, row[FIRST_MOMENTS + k], row[SECOND_MOMENTS + k], optimizer.adam
        )


@inlined
def _pop_lowest_bit(mask: np.uint64) -> tuple[np.int64, np.uint64]:
    """Return the position of the lowest bit that is set, and the mask without that bit."""
    position: Any = trailing_zeros(mask)  # type: ignore[call-arg]  # numba adds an argument
    return np.int64(position), mask & (mask - np.uint64(1))


@inlined
def _copy(target: Array, vector: Array) -> None:
    """Do `target[:] = vector`."""
    for k in range(GROUP_SIZE):
        target[k] = vector[k]


@inlined
def _add(total: Array, vector: Array) -> None:
    """Do `total += vector`."""
    for k in range(GROUP_SIZE):
        total[k] += vector[k]


@inlined
def _add_multiple(total: Array, factor: np.float32, vector: Array) -> None:
    """Do `total += factor * vector`."""
    for k in range(GROUP_SIZE):
        total[k] += factor * vector[k]
