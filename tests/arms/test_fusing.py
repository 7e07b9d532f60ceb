"""Fused graphs against the same graphs run by NumPy and SciPy."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bayesbandit.arms import programs
from bayesbandit.arms.model import SEEN, read_model
from bayesbandit.arms.programs import Program

EDGES = [0.0, 1.0, -1.0, 2.0, -2.5, 1e-310, 1e-300, 1e300, -1e300, 709.0, -740.0, np.inf, -np.inf, np.nan]
WIDE = np.geomspace(1e-200, 1e200, 2000)
NUMBERS = np.concatenate([np.linspace(-26, 26, 10_001), WIDE, -WIDE[:1000], EDGES])


def both_ways(inputs, outputs, *arguments, batch=1):
    program = Program(inputs, outputs, batch)
    found = program(*arguments)
    assert list(program._fused.values()) and all(program._fused.values())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "_LEAST_FUSED", np.inf)
        return zip(found, program(*arguments), strict=True)


NAMES = """exp expm1 log log1p log2 log10 sqrt tanh sigmoid softplus log1mexp gammaln erf erfc erfcx
floor ceil trunc sign abs reciprocal isnan isinf"""


@pytest.mark.parametrize("name", NAMES.split())
def test_each_function_is_right_everywhere(name):
    x, numbers, near_zero = pt.dscalar(), NUMBERS, 1e-300
    if name == "gammaln":  # It has roots; and SciPy's overflows at 1e-310, and is negative at -inf.
        numbers, near_zero = NUMBERS[~np.isin(NUMBERS, [1e-310, -np.inf])], 1e-13
    ((ours, theirs),) = both_ways([x], [getattr(pt, name)(x)], numbers)
    np.testing.assert_allclose(ours, theirs, rtol=2e-12, atol=near_zero)


@pytest.mark.parametrize("function", [pt.pow, pt.maximum, pt.minimum, pt.lt, pt.ge, pt.neq, pt.logaddexp])
def test_functions_of_two_numbers_are_right_at_their_edges(function):
    x, y, some = pt.dscalar(), pt.dscalar(), np.array([0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 7.25, 40, 1e-3])
    ((ours, theirs),) = both_ways([x, y], [function(x, y)], some[:, None], some[None], batch=2)
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)


STEPS = [
    lambda a, b, i: a * b + 1,
    lambda a, b, i: pt.cumsum(a) - b[::-1],
    lambda a, b, i: pt.special.softmax(a) * b.sum(),
    lambda a, b, i: pt.switch(a > b, a, b[i]),
    lambda a, b, i: pt.tanh(a)[i] + b,
    lambda a, b, i: pt.concatenate([a[:1], pt.sigmoid(b[1:])]),
    lambda a, b, i: pt.outer(a, b).mean(axis=0) @ np.arange(9.0).reshape(3, 3),
    lambda a, b, i: a[[2, 0]].inc(b[:2]),
    lambda a, b, i: pt.clip(a, -1, b.max()),
]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4), st.integers(0, 99), st.booleans())
def test_any_graph_gives_the_same_numbers_however_its_batch_is_laid_out(steps, seed, crossed):
    rng, a, b, i = np.random.default_rng(seed), pt.vector(shape=(3,)), pt.vector(shape=(3,)), pt.lscalar()
    latest, before = a, b
    for step in steps:
        latest, before = step(latest, before, i), latest
    shapes = [(1, 300), (5, 1), (5, 1)] if crossed else [(300, 2), (1, 2), (300, 1)]
    arguments = (
        rng.normal(size=(*shapes[0], 3)),
        rng.normal(size=(*shapes[1], 3)),
        rng.integers(-3, 3, shapes[2]),
    )
    for ours, theirs in both_ways([a, b, i], [latest, before.sum()], *arguments, batch=2):
        np.testing.assert_allclose(*np.broadcast_arrays(ours, theirs), rtol=1e-10, atol=1e-12)


@cache
def crossed_program():
    a, b, c = pt.dscalars(3)
    return Program([a, b, c], [pt.exp(a * b) + pt.sqr(b - c) * (a + c), a * c], 3)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.tuples(st.integers(2, 5), st.integers(2, 40), st.integers(33, 600)).flatmap(st.permutations))
def test_rows_of_any_length_keep_clear_of_their_neighbours(lengths):
    """Each product is held for the next stage, and vector units write past the end of its rows."""
    rng, program = np.random.default_rng(0), crossed_program()
    x, y, z = (rng.normal(size=np.where(np.arange(3) == axis, lengths, 1)) for axis in range(3))
    whole, part = program(x, y, z)
    np.testing.assert_allclose(whole, np.exp(x * y) + (y - z) ** 2 * (x + z), rtol=1e-11, atol=1e-11)
    np.testing.assert_array_equal(part, x * z)
    assert all(program._fused.values())


def test_an_index_out_of_range_is_an_error_in_a_long_batch_too():
    a, i = pt.vector(shape=(3,)), pt.lscalar()
    with pytest.raises(IndexError):
        Program([a, i], [a[i]])(np.zeros((200, 3)), np.append(np.zeros(199, int), 3))


def test_an_ordered_probit_s_density_is_that_of_its_level_and_none_outside_the_levels():
    cuts = np.array([-1.0, 0.5, 2.0])
    with pm.Model() as source:
        pm.OrderedProbit("reward", eta=pm.Normal("eta"), cutpoints=cuts, compute_p=False)
    model, level, eta = read_model(source), pt.dscalar(), np.linspace(-4, 4, 50)
    program = Program([model.inputs[0], level], [model.output_graph(level, SEEN, 0)], 2)
    (found,) = program(eta[:, None], np.arange(-1.0, 5.0)[None])
    chances = np.diff(stats.norm.cdf(cuts - eta[:, None]), prepend=0, append=1)
    np.testing.assert_allclose(np.exp(found), np.pad(chances, ((0, 0), (1, 1))), rtol=1e-6)
