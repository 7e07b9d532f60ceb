"""What a bandit was set up with: the first record of its store, against which each reopening is checked."""

import json
import secrets
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import numpy as np

from bayesbandit.actions import Budget
from bayesbandit.actions.points import Points
from bayesbandit.arms import Arms
from bayesbandit.arms.model import RewardModel
from bayesbandit.checks import brief, direction
from bayesbandit.live import secret
from bayesbandit.policies import Agent, Policy
from bayesbandit.policies.guardrails import Guardrail
from bayesbandit.policies.registry import POLICIES, agent_for, usual_policy
from bayesbandit.results.files import versions
from bayesbandit.results.model_fingerprints import model_difference, model_fingerprint, stock_call
from bayesbandit.store import Store, StoreError, migrations
from bayesbandit.store.descriptions import described, mismatch, rebuilt, settled, spelled
from bayesbandit.store.values import pack_value, unpack_value

_FIELDS = {"study", "release", "versions", "seed", "keyed", "better", "horizon", "policy", "arms", "models"}
_FIELDS |= {"replayed", "actions", "floor", "guardrails", "outcomes", "directions"}


@dataclass(frozen=True)
class Arguments:
    """What the user passed, with None for all that was left out."""

    arms: Arms
    policy: Policy | None
    seed: int | None = field(repr=False)
    better: str | None
    horizon: int | None
    costs: Any
    budget: Any
    floor: float | None = None
    guardrails: tuple[Guardrail, ...] | None = None
    directions: dict[str, str] | None = None

    def new_study(self, fresh_seed: int) -> "Settings":
        arms = self.priced()
        better = self.better or "higher"
        seed = fresh_seed if self.seed is None else self.seed
        policy = usual_policy(arms, better) if self.policy is None else self.policy
        limits = self.floor or 0.0, self.guardrails or (), self.directions or {}
        return Settings(arms, policy, seed, better, self.horizon, seed >= secret.LEAST_SECRET, *limits)

    def priced(self, stored: dict[str, Any] | None = None) -> Arms:
        """The arms under their budget, if they have one: as given, or else as in the `stored` actions."""
        costs, budget = self.costs, self.budget
        if stored and "resources" in stored and not self.arms.resources:
            resources, table = stored["resources"], np.array(stored["costs"]).T
            named = resources != ["cost"] or hasattr(budget, "keys")
            if budget is None:
                budget = dict(zip(resources, stored["budget"], strict=True)) if named else stored["budget"][0]
            if costs is None:
                costs = dict(zip(resources, table, strict=True)) if named else table[0]
        if (costs is None) != (budget is None):
            raise ValueError("Give both costs and budget, as in costs={'a': 1, 'b': 2}, budget=100.")
        return self.arms if budget is None else Budget(self.arms, costs, budget)


@dataclass(frozen=True)
class Settings:
    """If `keyed`, every random stream is a hash of the seed. `directions` are those stated for outcomes."""

    arms: Arms
    policy: Policy
    seed: int = field(repr=False)
    better: str
    horizon: int | None
    keyed: bool
    floor: float
    guardrails: tuple[Guardrail, ...]
    directions: dict[str, str]

    def fresh_agent(self) -> Agent:
        seeds = secret.derived(self.seed, "agent") if self.keyed else np.random.SeedSequence(self.seed)
        limits = {"floor": self.floor, "guardrails": self.guardrails}
        return agent_for(self.arms, self.policy, 1, seeds, direction(self.better), self.horizon, **limits)

    def header(self, replayed: str | None) -> dict[str, Any]:
        places = {model: place for place, model in enumerate(self.arms.groups())}
        optional = {
            "actions": described(self.arms.structure()),
            "floor": self.floor,
            "guardrails": [
                vars(x) | {"against": pack_value("the arm name", x.against)} for x in self.guardrails
            ],
            "outcomes": list(self.arms.outcomes),
            "directions": self.directions,
        }
        return {
            "study": secrets.token_hex(16),
            "release": metadata.version("bayesbandit"),
            "versions": json.loads(versions()),
            "seed": str(self.seed),
            "keyed": self.keyed,
            "better": self.better,
            "horizon": self.horizon,
            "policy": described(self.policy),
            "arms": [
                {"name": pack_value("the arm name", name), "model": places[model]}
                for name, model in zip(self.arms.names, self.arms.models, strict=True)
            ],
            "models": [model_fingerprint(model) for model in places],
            "replayed": replayed,
        } | {name: value for name, value in optional.items() if value}


