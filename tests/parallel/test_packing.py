"""Packing a block's result changes no bit of it, and blocks' moments give the metrics of all their trials."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import stats

from bayesbandit.parallel.packing import is_whole, packed, unpacked
from bayesbandit.trials.simulation.metrics import moments_of, pooled_means

EDGES = [0.0, -0.0, 1.0, 255.0, 256.0, -1.0, 2.0**15, 2.0**31, 0.5, np.nan, np.inf]


@given(
    st.sampled_from(["f8", "f4", "i8", "i4", "i1", "u8", "?"]),
    st.sampled_from([(), (0,), (0, 3), (5,), (301,), (1, 300), (100, 3), (300, 0)]),
    st.lists(st.sampled_from(EDGES), min_size=1, max_size=3),
    st.booleans(),
)
def test_an_array_comes_back_bit_for_bit(dtype, shape, values, turned):
    with np.errstate(invalid="ignore"):
        array = np.asarray(np.random.default_rng(0).choice(values, shape)).astype(dtype)
    array = array.T if turned else array
    found = unpacked(content := packed({"size": 3, "none": None, "runs": {"a/b": array, "c": array}}), None)
    assert is_whole(content) and (found["size"], found["none"]) == (3, None)
    for own in found["runs"].values():
        assert (own.dtype, own.shape, own.tobytes()) == (array.dtype, array.shape, array.tobytes())
        assert own.flags.writeable


def test_counts_flags_and_constants_take_few_bytes():
    rng = np.random.default_rng(0)
    runs = {
        "count": rng.poisson(500.0, 4000) * 1.0,
        "flag": rng.random(4000) < 0.5,
        "truth": np.ones(4000) / 3,
    }
    assert len(packed(runs)) < 4000 * 2 + 4000 / 8 + 300


def test_no_part_of_the_bytes_passes_for_the_whole():
    content = packed(np.arange(20.0))
    assert not any(is_whole(content[:end]) for end in range(len(content)))
    assert not is_whole(bytes(len(content)))
    with pytest.raises(TypeError, match="objects"):
        packed(np.array([None]))


@given(
    arrays.arrays(float, st.integers(2, 60), elements=st.integers(-50, 50).map(float) | st.just(np.nan)),
    st.lists(st.integers(0, 60), max_size=5),
    st.sampled_from([0.0, 1e9]),
)
def test_moments_pool_whatever_the_blocks_and_the_offset(values, cuts, offset):
    defined = values[~np.isnan(values)]
    mean, error = pooled_means(np.array([moments_of(x + offset) for x in np.split(values, sorted(cuts))]))
    assert mean - offset == pytest.approx(defined.mean() if len(defined) else np.nan, abs=1e-6, nan_ok=True)
    expected = np.nan if len(defined) < 2 else stats.sem(defined) if np.ptp(defined) else 0.0
    assert error == pytest.approx(expected, abs=1e-6, nan_ok=True)


def test_an_infinite_value_has_no_error():
    mean, error = pooled_means(np.array([moments_of([1.0, 2.0]), moments_of([np.inf, np.nan])]))
    assert mean == np.inf and np.isnan(error)
