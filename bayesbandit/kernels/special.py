"""The functions that are most of the cost of a likelihood, in arithmetic that vector units can do.

Each in double precision is right to 1e-12. numba's own would call the C library, one number at a time.
"""

import math
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from bayesbandit.kernels import inline
from bayesbandit.kernels.lanes import ROUNDER, Lanes, binary_exponent, power_of_two, where

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(11, 1, -1))
_SINGLE_EXP_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(5, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(15, 0, -2))
_STIRLING_SERIES = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_LOG_2 = float(np.float32(math.log(2)))  # Short, so that its whole multiples are exact.
_LOG_2_REST = -1.9046542999577679e-09
_BEND = 3.75  # (1 + 2x) erfcx(x) is nearly a polynomial in (x - b) / (x + b) (Shepherd and Laframboise 1981).


def _flattened_erfcx(t: Any) -> Any:
    x = _BEND * (1 + t) / (1 - t)
    return (1 + 2 * x) * special.erfcx(x)


_ERFCX_SERIES = tuple(chebyshev.cheb2poly(chebyshev.chebinterpolate(_flattened_erfcx, 21))[::-1].tolist())
_ERFCX_ODD, _ERFCX_EVEN = _ERFCX_SERIES[::2], _ERFCX_SERIES[1::2]  # Longer loops are not unrolled.


@inline
def _series(coefficients: Any, x: Lanes) -> Lanes:
    total = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


@inline
def exp_less(x: Lanes, amount: float) -> Lanes:
    """exp(x) less an `amount` of 0 or 1, with no cancellation."""
    x = where(x < -746.0, -746.0, x)
    x = where(710.0 < x, 710.0, x)  # noqa: SIM300
    doublings = x * (1 / math.log(2)) + ROUNDER - ROUNDER
    rest = x - doublings * _LOG_2 - doublings * _LOG_2_REST
    excess = rest + rest * rest * _series(_EXP_SERIES, rest)
    small = x < 0.0  # The last 64 halvings or doublings come apart, where they may leave the range.
    scale = power_of_two(doublings + where(small, 64.0, -64.0))
    far = (scale + scale * excess) * where(small, 2.0**-64, 2.0**64)
    return where(doublings == 0.0, excess, far - amount) if amount else far


@inline
def single_exp(x: Any) -> Any:
    """From -80 to 0, in single precision and so to 1e-5."""
    doublings = np.floor(x * np.float32(1 / math.log(2)) + np.float32(0.5))
    rest, total = x - doublings * np.float32(math.log(2)), np.float32(0)
    for coefficient in _SINGLE_EXP_SERIES:
        total = total * rest + coefficient
    return total * np.int32((np.int32(doublings) + 127) << 23).view(np.float32)


@inline
def _plain_log(x: Lanes) -> Lanes:
    """Of numbers from 1e-300 up."""
    doublings = binary_exponent(x * 2**0.5)
    scaled = x * power_of_two(4.0 - doublings)
    s = (scaled - 16.0) / (scaled + 16.0)
    return doublings * math.log(2) + s * _series(_ATANH_SERIES, s * s)


@inline
def log(x: Lanes) -> Lanes:
    tiny = x < 1e-300
    found = _plain_log(where(tiny, x * 2.0**100, x)) - where(tiny, 100 * math.log(2), 0.0)
    return where(x <= 0.0, where(x < 0.0, np.nan, -np.inf), where(x < np.inf, found, x))


@inline
def log1p(x: Lanes) -> Lanes:
    rounded = 1.0 + x
    return log(rounded) + where(abs(x) < 0.5, (x - (rounded - 1.0)) * (1.0 - x), 0.0)


@inline
def positive_gammaln(x: Lanes) -> Lanes:
    """From 1e-300 to 1e30: Stirling's series at x + 8, brought back by the product x (x + 1) ... (x + 7)."""
    ends, inverse = x * (x + 7.0), 1.0 / (x + 8.0)
    leading = (x + 7.5) * _plain_log(x + 8.0) - x + (math.log(2 * math.pi) / 2 - 8)
    rising = ends * (ends + 6.0) * (ends + 10.0) * (ends + 12.0)
    return leading + _series(_STIRLING_SERIES, inverse * inverse) * inverse - _plain_log(rising)


@inline
def positive_erfcx(x: Lanes) -> Lanes:
    t = 1.0 - 2 * _BEND / (x + _BEND)
    return (_series(_ERFCX_EVEN, t * t) + t * _series(_ERFCX_ODD, t * t)) / (1.0 + 2.0 * x)
