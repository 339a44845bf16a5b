"""What the compiled CPU kernels share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import DTypeLike

from nusa.support.arrays import Array

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8  # torch's defaults for Adam
Adam = tuple[float, float, float, float, float, float, float]


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, and keep the code if there is a folder to keep it in.

    Sums may be reordered, so that they vectorise. NaN keeps its meaning, and division stays exact.
    """
    options |= {"nogil": True, "error_model": "numpy"}
    options["fastmath"] = {"reassoc", "contract", "nsz"}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install, and no writable home
        return njit(**options)(function)


@compiled
def adam_factors(step: int, rate: float, weight_decay: float) -> Adam:
    """What each moment keeps and takes, the decay, and ε and the rate with their bias corrected."""
    correction = np.sqrt(1 - BETA2**step)
    size = rate * correction / (1 - BETA1**step)
    return BETA1, 1 - BETA1, BETA2, 1 - BETA2, weight_decay, EPSILON * correction, size


@compiled
def adam_step(state: Array, step: int, rate: float) -> None:
    """One step of `torch.optim.Adam` on the rows of `state`: values, gradient and two moments."""
    values, gradient, mean, square = state[0], state[1], state[2], state[3]
    keep1, take1, keep2, take2, _, epsilon, size = adam_factors(step, rate, 0.0)
    for i in range(len(values)):
        g = gradient[i]
        m, v = keep1 * mean[i] + take1 * g, keep2 * square[i] + take2 * g * g
        mean[i], square[i] = m, v
        values[i] -= size * m / (np.sqrt(v) + epsilon)


def aligned_zeros(rows: int, width: int, dtype: DTypeLike) -> Array:
    """At least (rows, width) zeros, with each row starting on a cache line."""
    width = -(-width // 16) * 16  # a cache line holds 16 float32 numbers
    block = np.zeros(rows * width + 16, dtype)
    start = -block.ctypes.data % 64 // block.itemsize
    return block[start : start + rows * width].reshape(rows, width)
