"""Models whose reward depends on normal parameters through one affine predictor.

Writing every normal variable as a function of standard normals makes centred, non-centred, correlated and
nested priors all look alike.
"""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy import special

from bayesbandit.arms import conjugacy
from bayesbandit.arms.analysis import affine_frontier, is_affine, is_analytic, is_smooth, varies_with
from bayesbandit.arms.conjugacy import PROBES, Variates, fixed, positive
from bayesbandit.arms.graphs import distribution
from bayesbandit.arms.model import Parameter, RewardModel, Values, call_with_context
from bayesbandit.arms.programs import Program, inlined, replaced
from bayesbandit.arms.structures import Conjugate, Mismatch, Regression
from bayesbandit.checks import Floats, Ints, brief
from bayesbandit.kernels.linear import gathered
from bayesbandit.kernels.links import LINKS

MOST_COEFFICIENTS = 2000
MOST_JOINT_COEFFICIENTS = 4_000_000  # Times the arms that share them.
_STEP = 2.0**20  # A long step keeps a large offset from rounding the slopes.
_LINKS_OF = {"bernoulli": ("logit", "probit"), "poisson": ("log",)}
_MOST_SLOPES = 2**22
# A flat prior is this many noise sds wide. Any wider, and rounding would show in collinear features.
_FLAT_WIDTH = 2.0**30


class _Whitened:
    """The model as a function of standard normals `u` and, for normal rewards, Gamma variates."""

    def __init__(self, model: RewardModel, with_precisions: bool) -> None:
        self.model = model
        kinds = ("normal", "multivariate_normal", *["flat"] * with_precisions)
        self.normals = [p for p in model.parameters if distribution(p.prior)[0] in kinds]
        others = [p for p in model.parameters if not any(p is normal for normal in self.normals)]
        if not self.normals or (others and not with_precisions):
            raise Mismatch(f"the prior of `{others[0].name}` is not normal, nor conjugate to the reward")
        self.precisions = Variates(model, others, "gamma")
        self.size = sum(p.size for p in self.normals)
        if self.size > MOST_COEFFICIENTS:
            raise ValueError(
                f"The model has {self.size:,} coefficients, above the limit of {MOST_COEFFICIENTS:,}."
            )
        flat = [distribution(p.prior)[0] == "flat" for p in self.normals]
        self.flat = np.repeat(flat, [p.size for p in self.normals])
        if self.size * model.outputs > MOST_JOINT_COEFFICIENTS:
            raise ValueError(
                f"The model has {model.outputs:,} arms and {self.size:,} coefficients, whose product is "
                f"above the limit of {MOST_JOINT_COEFFICIENTS:,}."
            )
        self.u = pt.vector("u", shape=(self.size,))
        self.inputs = [self.u, *(p.value for p in others), model.context]
        self.graphs: dict[Variable, Variable] = {}
        start = 0
        for p in self.normals:
            self.graphs[p.value] = self._from_standard(p, self.u[start : start + p.size].reshape(p.shape))
            start += p.size
        self._values = self.function(list(self.graphs.values()))

    def _from_standard(self, p: Parameter, standard: Variable) -> Variable:
        name, given = distribution(p.prior)
        if name == "flat":
            noise = distribution(self.model.reward)[1][1]
            if varies_with([noise], [self.model.context, *(normal.value for normal in self.normals)]):
                raise Mismatch("the noise sd depends on more than its own prior's variable")
            return _FLAT_WIDTH * (noise if noise.type.shape == p.shape else noise.mean()) * standard
        centre, spread = given
        if not varies_with([spread], self.model.inputs):
            scale = fixed(self.model, spread, "")
            if name == "normal":
                positive(scale, f"The sd of `{p.name}`")
            elif not np.allclose(scale, scale.mT) or not (np.linalg.eigvalsh(scale) > 0).all():
                raise ValueError(f"The covariance of `{p.name}` must be symmetric and positive definite.")
        centre, spread = inlined(replaced([centre, spread], self.graphs))
        graph = centre + (
            spread * standard if name == "normal" else pt.matvec(pt.linalg.cholesky(spread), standard)
        )
        if not is_affine(graph, [self.u]):
            raise Mismatch(f"the prior of `{p.name}` is not normal once its parents are averaged over")
        return graph

    def graph(self, graph: Variable) -> Variable:
        return inlined(replaced([self.model.by_output(graph)], self.graphs))[0]

    def function(self, graphs: list[Variable]) -> Callable[[Floats, Floats, Floats], list[Floats]]:
        """Of u, the precisions and the context, each with two batch axes."""
        program = Program(self.inputs, graphs, batch=2)
        return lambda u, precisions, context: program(
            u, *self.precisions.values(precisions).values(), context
        )

    def values(self, u: Floats, precisions: Floats) -> Values:
        """For any batch, with `u` scaled by the precisions as the data see it."""
        lead = u.shape[:-1]
        rows = (1, int(np.prod(lead)), -1 if precisions.size else 0)
        normals = self._values(u.reshape(1, -1, self.size), precisions.reshape(rows), np.zeros((1, 1, 0)))
        named = {p.name: x.reshape(lead + p.shape) for p, x in zip(self.normals, normals, strict=True)}
        return named | self.precisions.values(precisions)


