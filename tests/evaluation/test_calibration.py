import math

import numpy as np
import pytest

from handrail.batch.thresholds import FieldThreshold
from handrail.errors import OptionError
from handrail.evaluation.calibration import DELTA, calibrate

#: For each confidence from 0 to 1, the chance that an answer is wrong.
ERROR_RATES = {
    "a little too often wrong, however sure": lambda c: np.full_like(c, 0.0501),
    "calibrated": lambda c: 0.3 * (1 - c) ** 2,
    "too sure of its errors": lambda c: np.where(c > 0.9, 0.3, 0.024),
    "right until a cliff": lambda c: np.where(c > 0.4, 0.04, 0.2),
}
GRID = np.linspace(0.0005, 0.9995, 1000)


def field(cells, precision=0.95):
    return calibrate({"f": cells}, precision).fields["f"]


def ranked(*runs):
    """Runs of right and wrong answers in turn, from the surest down."""
    rights = [n % 2 == 0 for n, count in enumerate(runs) for _ in range(count)]
    return [(1 - n / 1e5, right) for n, right in enumerate(rights)]


def simulate(error_rate, labels, trials, precision=0.95):
    """For each draw of labels: the share of new answers that go unmarked, and how often those are wrong."""
    random, rates = np.random.default_rng(0), error_rate(GRID)
    for _ in range(trials):
        drawn = random.integers(len(GRID), size=labels)
        found = field(list(zip(GRID[drawn], random.random(labels) > rates[drawn], strict=True)), precision)
        kept = (found.threshold or 2) <= GRID
        yield kept.mean(), rates[kept].mean() if kept.any() else 0


@pytest.mark.parametrize("labels", [60, 200])
@pytest.mark.parametrize("kind", ERROR_RATES)
def test_the_guarantee_holds(kind, labels):
    trials = 1000
    broken = np.mean([wrong > 0.05 for _, wrong in simulate(ERROR_RATES[kind], labels, trials)])
    assert broken <= DELTA + 2 * math.sqrt(DELTA * (1 - DELTA) / trials)


def test_the_worst_case_uses_nearly_all_of_delta():
    assert (
        0.08
        < np.mean([kept > 0 for kept, _ in simulate(lambda c: np.full_like(c, 0.2), 200, 2000, 0.8)])
        < 0.11
    )


def test_200_labels_leave_most_cells_of_a_good_model_unmarked():
    """It is right 92% of the time, and most of its errors are among its least sure fifth."""
    kept, wrong = np.mean(list(simulate(lambda c: np.where(c > 0.2, 0.01, 0.36), 200, 200)), axis=0)
    assert (kept > 0.7, wrong < 0.03) == (True, True)


@pytest.mark.parametrize(
    ("runs", "kept", "wrong"),
    [((45,), 45, 0), ((0, 1, 199), 200, 1), ((170, 30), 173, 3)],
)
def test_the_loosest_threshold_that_passes_is_taken(runs, kept, wrong):
    cells = ranked(*runs)
    assert field(cells) == FieldThreshold(cells[kept - 1][0], len(cells), kept, wrong)


def test_very_many_labels_are_tested_at_bonferronis_level():
    def tail(n, k):
        choices = (math.lgamma(n + 1) - math.lgamma(i + 1) - math.lgamma(n - i + 1) for i in range(k + 1))
        return sum(math.exp(c + i * math.log(0.05) + (n - i) * math.log(0.95)) for i, c in enumerate(choices))

    found = field(ranked(20_000, 5_000))
    assert tail(found.kept, found.wrong) <= DELTA / 1251 < tail(found.kept + 1, found.wrong + 1)


def test_answers_of_equal_confidence_are_kept_or_marked_together():
    assert field([(0.9, True)] * 100 + [(0.5, True)] * 50 + [(0.5, False)] * 50).threshold == 0.9


def test_failed_answers_are_always_marked_and_count_against_no_threshold():
    assert field([(0.9, True)] * 50 + [(0, False), (None, False)] * 50) == FieldThreshold(0.9, 150, 50, 0)


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ([], "Too few labels: it has 0,"),
        (ranked(44), "Too few labels: it has 44, and showing 95% takes at least 45"),
        (ranked(10, 1, 30, 1, 38), "Too few labels: it has 80, and 78 of the 80 surest answers are right."),
        (ranked(*[4, 1] * 40), "Not right often enough for 95%"),
        ([(0, True)] * 99, "No answer has a confidence above 0"),
    ],
)
def test_a_field_without_a_threshold_says_why(cells, reason):
    found = field(cells)
    assert (found.threshold, found.reason[: len(reason)]) == (None, reason)


@pytest.mark.parametrize("precision", [0.0, 1.0, 95, math.nan, "0.9"])
def test_a_precision_must_be_a_share(precision):
    with pytest.raises(OptionError, match="above 0 and below 1"):
        calibrate({}, precision)
