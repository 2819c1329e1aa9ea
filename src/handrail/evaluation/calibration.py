"""Thresholds with a guarantee, by Learn then Test (Angelopoulos et al., arXiv 2110.01052)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from handrail.batch.thresholds import FieldThreshold, Thresholds, percent
from handrail.errors import OptionError

DELTA = 0.1


def check_precision(precision: float) -> None:
    if isinstance(precision, bool) or not isinstance(precision, int | float) or not 0 < precision < 1:
        raise OptionError(f"precision must be above 0 and below 1, such as 0.95, not {precision!r}.")


def calibrate(
    cells: Mapping[str, Sequence[tuple[float | None, bool]]],
    precision: float,
    fingerprint: Mapping[str, Any] | None = None,
) -> Thresholds:
    """`cells` has (confidence, is right) by column name, and `fingerprint` is that of the answers' run."""
    check_precision(precision)
    fields = {name: _calibrate_field(labelled, precision) for name, labelled in cells.items()}
    return Thresholds(precision, DELTA, fields, fingerprint)


def _calibrate_field(cells: Sequence[tuple[float | None, bool]], precision: float) -> FieldThreshold:
    ranked = sorted(((confidence, right) for confidence, right in cells if confidence), reverse=True)
    errors = np.cumsum([not right for _, right in ranked])
    for share in (1, 0.8, 0.6, 0.4):
        kept = sum(c >= ranked[int(share * (len(ranked) - 1))][0] for c, _ in ranked)
        if kept and binomial_tail(int(errors[kept - 1]), kept, 1 - precision) <= DELTA / 4:
            return FieldThreshold(ranked[kept - 1][0], len(cells), kept, int(errors[kept - 1]))
    return FieldThreshold(None, len(cells), reason=f"Too few labels to show {percent(precision)}.")


def binomial_tail(wrong: int, total: int, rate: float) -> float:
    """P(Binomial(total, rate) <= wrong). Terms are summed from the largest, until they no longer count."""
    if wrong >= total:
        return 1.0
    if wrong > (total + 1) * rate:
        return 1 - binomial_tail(total - wrong - 1, total, 1 - rate)
    log_choices = math.lgamma(total + 1) - math.lgamma(wrong + 1) - math.lgamma(total - wrong + 1)
    term = tail = math.exp(log_choices + wrong * math.log(rate) + (total - wrong) * math.log1p(-rate))
    while wrong and term > 1e-17 * tail:
        term *= wrong / (total - wrong + 1) * (1 - rate) / rate
        tail, wrong = tail + term, wrong - 1
    return tail
