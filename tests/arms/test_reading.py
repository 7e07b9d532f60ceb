"""What reading a model must keep apart, honour or refuse."""

import copy
import subprocess
import sys
import tracemalloc

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytensor.compile.builders import OpFromGraph
from scipy import sparse

import bayesbandit as bb
from bayesbandit.arms.admission import unlearned
from bayesbandit.arms.model import read_model
from bayesbandit.beliefs import block_limit


def written(body, name="", **coords):
    with pm.Model(name, coords=coords) as model:
        body()
    return model


def bandit_of(body):
    return bb.Bandit(dict.fromkeys("ab", written(body)), seed=1)


def mean_at_one(source, context=None):
    model = read_model(source)
    values = {p.name: np.ones((1, *p.shape)) for p in model.parameters}
    return model.mean(values, context).item()


# Two models are never taken for one.


class Scaled(pt.Op):
    __props__ = ()  # A common slip: all instances are then equal.
    itypes = otypes = [pt.dscalar]  # noqa: RUF012

    def __init__(self, factor):
        self.factor = factor

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(self.factor * inputs[0])


def by_sparse(factor, m, wrap=lambda matrix: matrix):
    return ps.structured_dot(wrap(sparse.csr_matrix([[factor]])), m[None, None])[0, 0]


def by_inner_graph(factor, m):
    blank = pt.dscalar()
    return OpFromGraph([blank], [by_sparse(factor, blank)])(m)


def by_scan(factor, m):
    return pytensor.scan(lambda last: factor * last, outputs_info=[m], n_steps=1, return_updates=False)[-1]


@pytest.mark.parametrize(
    "scaled",
    [
        by_sparse,
        lambda factor, m: by_sparse(factor, m, lambda matrix: pm.Data("matrix", matrix)),
        by_inner_graph,
        by_scan,
        lambda factor, m: Scaled(factor)(m),
        lambda factor, m: pytensor.wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(factor * x))(m),
    ],
)
def test_models_that_differ_in_one_constant_stay_apart(scaled):
    for factor in (1.1, 1.10001, 5.1):
        source = written(lambda factor=factor: pm.Normal("reward", scaled(factor, pm.Normal("m"))))
        assert mean_at_one(source) == pytest.approx(factor, rel=1e-12)


def test_a_custom_density_is_read_as_it_now_stands():
    scale = [1.0]

    def body():
        pm.CustomDist("reward", pm.Normal("mean_reward"), logp=lambda y, m: -abs(y - m) / scale[0])

    source = written(body)
    for scale[0] in (1.0, 4.0):
        density = read_model(source).log_likelihood({"mean_reward": np.zeros(1)}, np.ones(1), None)
        assert density == -1 / scale[0]


def test_labels_that_are_equal_but_not_alike_stay_apart():
    for names in ([0, 1], [False, True], [0.0, 1.0]):
        joint = written(lambda: pm.Bernoulli("reward", pm.Beta("p", 1, 1, dims="arm"), dims="arm"), arm=names)
        assert repr(bb.Bandit(joint).arms) == repr(names)


def test_models_written_alike_share_their_work():
    assert read_model(bb.arms.logistic(2)) is read_model(bb.arms.logistic(2))


# Nothing done to the user's model reaches a bandit.


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: cloudpickle.loads(cloudpickle.dumps(x))])
@pytest.mark.parametrize("change", ["data", "array", "variable"])
def test_a_later_change_reaches_no_copy_of_a_bandit(copied, change):
    offset = np.array([0.25, len(change)])
    with pm.Model() as model:
        m = pm.Normal("m")
        pm.Normal("reward", m + pm.Data("shift", 0.0) + pt.as_tensor(offset)[0])
    bandit = bb.Bandit({"a": model}, seed=1)
    bandit.update("a", 1.25)
    with model:
        if change == "data":
            pm.set_data({"shift": 50.0})
        elif change == "array":
            offset[0] = 50
        else:
            pm.Potential("more", -(m**2))
    twin = copied(bandit)
    draws = twin.posterior(20)["posterior"]
    assert twin.summary()["mean"].item() == pytest.approx(0.75)
    assert (draws["mean_reward"] - draws["m"]).to_numpy() == pytest.approx(0.25)
    assert read_model(model) is not bandit._agent.arms.models[0]


