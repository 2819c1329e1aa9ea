import numpy as np
import pytest

from handrail.evaluation.statistics import clustered_wilson, paired_difference, wilson


def test_wilsons_interval_has_its_known_values():
    assert wilson(5, 10) == pytest.approx((0.2366, 0.7634), abs=1e-4)
    assert wilson(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)
    assert wilson(10, 10) == pytest.approx((0.7225, 1), abs=1e-4)
    assert wilson(0, 0) == clustered_wilson([], []) == (0, 1)


def test_cells_that_rise_and_fall_together_count_as_one():
    assert clustered_wilson([8, 0] * 10, [8] * 20) == pytest.approx(wilson(10, 20))
    assert clustered_wilson([4] * 20, [8] * 20) == pytest.approx(wilson(80, 160))
    assert clustered_wilson([1, 0, 0, 1, 0], [1, 0, 1, 1, 1]) == pytest.approx(wilson(2, 4))


@pytest.mark.parametrize("spread", [0.5, 5, 500])
def test_the_interval_covers_the_truth_however_alike_a_records_cells_are(spread):
    random, covered = np.random.default_rng(0), 0
    for _ in range(500):
        rights = random.binomial(8, random.beta(0.8 * spread, 0.2 * spread, 40))
        low, high = clustered_wilson(rights, [8] * 40)
        covered += low <= 0.8 <= high
    assert 0.92 <= covered / 500 <= 0.99


def test_the_paired_interval_covers_the_true_difference():
    random, covered = np.random.default_rng(0), 0
    for _ in range(150):
        skill = random.uniform(0.3, 0.9, 40)
        found = paired_difference(random.binomial(6, skill), random.binomial(6, skill + 0.05), [6] * 40)
        covered += found.low <= 0.05 <= found.high
    assert 0.9 <= covered / 150 < 1


def test_pairing_shows_a_small_steady_gain_but_two_records_show_nothing():
    first = [1, 8] * 20
    steady = paired_difference(first, [each + 1 for each in first], [10] * 40)
    assert 0.05 < steady.low <= steady.value == pytest.approx(0.1)
    assert paired_difference([0, 0], [1, 1], [1, 1]).low < 0
    same = paired_difference(first, first, [10] * 40)
    assert same.low < same.value == 0 < same.high
