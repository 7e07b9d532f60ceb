"""Compiled kernels on disk, under names that say what they were compiled from.

numba's own cache misses an edit to a kernel in another file, refuses to start where it can write nowhere,
and numbers its files through an index, on which processes that compile at the same time can disagree. It has
no public way to fix those, so this module uses private ones, and pyproject.toml bounds numba's version.
"""

import hashlib
import os
import pickle
import re
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, event, serialize
from platformdirs import user_cache_dir

_HERE = Path(__file__).parent
_IMPORT = re.compile(r"^\s*from (bayesbandit[\w.]*) import ([^(\n]*(?:\([^)]*\))?)", re.MULTILINE)


def _hashed(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


_text = cache(Path.read_bytes)


@cache
def _stamp(file: Path) -> str:
    """Of the file, the decorators, the compiler, and its imports from paths with "kernels" in them."""
    files = [file, _HERE / "__init__.py"]
    for known in files:
        for module, names in _IMPORT.findall(_text(known).decode()):
            for name in [module, *(f"{module}.{word}" for word in re.findall(r"\w+", names))]:
                other = _HERE.parent.parent / f"{name.replace('.', '/')}.py"
                if "kernels" in name and other not in files and other.stem != "caching" and other.is_file():
                    files.append(other)
    return _hashed([_text(known) for known in files], sys.version, numba.__version__, np.__version__)


def _folders(source: Path) -> Iterator[Path]:
    """The places for the kernels of one folder of source, best first."""
    install = _hashed(str(source))
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, f"bayesbandit-{install}")
    else:
        yield source / "__pycache__"
    if (
        own := Path(user_cache_dir("bayesbandit", appauthor=False))
    ).is_absolute():  # Never the working folder.
        yield own / install
    with suppress(OSError, AttributeError):  # With no home, a temporary folder that no one else can write.
        private = Path(tempfile.gettempdir(), f"bayesbandit-{os.getuid()}")
        private.mkdir(mode=0o700, exist_ok=True)
        if (found := private.lstat()).st_uid == os.getuid() and not found.st_mode & 0o077:
            yield private / install


class KernelCache(caching.NullCache):
    """One file for each signature. Whatever cannot be read is compiled again."""

    def __init__(self, function: Any) -> None:
        self.function, self.file = function, Path(function.__code__.co_filename)
        name = re.sub(r"\W", "", function.__qualname__)
        self.name = f"{self.file.stem}.{name}.{sys.implementation.cache_tag}"
        self.stamp = _stamp(self.file)  # Now, while the file still holds what was imported.

    def _file_name(self, signature: Any, codegen: Any) -> str:
        held = [serialize.dumps(cell.cell_contents) for cell in self.function.__closure__ or ()]
        place = self.function.__module__, self.function.__code__.co_firstlineno
        settings = numba.config.BOUNDSCHECK, numba.config.OPT
        key = _hashed(place, signature, codegen.magic_tuple(), held, settings)
        return f"{self.name}.{self.stamp}.{key}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        name = self._file_name(signature, context.codegen())
        for folder in _folders(self.file.parent):
            with suppress(Exception):
                content = (folder / name).read_bytes()
                if content[:32] == hashlib.sha256(content[32:]).digest():
                    return compiler.CompileResult._rebuild(context, *pickle.loads(content[32:]))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.lifted or compiled.library.has_dynamic_globals:  # It holds this process's addresses.
            return
        name, content = self._file_name(signature, compiled.codegen), serialize.dumps(compiled._reduce())
        for folder in _folders(self.file.parent):
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                draft = folder / f"{name}.{secrets.token_hex(4)}"
                draft.write_bytes(hashlib.sha256(content).digest() + content)
                draft.replace(folder / name)
                for other in folder.glob(f"{self.name}.*"):
                    if self.stamp not in other.name:
                        other.unlink(missing_ok=True)
                return


class _Announcer(event.Listener):
    """Shows that a kernel is being compiled. numba compiles in one thread at a time."""

    def __init__(self) -> None:
        self.shown, self.outermost = ExitStack(), None

    def on_start(self, happening: Any) -> None:
        own = getattr(happening.data["dispatcher"], "_cache", None)
        if self.outermost is None and isinstance(own, KernelCache):
            from bayesbandit import progress

            self.outermost = happening.data["dispatcher"]
            self.shown.enter_context(progress.status(f"Compiling {own.function.__name__} (first use only)"))

    def on_end(self, happening: Any) -> None:
        if happening.data["dispatcher"] is self.outermost:
            self.outermost = None
            self.shown.close()


event.register("numba:compile", _Announcer())


def cached(dispatcher: Any) -> Any:
    """The numba function, with its compilations kept on disk if its source is."""
    if hasattr(dispatcher, "py_func"):  # Not where NUMBA_DISABLE_JIT is set.
        with suppress(OSError):
            dispatcher._cache = KernelCache(dispatcher.py_func)
    return dispatcher
