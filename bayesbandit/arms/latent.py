"""Coordinates in which a parameter's prior has a density, though it be a mixture or have point masses."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pytensor.graph import Variable

from bayesbandit.arms.components import Component, components, log_shares
from bayesbandit.arms.graphs import constant_or_none, distribution
from bayesbandit.arms.labels import MOST_LABELS, small_supports
from bayesbandit.arms.model import Parameter
from bayesbandit.arms.programs import has_sampler
from bayesbandit.checks import Ints
from bayesbandit.kernels.flat_priors import SCALELESS

# Vague priors put much of their mass beyond the range of floats. Coordinates follow them there exactly, and
# values stop where their squares are still finite and a probability is still short of 1.
_LARGEST_LOG, _LARGEST_LOGIT = 300.0, 36.0
_OWN_TRANSFORMS = {
    **dict.fromkeys(("gamma", "invgamma", "lognormal"), "log"),
    "beta": "logodds",
    "dirichlet": "simplex",
}


class Scale:
    """One plain distribution of this `shape`, on the scale of its `transform`."""

    def __init__(self, rv: Variable, shape: tuple[int, ...], transform: Any) -> None:
        self.rv, self.shape, self.transform = rv, shape, transform
        name, given = distribution(rv)
        self.given = [x.astype("float64") for x in given]
        self.flat = rv.owner.op.name in ("flat", "half_flat")
        if name == "gamma" and (scale := constant_or_none(given[1])) is not None:
            self.flat = bool((scale > 1 / SCALELESS).any())
        self.drawable = has_sampler(rv) and not self.flat
        own = transform is not None and transform.name == _OWN_TRANSFORMS.get(name, "")
        self.family = name if own else None  # Those worked out here, in logs that cannot overflow.

    def forward(self, x: Variable) -> Variable:
        return x if self.transform is None else self.transform.forward(x, *self.rv.owner.inputs)

    def value(self, u: Variable) -> Variable:
        if self.family == "beta":
            return pt.sigmoid(pt.clip(u, -_LARGEST_LOG, _LARGEST_LOGIT))
        if self.family is not None:
            logs = _log_shares(u) if self.family == "dirichlet" else u
            return pt.exp(pt.clip(logs, -_LARGEST_LOG, _LARGEST_LOG))
        if self.transform is None:
            return u if u.dtype == self.rv.dtype else pt.round(u).astype(self.rv.dtype)
        return self.transform.backward(u, *self.rv.owner.inputs)

    def log_jacobian(self, u: Variable) -> Variable:
        transform = self.transform
        return pt.zeros(()) if transform is None else transform.log_jac_det(u, *self.rv.owner.inputs)

    def log_density(self, u: Variable) -> Variable:
        """For each independent element."""
        if self.family is None:
            return pm.logp(self.rv, self.value(u)) + self.log_jacobian(u)
        a, b = self.given[0], self.given[-1]
        if self.family == "lognormal":
            return pm.logp(pm.Normal.dist(a, b), u)
        if self.family == "dirichlet":
            total = (a * _log_shares(u) - pt.gammaln(a)).sum(axis=-1) + pt.gammaln(a.sum(axis=-1))
            return pt.switch(pt.all(a > 0, axis=-1), total + np.log(self.shape[-1]), -np.inf)
        if self.family == "beta":
            density = -a * pt.softplus(-u) - b * pt.softplus(u) - pt.special.betaln(a, b)
        else:
            standard = u - pt.log(b) if self.family == "gamma" else pt.log(b) - u
            density = a * standard - pt.exp(standard) - pt.gammaln(a)
        return pt.switch((a > 0) & (b > 0), density, -np.inf)

    def draw(self) -> tuple[Variable, Variable]:
        """A coordinate and its value. Standard draws stand in for those of a prior that has none."""
        if not self.drawable:
            x = pm.Normal.dist(shape=self.shape)
            x = pt.exp(x) if self.rv.owner.op.name in ("half_flat", "gamma") else x
            return self.forward(x), x
        if self.family is None:
            return self.forward(self.rv), self.rv
        a, b = self.given[0], self.given[-1]
        match self.family:
            case "lognormal":
                u = pm.Normal.dist(a, b, shape=self.shape)
            case "dirichlet":
                logs = self._log_gamma(a)
                u = (logs - logs.mean(axis=-1, keepdims=True))[..., :-1]
            case "beta":
                u = self._log_gamma(a) - self._log_gamma(b)
            case _:
                u = pt.log(b) + (1 if self.family == "gamma" else -1) * self._log_gamma(a)
        return u, self.value(u)

    def _log_gamma(self, a: Variable) -> Variable:
        """Gamma(a) is Gamma(a + 1) times a uniform to the power 1 / a."""
        larger = pm.Gamma.dist(pt.switch(a > 0, a + 1, -1.0), 1.0, shape=self.shape)
        return pt.log(larger) - pm.Exponential.dist(1.0, shape=self.shape) / a


def _log_shares(u: Variable) -> Variable:
    whole = pt.concatenate([u, -u.sum(axis=-1, keepdims=True)], axis=-1)
    return whole - pt.logsumexp(whole, axis=-1, keepdims=True)


class Plain:
    """A parameter that is one piece of a point. Graphs read `pieces` and the `value` of other parameters."""

    def __init__(self, parameter: Parameter, transform: Any) -> None:
        self.parameter, self.scale = parameter, Scale(parameter.prior, parameter.shape, transform)
        self.scales = [self.scale]
        self.pieces = [_piece(self.scale.forward(parameter.value), parameter.value.dtype)]
        self.value = self.scale.value(self.pieces[0])

    def labels(self) -> dict[int, Ints]:
        whole = not self.parameter.value.dtype.startswith("float")
        return small_supports(self.parameter.prior, self.parameter.shape) if whole else {}

    def log_densities(self, natural: Variable) -> list[Variable]:
        """One for each piece, given PyMC's `natural` log density of the value."""
        scale, (u,) = self.scale, self.pieces
        return [scale.log_density(u).sum() if scale.family else natural.sum() + scale.log_jacobian(u).sum()]

    def inverse(self) -> list[Variable]:
        return [self.scale.forward(self.parameter.value)]

    def draws(self) -> list[Variable]:
        """Of each piece, and then of the value."""
        return list(self.scale.draw())


