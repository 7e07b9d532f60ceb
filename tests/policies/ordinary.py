"""Ordinary problems of every kind, each at three scales, on which a policy's defaults must learn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pymc as pm
from scipy import special

import bayesbandit as bb

stock, env, actions = bb.arms, bb.environments, bb.actions

# The level and the unit of rewards, and those of a covariate: a fraction, a z-score, and age in days.
REWARDS = {"small": (0.001, 0.0005), "unit": (0.0, 1.0), "large": (5000.0, 300.0)}
COVARIATES = {"small": (0.002, 0.001), "unit": (0.0, 1.0), "large": (20_000.0, 4000.0)}
STEPS = np.array([0.0, 1.0, 0.5])  # The arms' means, in units.
INTERCEPTS, SLOPES = np.array([0.0, 0.4, 0.0]), np.array([[0.6, 0.0], [0.0, 0.0], [-0.6, 0.3]])


@dataclass(frozen=True)
class Problem:
    """`build(horizon)` gives the arms, the environment and, if `Uniform` cannot run, its regret a step."""

    kind: str
    scale: str
    build: Callable[[int], tuple]
    horizons: tuple[int, int] = (150, 1500)
    replicates: int = 96

    def __str__(self):
        return f"{self.kind}-{self.scale}"


def three(model):
    return dict.fromkeys("abc", model)


def coins(rates, _):
    return three(stock.beta_bernoulli(1, 1)), env.Bernoulli(rates)


def normal(model, level, unit, _):
    return three(model(level, unit)), env.Normal(level + unit * STEPS, unit)


NORMAL_MODELS = {
    "normal": lambda level, unit: stock.normal(level, 2 * unit, unit),
    "vague normal": lambda level, unit: stock.normal(0, 1e6 * unit, unit),
    "unknown sd": lambda level, unit: stock.normal_gamma(level, 0.25, 2, 2 * unit**2),
    "stock normal": lambda level, unit: stock.normal(),
    "vague unknown sd": lambda level, unit: stock.normal_gamma(0, 1e-6, 0.5, unit**2),
}


def counts(rates, flat, _):
    return three(stock.gamma_poisson() if flat else stock.gamma_poisson(1, 1 / max(rates))), env.Poisson(
        rates
    )


def times(mean, _):
    truths = {}
    for name, step in zip("abc", STEPS, strict=True):
        with pm.Model() as truths[name]:
            pm.Exponential("reward", scale=mean * 2.5**step)
    return three(stock.gamma_exponential()), env.FromModel(truths)


def covariates(scale):
    centre, spread = COVARIATES[scale]
    return lambda rng, count: centre + spread * rng.standard_normal((count, 2))


def regression(link, scale, level, unit, model, _, slopes=SLOPES):
    centre, spread = COVARIATES[scale]
    weights = unit * slopes / spread
    intercepts = level + unit * INTERCEPTS - centre * weights.sum(axis=1)
    truth = env.GLM(weights, link, intercepts=intercepts, contexts=covariates(scale), sd=unit)
    return three(model(link, scale, level, unit)), truth


def matched(link, scale, level, unit, vagueness=1.0):
    centre, spread = COVARIATES[scale]
    with pm.Model() as model:
        z = (pm.Data("context", np.full(2, centre)) - centre) / spread
        mean = pm.Normal("a", level, vagueness * unit) + z @ pm.Normal("w", 0, vagueness * unit, shape=2)
        if link == "identity":
            pm.Normal("reward", mean, unit)
        elif link == "logit":
            pm.Bernoulli("reward", logit_p=mean)
        else:
            pm.Poisson("reward", pm.math.exp(mean))
    return model


def vague(link, scale, level, unit):
    return stock.linear(2, 1e6 * unit, unit, intercept=True)


def default(link, scale, level, unit):
    return {"identity": stock.linear, "logit": stock.logistic, "log": stock.poisson_regression}[link](2)


def uncentred(link, scale, level, unit):
    """A prior that knows nothing of the level."""
    return matched(link, scale, 0.0, 3.0)


def vectors(scale, _):
    unit, spread = REWARDS[scale][1], COVARIATES[scale][1]
    table = spread * np.random.default_rng(0).standard_normal((200, 3))
    truth = env.ActionVectors(unit / spread * np.array([0.3, -0.2, 0.1]), sd=unit, vectors=table)
    return stock.action_vectors(4, 3), truth


def swap(scale, low, high, rates, _):
    """Two arms that change places at the middle of one covariate."""

    def means(x):
        above = x[:, :1] > COVARIATES[scale][0]
        return low + (high - low) * np.where(above, rates, rates[::-1])

    arms = dict.fromkeys("ab", stock.bounded(2, low, high))
    return arms, env.FromFunction(means, contexts=covariates(scale))


def budget(arms, truth, unit, horizon):
    return arms, env.Budgeted(truth, unit * np.array([1, 9, 3]), 3 * unit * horizon)


def budgeted_coins(rates, unit, horizon):
    return budget(*coins(rates, horizon), unit, horizon)


def budgeted_normal(level, unit, horizon):
    means = level + unit * np.array([0.5, 3.0, 2.5])
    return budget(three(stock.normal()), env.Normal(means, unit), unit, horizon)


def duels(spread, _):
    strength = spread * np.array([0.0, 1.0, 0.4, -0.5])
    matrix = special.expit(strength[:, None] - strength)
    return actions.Duels(list("abcd")), env.Preferences(matrix), None


def users(scale, fixed, _):
    (level, unit), spread = REWARDS[scale], COVARIATES[scale][1]
    tastes, graph = np.array([[1.0, 0.0], [-0.6, 0.8]]), [(user, user + 2) for user in range(4)]
    items = np.array([[1, 0], [0, 1], [-0.6, 0.8], [0.6, -0.8]])
    means = unit * tastes @ items.T
    if fixed:
        space = actions.Users(6, 4, np.column_stack([np.ones(4), spread * items]), graph=graph)
        weights = np.column_stack([np.full(2, level), unit / spread * tastes])
    else:
        space, weights = actions.Users(6, 4, graph=graph), level + means
    return space, env.ClusteredUsers(2, weights, unit), (means.max(axis=1) - means.mean(axis=1)).mean()


def sets(level, unit, _):
    means = level + unit * np.array([0.0, 1.5, 0.5, 1.0])
    arms = actions.TopK(dict.fromkeys("abcd", stock.normal(noise_sd=unit)), 2)
    return arms, env.Additive(env.Normal(means, unit)), unit


def surface(scale, shape, noise, _, stated=True):
    (level, unit), (low, width) = REWARDS[scale], COVARIATES[scale]
    prior = {"mean": level, "sd": unit, "noise_sd": noise * unit} if stated else {}
    space = actions.Box((low, low + width)).with_gp(**prior)
    heights = shape(np.linspace(0, 1, 10_001))
    truth = env.Surface(lambda x: level + unit * shape((x - low) / width), noise * unit)
    return space, truth, unit * (heights.max() - heights.mean())


def hill(x):
    return 1 - 4 * (x - 0.7) ** 2


def two_peaks(x):
    return np.maximum(0.7 - 2 * abs(x - 0.25), 1 - 12 * abs(x - 0.83)).clip(0)


def river(states, level, unit, _):
    """Drifting down pays a trifle, and only the top of a hard swim upstream pays well."""
    steps, own = np.arange(states), np.eye(states)
    down = own[np.maximum(steps - 1, 0)]
    up = 0.05 * down + 0.6 * own + 0.35 * own[np.minimum(steps + 1, states - 1)]
    rewards = level + unit * own[[0, -1]] * [[0.005], [1]]
    process = actions.UnknownMDP(2, states)
    truth = env.MDP(process, [down, up], rewards)
    return process, truth, truth.benchmark() - level


def chains(level, unit, _):
    """A job that pays a little at once, and one that pays well only after a step that pays nothing."""
    steady = actions.Chain([[1.0]], [level + 0.3 * unit])
    slow = actions.Chain([[0, 1], [1, 0]], [level, level + unit])
    arms = actions.MarkovArms({"steady": steady, "slow": slow})
    return arms, env.MarkovChains(arms), 0.1 * unit


def _problems():
    rare = {"horizons": (600, 6000)}
    yield Problem("coins", "unit", partial(coins, [0.3, 0.7, 0.5]))
    yield Problem("coins", "small", partial(coins, [0.01, 0.05, 0.02]), **rare)
    yield Problem("coins", "large", partial(coins, [0.85, 0.99, 0.92]))
    for kind, flat in (("counts", False), ("stock counts", True)):
        yield Problem(kind, "small", partial(counts, [0.01, 0.05, 0.02], flat), **rare)
        yield Problem(kind, "unit", partial(counts, [1, 2.2, 1.5], flat))
        yield Problem(kind, "large", partial(counts, 5000 + 70 * STEPS, flat))
    for scale, (level, unit) in REWARDS.items():
        for kind, model in NORMAL_MODELS.items():
            yield Problem(kind, scale, partial(normal, model, level, unit))
        yield Problem("stock times", scale, partial(times, unit))
        for kind, model in (("linear", matched), ("vague linear", vague), ("stock linear", default)):
            yield Problem(
                kind, scale, partial(regression, "identity", scale, level, unit, model), replicates=12
            )
        build = partial(regression, "identity", scale, level, unit, matched, slopes=0 * SLOPES)
        yield Problem("idle covariates", scale, build, replicates=32)
        yield Problem("stock vectors", scale, partial(vectors, scale), replicates=12)
        yield Problem("budgeted normal", scale, partial(budgeted_normal, level, unit))
        yield Problem("users", scale, partial(users, scale, False), replicates=8)
        yield Problem("item vectors", scale, partial(users, scale, True), replicates=8)
        yield Problem("sets", scale, partial(sets, level, unit))
        yield Problem("hill", scale, partial(surface, scale, hill, 0.3), (100, 1000), 4)
        yield Problem("stock hill", scale, partial(surface, scale, hill, 0.3, stated=False), (100, 1000), 4)
        yield Problem(
            "two peaks", scale, partial(surface, scale, two_peaks, 0.02, stated=False), (100, 1000), 4
        )
        yield Problem("chains", scale, partial(chains, level, unit), (20, 200), 2)
        yield Problem("river", scale, partial(river, 6, level, unit), (500, 5000), 8)
    yield Problem("long river", "unit", partial(river, 12, 0, 1), (2000, 20_000), 8)
    for stocked, model in (("", matched), ("stock ", default)):
        for scale, level in (("small", -3.5), ("unit", 0.0), ("large", 1.5)):
            build = partial(regression, "logit", scale, level, 1.5, model)
            yield Problem(f"{stocked}logistic", scale, build, replicates=6)
    for stocked, model in (("", uncentred), ("stock ", default)):
        for scale, level in (("small", -2.0), ("unit", 0.5), ("large", 4.6)):
            build = partial(regression, "log", scale, level, 0.3 if level > 1 else 1.0, model)
            yield Problem(f"{stocked}poisson regression", scale, build, replicates=6)
    long = {"horizons": (600, 6000), "replicates": 6}
    yield Problem("swap", "small", partial(swap, "small", 0, 1, np.array([0.01, 0.07])), **long)
    yield Problem("swap", "unit", partial(swap, "unit", 0, 1, np.array([0.4, 0.6])), **long)
    yield Problem("swap", "large", partial(swap, "large", 4000, 6000, np.array([0.3, 0.7])), **long)
    for scale, rates, unit in (
        ("small", [0.01, 0.08, 0.07], 0.001),
        ("unit", [0.15, 0.9, 0.7], 1),
        ("large", [0.5, 0.99, 0.95], 5000),
    ):
        yield Problem("budgeted coins", scale, partial(budgeted_coins, rates, unit), **rare)
    for scale, spread in (("small", 1.5), ("unit", 2.5), ("large", 5.0)):
        yield Problem("duels", scale, partial(duels, spread), (300, 3000), 8)


PROBLEMS = {str(problem): problem for problem in _problems()}


@cache
def posed(problem, horizon):
    """The arms, the environment, and the regret a step of a uniform choice."""
    arms, truth, *blind = problem.build(horizon)
    arms = bb.arms.read_arms(arms)
    if not blind:
        runs = bb.simulate(arms, bb.policies.Uniform(), truth, horizon, 32, 0, workers=1, progress=False)
        blind = [runs["runs"]["regret"].mean().item() / horizon]
    elif blind[0] is None:  # The first duel is between any two items.
        runs = bb.simulate(arms, bb.policies.REX3(), truth, 1, 4000, 0, workers=1, progress=False)
        blind = [runs["runs"]["regret"].mean().item()]
    return arms, truth, blind[0]


def regret_shares(policy, problem, horizon, replicates=None, **options):
    """Each run's regret as a share of that of a uniform choice."""
    arms, truth, blind = posed(problem, horizon)
    replicates = replicates or problem.replicates
    result = bb.simulate(arms, policy, truth, horizon, replicates, 1, workers=1, progress=False, **options)
    if "simple_regret" in (runs := result["runs"]):  # A search is judged by the arm that it names.
        return runs["simple_regret"].values[0] / blind
    return runs["regret"].values[0] / (blind * horizon)
