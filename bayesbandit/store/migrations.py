"""Bringing the first record of an older store up to date.

No record is ever rewritten. A migration works out what the first record would hold today. Once the study
has been checked against that, `keep` appends it as one record of the kind "migration", whose fields
stand in for the first record's from then on. A file that cannot be written is migrated at each opening.

Release 0.1.0 wrote no "versions". It knew a function by its names, its numbers and its closure, and wrote
down neither a trial's prior nor the settings of a policy that a design named.
"""

import dis
import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from bayesbandit.store.descriptions import defaults_of, described, is_stock, items_of
from bayesbandit.store.file import ReadOnlyError, Store
from bayesbandit.store.origins import written_by_user

type Header = dict[str, Any]
type Kinds = Mapping[str, type]

KIND = "migration"
FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    **{name: {"adaptive": False} for name in ("Gittins", "PARDI")},
    **{name: {"noise_sd": 1.0} for name in ("LinUCB", "LinRel")},
    **{name: {"ridge": 1.0} for name in ("GOBLin", "CLUB", "COFIBA", "UserLinUCB")},
    "Greedy": {"flat_first": False},
    "Softmax": {"flat_first": False, "cooling": 0.0},
    "GLMUCB": {"form": "li"},
    "KernelUCB": {"sd": 1.0},
    "UCBogram": {"least_pulls": 0.0, "rescale": False},
    "BanditForest": {"depth": 4, "epsilon": 0.3},
    "EpochGreedy": {"learner": "tree"},
    "OracleBased": {"learner": "tree", "floor": 0.1},
    "FDSWThompson": {"discount": 0.99, "window": 50},
    "WLSThompson": {"half_life": 300.0},
    "HOO": {"floor": 0.0},
    "QLearning": {"discount": 0.95, "survey": 2000},
}
"""For each stock policy, what makes it act as it did in 0.1.0 where a setting was left out."""


def header(store: Store, kind: str) -> Header:
    """The first record, as its migrations have left it."""
    first = store.header(kind)
    for record in store.records(1, None, KIND) if outdated(first) else ():
        first |= record.body
    return first


def outdated(first: Header) -> bool:
    return "versions" not in first


def keep(store: Store, kind: str, migrated: Header) -> Header:
    """Record a migration, unless another process has come first. Gives the header now in force."""
    with suppress(ReadOnlyError):
        with store.transaction():
            if outdated(before := header(store, kind)):
                store.append(KIND, {key: x for key, x in migrated.items() if before.get(key, ...) != x})
        return header(store, kind)
    return migrated


def of_bandit(old: Header, policy: Any, kinds: Kinds) -> Header:
    """`policy` is the one passed on reopening, if any."""
    return old | {"policy": _upgraded(old["policy"], policy, kinds)}


def holds_code(description: Any) -> bool:
    """A fingerprint must be kept. All else that a bandit's migration adds can be worked out again."""
    if isinstance(description, dict):
        return "fingerprint" in description or holds_code(list(description.values()))
    return isinstance(description, list) and any(map(holds_code, description))


def of_trial(
    old: Header,
    prior: Header | None,
    code: Mapping[str, tuple[Any, Any, str | None]],
    options: Header,
    kinds: Kinds,
) -> Header:
    """`prior` is the one that the trial began with. For the keys "stopping.rule" and "allocation.policy",
    `code` has what the design now says, the object that it names, and the text of its file."""
    design, new = dict(old["design"]), {}
    same_options = _fits(design.pop("allocation.options"), options)
    for field, key in (("rule", "stopping.rule"), ("policy", "allocation.policy")):
        (reference, thing, text), stored = code[key], design.pop(key)
        named = reference if isinstance(reference, str) else getattr(reference, "__name__", None)
        if not isinstance(stored, str):
            new[field] = _upgraded(stored, thing, kinds)
        elif (stored, design.pop(f"{key}.file", None)) != (named, text) or (
            field == "policy" and not same_options
        ):
            new[field] = f"{stored}, as at the start"
        else:
            stated = set(re.findall(r"\w+", f"{reference} {options} {text or ''}"))
            new[field] = _upgraded(_only_stated(described(thing), stated), None, kinds)
    return old | new | {"design": design, "prior": prior}


def _only_stated(description: Any, stated: set[str]) -> Any:
    """Today's description of a policy, less the defaults that have changed."""
    if not isinstance(description, dict) or "defaults" not in description:
        return description
    changed = {*FORMER_DEFAULTS.get(description["class"], ())} & {*description["defaults"]} - stated
    settings = {name: _only_stated(x, stated) for name, x in description["settings"].items()}
    return description | {"settings": {name: x for name, x in settings.items() if name not in changed}}


def _upgraded(old: Any, thing: Any, kinds: Kinds) -> Any:
    """A description of 0.1.0 as today's. Code takes the fingerprint of `thing`, if all that is known fits."""
    if isinstance(old, dict) and old.get("class") in kinds and (thing is None or is_stock(thing)):
        settings = {
            name: _upgraded(x, getattr(thing, name, None), kinds) for name, x in old["settings"].items()
        }
        former = FORMER_DEFAULTS.get(old["class"], {})
        settings, usual = former | settings, defaults_of(kinds[old["class"]]) | former
        defaults = [name for name, default in usual.items() if settings.get(name, default) == default]
        return old | {"settings": settings, "defaults": defaults}
    return described(thing) if thing is not None and _fits(old, thing) else old


def _fits(old: Any, thing: Any) -> bool:
    if isinstance(thing, functools.partial):
        thing = [thing.func, thing.args, thing.keywords]
    if isinstance(thing, FunctionType) and isinstance(old, dict) and "uses" in old:
        held = [thing.__defaults__, *(cell.cell_contents for cell in thing.__closure__ or ())]
        own = written_by_user(thing)
        return old["function"] == thing.__name__ and (
            not own or (_same_uses(old["uses"], thing.__code__) and _fits(old["holds"], held))
        )
    if isinstance(thing, Mapping) and isinstance(old, dict):
        named = {str(key): value for key, value in thing.items()}
        return named.keys() == old.keys() and all(_fits(old[key], named[key]) for key in old)
    if isinstance(old, list) and (items := items_of(thing)) is not None:
        return len(old) == len(items) and all(map(_fits, old, items))
    if isinstance(old, dict) and old.keys() == {"class", "settings"}:
        own = written_by_user(type(thing))  # A library may since have changed what it keeps.
        return old["class"] == type(thing).__name__ and all(
            _fits(value, getattr(thing, name)) if hasattr(thing, name) else not own
            for name, value in old["settings"].items()
            if own or (not name.startswith("_") and value not in ("deprecated", "warn"))
        )
    return bool(old in (getattr(thing, "__name__", ...), type(thing).__name__) or old == described(thing))


def _same_uses(old: list[str], code: CodeType) -> bool:
    """Releases of Python group constants differently, and 3.14 keeps small integers in the bytecode."""

    def words(texts: list[str]) -> set[str]:
        bare = re.sub(r"'[^']*'|^slice|^frozenset", "", "\n".join(texts), flags=re.MULTILINE)
        return set(re.findall(r"[\w.+-]+", bare)) - {"None", "slice"}

    constants = [x for x in code.co_consts if not isinstance(x, CodeType | str)]
    constants += [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_SMALL_INT"]
    then, now = words(old), words([*code.co_names, *map(repr, constants)])
    return then <= now and all(word.isdecimal() and int(word) < 256 for word in now - then)