@pytest.mark.validation
def test_a_custom_density_travels_to_another_process():
    source = written(lambda: pm.CustomDist("reward", pm.Normal("mean_reward"), logp=lambda y, m: -abs(y - m)))
    code = (
        "import sys, pickle, numpy as np; model = pickle.load(sys.stdin.buffer);"
        "print(model.log_likelihood({'mean_reward': np.zeros(1)}, np.array([3.0]), None).item())"
    )
    sent = cloudpickle.dumps(read_model(source))
    assert float(subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True).stdout) == -3


def test_a_custom_density_may_not_read_data_from_a_closure():
    def body():
        scale = pm.Data("scale", 2.0)
        pm.CustomDist("reward", pm.Normal("mean_reward"), logp=lambda y, m: -abs(y - m) / scale)

    with pytest.raises(ValueError, match=r"reads `scale`.*Pass it"):
        bandit_of(body)


# No value is silently cast.


def slope_on(dtype):
    return written(lambda: pm.Normal("reward", pm.Normal("w") * pm.Data("context", np.zeros((), dtype))))


@given(
    st.sampled_from(["bool", "uint8", "uint64", "int32"]), st.integers(-(2**65), 2**65) | st.floats(-300, 300)
)
def test_a_context_is_read_exactly_or_refused(dtype, value):
    source = slope_on(dtype)
    low, high = {"bool": (0, 1), "uint8": (0, 255), "uint64": (0, 2**53 - 1)}.get(
        dtype, (-(2**31), 2**31 - 1)
    )
    arms = bb.arms.read_arms({"a": source})
    if low <= value <= high and value % 1 == 0:
        assert mean_at_one(source, arms.contexts(value)) == value
    else:
        with pytest.raises(ValueError, match="context must hold"):
            arms.contexts(value)


@pytest.mark.parametrize(("dtype", "value"), [("int32", 3e9), ("bool", 3), ("uint8", -1)])
def test_a_context_beyond_its_type_changes_nothing(dtype, value):
    bandit = bb.Bandit({"a": slope_on(dtype)}, seed=1)
    for call in (bandit.choose, bandit.prob_best, lambda context: bandit.update("a", 1, context)):
        with pytest.raises(ValueError, match="as its pm.Data does"):  # noqa: RUF043
            call(value)
    assert bandit.log().empty


@pytest.mark.parametrize(("dtype", "context", "mean"), [("uint8", [1, 2], -1), ("int32", [50_000, 0], 2.5e9)])
def test_sums_of_a_whole_context_do_not_wrap_round(dtype, context, mean):
    def body():
        x = pm.Data("context", np.zeros(2, dtype))
        pm.Normal("reward", pm.Normal("w") * (x[0] * x[0] - x[1]))

    assert mean_at_one(written(body), np.array([context], float)) == mean


def test_a_float32_context_keeps_all_its_digits():
    with pytensor.config.change_flags(floatX="float32"):
        source = slope_on(float)
    assert mean_at_one(source, np.array([[1_700_000_001.5]])) == 1_700_000_001.5


