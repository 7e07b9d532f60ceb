"""Finished blocks in a folder, each in a file whose name says all that the block's result depends on.

`checkpoint.json` holds the format and the latest seed. A block's file holds its name and its `packed` result.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from bayesbandit.checks import brief
from bayesbandit.parallel.dispatch import Block
from bayesbandit.parallel.packing import is_whole
from bayesbandit.results.files import replacing, versions, writing
from bayesbandit.store.fingerprint import digest
from bayesbandit.store.origins import own_source

type Folder = str | os.PathLike[str] | None

FORMAT_VERSION = 1
_RECORD = "checkpoint.json"
_OWN_FILE = re.compile(r"\.?(checkpoint\.json|block-[0-9a-f]{32}\.\w{3})(\.[0-9a-f]{8}\.\w+)?")


def _path(folder: Any) -> Path:
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise ValueError(f"checkpoint must be the path of a folder, not {brief(folder)}.")
    if (path := Path(folder).expanduser()).exists() and not path.is_dir():
        raise ValueError(f"checkpoint must be a folder, but {path} is a file. Choose another path.")
    return path


def recorded_seed(folder: Folder) -> int | None:
    """That of the latest run to save a block in `folder`."""
    if not (file := _path(folder) / _RECORD).exists():
        return None
    try:
        record = json.loads(file.read_bytes())
        if (version := record["bayesbandit_checkpoint"]) <= FORMAT_VERSION and record["seed"].isdecimal():
            return int(record["seed"])
        fault = f"has format {version}, and this release reads up to {FORMAT_VERSION}"
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        fault = "is damaged, or is not bayesbandit's"
    raise ValueError(f"{file} {fault}. Remove it to start afresh, or choose another folder.")


def discard(folder: Path) -> None:
    """Remove a checkpoint, and nothing else that may be in its folder."""
    with suppress(OSError):
        for file in folder.iterdir():
            if _OWN_FILE.fullmatch(file.name):
                file.unlink()
        folder.rmdir()


class Checkpoint:
    """The saved blocks of one piece of work, in this release. Nothing is written until a block is."""

    def __init__(self, folder: Folder, work: Any) -> None:
        self.folder, self.seed = _path(folder), recorded_seed(folder)
        self.work = digest((FORMAT_VERSION, own_source(), versions(), work))
        self.present = {file.name for file in self.folder.glob("block-*")}

    def _name(self, block: Block) -> str:
        key = self.work, block.task, block.number, block.size, block.seed.entropy, block.seed.spawn_key
        return f"block-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.bin"

    def __contains__(self, block: Block) -> bool:
        return self._name(block) in self.present

    def save(self, block: Block, content: bytes) -> None:
        """In place, and with no wait for the disk: a file that is left half written fails its checksum."""
        if block.seed.entropy != self.seed:
            with replacing(self.folder / _RECORD) as draft:
                record = {"bayesbandit_checkpoint": FORMAT_VERSION, "seed": str(block.seed.entropy)}
                draft.write_text(json.dumps(record))
            self.seed = int(record["seed"])  # type: ignore[call-overload]
        path = self.folder / (name := self._name(block))
        with writing(path), path.open("wb") as file:
            file.writelines([name.encode(), content])

    def load(self, block: Block) -> bytes | None:
        """None if the file is damaged."""
        with suppress(OSError):
            name = self._name(block)
            found = (self.folder / name).read_bytes()
            if found.startswith(name.encode()) and is_whole(content := found[len(name) :]):
                return content
        return None
