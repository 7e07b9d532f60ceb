"""Smooth functions of a standard normal sample, from their values at a few of its points.

The points are quasi-random and the same for all cells, so kriging with a polynomial kernel is one fixed
matrix. The kernel depends only on inner products, so the matrix still serves once the sample is turned.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from bayesbandit.checks import Bools, Floats, Ints
from bayesbandit.marginals.sampled import sobol

# What is expected of a function's terms of each degree, in root mean square; and last, of what is not smooth.
LOG_WEIGHTS, NEARLY_LINEAR = (1.0, 0.2, 0.2, 0.1, 0.03, 0.015), (1.0, 1.0, 0.15, 0.02, 0.015)
FEWEST = 64  # Points in a stencil.
_ROUNDING = 1e-12  # Of squares, in single precision.


@cache
def normal_sample(size: int, count: int) -> tuple[Floats, Ints]:
    """(coordinate, point) in order of an extra first coordinate, and each Sobol point's place."""
    normal = special.ndtri(sobol(size + 1, count)).T
    normal[1:] -= normal[1:].mean(axis=1, keepdims=True)
    normal[1:] = np.linalg.solve(np.linalg.cholesky(normal[1:] @ normal[1:].T / count), normal[1:])
    order = np.argsort(normal[0])
    return normal[:, order], np.argsort(order)


@dataclass
class Stencil:
    """Values have a last axis that runs along `places`."""

    places: Ints
    extension: Any  # (place, point)
    leaving_out: Floats  # (place, place)

    @property
    def size(self) -> int:
        """Of the whole sample."""
        return int(self.extension.shape[1])

    def extended(self, values: Floats) -> Any:
        """At every point of the sample, less the mean of the `values`."""
        centred = (values - values.mean(axis=-1, keepdims=True)).astype(np.float32)
        return (centred.reshape(-1, len(self.places)) @ self.extension).reshape(*values.shape[:-1], self.size)

    def foretells(self, values: Floats, compared: Floats, tolerance: float) -> Bools:
        """Whether `values`, (cell, output, place), and the gaps between any two outputs, are missed by less
        than `tolerance` times the sds of those of `compared`.
        """
        centred = compared - compared.mean(axis=2, keepdims=True)
        misses, spreads = (_gap_squares(x @ x.mT) for x in (self.misses(values), centred))
        misses += _ROUNDING * spreads.max(axis=(1, 2), keepdims=True)  # It would part outputs that are tied.
        apart = ~np.eye(misses.shape[1], dtype=bool)
        return (misses < tolerance**2 * spreads)[:, apart].all(axis=1)

    def misses(self, values: Floats) -> Floats:
        """How far each value is from what the others foretell."""
        return (values - values.mean(axis=-1, keepdims=True)) @ self.leaving_out


def _gap_squares(products: Floats) -> Floats:
    """Sums of squares of the gaps between each two outputs, and a last one of zeros, from inner products."""
    padded = np.zeros((len(products), products.shape[1] + 1, products.shape[1] + 1))
    padded[:, :-1, :-1] = products
    squares = np.diagonal(padded, axis1=1, axis2=2)
    return squares[:, None] + squares[..., None] - 2 * padded


@cache
def stencil(size: int, count: int, ordered: bool, known: int, sizes: tuple[float, ...]) -> Stencil:
    """On the first `known` Sobol points of a `normal_sample`, whose first coordinate counts if `ordered`."""
    normal, places = normal_sample(size, count)
    normal, places = normal[1 - ordered :], places[:known]
    moments = np.cumprod([1, *(len(normal) + 2 * np.arange(len(sizes) - 2))])
    products = normal[:, places].T @ normal
    kernel = np.zeros_like(products)
    for coefficient in (np.square(sizes[:-1]) / moments)[::-1]:
        kernel *= products
        kernel += coefficient
    inverse = np.linalg.inv(kernel[:, places] + sizes[-1] ** 2 * np.eye(known))
    return Stencil(places, (inverse @ kernel).astype(np.float32), inverse / inverse.diagonal())
