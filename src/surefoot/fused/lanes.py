"""Vectors of float32 for Numba, of any width: LLVM maps them to whatever registers the CPU has.

Arithmetic mixes them with plain numbers. It follows IEEE 754, so a NaN that goes in comes out.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

MANTISSA_BITS = 23


class Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        self.vector = ir.VectorType(ir.FloatType(), width)
        super().__init__(f"Lanes({width})")


@register_model(Lanes)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, pointee: ir.Type) -> ir.Value:
    """Of matrix[row, column], the first three arguments, without the test for negative indices."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, signature.args[0], matrix, arguments[1:3])
    return builder.bitcast(pointer, pointee.as_pointer())


def loader(result: Any) -> Any:
    """`load(matrix, row, column)`, which gives the `result` that starts there: some Lanes, or one float32."""

    @intrinsic
    def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
            return builder.load(
                _address(context, builder, signature, arguments, context.get_value_type(result)), align=4
            )

        return result(matrix, types.intp, types.intp), emit

    return load


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Lanes) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments, lanes.vector), align=4)

    return types.void(matrix, types.intp, types.intp, lanes), emit


def _lanewise(operands: tuple[Any, ...], operation: Callable[..., ir.Value]) -> Any:
    """The signature and the code of `operation(builder, *vectors)`. A plain number stands in every lane."""
    lanes = next(kind for kind in operands if isinstance(kind, Lanes))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
        def spread(number: ir.Value) -> ir.Value:
            first = builder.insert_element(lanes.vector(ir.Undefined), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes.width)(None))

        return operation(builder, *(x if x.type == lanes.vector else spread(x) for x in arguments))

    return lanes(*(kind if kind == lanes else types.float32 for kind in operands)), emit


def _call(builder: Any, name: str, *vectors: ir.Value) -> ir.Value:
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f32"), vectors
    )


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""
    return _lanewise((a, b, c), lambda builder, *vectors: _call(builder, "fmuladd", *vectors))


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a < b, else `otherwise`."""
    return _lanewise(
        (a, b, then, otherwise), lambda builder, a, b, *cases: builder.select(builder.fcmp_ordered("<", a, b), *cases)
    )


@intrinsic
def as_exponent(_: Any, x: Lanes) -> Any:
    """The floats whose exponent field holds the lowest bits of `x`."""
    whole = ir.VectorType(ir.IntType(32), x.width)
    shift = whole([MANTISSA_BITS] * x.width)
    return _lanewise((x,), lambda builder, v: builder.bitcast(builder.shl(builder.bitcast(v, whole), shift), x.vector))


@intrinsic
def exponent(_: Any, x: Lanes) -> Any:
    """The exponent field of positive floats, bias included."""
    whole = ir.VectorType(ir.IntType(32), x.width)
    shift = whole([MANTISSA_BITS] * x.width)
    return _lanewise((x,), lambda builder, v: builder.sitofp(builder.lshr(builder.bitcast(v, whole), shift), x.vector))


@intrinsic
def at_least(_: Any, x: Any, least: Any) -> Any:
    return _lanewise((x, least), lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))


@intrinsic
def magnitude(_: Any, x: Lanes) -> Any:
    return _lanewise((x,), lambda builder, v: _call(builder, "fabs", v))


@intrinsic
def zero(_: Any, like: Lanes) -> Any:
    return _lanewise((like,), lambda builder, v: like.vector(None))


@intrinsic
def lane_of(_: Any, x: Lanes, index: Any) -> Any:
    return types.float32(x, types.intp), lambda context, builder, signature, both: builder.extract_element(*both)


@intrinsic
def total(_: Any, x: Lanes) -> Any:
    """The sum of the lanes, by halves."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
        vector, width = arguments[0], x.width
        while width > 1:
            width //= 2
            lanes = ir.VectorType(ir.IntType(32), width)
            halves = (lanes(list(range(first, first + width))) for first in (0, width))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, half) for half in halves))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(x), emit


def _define(symbol: Any, instruction: str) -> None:
    """Not with `overload`, which would compile a function for each pair of types and triple the time to compile."""

    def meaning(*operands: Any) -> Any:
        return _lanewise(operands, lambda builder, a, b: getattr(builder, instruction)(a, b))

    @infer_global(symbol)
    class _Typing(AbstractTemplate):
        def generic(self, operands: tuple[Any, ...], _: Any) -> Any:
            return meaning(*operands)[0] if any(isinstance(kind, Lanes) for kind in operands) else None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> ir.Value:
        return meaning(*signature.args)[1](context, builder, signature, arguments)

    for pair in ((Lanes, Lanes), (Lanes, types.float32), (types.float32, Lanes)):
        lower_builtin(symbol, *pair)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
