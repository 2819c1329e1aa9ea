import numpy as np
import pytest

from handrail.sampling.draw import draw, key_for, weigh


def drawn(logits, temperature, count):
    ids, weights = np.arange(len(logits)), weigh(np.array(logits, np.float32), temperature)
    return np.array([draw(ids, weights, key_for(7, position)) for position in range(count)])


@pytest.mark.parametrize("temperature", [0.5, 1, 2])
def test_draws_follow_the_softmax(temperature):
    logits = np.array([-np.inf, 1, 0, 2, -np.inf])
    expected = np.exp(logits / temperature) / np.exp(logits / temperature).sum()
    assert np.allclose(np.bincount(drawn(logits, temperature, 5000), minlength=5) / 5000, expected, atol=0.02)


def test_a_long_tail_gets_its_share():
    assert np.mean(drawn([np.log(3000)] + [0] * 1000, 1, 4000) > 0) == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("temperature", [1e-320, 1, 1e300])
def test_an_impossible_token_is_never_drawn(temperature):
    assert set(drawn([-np.inf, 3, -np.inf], temperature, 50)) == {1}


def test_rounding_in_the_logits_seldom_changes_a_draw():
    logits, rounding = np.random.default_rng(0).normal(0, [[1], [0.02]], (2, 5000))
    assert np.mean(drawn(logits, 1, 500) != drawn(logits + rounding, 1, 500)) < 0.04
