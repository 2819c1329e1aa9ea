"""Thresholds with a guarantee, by Learn then Test (Angelopoulos et al., arXiv 2110.01052).

A threshold that keeps n labelled answers, k of them wrong, passes if P(Binomial(n, 1 - precision) <= k) is at
most a level. Every threshold is tested, so one early error does not end the search. The level is the highest
at which any test passes with probability at most delta, for answers that err at exactly the allowed rate
whatever their confidence. That is the worst case: where a threshold's true rate is higher, it keeps more
wrong answers and fewer right ones. So confidences need not be calibrated, or even rank answers well.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from handrail.batch.thresholds import FieldThreshold, Thresholds, percent
from handrail.errors import OptionError

DELTA = 0.1

#: With more tests, Bonferroni's level stands in for the exact one, which takes quadratic time.
_MAX_EXACT_TESTS = 500
#: By how many standard errors a rate must beat the allowed one to pass, roughly. Only for estimates.
_MARGIN = 2.3

_Counts: TypeAlias = NDArray[np.intp]


def check_precision(precision: float) -> None:
    if not (isinstance(precision, float) and 0 < precision < 1):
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
    confidences = np.array([confidence or 0 for confidence, _ in cells], float)
    is_rated, is_wrong = confidences > 0, np.array([not right for _, right in cells], bool)
    # A threshold for each distinct confidence, from strict to loose, with what it keeps.
    negated, group = np.unique(-confidences[is_rated], return_inverse=True)
    kept = np.bincount(group).cumsum()
    wrong = np.bincount(group[is_wrong[is_rated]], minlength=len(kept)).cumsum()
    sizes = _passing_sizes(int(is_rated.sum()), precision)
    if len(passed := np.flatnonzero(wrong < sizes.searchsorted(kept, "right"))):
        last = passed[-1]
        return FieldThreshold(-float(negated[last]), len(cells), int(kept[last]), int(wrong[last]))
    return FieldThreshold(None, len(cells), reason=_reason(len(cells), kept, wrong, precision))


@functools.lru_cache(maxsize=64)
def _passing_sizes(labels: int, precision: float) -> _Counts:
    """At index k, the fewest answers that pass with k of them wrong."""
    tests = (1 - precision) * labels + 1
    low, high = DELTA / tests, DELTA
    for _ in range(12 if tests <= _MAX_EXACT_TESTS else 0):
        level = math.sqrt(low * high)
        is_safe = _chance_of_a_pass(_sizes_at(level, labels, precision), precision) <= DELTA
        low, high = (level, high) if is_safe else (low, level)
    return _sizes_at(low, labels, precision)


def _sizes_at(level: float, labels: int, precision: float) -> _Counts:
    """For k = 0, 1 and so on, the least n up to `labels` whose binomial tail is at most `level`."""
    sizes, rate = list[int](), 1 - precision
    k, term, tail = 0, 1.0, 1.0  # P(k of n are wrong), and P(at most k are). Neither comes near underflow.
    for n in range(1, labels + 1):
        tail -= term * rate
        term *= n / (n - k) * precision
        if tail <= level:
            sizes.append(n)
            term *= (n - k) / (k + 1) * rate / precision
            k, tail = k + 1, tail + term
    return np.array(sizes, np.intp)


def _chance_of_a_pass(sizes: _Counts, precision: float) -> float:
    """For answers that err at the allowed rate. A first pass at `sizes[k]` has exactly k errors."""
    log_factorials = np.r_[0, np.log(np.arange(1, sizes.max(initial=0) + 1)).cumsum()]

    def binomial(k: Any, n: Any) -> Any:
        log_choices = log_factorials[n] - log_factorials[k] - log_factorials[n - k]
        return np.exp(log_choices + k * math.log1p(-precision) + (n - k) * math.log(precision))

    first = np.zeros(len(sizes))
    for k, n in enumerate(sizes):
        first[k] = binomial(k, n) - first[:k] @ binomial(k - np.arange(k), n - sizes[:k])
    return float(first.sum())


def _reason(labels: int, kept: _Counts, wrong: _Counts, precision: float) -> str:
    """Why no threshold passed: more labels would help, or only better answers would."""
    rated, fewest = int(kept.max(initial=0)), math.ceil(math.log(DELTA) / math.log(precision))
    if labels < fewest:
        return (
            f"Too few labels: it has {labels:,}, and showing {percent(precision)} takes at least {fewest:,}, "
            "or more if any answer is wrong."
        )
    if not rated:
        return "No answer has a confidence above 0: they failed, were shortened, or were not rated."
    # A handful of right answers at the top shows nothing, so look at the surest quarter or more.
    leads = np.where(4 * kept >= rated, (kept - wrong - precision * kept) / np.sqrt(kept), -np.inf)
    total, right = int(kept[leads.argmax()]), int((kept - wrong)[leads.argmax()])
    seen = f"{right:,} of the {total:,} surest answers are right"
    if right / total <= precision:
        return f"Not right often enough for {percent(precision)}: {seen}. Tune the model, or ask for less."
    enough = labels / total * _MARGIN**2 * precision * (1 - precision) / (right / total - precision) ** 2
    about = float(f"{max(enough, 1.2 * labels):.2g}")
    return f"Too few labels: it has {labels:,}, and {seen}. At that rate, about {about:,.0f} labels would do."
