"""Random streams that give away nothing about the seed, nor about each other.

NumPy's seeding and its generators can be run backwards from what they draw, and a posterior's draws are
published. A hash cannot.
"""

import hashlib

import numpy as np

from bayesbandit.kernels.random import Random

LEAST_SECRET = 2**64
"""A smaller seed can be guessed, and serves a rehearsal."""


def _hashed(seed: int | None, *purpose: object) -> bytes:
    return hashlib.sha512(":".join(map(str, (seed, *purpose))).encode()).digest()


def derived(seed: int | None, *purpose: object) -> np.random.SeedSequence:
    return np.random.SeedSequence(int.from_bytes(_hashed(seed, *purpose)[:16]))


def rekey(rng: Random, seed: int, decision: int) -> None:
    """Give a decision a stream of its own, so that no number of past ones tells of the next."""
    key, state = _hashed(seed, "decision", decision), rng.bit_generator.state
    rng.stream[:] = np.frombuffer(key[:32], ">u8")
    words = {**state["state"], "state": int.from_bytes(key[32:48])}
    rng.bit_generator.state = {**state, "state": words, "has_uint32": 0, "uinteger": 0}