class Labelled:
    """A mixture or a censored prior: a label for each element's component, and a coordinate that they share.

    Each component maps the coordinate to its own support. Under a point mass the coordinate is inert, and
    has the density that the first other component gives it. A censored value is clipped from it.
    """

    def __init__(self, parameter: Parameter, parts: list[Component]) -> None:
        self.parameter, self.parts, self.batch = parameter, parts, parts[0].batch
        core = parameter.shape[len(self.batch) :]
        self._scales = {
            k: Scale(c.rv, c.batch + c.among + core, _default_transform(c.rv.owner.op, c.rv))
            for k, c in enumerate(parts)
            if not c.is_point
        }
        self.scales = list(self._scales.values())
        self._labelled = len(parts) > 1 or not self.scales
        self._label = pt.tensor(dtype="int64", shape=self.batch) if self._labelled else pt.zeros(self.batch)
        self.pieces = [self._label] * self._labelled
        if self.scales:
            whole = all(parts[k].is_whole for k in self._scales)
            example = next(iter(self._forward().values()))
            self.pieces.append(_piece(example, "int64" if whole else "float64"))
        self.value = self._value(self._label, self.pieces[-1])

    def _chosen(self, label: Variable, options: dict[int, Variable]) -> Variable:
        """The first option also serves the labels that have none."""
        (_, chosen), *others = options.items()
        for k, option in others:
            chosen = pt.switch(pt.shape_padright(pt.eq(label, k), option.ndim - label.ndim), option, chosen)
        return chosen

    def _each(self, method: Any, x: Variable) -> dict[int, Variable]:
        return {k: self.parts[k].picked(method(s, self.parts[k].spread(x))) for k, s in self._scales.items()}

    def _forward(self) -> dict[int, Variable]:
        return self._each(Scale.forward, self.parameter.value)

    def _value(self, label: Variable, u: Variable) -> Variable:
        free = self._each(Scale.value, u)
        values = {k: c.location if c.is_point else c.clipped(free[k]) for k, c in enumerate(self.parts)}
        value = self._chosen(label, values).astype(self.parameter.value.dtype)
        return pt.specify_shape(value, self.parameter.shape) if value.ndim else value

    def labels(self) -> dict[int, Ints]:
        few = self._labelled and len(self.parts) <= MOST_LABELS
        return dict.fromkeys(range(int(np.prod(self.batch)) * few), np.arange(len(self.parts)))

    def log_densities(self, natural: Variable) -> list[Variable]:
        weights = {-1: pt.zeros(self.batch)} | {k: c.weight for k, c in enumerate(self.parts)}
        terms = [pt.log(self._chosen(self._label, weights))] * self._labelled
        if self.scales:
            terms.append(self._chosen(self._label, self._each(Scale.log_density, self.pieces[-1])))
        return [term.sum() for term in terms]

    def inverse(self) -> list[Variable]:
        """The likeliest label; an inert coordinate is 0."""
        shares = pt.stack(log_shares(self.parts, self.parameter.value, []))
        label = pt.argmax(pt.switch(pt.isnan(shares), -np.inf, shares), axis=0)
        if not self.scales:
            return [label]
        inert = {-1: pt.zeros(self.pieces[-1].type.shape)}
        return [label] * self._labelled + [self._chosen(label, inert | self._forward())]

    def draws(self) -> list[Variable]:
        passed = pt.cumsum(pt.stack([c.weight for c in self.parts]), axis=0)
        label = (pm.Uniform.dist(shape=self.batch) * passed[-1] >= passed[:-1]).sum(axis=0)
        if not self.scales:
            return [label, self._value(label, label)]
        options = {k: self.parts[k].picked(scale.draw()[0]) for k, scale in self._scales.items()}
        if self.pieces[-1].dtype == "float64":  # Whole numbers are spread over what rounds to them.
            for k in (k for k in options if self.parts[k].is_whole):
                options[k] = options[k] + pm.Uniform.dist(-0.5, 0.5, shape=self.batch)
        u = self._chosen(label, options).astype(self.pieces[-1].dtype)
        return [label] * self._labelled + [u, self._value(label, u)]


def _piece(like: Variable, dtype: str) -> Variable:
    return pt.tensor(dtype=dtype, shape=tuple(np.asarray(constant_or_none(like.shape), int).tolist()))


def coordinates_of(parameter: Parameter, transform: Any) -> Plain | Labelled:
    """A whole number has a density already, and a transform of the user's own applies to the whole."""
    if parameter.value.dtype.startswith("float") and not parameter.reshaped:
        parts = components(parameter.prior, parameter.shape)
        if 1 < len(parts) <= MOST_LABELS or any(c.has_mass for c in parts):
            return Labelled(parameter, parts)
    return Plain(parameter, transform)
