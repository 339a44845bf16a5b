"""What the numba kernels share: compiler options, the Adam update and aligned arrays."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import DTypeLike

from nusa.support.arrays import Array

# The defaults of `torch.optim.Adam`.
BETA1 = 0.9
BETA2 = 0.999
EPSILON = 1e-8

CACHE_LINE_BYTES = 64
NUMBA_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,  # no kernel is passed as a value, and a wrapper is slow to compile
}


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Return the function compiled by numba on first use, and cached on disk if possible.

    The compiler may reorder sums and fuse them with products, which lets it vectorise loops.
    NaN keeps its meaning, and division stays exact. Nothing checks array bounds.
    """
    options = NUMBA_OPTIONS | options
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install, and no writable home
        return njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Return the function `compiled` into its callers, for a helper of an inner loop."""
    return compiled(function, inline="always")


def compiled_without_allocation(function: Callable[..., Any]) -> Any:
    """Return the function `compiled` without reference counting, which slows short kernels.

    Its array views then cost nothing. Neither it nor its callees can create an array, and only an
    `inlined` helper can return a view.
    """
    return compiled(function, _nrt=False, forceinline=True)  # as for a `subroutine`


def subroutine(function: Callable[..., Any]) -> Any:
    """Return the function, which kernels can now call. From Python it runs uncompiled.

    It needs neither an entry point for Python nor a cache file, so it compiles sooner.
    Like its caller, it may or may not allocate.
    """
    # Without `forceinline`, a caller runs a differently optimised copy of the function when it is
    # loaded from the cache than when it has just been compiled, and the results differ by rounding.
    return register_jitable(forceinline=True, **NUMBA_OPTIONS)(function)


class AdamFactors(NamedTuple):
    """The numbers that all parameters share in one step of Adam."""

    beta1: float
    one_minus_beta1: float
    beta2: float
    one_minus_beta2: float
    epsilon: float  # with the bias correction of the second moment folded in
    step_size: float  # the learning rate, with both bias corrections folded in


@subroutine
def adam_factors(step: int, learning_rate: float, dtype: Any) -> AdamFactors:
    """Return the factors of Adam's `step`, which counts from 1, in the parameters' `dtype`."""
    correction = np.sqrt(1 - BETA2**step)
    return AdamFactors(
        beta1=dtype(BETA1),
        one_minus_beta1=dtype(1 - BETA1),
        beta2=dtype(BETA2),
        one_minus_beta2=dtype(1 - BETA2),
        epsilon=dtype(EPSILON * correction),
        step_size=dtype(learning_rate * correction / (1 - BETA1**step)),
    )


@inlined
def adam_update(
    value: float, gradient: float, first_moment: float, second_moment: float, adam: AdamFactors
) -> tuple[float, float, float]:
    """Return a parameter's value and its two moments after a step of `torch.optim.Adam`."""
    first_moment = adam.beta1 * first_moment + adam.one_minus_beta1 * gradient
    second_moment = adam.beta2 * second_moment + adam.one_minus_beta2 * gradient * gradient
    value -= adam.step_size * first_moment / (np.sqrt(second_moment) + adam.epsilon)
    return value, first_moment, second_moment


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line, so that no vector load straddles two lines."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)
