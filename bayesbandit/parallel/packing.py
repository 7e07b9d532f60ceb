"""A block's result as few bytes, made by its worker, which leaves little to the one process that gathers all.

The bytes are a checksum, the length of an outline, that outline as JSON, and then the arrays. Nothing is
rounded, and nothing is pickled.
"""

import dataclasses
import json
import math
import struct
import zlib
from typing import Any

import numpy as np

from bayesbandit.parallel.dispatch import Block, Report, Work

_START = struct.Struct("<II")
_BITS, _WHOLES = "bits", ("u1", "<i2", "<i4")
_LEAST_SHRUNK = 256


@dataclasses.dataclass
class Packing:
    """The same work, with its results `packed`."""

    work: Work[Any]

    @property
    def slow(self) -> bool:
        return getattr(self.work, "slow", False)

    def __call__(self, block: Block, report: Report) -> bytes:
        return packed(self.work(block, report))


def packed(result: Any) -> bytes:
    """Of an array, or a dataclass that holds arrays, numbers and dicts of those."""
    contents: list[bytes] = []

    def outline(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            kind, alike, content = _shrunk(np.asarray(value))
            start = sum(map(len, contents))
            contents.append(content + bytes(-len(content) % 8))
            return [value.dtype.str, value.shape, kind, alike, start]
        return {key: outline(x) for key, x in value.items()} if isinstance(value, dict) else value

    text = json.dumps(outline(vars(result) if dataclasses.is_dataclass(result) else result)).encode()
    text += b" " * (-len(text) % 8)
    body = b"".join([text, *contents])
    return _START.pack(zlib.crc32(body), len(text)) + body


@np.errstate(invalid="ignore")
def _shrunk(array: Any) -> tuple[str, bool, bytes]:
    """The narrowest type that holds it exactly, whether its first row stands for all, and its bytes so."""
    if array.dtype.hasobject:
        raise TypeError("A block's result cannot hold an array of objects.")
    content = array.tobytes()
    if array.size < _LEAST_SHRUNK or array.dtype.kind not in "biuf":
        return array.dtype.str, False, content
    if (first := array[0].tobytes()) * len(array) == content:
        return array.dtype.str, True, first
    if array.dtype == bool:
        return _BITS, False, np.packbits(array).tobytes()
    for kind in _WHOLES:
        narrow = array.astype(kind)
        if narrow.itemsize < array.itemsize and narrow.astype(array.dtype).tobytes() == content:
            return kind, False, narrow.tobytes()
    return array.dtype.str, False, content


def is_whole(content: bytes) -> bool:
    body = memoryview(content)[_START.size :]
    return len(body) > 0 and zlib.crc32(body) == _START.unpack_from(content)[0]


def unpacked(content: bytes, result_type: type | None) -> Any:
    end = _START.size + _START.unpack_from(content)[1]

    def filled(value: Any) -> Any:
        if not isinstance(value, list):
            return {key: filled(x) for key, x in value.items()} if isinstance(value, dict) else value
        dtype, shape, kind, alike, start = value
        size = math.prod(shape[alike:])
        if kind == _BITS:
            bits = np.frombuffer(content, np.uint8, -(-size // 8), end + start)
            return np.unpackbits(bits, count=size).view(bool).reshape(shape)
        held = np.frombuffer(content, kind, size, end + start).reshape(shape[alike:])
        return held[None].repeat(shape[0], axis=0) if alike else held.astype(dtype)

    result = filled(json.loads(content[_START.size : end]))
    return result if result_type is None else result_type(**result)
