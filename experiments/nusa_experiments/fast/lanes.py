"""A value of 64 float32 numbers for compiled kernels, which LLVM keeps in vector registers.

Numba vectorises loops over memory, but cannot hold a running sum of rows in registers.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # whose own types do not drop the first argument
WIDTH = 64
_FLOAT, _INDEX = ir.FloatType(), ir.IntType(32)
_VECTOR, _INTEGERS = ir.VectorType(_FLOAT, WIDTH), ir.VectorType(_INDEX, WIDTH)
_FUSED = ("contract",)  # a product and a sum may be one instruction


class Lanes(types.Type):
    """Has +, -, * and /, lane by lane."""


LANES = Lanes("lanes")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of a row of a contiguous (rows, WIDTH) array. Nothing checks the bounds."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, WIDTH)(None), number, _INDEX(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


@intrinsic
def load(typing: Any, rows: Any, index: Any) -> Any:
    return LANES(rows, types.intp), lambda c, b, s, a: b.load(_row(c, b, s, a), align=4)


@intrinsic
def store(typing: Any, rows: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _row(context, builder, signature, arguments), align=4)

    return types.void(rows, types.intp, LANES), generate


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """The number in every lane."""
    return LANES(types.float32), lambda c, b, s, a: _spread(b, a[0])


@intrinsic
def root(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.sqrt.v{WIDTH}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return LANES(LANES), generate


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes, by halves: one long chain of sums would keep the processor waiting."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        while half := value.type.count // 2:
            picks = (ir.VectorType(_INDEX, half)(list(range(i, i + half))) for i in (0, half))
            value = builder.fadd(
                *(builder.shuffle_vector(value, value, p) for p in picks), flags=_FUSED
            )
        return builder.extract_element(value, _INDEX(0))

    return types.float32(LANES), generate


@intrinsic
def surviving(typing: Any, value: Any, key: Any, cut: Any) -> Any:
    """The positive lanes for which a hash of `key` plus their position reaches `cut`; else zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, key, cut = arguments
        bits = builder.add(_spread(builder, key), _INTEGERS(list(range(WIDTH))))
        for shift, factor in [(0, 0x9E3779B1), (16, 0x85EBCA6B), (13, 0xC2B2AE35)]:
            bits = builder.xor(bits, builder.lshr(bits, _INTEGERS(shift))) if shift else bits
            bits = builder.mul(bits, _INTEGERS(factor))
        drawn = builder.icmp_unsigned(">=", bits, _spread(builder, cut))
        positive = builder.fcmp_unordered(">", value, _VECTOR(None))
        return builder.select(builder.and_(drawn, positive), value, _VECTOR(None))

    return LANES(LANES, types.uint32, types.uint32), generate


@intrinsic
def nonzero(typing: Any, value: Any) -> Any:
    """A bit for each lane that is not zero, the first lane's lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        differs = builder.fcmp_unordered("!=", arguments[0], _VECTOR(None))
        return builder.bitcast(differs, ir.IntType(WIDTH))

    return types.int64(LANES), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, of which there must be one."""
    return types.int64(types.int64), lambda c, b, s, a: b.cttz(a[0], cgutils.true_bit)


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return LANES(LANES, LANES), lambda c, b, s, a: getattr(b, instruction)(*a, flags=_FUSED)

    @overload(operation)
    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if left == right == LANES else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
