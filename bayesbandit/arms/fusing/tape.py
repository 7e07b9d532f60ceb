"""Scalar arithmetic that is recorded in place of being done. Equal work is recorded once."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from typing import Any

from bayesbandit.kernels import machine as m

INPUT, CONSTANT = -1, -2
MOST_SCALARS = 6000


class UnfusableError(Exception):
    """The graph is too large, or has an operation with no instruction."""


class Scalar:
    """One number for each place in the batch. It varies along `axes`, a bit for each; truth is 1 or 0."""

    __slots__ = ("axes", "operands", "operation", "tape", "value")

    def __init__(self, tape: "Tape", operation: int, operands: tuple["Scalar", ...], axes: int) -> None:
        self.tape, self.operation, self.operands, self.axes = tape, operation, operands, axes
        self.value: float | None = None  # If it is a constant.

    def __call__(self, operation: int, *others: Any) -> "Scalar":
        return self.tape.record(operation, self, *others)

    def __add__(self, other: Any) -> "Scalar":
        return self(m.ADD, other)

    def __sub__(self, other: Any) -> "Scalar":
        return self(m.SUBTRACT, other)

    def __mul__(self, other: Any) -> "Scalar":
        return self(m.MULTIPLY, other)

    def __truediv__(self, other: Any) -> "Scalar":
        return self(m.DIVIDE, other)

    def __rsub__(self, other: float) -> "Scalar":
        return self.tape.record(m.SUBTRACT, other, self)

    def __rtruediv__(self, other: float) -> "Scalar":
        return self.tape.record(m.DIVIDE, other, self)

    def __neg__(self) -> "Scalar":
        return self * -1.0

    def __abs__(self) -> "Scalar":
        if self.operation == m.MULTIPLY and self.operands[1].value == -1:
            return abs(self.operands[0])
        return self if self.operation in (m.ABS, m.EXP) else self(m.ABS)

    def __lt__(self, other: Any) -> "Scalar":
        return self(m.LESS, other)

    def __gt__(self, other: Any) -> "Scalar":
        return self.tape.record(m.LESS, other, self)


_EXACT: dict[int, Callable[..., Any]] = {
    m.ADD: lambda x, y: x + y,
    m.SUBTRACT: lambda x, y: x - y,
    m.MULTIPLY: lambda x, y: x * y,
    m.LESS: lambda x, y: x < y,
    m.AT_MOST: lambda x, y: x <= y,
    m.EQUAL: lambda x, y: x == y,
    m.ABS: abs,
}


class Tape:
    def __init__(self) -> None:
        self.known: dict[Any, Scalar] = {}
        self.requirements: list[Scalar] = []

    def input(self, axes: int) -> Scalar:
        return Scalar(self, INPUT, (), axes)

    def scalar(self, x: Any) -> Scalar:
        if isinstance(x, Scalar):
            return x
        if (key := float(x).hex()) not in self.known:
            self.known[key] = Scalar(self, CONSTANT, (), 0)
            self.known[key].value = float(x)
        return self.known[key]

    def record(self, operation: int, *given: Any) -> Scalar:
        operands = tuple(map(self.scalar, given))
        if operation in (m.ADD, m.MULTIPLY) and operands[0].value is not None:
            operands = operands[::-1]
        first, last = operands[0], operands[-1]
        if operation in _EXACT and all(x.value is not None for x in operands):
            return self.scalar(_EXACT[operation](*(x.value for x in operands)))
        if (operation, last.value) in ((m.ADD, 0), (m.SUBTRACT, 0), (m.MULTIPLY, 1)):
            return first
        if operation == m.SELECT and (first.value is not None or operands[1] is last):
            return operands[1] if first.value else last
        if (key := (operation, operands)) not in self.known:
            if len(self.known) > MOST_SCALARS:
                raise UnfusableError
            self.known[key] = Scalar(
                self, operation, operands, reduce(int.__or__, (x.axes for x in operands))
            )
        return self.known[key]

    def require(self, condition: Scalar) -> None:
        self.requirements.append(condition(m.REQUIRE))

    def picked(self, index: Scalar, choices: dict[int, Scalar]) -> Scalar:
        """The one of `choices` at `index`. Where they are worked out alike, only that one is worked out."""
        key = (index, *choices.items())
        if key not in self.known:
            alike: dict[Any, dict[int, Scalar]] = defaultdict(dict)
            for place, x in choices.items():
                shared = x.operands and x.axes | index.axes == x.axes
                alike[(x.operation, x.axes) if shared else x][place] = x
            most, *others = sorted(alike.values(), key=len, reverse=True)
            if len(set(most.values())) == 1:
                result = next(iter(most.values()))
            else:
                columns = zip(*(x.operands for x in most.values()), strict=True)
                operands = (self.picked(index, dict(zip(most, own, strict=True))) for own in columns)
                result = self.record(next(iter(most.values())).operation, *operands)
            for group in others:
                among = reduce(Scalar.__add__, (index(m.EQUAL, place) for place in group))
                result = among(m.SELECT, self.picked(index, group), result)
            self.known[key] = result
        return self.known[key]


def _log_size(x: Scalar) -> Scalar:
    """log |x|, in parts that other powers may share."""
    if x.operation == m.EXP:
        return x.operands[0]
    if x.operation in (m.MULTIPLY, m.DIVIDE) and any(part.axes != x.axes for part in x.operands):
        left, right = map(_log_size, x.operands)
        return left + right if x.operation == m.MULTIPLY else left - right
    return abs(x)(m.LOG)


def _power(x: Scalar, y: Scalar) -> Scalar:
    if y.value == 0.5:
        return x(m.SQRT)
    if y.value is not None and y.value in range(-4, 5):
        whole = reduce(Scalar.__mul__, [x] * abs(int(y.value)), x.tape.scalar(1))
        return 1 / whole if y.value < 0 else whole
    size = (y * _log_size(x))(m.EXP)
    size = size if y.value is not None else y(m.EQUAL, 0)(m.SELECT, 1, size)
    if _never_negative(x):
        return size
    odd = y - (y * 0.5)(m.FLOOR) * 2
    return size * (x < 0)(m.SELECT, odd(m.EQUAL, 0)(m.SELECT, 1, odd(m.EQUAL, 1)(m.SELECT, -1, math.nan)), 1)


def _never_negative(x: Scalar) -> bool:
    if x.operation in (m.MULTIPLY, m.DIVIDE, m.ADD, m.MAXIMUM):
        return (any if x.operation == m.MAXIMUM else all)(map(_never_negative, x.operands))
    return x.operation in (m.EXP, m.SIGMOID, m.ABS, m.SQRT) or (x.value is not None and x.value >= 0)


def _normal_tail(x: Scalar) -> Scalar:
    """erfc |x|."""
    return abs(x)(m.ERFCX) * (-(x * x))(m.EXP)


def _erf(x: Scalar) -> Scalar:
    square = x * x
    near = x * (2 / math.sqrt(math.pi)) * (1 - square * (1 / 3 - square * (1 / 10 - square * (1 / 42))))
    return (square < 1e-3)(m.SELECT, near, (1 - _normal_tail(x)) * _sign(x))


def _sign(x: Scalar) -> Scalar:
    return (x > 0)(m.SELECT, 1, (x < 0)(m.SELECT, -1, x))


def _minimum(x: Scalar, y: Scalar) -> Scalar:
    return -(-x)(m.MAXIMUM, -y)


def _tanh(x: Scalar) -> Scalar:
    fall = (abs(x) * -2)(m.EXPM1)
    return _sign(x) * fall / (-2 - fall)


def _in_turn(function: Callable[[Scalar, Scalar], Scalar]) -> Callable[..., Scalar]:
    """Those that vary along the fewest axes come first, while the work is small."""
    return lambda *terms: reduce(function, sorted(terms, key=lambda x: (x.axes.bit_count(), x.axes)))


# By the name of PyTensor's scalar operation. Those of `LOGICAL` are for booleans only.
LOGICAL: dict[str, Callable[..., Scalar]] = {
    "AND": _in_turn(Scalar.__mul__),
    "OR": _in_turn(lambda x, y: x(m.MAXIMUM, y)),
    "XOR": lambda x, y: abs(x - y),
    "Invert": lambda x: 1 - x,
}
ARITHMETIC: dict[str, Callable[..., Scalar]] = {
    "Add": _in_turn(Scalar.__add__),
    "Mul": _in_turn(Scalar.__mul__),
    "Maximum": _in_turn(lambda x, y: x(m.MAXIMUM, y)),
    "Minimum": _in_turn(_minimum),
    "Sub": Scalar.__sub__,
    "TrueDiv": Scalar.__truediv__,
    "Neg": Scalar.__neg__,
    "Abs": abs,
    "Pow": _power,
    "Sign": _sign,
    "Sqr": lambda x: x * x,
    "Sqrt": lambda x: x(m.SQRT),
    "Reciprocal": lambda x: 1 / x,
    "Floor": lambda x: x(m.FLOOR),
    "Ceil": lambda x: -(-x)(m.FLOOR),
    "Trunc": lambda x: abs(x)(m.FLOOR) * _sign(x),
    "Identity": lambda x: x,
    "Second": lambda _, x: x,
    "Switch": lambda condition, yes, no: condition(m.SELECT, yes, no),
    "Clip": lambda x, low, high: (x < low)(m.SELECT, low, _minimum(x, high)),
    "LT": lambda x, y: x < y,
    "GT": lambda x, y: y < x,
    "LE": lambda x, y: x(m.AT_MOST, y),
    "GE": lambda x, y: y(m.AT_MOST, x),
    "EQ": lambda x, y: x(m.EQUAL, y),
    "NEQ": lambda x, y: 1 - x(m.EQUAL, y),
    "IsNan": lambda x: 1 - x(m.EQUAL, x),
    "IsInf": lambda x: abs(x)(m.EQUAL, math.inf),
    "Exp": lambda x: x(m.EXP),
    "Expm1": lambda x: x(m.EXPM1),
    "Log": lambda x: x(m.LOG),
    "Log2": lambda x: x(m.LOG) / math.log(2),
    "Log10": lambda x: x(m.LOG) / math.log(10),
    "Log1p": lambda x: x(m.LOG1P),
    "Tanh": _tanh,
    "Sigmoid": lambda x: x(m.SIGMOID),
    "Softplus": lambda x: x(m.MAXIMUM, 0) + (-abs(x))(m.EXP)(m.LOG1P),
    "Log1mexp": lambda x: (x < -0.693)(m.SELECT, (-x(m.EXP))(m.LOG1P), (-x(m.EXPM1))(m.LOG)),
    "GammaLn": lambda x: x(m.GAMMALN),
    "Erf": _erf,
    "Erfc": lambda x: (x < 0)(m.SELECT, 2 - _normal_tail(x), _normal_tail(x)),
    "Erfcx": lambda x: (x < 0)(m.SELECT, 2 / (-(x * x))(m.EXP) - abs(x)(m.ERFCX), abs(x)(m.ERFCX)),
}
