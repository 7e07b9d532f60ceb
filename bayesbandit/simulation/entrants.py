"""Who runs in an experiment: each policy under each model of the same arms."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from bayesbandit.arms import Arms, read_arms
from bayesbandit.arms.model import read_model
from bayesbandit.checks import Floats, Ints, brief
from bayesbandit.policies import Policy
from bayesbandit.policies.policy import checked_policy


@dataclass
class Entrant:
    """`columns` are the features that its `arms` read, where those are not all the environment's."""

    policy: Policy
    model: str
    arms: Arms
    columns: Ints | None = None

    def view(self, context: Floats | None) -> Floats | None:
        if self.columns is None or context is None:
            return context
        features = self.arms.features
        return None if features is None else features.checked(context.take(self.columns, axis=1))


def read_models(given: Any) -> dict[str, Arms]:
    """Rival models of the same arms by name, with the arms in one order; a lone model is named ""."""
    if not (isinstance(given, Mapping) and given and all(map(_has_all_arms, given.values()))):
        return {"": read_arms(given)}
    models = {}
    for name, own in given.items():
        try:
            models[str(name)] = read_arms(own)
        except ValueError as error:
            raise ValueError(f"Model {name!r}: {error}") from None
    if len(models) < len(given) or "" in models:
        raise ValueError(f"Models need different names, none of them empty, not {brief(list(given))}.")
    rigid = [arms for arms in models.values() if arms.joint or arms.structured]
    names = (rigid or list(models.values()))[0].names
    for name, arms in models.items():
        if set(arms.names) != set(names) or (arms in rigid and arms.names != names):
            raise ValueError(
                f"Model {name!r} has the arms {brief(arms.names)}, and another has {brief(names)}. Give all "
                "the same arms, in one order."
            )
        if arms.outcomes != (first := next(iter(models.values())).outcomes):
            raise ValueError(
                f"Model {name!r} has the outcomes {list(arms.outcomes)}, and another has {list(first)}."
            )
        if arms.names != names:
            models[name] = Arms(names, [arms.models[arms.number(own)] for own in names], joint=False)
    return models


def _has_all_arms(given: Any) -> bool:
    if isinstance(given, pm.Model):
        return "arm" in given.coords and read_model(given).arm_names is not None
    return isinstance(given, Mapping | Arms)


def widest(models: dict[str, Arms]) -> str:
    """The first model with the most features, which is the one that the environment is posed for."""
    return max(models, key=lambda name: features.size if (features := models[name].features) else 0)


def entrants(models: dict[str, Arms], policies: dict[str, Policy]) -> dict[str, Entrant]:
    """By policy, by model or by both: whichever tell them apart."""
    found, world = {}, widest(models)
    for own, policy in policies.items():
        for model, arms in models.items():
            label = own if not model else model if len(policies) == 1 else f"{own}, {model}"
            found[label] = Entrant(policy, model, arms, _columns(model, arms, world, models[world]))
    if len(found) < len(models) * len(policies):
        raise ValueError("Two pairs of a policy and a model have one name. Leave commas out of the names.")
    return found


def _columns(name: str, arms: Arms, other: str, world: Arms) -> Ints | None:
    if arms is world:
        return None
    if arms.structure() != world.structure():
        raise ValueError(
            f"Models {name!r} and {other!r} must have the same actions, and differ only in the models."
        )
    own, whole = arms.features, world.features
    if whole is None:
        return None
    alike = own is not None and own.shape == whole.shape and own.varying == whole.varying
    if own is not None and alike and (own.names == whole.names or not (own.names and whole.names)):
        return np.arange(own.size) if own.restricted else None
    if not whole.varying and world.by_pulls:
        if own is None:
            return np.zeros(0, dtype=np.int64)
        if own.names and whole.names and set(own.names) <= set(whole.names):
            return np.array([whole.names.index(feature) for feature in own.names])
    raise ValueError(
        f"Model {name!r} cannot read the contexts of {other!r}. Give both one context, or name their "
        "features so that one model has all of the other's."
    )


def named_policies(policies: Any) -> dict[str, Policy]:
    if isinstance(policies, Mapping):
        named = {str(name): checked_policy(policy) for name, policy in policies.items()}
    else:
        policies = list(map(checked_policy, policies if isinstance(policies, list | tuple) else [policies]))
        kinds = Counter(policy.name for policy in policies)
        named = {policy.name if kinds[policy.name] == 1 else repr(policy): policy for policy in policies}
    if not named or len(named) < len(policies):
        raise ValueError(
            'policies must map different names to policies, as in {"ts": bb.policies.Thompson()}.'
        )
    return named
