"""The fingerprint of a function or an object: all that its behaviour rests on, and nothing else.

The user's own code counts by what it does and by all that it refers to. A library's code counts by its name,
and a library's object by its settings, so that neither changes with an upgrade. A pickle will not do: it
varies with releases, with the order of sets, with caches and with the counters in a graph.
"""

import copyreg
import dataclasses
import enum
import hashlib
import inspect
import json
import math
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesbandit.store.code import compiled_digest, nested, source_digest, uses
from bayesbandit.store.graphs import graph_parts
from bayesbandit.store.origins import is_users, library_name, module_of, users_module, written_by_user

type Fingerprint = list[dict[str, Any]]
"""JSON: a node for the thing, and one for each that it refers to. Among a node's `parts`, an integer is the
place of another node. Its `optional` parts may be absent under another release, and its `defaults` differ."""

_MOST_SPELLED_OUT = 1000
_ROUNDING = 1e-12  # How far an upgrade may move a constant that a library worked out.
_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_LABELS = {"__annotate__", "__annotations__", "__doc__", "__module__", "__type_params__"}
_COLLECTING = {"append", "extend", "add"}


class _Node(NamedTuple):
    kind: str
    parts: dict[str, Any] = {}  # noqa: RUF012
    optional: Iterable[str] = ()
    defaults: Iterable[str] = ()


class _Members(NamedTuple):
    """Those of a user's module that some code can reach."""

    module: ModuleType
    names: frozenset[str]


def fingerprint(thing: Any) -> Fingerprint:
    return _walk(thing)[0]


def digest(thing: Any) -> str:
    """The fingerprint in short, with the versions of its libraries: a key for work that can be redone."""
    nodes, things = _walk(thing)
    libraries = {
        (x.__name__ if isinstance(x, ModuleType) else module_of(x)).partition(".")[0]
        for x in things
        if isinstance(x, ModuleType | type | FunctionType)
    }
    modules = [getattr(sys.modules.get(name), "__dict__", {}) for name in sorted(libraries)]
    versions = [str(module.get("__version__")) for module in modules if "__version__" in module]
    # A library's lambdas may share a name.
    lambdas = [compiled_digest(x.__code__) for x in things if type(x) is FunctionType and "<" in x.__name__]
    return _hashed(json.dumps([nodes, versions, lambdas]).encode())


def difference(ours: Fingerprint, theirs: Fingerprint) -> str | None:
    """Where two fingerprints first differ, as in "the global LIMIT of helper()"; None if nowhere."""
    waiting, seen = deque([(0, 0, "its kind")]), {(0, 0)}
    while waiting:
        place, other, where = waiting.popleft()
        one, two = ours[place], theirs[other]
        if one["kind"] != two["kind"]:
            return where
        parts, stored = one["parts"], two["parts"]
        excused = {*one.get("defaults", ())} & {*two.get("defaults", ())}
        excused |= {*one.get("optional", ())} - stored.keys() | {*two.get("optional", ())} - parts.keys()
        if one["kind"] == "function":
            same_source = parts["source"] == stored["source"] != "None"
            excused |= {"name", "source", "code"} if same_source else {"name", "source"}
        for label in (label for label in parts | stored if label not in excused):
            x, y = parts.get(label), stored.get(label)
            at = where if label.isdecimal() else f"its {label}" if not place else f"the {label} in {where}"
            if one["kind"] == "function":
                at = f"the {label} of {parts['name'][1:-1]}()"
            if type(x) is int and type(y) is int:
                if (x, y) not in seen:
                    seen.add((x, y))
                    waiting.append((x, y, at[:200]))
            elif type(x) is not type(y) or not (
                math.isclose(x, y, rel_tol=_ROUNDING) if type(x) is float else x == y
            ):
                return at
    return None