def recognise_regression(model: RewardModel) -> Conjugate | Regression:
    name, graphs = distribution(model.reward)
    white, rng = _Whitened(model, with_precisions=name == "normal"), np.random.default_rng(0)
    link, predictor = _predictor(white, name, white.graph(graphs[0]))
    features, basis, picks, contexts = _features(white, predictor, rng)

    # Probes come in pairs with one precision, so that the prior's normalising constant cancels.
    precisions = np.repeat(white.precisions.probes(rng)[::2], 2, axis=0)
    owner, noise_sd = (
        _noise(white, graphs[1], precisions) if name == "normal" else (None, np.ones(model.outputs))
    )
    table = features(contexts)
    u = rng.normal(size=(PROBES, white.size)) / np.where(white.flat, _FLAT_WIDTH, 1.0)
    if link != "identity":
        u /= 1 + np.linalg.norm(table[..., 1:], axis=-1).max()
    spread = np.ones((PROBES, model.outputs)) if owner is None else precisions[:, owner] ** -0.5
    expected = table[..., 0] + spread * np.einsum("rop,rp->ro", table[..., 1:], u)
    values, context = white.values(u, precisions), (None if model.context_example is None else contexts)
    rewards, likelihood = _likelihood(link, expected, spread * noise_sd, rng)
    sds = np.append(spread * noise_sd, np.abs(expected - table[..., 0]).max(axis=0))
    rounding = min(1e-14 * np.abs(expected).max() / sds[sds > 0].min(), 0.01)
    conjugacy.confirm(model, values, context, -0.5 * (u**2).sum(axis=1), rewards, likelihood, rounding)

    # Probes stay near the prior, so only the graph can rule out a bend where the data may lead.
    straight = link != "identity" or is_affine(white.graph(model.mean_graph), [white.u])
    own_noise = owner is None or sorted(owner) == list(range(precisions.shape[1])) == list(
        range(model.outputs)
    )
    if link == "identity" and context is None and own_noise and _is_permutation(table[0, :, 1:]):
        utility = (
            conjugacy.utility(model, values, expected)
            if model.has_utility
            else (0 * noise_sd, np.ones(model.outputs))
        )
        bent = model.has_utility and not straight
        return _normal_family(white, table[0], owner, noise_sd, None if bent else utility)
    if precisions.shape[1] > 1:
        raise Mismatch("its coefficients are tied to several unknown variances")
    smooth = straight and is_analytic([model.mean_graph], model.inputs)
    plain = not model.has_utility or (
        smooth and np.allclose(model.mean(values, context), LINKS[link].mean(expected), rtol=1e-7, atol=0)
    )
    noise_prior = None if owner is None else (float(white.precisions.a[0]), float(white.precisions.b[0]))

    def as_values(u: Floats, precision: Floats) -> Values:
        return white.values(u * np.sqrt(precision), precision[..., : precisions.shape[1]])

    return Regression(
        link, white.size, features, basis, picks, as_values, noise_sd, noise_prior, bool(plain), white.flat
    )


