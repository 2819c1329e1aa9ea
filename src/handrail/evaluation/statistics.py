"""95% intervals for accuracies and their differences. Records are independent; their cells are not."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_Z = 1.959964
_DRAWS, _DRAWS_AT_ONCE = 4000, 200


@dataclass(frozen=True, slots=True)
class Difference:
    """The second accuracy minus the first, with its 95% interval."""

    value: float
    low: float
    high: float


def wilson(right: float, total: float) -> tuple[float, float]:
    """Wilson's score interval for a share of independent trials."""
    if not total:
        return 0.0, 1.0
    middle = (right + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4) / (total + _Z**2)
    return (middle - half if right else 0.0), (middle + half if right < total else 1.0)


def clustered_wilson(rights: Sequence[int], totals: Sequence[int]) -> tuple[float, float]:
    """Wilson's interval at the effective sample size. The counts are for each record.

    That size is the number of independent cells that would vary as much as these records do. It lies between
    the number of records, if a record is right or wrong as a whole, and the number of cells.
    """
    right, total = np.asarray(rights, float), np.asarray(totals, float)
    if not (cells := float(total.sum())):
        return 0.0, 1.0
    share, records = float(right.sum()) / cells, np.count_nonzero(total)
    size = cells**2 / float((total**2).sum())  # The smallest, which stands where the records show no spread.
    if records > 1 and 0 < share < 1:
        variance = float(((right - share * total) ** 2).sum()) / cells**2 * records / (records - 1)
        size = min(max(size, share * (1 - share) / variance), cells) if variance else cells
    return wilson(share * size, size)


def paired_difference(first: Sequence[int], second: Sequence[int], totals: Sequence[int]) -> Difference:
    """A seeded Bayesian bootstrap over records, from the right cells of each in both runs, and its cells."""
    gains = ((after - before, total) for before, after, total in zip(first, second, totals, strict=True))
    kinds = Counter(each for each in gains if each[1])
    if not kinds:
        return Difference(0.0, -1.0, 1.0)
    gain, cells, count = np.array([(*kind, n) for kind, n in sorted(kinds.items())], float).T
    value, usual_cells = float(count @ gain / (count @ cells)), count @ cells / count.sum()
    # Half a record that gains a cell, and half a one that loses one, keep a few alike from looking certain.
    gain, cells, count = np.r_[gain, 1, -1], np.r_[cells, usual_cells, usual_cells], np.r_[count, 0.5, 0.5]
    random, draws = np.random.default_rng(0), []
    for _ in range(_DRAWS // _DRAWS_AT_ONCE):
        weights = random.gamma(count, size=(_DRAWS_AT_ONCE, len(count)))
        draws.append(weights @ gain / (weights @ cells))
    low, high = map(float, np.quantile(draws, [0.025, 0.975]))
    return Difference(value, min(low, value), max(high, value))
