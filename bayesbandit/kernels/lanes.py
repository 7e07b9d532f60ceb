"""`WIDTH` numbers that a kernel treats as one, so that the processor's vector units take them together.

The compiler's own vector loops check for overlap and finish one number at a time, which short runs cannot
afford. Arithmetic mixes lanes with plain numbers, and a comparison gives 1 or 0 in each lane. Each function's
body says what it does, and `_lanewise` gives the instructions that numba puts in its place.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from bayesbandit.checks import Floats

type Lanes = Any

WIDTH = 32
ROUNDER = 1.5 * 2**52  # Adding it leaves the nearest whole number in the lowest bits.
_REALS, _BITS, _WHOLES = (ir.VectorType(x, WIDTH) for x in (ir.DoubleType(), ir.IntType(64), ir.IntType(32)))
_FUSED = ["contract"]


def load(array: Floats, start: Any, count: Any = WIDTH) -> Lanes:
    """From a contiguous array, by flat position. Lanes past `count` are 0."""
    lanes = np.zeros(WIDTH)
    lanes[:count] = array.ravel()[start:][: min(count, WIDTH)]
    return lanes


def store(array: Floats, start: Any, lanes: Lanes, count: Any = WIDTH) -> None:
    array.ravel()[start:][: min(count, WIDTH)] = np.broadcast_to(lanes, WIDTH)[:count]


def where(condition: Lanes, yes: Lanes, no: Lanes) -> Lanes:
    return np.where(condition, yes, no)


def root(x: Lanes) -> Lanes:
    return np.sqrt(x)


def floor(x: Lanes) -> Lanes:
    return np.floor(x)


def power_of_two(x: Lanes) -> Lanes:
    """For whole numbers from -1022 to 1023."""
    return np.exp2(x)


def binary_exponent(x: Lanes) -> Lanes:
    """For positive numbers of full precision."""
    return np.floor(np.log2(x)).clip(max=1024)


class _LanesType(types.Type):
    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None


_LANES = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _REALS))


def _repeated(builder: Any, value: Any) -> Any:
    blank = ir.VectorType(value.type, WIDTH)(None)
    first = builder.insert_element(blank, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, _WHOLES(None))


@lower_cast(types.Number, _LanesType)
def _spread(context: Any, builder: Any, kind: Any, _: Any, value: Any) -> Any:
    return _repeated(builder, context.cast(builder, value, kind, types.float64))


def _called(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [x.type for x in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), operands)


def _lanewise(function: Callable[..., Any], count: int, emit: Callable[..., Any]) -> None:
    def typed(*kinds: Any) -> Any:
        given = [kind for kind in kinds if kind is not None]
        return _LANES(*[_LANES] * count) if _LANES in given and len(given) == count else None

    type_callable(function)(lambda _: lambda x, y=None, z=None: typed(x, y, z))
    lower_builtin(function, *[_LanesType] * count)(lambda context, builder, kind, own: emit(builder, *own))


def _truth(builder: Any, holds: Any) -> Any:
    return builder.select(holds, _REALS(1.0), _REALS(0.0))


def _power_of_two(builder: Any, x: Any) -> Any:
    bits = builder.bitcast(builder.fadd(x, _REALS(ROUNDER + 1023)), _BITS)
    return builder.bitcast(builder.shl(bits, _BITS(52)), _REALS)


def _binary_exponent(builder: Any, x: Any) -> Any:
    bits = builder.or_(
        builder.lshr(builder.bitcast(x, _BITS), _BITS(52)), builder.bitcast(_REALS(ROUNDER), _BITS)
    )
    return builder.fsub(builder.bitcast(bits, _REALS), _REALS(ROUNDER + 1023))


for _function, _count, _emit in (
    (operator.add, 2, lambda b, x, y: b.fadd(x, y, flags=_FUSED)),
    (operator.sub, 2, lambda b, x, y: b.fsub(x, y, flags=_FUSED)),
    (operator.mul, 2, lambda b, x, y: b.fmul(x, y, flags=_FUSED)),
    (operator.truediv, 2, lambda b, x, y: b.fdiv(x, y)),
    (operator.lt, 2, lambda b, x, y: _truth(b, b.fcmp_ordered("<", x, y))),
    (operator.le, 2, lambda b, x, y: _truth(b, b.fcmp_ordered("<=", x, y))),
    (operator.eq, 2, lambda b, x, y: _truth(b, b.fcmp_ordered("==", x, y))),
    (where, 3, lambda b, x, y, z: b.select(b.fcmp_unordered("!=", x, _REALS(0.0)), y, z)),
    (abs, 1, lambda b, x: _called(b, f"fabs.v{WIDTH}f64", _REALS, x)),
    (root, 1, lambda b, x: _called(b, f"sqrt.v{WIDTH}f64", _REALS, x)),
    (floor, 1, lambda b, x: _called(b, f"floor.v{WIDTH}f64", _REALS, x)),
    (power_of_two, 1, _power_of_two),
    (binary_exponent, 1, _binary_exponent),
):
    _lanewise(_function, _count, _emit)


def _access(array: Any, result: Any, *others: Any) -> Any:
    usable = isinstance(array, types.Array) and array.dtype == types.float64 and array.layout == "C"
    return result(array, types.int64, *others) if usable else None


type_callable(load)(
    lambda _: lambda array, start, count=None: _access(array, _LANES, *[types.int64] * (count is not None))
)
type_callable(store)(
    lambda _: (
        lambda array, start, lanes, count=None: _access(
            array, types.none, _LANES, *[types.int64] * (count is not None)
        )
    )
)


def _place(context: Any, builder: Any, kind: Any, array: Any, start: Any, count: Any) -> list[Any]:
    """A pointer, its alignment, and the lanes that it reaches."""
    pointer = builder.gep(context.make_array(kind.args[0])(context, builder, array).data, [start])
    within = ir.VectorType(ir.IntType(1), WIDTH)(1)
    if count:
        within = builder.icmp_signed("<", _BITS(list(range(WIDTH))), _repeated(builder, *count))
    return [builder.bitcast(pointer, _REALS.as_pointer()), ir.IntType(32)(8), within]


@lower_builtin(load, types.Array, types.VarArg(types.Any))
def _load(context: Any, builder: Any, kind: Any, given: Any) -> Any:
    place = _place(context, builder, kind, given[0], given[1], given[2:])
    return _called(builder, f"masked.load.v{WIDTH}f64.p0", _REALS, *place, _REALS(0.0))


@lower_builtin(store, types.Array, types.VarArg(types.Any))
def _store(context: Any, builder: Any, kind: Any, given: Any) -> Any:
    place = _place(context, builder, kind, given[0], given[1], given[3:])
    _called(builder, f"masked.store.v{WIDTH}f64.p0", ir.VoidType(), given[2], *place)
    return context.get_dummy_value()