@pytest.mark.parametrize(
    ("dtype", "pick", "good", "bad"),
    [
        (int, lambda w, x: w[x[0]], [2, 0], [-1, 0]),
        (int, lambda w, x: w[x[0] - 1], [3, 0], [0, 0]),
        (int, lambda w, x: w[x].mean(), [2, 0], [1, -3]),
        (int, lambda w, x: pt.stack([w, w])[:, x[1]].mean(), [9, 2], [0, 3]),
        (int, lambda w, x: w[pt.as_tensor([2, 0])[x[0]]], [1, 0], [2, 0]),
        (int, lambda w, x: pt.zeros(3)[x[0]].set(1.0) @ w, [1, 0], [-1, 0]),
        (int, lambda w, x: pt.switch(pt.eq(x[0], -1), 1, w[x[0]]), [-1, 0], [-2, 0]),
        (int, lambda w, x: pytensor.ifelse(x[0] < 3, w[x[0]], w.mean()), [7, 0], [-1, 0]),
        (float, lambda w, x: w[x[0].astype("int32")], [2, 0.5], [-1, 0.5]),
        (float, lambda w, x: w[x[0].astype("uint8")], [2, 0.5], [257, 0.5]),
    ],
)
def test_an_index_must_be_in_range_under_any_policy(dtype, pick, good, bad):
    source = written(
        lambda: pm.Normal("reward", pick(pm.Normal("w", shape=3), pm.Data("context", np.zeros(2, dtype))))
    )
    bandit = bb.Bandit({"a": source}, bb.policies.Uniform(), seed=1)
    with pytest.raises(ValueError, match="out of range"):
        bandit.choose(bad)
    assert bandit.log().empty
    assert mean_at_one(source, bandit._agent.arms.contexts(good)) == 1


def test_a_reward_beyond_its_type_is_refused():
    def density(y, rate):
        return pm.logp(pm.Poisson.dist(rate), y)

    bandit = bandit_of(
        lambda: pm.CustomDist("reward", pm.Gamma("mean_reward", 2, 1), logp=density, dtype="int8")
    )
    bandit.update("a", 1)
    with pytest.raises(ValueError, match="not 257"):
        bandit.update("a", 257)


# Names mean the same in submodels.


def inside(name, body):
    with pm.Model(name):
        return body()


@pytest.mark.parametrize("outer", ["", "study"])
def test_names_are_honoured_in_submodels(outer):
    def body():
        x = inside("patient", lambda: pm.Data("context", np.zeros(2), dims="feature"))
        p = pm.math.sigmoid(x @ pm.Normal("w", shape=2))
        inside("a", lambda: inside("b", lambda: pm.Bernoulli("reward", p)))
        inside("value", lambda: pm.Deterministic("mean_reward", -p))
        inside("clock", lambda: pm.Exponential("conversion_delay", 1))
        inside("limits", lambda: pm.Data("reward_range", [0, 1]))

    source = written(body, outer, feature=["age", "dose"])
    model, arms = read_model(source), bb.arms.read_arms({"a": source})
    assert mean_at_one(source, arms.contexts({"dose": 0, "age": np.log(3)})) == pytest.approx(-0.75)
    assert [p.name.rpartition(":")[2] for p in model.parameters] == ["w"]
    assert model.delay.by_outcome[0] is None
    assert model.reward_range == (0, 1)


@pytest.mark.parametrize(
    "declare",
    [
        lambda p: pm.Deterministic("mean_reward", 2 * p),
        lambda p: pm.Bernoulli("reward", p),
        lambda p: pm.Exponential("delay", 1),
        lambda p: pm.Data("reward_range", [0, 1]),
    ],
)
def test_a_name_given_twice_is_ambiguous(declare):
    def body():
        pm.Bernoulli("reward", p := pm.Beta("p", 1, 1))
        for name in ("one", "two"):
            inside(name, lambda: declare(p))

    with pytest.raises(ValueError, match="ambiguous"):
        bandit_of(body)


def test_names_that_plainly_serve_another_end_are_left_alone():
    def body():
        slope = pm.Normal("slope") + inside("absorption", lambda: pm.HalfNormal("delay"))
        with pm.Model("earlier"):
            centre = pm.Deterministic("mean_reward", slope * pm.Data("context", [1.0, 2.0]))
            pm.Normal("reward", centre, observed=[0.3, 0.5])
        centre = slope * pm.Data("context", 0.0)
        pm.Normal("reward", centre)
        pm.Deterministic("mean_reward", inside("gross", lambda: pm.Deterministic("mean_reward", centre)) - 1)

    assert mean_at_one(written(body), np.array([[3.0]])) == 5


