"""Cutting off the tail of a distribution. Each step takes weights, and gives the indices that stay."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Weights: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]


def likeliest(values: NDArray[np.floating[Any]], count: int) -> Indices:
    """The indices of the greatest values, best first. Of equal values, the lower index wins."""
    if not 0 < count < len(values):
        return np.argsort(-values, kind="stable")[:count]
    contenders = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return contenders[np.argsort(-values[contenders], kind="stable")[:count]]


def top_k(weights: Weights, count: int) -> Indices:
    return likeliest(weights, count)


def top_p(weights: Weights, mass: float) -> Indices:
    """The fewest likeliest tokens that reach the mass."""
    total = weights.sum()
    # All lighter tokens together weigh less than what is cut, so they need no sorting.
    heavy = weights[weights >= min(weights.max(), (1 - mass) * total / len(weights))]
    return likeliest(weights, _count_to(np.sort(heavy)[::-1], mass * total))


def min_p(weights: Weights, share: float) -> Indices:
    return np.flatnonzero(weights >= share * weights.max())


def typical_p(weights: Weights, mass: float) -> Indices:
    """The fewest tokens that reach the mass, of those whose surprise is nearest to the entropy."""
    chances = weights / weights.sum()
    surprise = -np.log(np.maximum(chances, np.finfo(float).tiny))
    order = np.argsort(np.abs(surprise - (chances * surprise).sum()))
    return order[: _count_to(chances[order], mass)]


def _count_to(weights: Weights, mass: float) -> int:
    return min(len(weights), int(np.searchsorted(weights.cumsum(), mass)) + 1)