def _predictor(white: _Whitened, name: str, parameter: Variable) -> tuple[str, Variable]:
    """The link, and the graph of the predictor that is affine in u."""
    inner, *more = affine_frontier(parameter, [white.u])
    if name == "normal" and inner is parameter:
        return "identity", parameter
    stand_in = inner.type()
    (outer,) = replaced([parameter], {inner: stand_in})
    scalar_or_by_arm = inner.ndim == 0 or (
        inner.ndim == 1 and (white.model.outputs > 1 or inner.type.shape == (1,))
    )
    if not (name == "normal" or more or varies_with([outer], white.inputs)) and scalar_or_by_arm:
        ones = np.ones((1, 1, len(white.precisions.a)))
        shape = white.function([inner])(np.zeros((1, 1, white.size)), ones, _example(white.model)[None])[
            0
        ].shape[2:]
        probes = np.random.default_rng(0).uniform(-2, 2, (PROBES, *shape))
        probes[0], probes[1] = 0, 1
        inputs = [np.zeros((1, white.size)), _example(white.model), probes]
        means = Program([*white.inputs, stand_in], [outer])(*inputs)[0]
        flat = probes.reshape(PROBES, -1)
        for link in _LINKS_OF[name] if flat.shape[1] in (1, white.model.outputs) else ():
            unlink = LINKS[link].predictor
            with np.errstate(all="ignore"):
                shift, slope = unlink(means[0]), unlink(means[1]) - unlink(means[0])
                agrees = np.allclose(unlink(means), shift + slope * flat, rtol=0, atol=1e-6)
            if agrees and is_smooth([outer], [stand_in]):
                return link, np.round(shift, 12) + np.round(slope, 12) * inner
    raise Mismatch("the reward is not linear in its parameters, nor through a logit, probit or log link")


def _example(model: RewardModel) -> Floats:
    return (
        np.zeros((1, 0))
        if model.context_example is None
        else model.context_example.reshape(1, -1).astype(float)
    )


