"""A short array on the stack, for running sums that a numba kernel can keep in registers.

This is the only code that extends numba itself. A sum in an ordinary array gives the same
results, but is written to memory after every term, because the array might overlap another.
Stack memory overlaps nothing, so the compiler leaves the sum in vector registers.
"""

from typing import Any

from numba import extending, types
from numba.core import cgutils

from nusa.support.compiled import CACHE_LINE_BYTES

LENGTH = 64  # float32 numbers: four AVX-512 registers, or eight of AVX2
FLOAT32_BYTES = 4

intrinsic: Any = extending.intrinsic  # numba's type hints keep the argument that callers omit


@intrinsic
def stack_zeros(typing_context: Any) -> Any:
    """Return what C declares as `float array[LENGTH] = {0}`. Call it without arguments.

    The result can be indexed and passed on, and is valid until the calling kernel returns.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = cgutils.alloca_once(builder, context.get_data_type(types.float32), size=LENGTH)
        array.align = CACHE_LINE_BYTES
        cgutils.memset(builder, array, context.get_constant(types.intp, LENGTH * FLOAT32_BYTES), 0)
        return array

    return types.CPointer(types.float32)(), generate
