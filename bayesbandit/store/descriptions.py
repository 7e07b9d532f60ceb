"""A study's settings as its store keeps them: plain values as JSON, a stock policy by its class and
settings, so that it can be made again, and anything else by its fingerprint."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesbandit.checks import brief
from bayesbandit.store.fingerprint import difference, fingerprint
from bayesbandit.store.origins import module_of

_MOST_SPELLED_OUT = 1000
_COLLECTIONS = (list, tuple, range, set, frozenset, np.ndarray)


def is_stock(thing: Any) -> bool:
    return dataclasses.is_dataclass(thing) and module_of(type(thing)).startswith("bayesbandit.")


def settings_of(stock: Any) -> dict[str, Any]:
    return {field.name: getattr(stock, field.name) for field in dataclasses.fields(stock) if field.init}


def defaults_of(kind: Any) -> dict[str, Any]:
    """Described, as are the settings that they are compared with."""
    return {
        field.name: described(field.default_factory() if callable(field.default_factory) else field.default)
        for field in dataclasses.fields(kind)
        if field.init and (field.default, field.default_factory) != (dataclasses.MISSING,) * 2
    }


def items_of(thing: Any) -> list[Any] | None:
    if not isinstance(thing, _COLLECTIONS) or (isinstance(thing, np.ndarray) and not thing.ndim):
        return None
    return sorted(thing, key=repr) if isinstance(thing, set | frozenset) else list(thing)


def described(thing: Any) -> Any:
    if isinstance(thing, np.ndarray | np.generic):
        thing = thing.tolist()
    if thing is None or isinstance(thing, bool | int | str):
        return thing
    if isinstance(thing, float):
        return thing if math.isfinite(thing) else str(thing)
    if isinstance(thing, Mapping):
        return {str(key): described(value) for key, value in thing.items()}
    if (items := items_of(thing)) is not None:
        items = list(map(described, items))
        return items if len(items) <= _MOST_SPELLED_OUT else hashlib.sha256(repr(items).encode()).hexdigest()
    if is_stock(thing):
        settings, defaults = described(settings_of(thing)), defaults_of(thing)
        usual = [name for name, default in defaults.items() if settings[name] == default]
        return {"class": type(thing).__name__, "settings": settings, "defaults": usual}
    return {"name": str(getattr(thing, "__name__", type(thing).__name__)), "fingerprint": fingerprint(thing)}


def _is(description: Any, *keys: str) -> bool:
    return isinstance(description, dict) and all(key in description for key in keys)


def spelled(description: Any) -> str:
    """For a message."""
    if _is(description, "class", "settings"):
        settings = (f"{name}={spelled(value)}" for name, value in description["settings"].items())
        return f"{description['class']}({', '.join(settings)})"
    for keys in (("name", "fingerprint"), ("function", "uses")):
        if _is(description, *keys):
            return str(description[keys[0]])
    return brief(description)


def mismatch(thing: Any, stored: Any) -> str | None:
    """None if `thing` is what `stored` describes; otherwise the words that follow "was made with"."""
    if (where := _differs(described(thing), stored)) is None:
        return None
    if where:
        return f"{spelled(stored)}, and this one differs in {where}"
    return f"{spelled(stored)}, not {spelled(described(thing))}"


def _differs(ours: Any, theirs: Any) -> str | None:
    """Empty where the two speak for themselves."""
    if _is(ours, "name", "fingerprint") and _is(theirs, "name", "fingerprint"):
        return difference(ours["fingerprint"], theirs["fingerprint"])
    if _is(ours, "class", "settings", "defaults") and _is(theirs, "class", "settings"):
        # A setting that the store lacks is from a later release, and must be at its default.
        later = {name: ours["settings"][name] for name in ours["defaults"]}
        same = ours["class"] == theirs["class"]
        return _differs(ours["settings"], later | theirs["settings"]) if same else ""
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        ours, theirs = list(ours.values()), [theirs[key] for key in ours]
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return next((where for where in map(_differs, ours, theirs) if where is not None), None)
    return None if ours == theirs else ""


def rebuilt(stored: Any, kinds: Mapping[str, type]) -> Any:
    """A stock policy of one of these `kinds`, or one of its settings. A LookupError if it holds any code."""
    if _is(stored, "name", "fingerprint") or _is(stored, "function", "uses"):
        raise LookupError(spelled(stored))
    if _is(stored, "class", "settings"):
        kind, settings = kinds[stored["class"]], rebuilt(stored["settings"], kinds)
        try:
            return kind(**settings)
        except (TypeError, ValueError):
            raise LookupError(spelled(stored)) from None
    if isinstance(stored, dict):
        return {key: rebuilt(value, kinds) for key, value in stored.items()}
    if isinstance(stored, list):
        return [rebuilt(value, kinds) for value in stored]
    return float(stored) if stored in ("inf", "-inf") else stored


def settled(policy: Any, stored: Any, kinds: Mapping[str, type]) -> Any:
    """`policy`, with each default that has changed since `stored` was written as it was then."""
    if (
        not is_stock(policy)
        or not _is(stored, "class", "settings")
        or stored["class"] != type(policy).__name__
    ):
        return policy
    then, now, changes = stored["settings"], described(policy), {}
    for name, value in settings_of(policy).items():
        if name not in then:
            continue
        if name in now["defaults"] and name in stored.get("defaults", ()):
            if _differs(now["settings"][name], then[name]) is not None:
                changes[name] = rebuilt(then[name], kinds)
        elif (inner := settled(value, then[name], kinds)) is not value:
            changes[name] = inner
    return dataclasses.replace(policy, **changes) if changes else policy
