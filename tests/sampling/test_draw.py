import numpy as np
import pytest

from handrail.sampling.draw import draw, uniform, weigh


@pytest.mark.parametrize("temperature", [0.5, 1, 2])
def test_draws_follow_the_softmax(temperature):
    logits = np.array([-np.inf, 1, 0, 2, -np.inf], np.float32)
    drawn = [draw(weigh(logits, temperature), uniform(7, position)) for position in range(5000)]
    expected = np.exp(logits / temperature) / np.exp(logits / temperature).sum()
    assert np.allclose(np.bincount(drawn, minlength=5) / 5000, expected, atol=0.02)


@pytest.mark.parametrize("chance", [0, 1 - 2**-53])
@pytest.mark.parametrize("temperature", [1e-320, 1, 1e300])
def test_an_impossible_token_is_never_drawn(temperature, chance):
    assert draw(weigh(np.array([-np.inf, 3, -np.inf], np.float32), temperature), chance) == 1
