"""Drawing one token. A draw depends only on the logits, the seed, the position and the retry."""

import hashlib

import numpy as np
from numpy.typing import NDArray


def uniform(seed: int, position: int, retry: int = 0) -> float:
    """A number in [0, 1). No state is kept, so neither batching nor preemption can shift it."""
    digest = hashlib.blake2b(f"{seed:x}@{position}#{retry}".encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / 2**53


def draw(logits: NDArray[np.float32], temperature: float, chance: float) -> int:
    """The index at `chance` in the cumulative softmax; at temperature 0, the best one."""
    if temperature == 0:
        return int(logits.argmax())
    with np.errstate(over="ignore"):
        cumulative = np.exp((logits.astype(np.float64) - logits.max()) / temperature).cumsum()
    return int(np.searchsorted(cumulative, chance * cumulative[-1], side="right"))