class ArmModels:
    """Finds, for each arm that a store names, its model among those that the user passed.

    Every setting that was not passed is the store's. Unless `strict`, as in a replay on purpose, the models
    and the settings that were may be others.
    """

    def __init__(self, store: Store, given: Arguments, strict: bool) -> None:
        self._store, self._strict = store, strict
        self._passed: dict[str, tuple[Any, RewardModel]] = {}
        self.offer(given.arms)
        self._verdicts: dict[tuple[RewardModel, int], str | None] = {}
        header = migrations.header(store, "bandit")
        if unknown := header.keys() - _FIELDS:
            raise store.too_new(f"it has the settings {sorted(unknown)}")
        added = [record.body["name"] for record in store.records(1, None, "add_arm")]
        names = [unpack_value(name) for name in [*(arm["name"] for arm in header["arms"]), *added]]
        known = set(map(str, names))
        if new := [name for name in given.arms.names if str(name) not in known]:
            raise StoreError(
                f"{store.path} has the arms {brief(names)}, and no arm {new[0]!r}. Open it with its own "
                "arms, and then call add_arm."
            )
        absent = [arm for arm in range(len(header["arms"])) if str(names[arm]) not in self._passed]
        if strict and absent:
            last = {x.body["arm"]: x.kind for x in store.records(1, None, "drop_arm", "restore_arm")}
            dropped = {arm for arm, kind in last.items() if kind == "drop_arm"}
            if still_open := [names[arm] for arm in absent if arm not in dropped]:
                raise StoreError(
                    f"{store.path} also has the arm {still_open[0]!r}. Open it with that arm's model too, "
                    "and call drop_arm if it is to close."
                )
        if given.seed not in (None, int(header["seed"])):
            raise StoreError(f"{store.path} was made with another seed. Leave seed out to continue it.")
        if (outcomes := header.get("outcomes", [])) != list(given.arms.outcomes):
            both = (own or ["reward"] for own in (outcomes, list(given.arms.outcomes)))
            raise StoreError(f"{store.path} was made with the outcomes {next(both)}, not {next(both)}.")
        guardrails = (x | {"against": unpack_value(x["against"])} for x in header.get("guardrails", ()))
        stored = {name: header[name] for name in ("better", "horizon")} | {
            "floor": header.get("floor", 0.0),
            "guardrails": tuple(Guardrail(**x) for x in guardrails),
            "directions": header.get("directions", {}),
        }
        kept: dict[str, Any] = {
            name: x if getattr(given, name) is None else getattr(given, name) for name, x in stored.items()
        }
        for name, value in kept.items() if strict else ():
            if stored[name] != value:
                raise self._refusal(f"{name.replace('directions', 'better')}={stored[name]!r}, not {value!r}")
        older = header if migrations.outdated(header) else None
        # A Gaussian process's fingerprint does not give away its arguments, as a stock model's does.
        former = "; in release 0.1.0 the defaults were .with_gp(mean=0, sd=1, noise_sd=1)"
        self._former = former if older and isinstance(given.arms, Points) else ""
        if older:
            header = migrations.of_bandit(older, given.policy, POLICIES)
        policy, passed = self._policy(header["policy"], given.policy), given.priced(header.get("actions"))
        self._check_actions(header.get("actions"), passed, names)
        arms = [
            self._arm(arm["name"], header["models"][arm["model"]], arm["model"]) for arm in header["arms"]
        ]
        first = Arms([name for name, _ in arms], [model for _, model in arms], given.arms.joint)
        if first.joint and first.names != given.arms.names:
            raise StoreError(f"{store.path} needs a joint model of {brief(first.names)}, in that order.")
        if strict and older and migrations.holds_code(header["policy"]):
            header = migrations.keep(store, "bandit", header | {"versions": json.loads(versions())})
            self._policy(header["policy"], policy)
        seed, keyed = int(header["seed"]), header.get("keyed", False)
        self.settings = Settings(passed if "actions" in header else first, policy, seed, keyed=keyed, **kept)

    def _policy(self, stored: dict[str, Any], given: Policy | None) -> Policy:
        if given is not None and not self._strict:
            return given
        try:
            policy = rebuilt(stored, POLICIES) if given is None else settled(given, stored, POLICIES)
        except LookupError:
            raise StoreError(
                f"{self._store.path} was made with the policy {spelled(stored)}, which cannot be made from "
                "the store alone. Pass it again."
            ) from None
        if difference := mismatch(policy, stored):
            raise self._refusal(f"the policy {difference}")
        return policy

    def _check_actions(self, stored: dict[str, Any] | None, arms: Arms, names: list[Any]) -> None:
        """A record holds an action as numbers, which mean nothing under other rules, even in a replay."""
        path, given = self._store.path, described(arms.structure())
        kinds = [f"bb.actions.{x['kind']}" if x else "plain arms" for x in (stored, given)]
        if kinds[0] != kinds[1]:
            raise StoreError(f"{path} was made with {kinds[0]}, not {kinds[1]}.")
        for name, value in (stored or {}).items():
            if given.get(name) != value:
                raise StoreError(f"{path} was made with {name}={brief(value)}, not {brief(given.get(name))}.")
        if stored and list(map(str, names)) != list(map(str, arms.names)):
            raise StoreError(f"{path} needs {kinds[0]} of {brief(names)}, in that order.")

    def offer(self, arms: Arms) -> None:
        self._passed |= {
            str(name): (name, model) for name, model in zip(arms.names, arms.models, strict=True)
        }

    def added(self, name: Any, model: dict[str, Any]) -> Arms:
        """The arm of an add_arm record."""
        own_name, own_model = self._arm(name, model)
        return Arms([own_name], [own_model], joint=False)

    def _arm(
        self, packed: Any, fingerprint: dict[str, Any], place: int | None = None
    ) -> tuple[Any, RewardModel]:
        name = unpack_value(packed)
        if str(name) in self._passed:
            name, model = self._passed[str(name)]
            if self._strict and (difference := self._difference(model, fingerprint, place)):
                if call := stock_call(fingerprint):
                    arguments = ", ".join(f"{key}={value!r}" for key, value in call[1].items())
                    raise self._refusal(
                        f"the model bb.arms.{call[0]}({arguments}) for arm {name!r}, and this one differs "
                        f"in its {difference}"
                    )
                text = "; ".join(" ".join(line.split()) for line in fingerprint["text"].splitlines())
                raise self._refusal(
                    f"another model for arm {name!r} ({text}), which differs in its {difference}"
                    + self._former
                )
            return name, model
        models = list(dict.fromkeys(model for _, model in self._passed.values()))
        for model in models:
            if (len(models) == 1 and not self._strict) or not self._difference(model, fingerprint, place):
                return name, model
        raise StoreError(f"{self._store.path} also has the arm {name!r}. Open it with that arm's model too.")

    def _difference(self, model: RewardModel, fingerprint: dict[str, Any], place: int | None) -> str | None:
        if place is None:
            return model_difference(model, fingerprint)
        if (key := (model, place)) not in self._verdicts:
            self._verdicts[key] = model_difference(model, fingerprint)
        return self._verdicts[key]

    def _refusal(self, difference: str) -> StoreError:
        path = self._store.path
        return StoreError(
            f"{path} was made with {difference}. Open it as it was made or, to replay its log on purpose, "
            f'use Bandit(arms, policy, replay="{path}", store="a new file").'
        )
