"""The functions that are most of the cost of a likelihood, in arithmetic that vector units can do.

Each in double precision is right to 1e-12. numba's own would call the C library, one number at a time.
"""

import math
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from bayesbandit.kernels import inline

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, 1, -1))
_SINGLE_EXP_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(5, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 1, -2))
_STIRLING_SERIES = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_LOG_2 = float(np.float32(math.log(2)))  # Short, so that its whole multiples are exact.
_LOG_2_REST = -1.9046542999577679e-09
_ROUNDER = 1.5 * 2**52  # Adding it leaves the nearest whole number in the lowest bits.
_ROUNDER_BITS, _ROOT_HALF_BITS = np.array([_ROUNDER, 0.5**0.5]).view(np.int64).tolist()
_BEND = 3.75  # (1 + 2x) erfcx(x) is nearly a polynomial in (x - b) / (x + b) (Shepherd and Laframboise 1981).


def _flattened_erfcx(t: Any) -> Any:
    x = _BEND * (1 + t) / (1 - t)
    return (1 + 2 * x) * special.erfcx(x)


_ERFCX_SERIES = tuple(chebyshev.cheb2poly(chebyshev.chebinterpolate(_flattened_erfcx, 21))[::-1].tolist())
_ERFCX_ODD, _ERFCX_EVEN = _ERFCX_SERIES[::2], _ERFCX_SERIES[1::2]  # Longer loops are not unrolled.


@inline
def _series(coefficients: Any, x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@inline
def _power_of_two(exponent: int) -> Any:
    return np.int64((exponent + 1023) << 52).view(np.float64)


@inline
def exp_less(x: float, amount: float) -> float:
    """exp(x) less an `amount` of 0 or 1, with no cancellation."""
    x = -746.0 if x < -746.0 else x
    x = 710.0 if x > 710.0 else x
    rounded = x * (1 / math.log(2)) + _ROUNDER
    doublings = rounded - _ROUNDER
    rest = x - doublings * _LOG_2 - doublings * _LOG_2_REST
    excess = rest + rest * rest * _series(_EXP_SERIES, rest)
    whole: Any = np.float64(rounded).view(np.int64) - _ROUNDER_BITS
    far = (1 + excess) * _power_of_two(whole >> 1) * _power_of_two(whole - (whole >> 1)) - amount
    return excess + (1 - amount) if doublings == 0 else far


@inline
def single_exp(x: Any) -> Any:
    """From -80 to 0, in single precision and so to 1e-5."""
    doublings = np.floor(x * np.float32(1 / math.log(2)) + np.float32(0.5))
    rest, total = x - doublings * np.float32(math.log(2)), np.float32(0)
    for coefficient in _SINGLE_EXP_SERIES:
        total = total * rest + coefficient
    return total * np.int32((np.int32(doublings) + 127) << 23).view(np.float32)


@inline
def log(x: float) -> float:
    tiny = x < 1e-300
    bits: Any = np.float64(x * 2.0**100 if tiny else x).view(np.int64)
    whole = (bits - _ROOT_HALF_BITS) >> 52
    near_one: Any = np.int64(bits - (whole << 52)).view(np.float64)
    doublings: Any = np.int64(whole + _ROUNDER_BITS).view(np.float64) - _ROUNDER - (100.0 if tiny else 0.0)
    s = (near_one - 1) / (near_one + 1)
    found = doublings * math.log(2) + s * (2 + s * s * _series(_ATANH_SERIES, s * s))
    beyond = -np.inf if x == 0 else (x if x > 0 else np.nan)
    return found if (x > 0) & (x < np.inf) else beyond


@inline
def log1p(x: float) -> float:
    rounded = 1 + x
    return log(rounded) + ((x - (rounded - 1)) * (1 - x) if abs(x) < 0.5 else 0.0)


@inline
def positive_gammaln(x: float) -> float:
    """Up to 1e30: Stirling's series at x + 8, brought back by the product x (x + 1) ... (x + 7)."""
    ends, inverse = x * (x + 7), 1 / (x + 8)
    leading = (x + 7.5) * log(x + 8) - x + (math.log(2 * math.pi) / 2 - 8)
    rising = ends * (ends + 6) * (ends + 10) * (ends + 12)
    return leading + _series(_STIRLING_SERIES, inverse * inverse) * inverse - log(rising)


@inline
def positive_erfcx(x: float) -> float:
    t = 1 - 2 * _BEND / (x + _BEND)
    return (_series(_ERFCX_EVEN, t * t) + t * _series(_ERFCX_ODD, t * t)) / (1 + 2 * x)
