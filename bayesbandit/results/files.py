"""Results as DataTrees that say how they were made, and the files that hold them."""

import json
import os
import platform
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import xarray as xr

FORMAT_VERSION = 1


def provenance(kind: str, seed: int | None, specification: Mapping[str, Any]) -> dict[str, Any]:
    """A result's root attributes. netCDF holds neither mappings nor long integers, so those are text."""
    return {
        "bayesbandit_format": FORMAT_VERSION,
        "kind": kind,
        "seed": "" if seed is None else str(seed),
        "versions": versions(),
        "specification": json.dumps(specification, default=_plain),
    }


@cache
def versions() -> str:
    packages = ("bayesbandit", "pymc", "pytensor", "arviz", "numpy", "scipy", "numba", "xarray")
    return json.dumps(
        {"python": platform.python_version()} | {name: metadata.version(name) for name in packages}
    )


def _plain(value: Any) -> Any:
    if hasattr(value, "to_dict"):
        return {
            str(label): entry.tolist() if hasattr(entry, "tolist") else entry
            for label, entry in value.items()
        }
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.str_repr() if hasattr(value, "str_repr") else repr(value)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a file to write, which takes the place of `path` only once it is whole."""
    target = Path(path)
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}{target.suffix}")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Words a failure to write."""
    try:
        yield
    except OSError as error:
        raise ValueError(
            f"Cannot write {target}: {os.strerror(error.errno) if error.errno else error}."
        ) from error


def save(result: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write a result as netCDF. A failed write leaves any earlier file as it was.

    Parameters
    ----------
    result
        Any DataTree that this library returned.
    path
        The file to write.
    """
    with replacing(path) as draft:
        result.to_netcdf(draft, engine="h5netcdf")


def load(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a saved result whole, and close its file. Nothing in the file is run.

    Parameters
    ----------
    path
        A file that `save` or a command wrote.

    Returns
    -------
    DataTree
        The result.
    """
    if not Path(path).is_file():
        raise ValueError(f"There is no file {path}.")
    try:
        result = xr.load_datatree(path, engine="h5netcdf")
    except (OSError, ValueError, KeyError) as error:
        raise ValueError(f"{path} is not a readable netCDF result: {error}") from None
    version = result.attrs.get("bayesbandit_format")
    if version is None:
        raise ValueError(f"{path} is a netCDF file, but not a bayesbandit result.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade "
            "bayesbandit."
        )
    return result