def test_a_submodel_alone_reads_its_parents_context_but_not_its_parameters():
    with pm.Model():
        x, common = pm.Data("context", 0.0), pm.Normal("common")
        alone = written(lambda: pm.Normal("reward", x * pm.Normal("w")), "alone")
        tied = written(lambda: pm.Normal("reward", common + pm.Normal("w")), "tied")
        valued = written(lambda: pm.Normal("reward", pm.Normal("w")), "valued")
        pm.Deterministic("mean_reward", -valued["w"])
    assert mean_at_one(alone, np.array([[3.0]])) == 3
    for part, name in ((tied, "common"), (valued, "mean_reward")):
        with pytest.raises(ValueError, match=f"tied to `{name}`"):
            read_model(part)


def test_arms_in_another_order_are_refused():
    def body():
        pm.Bernoulli("reward", pm.Beta("p", [1, 9], 1, dims="drug"), dims="drug")

    with pytest.raises(ValueError, match="order of `drug`"):
        bb.Bandit(written(body, arm=["a", "b"], drug=["b", "a"]))


def test_dates_name_arms_as_dates():
    days = np.array(["2024-03-01", "2024-03-02"], "datetime64[ns]")
    joint = written(lambda: pm.Bernoulli("reward", pm.Beta("p", 1, 1, dims="arm"), dims="arm"), arm=days)
    assert bb.Bandit(joint).arms == list(pd.DatetimeIndex(days))


@pytest.mark.parametrize(
    ("stranger", "fault"),
    [(pm.Normal.dist, "not its own"), (lambda: pt.scalar("z"), "`z`, which has no value")],
)
def test_a_variable_from_outside_the_model_is_refused(stranger, fault):
    with pytest.raises(ValueError, match=fault):
        bandit_of(lambda: pm.Normal("reward", pm.Normal("m") + stranger()))


# Second outcomes.


def valued(cost):
    def body():
        rates = pm.Beta("rates", 1, 1, shape=2)
        pm.Bernoulli("reward", rates[0])
        pm.Deterministic("mean_reward", rates[0] - cost(rates))

    return body


def shown(value, outcome):
    outcome(value)
    return value


@pytest.mark.parametrize(
    "cost",
    [
        lambda rates: pm.Bernoulli("toxicity", pm.Beta("q", 1, 1)),
        lambda rates: pm.Bernoulli("toxicity", rates[0] / 2),
        lambda rates: pm.Normal("toxicity", pm.Normal("q")),
        lambda rates: shown(pm.Beta("q", 1, 1), lambda q: pm.Bernoulli("toxicity", q)),
        lambda rates: shown(pm.Normal("q", rates[0]), lambda q: pm.Normal("toxicity", q)),
        lambda rates: shown(rates[1], lambda q: pm.Bernoulli("toxicity", q)),
    ],
)
def test_a_second_outcome_is_refused_by_name(cost):
    with pytest.raises(ValueError, match="`toxicity` is a second outcome"):
        bandit_of(valued(cost))


@pytest.mark.parametrize(
    "cost", [lambda rates: pm.Beta("q", 1, 1), lambda rates: pm.math.sigmoid(pm.Normal("logit_q"))]
)
def test_the_chance_of_an_outcome_that_is_left_out_is_refused(cost):
    with pytest.raises(ValueError, match="q`, which no reward can inform"):
        bandit_of(valued(cost))


@pytest.mark.parametrize(
    ("cost", "names"),
    [
        (lambda rates: pm.LogNormal("price"), ["price"]),
        (lambda rates: pm.Normal("new_site", rates[0], 0.1), ["new_site"]),
        (lambda rates: shown(rates[0], lambda p: pm.Binomial("next_ten", 10, p)) / 2, ["next_ten"]),
        (lambda rates: shown(pm.Beta("q", 1, 1), lambda q: pm.Binomial("earlier", 9, q, observed=2)), []),
        (lambda rates: shown(pm.Beta("q", 1, 1), lambda q: pm.Potential("earlier", pt.log(q))), []),
    ],
)
def test_an_uncertain_constant_is_no_second_outcome(cost, names):
    arms = bb.arms.read_arms({"a": written(valued(cost))})
    assert unlearned(arms.models[0]) == names


