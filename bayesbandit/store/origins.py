"""Whose code a thing is: the user's, which counts by what it does, or a library's, which counts by name."""

import hashlib
import importlib
import importlib.util
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

# Libraries even where they run from a checkout. Any other editable install is the user's own work.
_STACK = {
    "arviz",
    "bayesbandit",
    "numba",
    "numpy",
    "pandas",
    "pymc",
    "pytensor",
    "scipy",
    "sklearn",
    "xarray",
}


@cache
def own_source() -> bytes:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


own_source()  # Now, since an upgrade may replace the files under a running notebook.


def module_of(thing: Any) -> str:
    """The type of a Cython function has a descriptor in place of its module's name."""
    return module if isinstance(module := getattr(thing, "__module__", None), str) else ""


def is_users(module: str) -> bool:
    """Whether a module is a script, a notebook or a file beside one, as against an installed package."""
    top = module.partition(".")[0]
    if top == "__main__":
        return True
    if top in _STACK:
        return False
    if top not in sys.modules:
        return top not in sys.stdlib_module_names
    own = getattr(sys.modules[top], "__dict__", {})
    path = own.get("__file__") or next(iter(own.get("__path__") or ()), None)
    if isinstance(path, str):
        return not _installed(path)
    return own.get("__spec__") is None and top not in sys.stdlib_module_names and "cython" not in top


@cache
def _installed(path: str) -> bool:
    folders = {sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()}
    in_library = path.startswith(tuple(folders)) or {"site-packages", "dist-packages"} & {*Path(path).parts}
    return bool(in_library) or Path(path).suffix in (".so", ".pyd")


def written_by_user(thing: FunctionType | type) -> bool:
    if isinstance(thing, FunctionType):  # `functools.wraps` changes its module, but not its globals.
        return is_users(str(thing.__globals__.get("__name__") or "__main__"))
    if module_of(thing) == "builtins":  # As is a class made by `exec` in an empty namespace.
        return "__module__" in vars(thing) and isinstance(vars(thing)["__module__"], str)
    return is_users(module_of(thing) or "__main__")


def library_name(thing: Any) -> str | None:
    """The shortest name under which its library has it, which outlasts a move between private modules."""
    module = module_of(thing) or module_of(type(thing))
    if not module or module not in sys.modules or is_users(module):
        return None
    own = getattr(thing, "__name__", None)
    if not isinstance(own, str):  # An object that is made once, such as scipy.stats.norm.
        own = next((name for name, x in list(vars(sys.modules[module]).items()) if x is thing), "")
    parts = module.split(".")
    for place in (".".join(parts[: depth + 1]) for depth in range(len(parts))):
        if getattr(sys.modules.get(place), "__dict__", {}).get(own) is thing:
            return f"{place}.{own}"
    return None


def users_module(name: str, function: FunctionType) -> ModuleType | None:
    """What `function` gets when it imports `name`, if that is the user's own. A library is not loaded."""
    folder = str(Path(function.__code__.co_filename).parent)
    sys.path.append(folder)  # It may add its own folder before it imports.
    try:
        name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
        if (top := name.partition(".")[0]) not in sys.modules:
            spec = importlib.util.find_spec(top)
            paths = [] if spec is None else [spec.origin, *(spec.submodule_search_locations or ())]
            if top in _STACK or not any(x and Path(x).exists() and not _installed(x) for x in paths):
                return None
        elif not is_users(top):
            return None
        return importlib.import_module(name)
    except ImportError:
        return None
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