def _features(
    white: _Whitened, predictor: Variable, rng: np.random.Generator
) -> tuple[Callable[[Floats], Floats], Floats | None, Floats | None, Floats]:
    """The `features`, `basis` and `picks` of a `Regression`, and contexts to probe it at."""
    evaluate, example = white.function([predictor]), _example(white.model)
    steps = np.vstack([np.zeros(white.size), _STEP * np.eye(white.size)])[None]
    ones, shape = np.ones((1, 1, len(white.precisions.a))), (white.model.outputs, 1 + white.size)

    def by_graph(contexts: Floats) -> Floats:
        table = np.empty((len(contexts), *shape))
        chunk = max(2**20 // (table[0].size * max(contexts.shape[1], 1)), 1)
        with np.errstate(invalid="ignore"):
            for start in range(0, len(contexts), chunk):
                part = slice(start, start + chunk)
                table[part] = call_with_context(evaluate, [steps, ones, contexts[part, None]])[0].mT
            table[..., 1:] = (table[..., 1:] - table[..., :1]) / _STEP
        return table

    def checked(contexts: Floats) -> Floats:
        table = by_graph(contexts)
        if not (usable := np.isfinite(table).all(axis=(1, 2))).all():
            raise ValueError(
                f"The model's predictor is not finite at the context {brief(contexts[~usable][0].tolist())}. "
                "Check for the log or root of a negative number, or a division by 0."
            )
        return table

    if not is_affine(predictor, [white.model.context]):
        contexts = np.repeat(example, PROBES, axis=0)
        varied = contexts + rng.uniform(0.1, 0.9, contexts.shape)
        return checked, None, None, (varied if np.isfinite(by_graph(varied)).all() else contexts)
    width = example.shape[1]
    probes = rng.normal(size=(PROBES, width))
    picks = _picks(by_graph, probes) if width else None
    if picks is not None and shape[0] > 1:  # A matrix would grow with the square of the number of arms.
        return lambda contexts: gathered(picks, contexts), None, picks, probes
    if width * max(width, shape[0] * shape[1]) > _MOST_SLOPES:
        return checked, None, None, probes
    corners = by_graph(np.vstack([np.zeros(width), np.eye(width)])).reshape(1 + width, -1)
    origin, slopes = corners[0], corners[1:] - corners[0]
    shifted = origin.any()

    def by_product(contexts: Floats) -> Floats:
        table = np.dot(contexts, slopes)
        return (np.add(table, origin, out=table) if shifted else table).reshape(len(contexts), *shape)

    return by_product, np.vstack([origin, slopes]), picks, probes


def _picks(affine: Callable[[Floats], Floats], probes: Floats) -> Floats | None:
    """Each feature's place in the context, slope and origin, if none depends on more than one place."""
    width = probes.shape[1]
    origin, at_ones, at_ramp, *seen = affine(
        np.vstack([np.zeros(width), np.ones(width), np.arange(width), probes[:2]])
    )
    slopes = at_ones - origin
    places = np.clip(np.rint((at_ramp - origin) / np.where(slopes == 0, np.inf, slopes)), 0, width - 1)
    guessed = origin + slopes * probes[:2, places.astype(int)]
    return np.stack([places, slopes, origin]) if np.allclose(guessed, seen, rtol=1e-9, atol=0) else None


def _noise(white: _Whitened, sd: Variable, precisions: Floats) -> tuple[Ints | None, Floats]:
    """Which Gamma variate is each output's noise precision, or else the known noise sd."""
    model = white.model
    if not precisions.shape[1]:
        known = fixed(model, model.by_output(sd), "the noise sd")
        return None, positive(known, "The sd of `reward`")
    graph = white.graph(sd)
    if varies_with([graph], [white.u, model.context]) or not is_smooth([graph], white.inputs):
        raise Mismatch("the noise sd depends on more than its own prior's variable")
    given = white.function([graph])(np.zeros((1, 1, white.size)), precisions[None], _example(model)[None])[0][
        0
    ]
    owner = conjugacy.matching_columns(
        np.broadcast_to(given, (PROBES, model.outputs)) ** -2.0, precisions, "the noise precision"
    )
    return owner, np.ones(model.outputs)


def _likelihood(link: str, predictor: Floats, sd: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Rewards to probe with, and their log density."""
    if link == "identity":
        noise = rng.normal(size=predictor.shape)
        return predictor + sd * noise, -0.5 * noise**2 - np.log(sd * np.sqrt(2 * np.pi))
    y = rng.integers(2, size=predictor.shape).astype(float)
    if link == "log":
        return y, y * predictor - np.exp(predictor)
    y = np.where(np.abs(predictor) > 4, predictor > 0, y)  # PyMC's density of a far tail is rounded.
    return y, (special.log_expit if link == "logit" else special.log_ndtr)((2 * y - 1) * predictor)


def _is_permutation(design: Floats) -> bool:
    used = design != 0
    return bool((used.sum(axis=0) == 1).all() and (used.sum(axis=1) == 1).all())


def _normal_family(
    white: _Whitened,
    table: Floats,
    owner: Ints | None,
    noise_sd: Floats,
    utility: tuple[Floats, Floats] | None,
) -> Conjugate:
    centre, design = table[:, 0], table[:, 1:]
    inverse = np.linalg.inv(design)
    weight = np.where(design[:, white.flat].any(axis=1), 0.0, (noise_sd / design.sum(axis=1)) ** 2)
    prior = {"centre": centre, "weight": weight}
    if owner is None:
        prior["sd"] = noise_sd
    else:
        prior |= {"alpha": white.precisions.a[owner], "beta": white.precisions.b[owner]}

    def as_values(draws: dict[str, Floats]) -> Values:
        deviation = draws["mean"] - centre
        if owner is None:
            return white.values(deviation @ inverse.T, deviation[..., :0])
        precision = draws["precision"]
        return white.values(deviation * np.sqrt(precision) @ inverse.T, precision[..., np.argsort(owner)])

    return Conjugate("normal" if owner is None else "normal_gamma", prior, as_values, utility)