# Priors that depend on the context.


@pytest.mark.parametrize(
    "function",
    [
        lambda kernel, x: pm.gp.Latent(cov_func=kernel).prior("f", X=x),
        lambda kernel, x: pm.gp.Latent(cov_func=kernel).prior("f", X=x, reparameterize=False),
        lambda kernel, x: pm.gp.TP(scale_func=kernel, nu=4).prior("f", X=x),
        lambda kernel, x: pt.linalg.cholesky(kernel(x)) @ pm.Normal("z", shape=1),
    ],
)
def test_a_gaussian_process_on_the_context_points_to_hsgp(function):
    def body():
        pm.Normal("reward", function(pm.gp.cov.ExpQuad(1, ls=1.0), pm.Data("context", np.zeros((1, 1))))[0])

    with pytest.raises(ValueError, match=r"depends on `context`.*HSGP"):
        bandit_of(body)


def test_hsgp_agrees_with_the_exact_gaussian_process():
    def body():
        gp = pm.gp.HSGP(m=[30], L=[6.0], cov_func=pm.gp.cov.ExpQuad(1, ls=1.0))
        pm.Normal("reward", gp.prior("f", X=pm.Data("context", np.zeros((1, 1))))[0], 0.5)

    bandit, x, y = bandit_of(body), np.array([-1, 0.2, 1.5]), np.array([1, -1, 2])
    bandit.update("a", y, x[:, None])
    exact = np.exp(-((x - 1) ** 2) / 2) @ np.linalg.solve(
        np.exp(-((x - x[:, None]) ** 2) / 2) + np.eye(3) / 4, y
    )
    assert bandit.summary([1.0])["mean"]["a"] == pytest.approx(exact, abs=1e-4)


# Rewards with no finite mean.


def pareto_by_formula():
    alpha = pm.Gamma("alpha", 2, 1)
    pm.Deterministic("mean_reward", alpha / (alpha - 1))
    pm.Pareto("reward", alpha, 1)


@pytest.mark.parametrize(
    "body",
    [
        lambda: pm.Pareto("reward", pm.Gamma("alpha", 2, 1), 1),
        lambda: pm.Pareto("reward", pm.Gamma("alpha", 300, 100), 1),
        lambda: pm.Pareto("reward", pm.Uniform("alpha", 0.99, 9), 1),
        lambda: pm.Pareto("reward", 1, pm.HalfNormal("m")),
        lambda: pm.Pareto("reward", pm.DiscreteUniform("alpha", 1, 4), 1),
        lambda: pm.Pareto("reward", 3 + pm.Normal("w") * pm.Data("context", 0.0), 1),
        lambda: pm.InverseGamma("reward", pm.LogNormal("alpha", 1, 0.3), 1),
        lambda: pm.HalfStudentT("reward", pm.Gamma("nu", 2, 0.1), 1),
        lambda: pm.SkewStudentT("reward", a=3, b=pm.Gamma("b", 2, 1)),
        lambda: pm.StudentT("reward", 1, mu=pm.Normal("m")),
        lambda: pm.Mixture(
            "reward", [0.9, 0.1], [pm.Gamma.dist(1, 1), pm.Pareto.dist(pm.HalfNormal("a"), 1)]
        ),
        lambda: pm.Mixture("reward", [0.9, 0.1], pm.Pareto.dist(pm.HalfNormal("a") + np.array([2, 0]), 1)),
        pareto_by_formula,
    ],
)
def test_a_mean_that_may_be_infinite_is_refused_at_the_start(body):
    with pytest.raises(ValueError, match="no finite mean"):
        bandit_of(body)


