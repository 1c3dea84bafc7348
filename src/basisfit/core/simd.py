"""Explicit vector arithmetic for compiled loops, where the compiler does not find the best: scattered
updates, and sums kept in lanes.

A quad is four floats in one register. LLVM maps it to whatever vectors the processor has.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

#: Its stubs take the typing context for one of the caller's arguments.
intrinsic: Any = extending.intrinsic

LANES = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Quad(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Quad")


@register_model(_Quad)
class _QuadModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_QUAD = _Quad()


def _pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The four floats from this flat offset of a contiguous array. Nothing checks the bounds."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature.args[0], *arguments), align=8)

    return _QUAD(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, offset: Any, quad: Any) -> Any:
    """Write four floats at this flat offset."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _pointer(context, builder, signature.args[0], *arguments[:2]), align=8)
        return context.get_dummy_value()

    return types.void(array, types.intp, _QUAD), build


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A quad with this value in each place."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), 4), [0] * 4))

    return _QUAD(types.float64), build


@intrinsic
def times(_: Any, a: Any, b: Any) -> Any:
    """a b, place by place."""
    return _QUAD(_QUAD, _QUAD), lambda context, builder, signature, arguments: builder.fmul(*arguments)


@intrinsic
def times_plus(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c, place by place."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(*arguments[:2], flags=["contract"])
        return builder.fadd(product, arguments[2], flags=["contract"])

    return _QUAD(_QUAD, _QUAD, _QUAD), build


@intrinsic
def total(_: Any, quad: Any) -> Any:
    """The sum of the four."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, c, d = (builder.extract_element(arguments[0], ir.IntType(32)(i)) for i in range(4))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(_QUAD), build


@intrinsic
def fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c for floats, rounded only once on every processor."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.fma.f64"), arguments)

    return types.float64(types.float64, types.float64, types.float64), build