def _hashed(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _walk(root: Any) -> tuple[Fingerprint, list[Any]]:
    """Without recursion, since graphs are deep. Holding each thing keeps its id from being used again."""
    things, places, nodes = [root], {id(root): 0}, []

    def part(thing: Any) -> float | str | int:
        if isinstance(thing, np.number | np.bool_ | np.str_):
            thing = thing.item()
        if type(thing) is float and math.isfinite(thing):
            return thing
        if type(thing) in _PLAIN:
            return text if len(text := ascii(thing)) <= 100 else _hashed(text.encode())
        key: Any = thing if type(thing) is _Members else id(thing)
        if type(thing) in (tuple, frozenset) or key not in places:  # Equal tuples are one object by chance.
            places[key] = len(things)
            things.append(thing)
        return places[key]

    for thing in things:
        node = _node(thing)
        lists = {"optional": sorted(node.optional), "defaults": sorted(node.defaults)}
        parts = {label: part(x) for label, x in node.parts.items()}
        nodes.append({"kind": node.kind, "parts": parts} | {name: x for name, x in lists.items() if x})
    return nodes, things


def _listed(kind: str, items: Iterable[Any]) -> _Node:
    items = list(items)
    if len(items) > _MOST_SPELLED_OUT and all(type(x) in _PLAIN for x in items):
        items = [ascii(items)]
    return _Node(kind, {str(place): x for place, x in enumerate(items)})


def _node(thing: Any) -> _Node:
    kind = type(thing)
    if kind in _PLAIN:
        return _listed("value", [thing])
    if kind in (list, tuple):
        return _listed(kind.__name__, thing)
    if kind is dict:
        return _listed("dict", (x for pair in thing.items() for x in pair))
    if kind in (set, frozenset):
        return _listed("set", sorted(thing, key=lambda x: ascii(x) if type(x) in _PLAIN else digest(x)))
    if kind is np.ndarray:
        small = thing.size <= _MOST_SPELLED_OUT and thing.dtype.kind == "f"
        values = thing.ravel().tolist() if small or thing.dtype.kind in "OVT" else thing.tobytes()
        return _listed("array", [str(thing.dtype), thing.shape, values])
    if kind is _Members:
        return _module(*thing)
    if isinstance(thing, ModuleType):
        return _module(thing) if _own_module(thing) else _Node(f"module {thing.__name__}")
    if isinstance(thing, FunctionType | type) and written_by_user(thing):
        return _class(thing) if isinstance(thing, type) else _function(thing)
    if name := library_name(thing):
        return _Node(name)
    if isinstance(thing, type):
        return _Node(f"{module_of(thing).partition('.')[0]}.{thing.__qualname__}")
    if isinstance(thing, FunctionType):
        return _library_closure(thing)
    return _special(thing) or _object(thing)


def _own_module(thing: Any) -> bool:
    return isinstance(thing, ModuleType) and is_users(thing.__name__)


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _module(module: ModuleType, names: frozenset[str] | None = None) -> _Node:
    members = {name: x for name, x in vars(module).items() if not _is_dunder(name) or name == "__getattr__"}
    if names is not None and "__getattr__" not in members:
        members = {name: members[name] for name in names & members.keys()}
    # Which of a package's modules have been imported is chance.
    inner = [name for name, x in members.items() if isinstance(x, ModuleType)]
    return _Node("module", dict(sorted(members.items())), inner)


def _cells(function: FunctionType) -> dict[str, Any]:
    held = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is empty.
            held[name] = cell.cell_contents
    return held


def _function(function: FunctionType) -> _Node:
    code, cells = function.__code__, _cells(function)
    parts = {"name": code.co_name, "code": compiled_digest(code), "source": source_digest(code)}
    keywords = dict(sorted((function.__kwdefaults__ or {}).items()))
    values: dict[str, Any] = {"defaults": (function.__defaults__, keywords)}
    values |= {f"attribute {name}": x for name, x in vars(function).items() if not _is_dunder(name)}
    used = uses(code)
    for name, attributes in sorted(used.names.items()):
        scopes = {"variable": cells, "global": {} if _is_dunder(name) else function.__globals__}
        for word, value in ((word, scope[name]) for word, scope in scopes.items() if name in scope):
            if type(value) in (list, set, deque) and attributes <= _COLLECTING:
                continue  # A log, which this function never reads.
            if _own_module(value) and None not in attributes:
                value = _Members(value, frozenset(map(str, attributes)))
            values[f"{word} {name}"] = value
    imported = {f"import {x}": module for x in sorted(used.imports) if (module := users_module(x, function))}
    return _Node("function", parts | values | imported)


def _library_closure(function: FunctionType) -> _Node:
    """Such as a library's decorator makes of a user's function."""
    name = f"{str(function.__globals__['__name__']).partition('.')[0]}.{function.__code__.co_qualname}"
    parts = _cells(function) | {"defaults": function.__defaults__}
    if registry := vars(function).get("registry"):  # Of functools.singledispatch, whose cells hold caches.
        parts = {"registry": dict(registry)}
    return _Node(name, parts, parts)


def _is_written(member: Any) -> bool:
    """Whether it is a function of the user's, perhaps decorated, and not one that a dataclass made."""
    inner = inspect.unwrap(member) if isinstance(member, FunctionType) else None
    own = isinstance(inner, FunctionType) and written_by_user(inner)
    return own and "__create_fn__" not in inner.__code__.co_qualname  # type: ignore[union-attr]


def _class(kind: type) -> _Node:
    """Less what Python, dataclasses, enumerations and named tuples put there, which releases change."""
    parts: dict[str, Any] = {"bases": kind.__bases__, "metaclass": type(kind)}
    for name, member in sorted(vars(kind).items()):
        inner = (
            getattr(member, "__func__", member) if isinstance(member, staticmethod | classmethod) else member
        )
        made = name.startswith("_") and (name.endswith("_") or (issubclass(kind, tuple) and callable(inner)))
        if name.startswith("__annotate") or name == "_abc_impl" or inspect.ismemberdescriptor(member):
            continue
        if not made or _is_written(inner):
            parts[f"attribute {name}"] = member
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        given = (x for x in (field.default, field.default_factory) if x is not dataclasses.MISSING)
        parts[f"field {field.name}"] = tuple(given)
    return _Node(f"class {kind.__name__}", parts)


def _special(thing: Any) -> _Node | None:
    """Things whose pickled state says too little, or more than their behaviour needs."""
    kind = type(thing)
    if isinstance(thing, np.random.Generator | np.random.RandomState):
        # Models and SciPy's distributions carry unseeded ones, whose entropy has 128 bits.
        seed = getattr(getattr(getattr(thing, "bit_generator", None), "seed_seq", None), "entropy", None)
        return _listed("generator", [seed] if isinstance(seed, int) and seed < 2**64 else [])
    if isinstance(thing, CodeType):
        return _listed("code", map(compiled_digest, nested(thing)))
    if kind is partial:
        return _listed("partial", [thing.func, thing.args, dict(sorted(thing.keywords.items()))])
    if isinstance(thing, MethodType):
        return _Node("method", {"function": thing.__func__, "object": thing.__self__})
    if isinstance(thing, property | staticmethod | classmethod | cached_property):
        return _listed(kind.__name__, (getattr(thing, x, None) for x in ("fget", "fset", "__func__", "func")))
    if isinstance(thing, enum.Enum):
        return _listed("member", [kind, thing.name, thing.value])
    if isinstance(thing, os.PathLike | np.dtype):
        return _listed("value", [str(thing)])
    if isinstance(thing, pd.DataFrame):
        return _listed("table", [thing.columns, thing.index, *(x.to_numpy() for _, x in thing.items())])
    if isinstance(thing, pd.Series):
        return _listed("series", [thing.name, thing.index, thing.to_numpy()])
    if isinstance(thing, pd.Index):
        return _listed("index", [tuple(thing.names), thing.to_numpy()])
    if not written_by_user(kind):
        if callable(thing) and "__wrapped__" in getattr(thing, "__dict__", ()):  # Cached, or compiled.
            return _Node("wrapper", {"function": thing.__wrapped__})
        if kind.__name__.endswith("_frozen") and type(getattr(thing, "dist", None)).__name__.endswith("_gen"):
            return _listed("distribution", [type(thing.dist), thing.args, dict(sorted(thing.kwds.items()))])
    if callable(getattr(kind, "get_params", None)) and hasattr(kind, "fit"):
        return _learner(thing)
    return None if (parts := graph_parts(thing)) is None else _listed(f"graph {kind.__name__}", parts)


@lru_cache(maxsize=256)
def _arguments(constructor: Any) -> dict[str, Any]:
    try:
        return {name: x.default for name, x in inspect.signature(constructor).parameters.items()}
    except (TypeError, ValueError):
        return {}


def is_default(kind: type, name: str, value: Any) -> bool:
    """Whether `value` is what `kind` takes for the argument `name` when it is left out."""
    default = _arguments(kind.__init__).get(name, inspect.Parameter.empty)  # type: ignore[misc]
    return value is default or (type(value) in (*_PLAIN, tuple) and repr(value) == repr(default))


def _learner(learner: Any) -> _Node:
    """In scikit-learn's sense: its parameters and, once it is fitted, what it has learned."""
    kind, given = type(learner), dict(sorted(learner.get_params(deep=False).items()))
    known, own = _arguments(kind.__init__), dict(sorted(getattr(learner, "__dict__", {}).items()))
    defaults = [name for name, x in given.items() if is_default(kind, name, x)]
    learned = {name: x for name, x in own.items() if name.endswith("_") and not name.startswith("_")}
    if learned:
        learned |= {name: x for name, x in own.items() if name[0] == "_" and type(x) in (np.ndarray, list)}
    optional = [*defaults, *(given.keys() - known), *learned]
    return _Node("learner", {"class": kind, "fit": bool(learned)} | given | learned, optional, defaults)


def _object(thing: Any) -> _Node:
    """What pickle would keep of it, less its cached properties."""
    kind, reducer = type(thing), copyreg.dispatch_table.get(type(thing))
    try:
        reduced: Any = reducer(thing) if reducer else thing.__reduce_ex__(4)
    except Exception:  # A lock, a file or a view.
        reduced = None, (), dict(thing) if hasattr(thing, "keys") else getattr(thing, "__dict__", None)
    if isinstance(reduced, str):
        return _listed("named", [reduced])
    maker, arguments, state, *items = list(reduced) + [None] * (3 - len(reduced))
    content = [tuple(x) if isinstance(x, Iterator) else x for x in items if x is not None]
    if isinstance(state, tuple) and len(state) == 2 and all(isinstance(x, dict | None) for x in state):
        state = (state[0] or {}) | (state[1] or {})  # Its slots come second.
    named = isinstance(state, dict) and all(isinstance(name, str) for name in state)
    attributes = {
        name: state[name]
        for name in (sorted(state) if named else ())
        if name not in _LABELS and not isinstance(inspect.getattr_static(kind, name, None), cached_property)
    }
    if module_of(kind).startswith("bayesbandit."):
        attributes.pop("__pydantic_private__", None)  # The folder that a design was read in.
    # An upgrade may add an argument, or change what a library's object keeps beside its arguments.
    library = not written_by_user(kind) and module_of(kind).partition(".")[0] not in sys.stdlib_module_names
    optional = [
        f"attribute {name}"
        for name, x in attributes.items()
        if is_default(kind, name, x) or (library and name not in _arguments(kind.__init__))
    ]
    parts = {"class": kind, "0": (maker, arguments, None if named else state, *content)}
    return _Node("object", parts | {f"attribute {name}": x for name, x in attributes.items()}, optional)
