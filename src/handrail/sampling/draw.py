"""Drawing one token. A draw depends only on the logits, the seed, the sample, the position and the retry."""

import hashlib

import numpy as np
from numpy.typing import NDArray


def uniform(seed: int, position: int, retry: int = 0, sample: int = 0) -> float:
    """A number in [0, 1). No state is kept, so neither batching nor preemption can shift it."""
    key = f"{seed:x}@{position}#{retry}" + (f"/{sample}" if sample else "")
    return (int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest()) >> 11) / 2**53


def weigh(logits: NDArray[np.float32], temperature: float) -> NDArray[np.float64]:
    """The softmax, scaled so that the best token has 1."""
    weights = logits.astype(np.float64)
    weights -= logits.max()
    with np.errstate(over="ignore"):
        weights /= temperature
    return np.exp(weights, out=weights)


def draw(weights: NDArray[np.float64], chance: float) -> int:
    """The index at `chance` in the cumulative weights."""
    cumulative = weights.cumsum()
    return int(np.searchsorted(cumulative, chance * cumulative[-1], side="right"))
