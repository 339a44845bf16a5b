"""A row of 256 bytes as one value for compiled kernels, which LLVM keeps in vector registers.

Numba vectorises loops over memory, but cannot hold a running sum of rows in registers.
"""

import operator
from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # whose own types do not drop the first argument
WIDTH, DOUBLE_WIDTH = 64, 32  # lanes of float32, and of float64
_INDEX = ir.IntType(32)
_VECTOR, _INTEGERS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(_INDEX, WIDTH)
_FUSED = ("contract",)  # a product and a sum may be one instruction


class Lanes(types.Type):
    """Has +, -, * and /, lane by lane, with a number or with lanes. The narrower side decides."""

    def __init__(self, dtype: Any, count: int) -> None:
        super().__init__(f"{count} lanes of {dtype}")
        self.dtype, self.count = dtype, count


LANES = Lanes(types.float32, WIDTH)


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        number = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(number, kind.count))


def _row(context: Any, builder: Any, signature: Any, arguments: Any, kind: Lanes) -> Any:
    """The address of a row of a contiguous array. Nothing checks the bounds."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    first = builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])
    return builder.bitcast(first, context.get_value_type(kind).as_pointer())


def _pick(builder: Any, value: Any, positions: Iterable[int]) -> Any:
    """The lanes at these positions. The one after the last is zero."""
    picks = [min(position, value.type.count) for position in positions]
    return builder.shuffle_vector(value, value.type(None), ir.VectorType(_INDEX, len(picks))(picks))


def _spread(builder: Any, number: Any, count: int = WIDTH) -> Any:
    alone = builder.insert_element(ir.VectorType(number.type, 1)(None), number, _INDEX(0))
    return _pick(builder, alone, [0] * count)


@intrinsic
def load(typing: Any, rows: Any, index: Any) -> Any:
    kind = Lanes(rows.dtype, WIDTH * 32 // rows.dtype.bitwidth)
    return kind(rows, types.intp), lambda c, b, s, a: b.load(_row(c, b, s, a, kind), align=4)


@intrinsic
def store(typing: Any, rows: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _row(context, builder, signature, arguments, value), align=4)

    return types.void(rows, types.intp, value), generate


@intrinsic
def zeros(typing: Any) -> Any:
    return LANES(), lambda c, b, s, a: _VECTOR(None)


@intrinsic
def first_half(typing: Any, value: Any) -> Any:
    half = Lanes(value.dtype, value.count // 2)
    return half(value), lambda c, b, s, a: _pick(b, a[0], range(half.count))


@intrinsic
def as_wide(typing: Any, value: Any, like: Any) -> Any:
    """As many of the value's first lanes as `like` has."""
    return like(value, like), lambda c, b, s, a: _pick(b, a[0], range(like.count))


@intrinsic
def root(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(arguments[0].type, [arguments[0].type])
        name = f"llvm.sqrt.v{value.count}f{value.dtype.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return value(value), generate


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes, by halves: one long chain of sums would keep the processor waiting."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = _pick(builder, arguments[0], range(WIDTH))  # so that all widths round alike
        while half := sums.type.count // 2:
            halves = (_pick(builder, sums, range(i, i + half)) for i in (0, half))
            sums = builder.fadd(*halves, flags=_FUSED)
        return builder.extract_element(sums, _INDEX(0))

    return value.dtype(value), generate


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
        kind = min((k for k in (left, right) if isinstance(k, Lanes)), key=lambda k: k.count)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            sides = (
                _pick(builder, side, range(kind.count))
                if isinstance(own, Lanes)
                else _spread(builder, context.cast(builder, side, own, kind.dtype), kind.count)
                for side, own in zip(arguments, signature.args, strict=True)
            )
            return getattr(builder, instruction)(*sides, flags=_FUSED)

        return kind(left, right), generate

    @overload(operation)
    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, Lanes) or isinstance(right, Lanes) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