def pareto_by_median():
    alpha = pm.Gamma("alpha", 2, 1)
    pm.Deterministic("mean_reward", 2 ** (1 / alpha))
    pm.Pareto("reward", alpha, 1)


def pareto_with_a_constraint():
    alpha = pm.Gamma("alpha", 4, 1)
    pm.Potential("finite", pt.switch(alpha > 1.5, 0, -np.inf))
    pm.Pareto("reward", alpha, 1)


@pytest.mark.parametrize(
    "body",
    [
        lambda: pm.Pareto("reward", 1 + pm.HalfCauchy("excess", 1), 1),
        lambda: pm.Pareto("reward", 1 + pm.Gamma("excess", 0.01, 0.01), 1),
        lambda: pm.Pareto("reward", pm.Uniform("alpha", 1, 9), 1),
        lambda: pm.Pareto("reward", pm.TruncatedNormal("alpha", 2, 1, lower=1), 1),
        lambda: pm.Exponential("reward", pm.Gamma("rate", 0.5, 1)),
        lambda: pm.LogNormal("reward", pm.Cauchy("m", 0, 0.01), pm.HalfNormal("s")),
        lambda: pm.StudentT("reward", pm.Gamma("nu", 2, 0.1), mu=pm.Normal("m")),
        pareto_by_median,
        pareto_with_a_constraint,
    ],
)
def test_a_mean_that_always_exists_is_accepted(body):
    bandit = bandit_of(body)
    for _ in range(3):
        bandit.observe(bandit.choose().id, 2.0)
    assert bandit.prob_best().sum() == pytest.approx(1)


# Products of sizes.


def many(count, source):
    return dict.fromkeys(range(count), source)


def joint(count, body):
    return written(body, arm=range(count))


def robust(size):
    return written(lambda: pm.StudentT("reward", 4, mu=pm.Normal("w", shape=size).sum()))


@pytest.mark.parametrize(
    "arms",
    [
        lambda: many(1000, bb.arms.linear(1000)),
        lambda: many(1000, bb.arms.logistic(1000)),
        lambda: many(100_000, robust(1)),
        lambda: many(100, robust(1000)),
        lambda: many(100_000, bb.arms.dirichlet_categorical(np.ones(320))),
        lambda: many(2, bb.arms.dirichlet_categorical(np.ones(50_000))),
        lambda: many(2, robust(10**9)),
        lambda: joint(100_001, lambda: pm.Bernoulli("reward", pm.Beta("p", 1, 1), dims="arm")),
        lambda: joint(50_000, lambda: pm.Normal("reward", pm.Normal("w", shape=1000).sum(), dims="arm")),
        lambda: joint(50_000, lambda: pm.StudentT("reward", 4, mu=pm.Normal("w"), dims="arm")),
    ],
)
def test_too_large_a_product_is_refused_before_it_is_allocated(arms):
    arms = arms()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="above the limit"):
            bb.Bandit(arms)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_an_added_arm_counts_towards_the_limit(monkeypatch):
    monkeypatch.setattr("bayesbandit.arms.sizes.MOST_NUMBERS", 1200)
    bandit = bb.Bandit(many(2, bb.arms.linear(20)))
    with pytest.raises(ValueError, match="above the limit"):
        bandit.add_arm(2)
    assert bandit.arms == [0, 1]


@pytest.mark.validation
def test_many_independent_arms_in_one_model_need_no_square():
    arms = joint(20_000, lambda: pm.Bernoulli("reward", pm.Beta("p", 1, 1, dims="arm"), dims="arm"))
    tracemalloc.start()
    bandit, peak = bb.Bandit(arms), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert bandit.inference()[0].exact
    assert peak < 100e6


def test_a_block_of_replicates_allows_for_categories():
    arms = bb.arms.read_arms(many(100, bb.arms.dirichlet_categorical(np.ones(100))))
    assert block_limit(arms, 10) * 100 * 100 * 8 < 2**26
