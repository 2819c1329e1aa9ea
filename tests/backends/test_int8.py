import numpy as np
import pytest

from handrail.backends import rotation
from handrail.backends.int8 import to_int8


@pytest.mark.parametrize("size", [1, 2, 7, 64, 101, 960])
def test_rotations_are_orthogonal_and_spread_an_outlier(size):
    matrix = rotation.matrix(size)
    assert np.allclose(matrix @ matrix.T, np.eye(size), atol=1e-5)
    assert np.abs(matrix).max() <= (2 / size) ** 0.5 + 1e-6
    left, right = rotation.kronecker_factors(size)
    assert len(left) * len(right) == size


def test_no_pair_of_int8_weights_can_saturate_sixteen_bits():
    weights = np.random.default_rng(0).normal(size=(500, 65)).astype(np.float32)
    weights[:3] = [[1], [-1], [0]]
    codes, scales = to_int8(weights)
    pairs = np.stack([codes[:, 0:64:2], codes[:, 1::2]]).astype(int)
    assert 255 * np.maximum(pairs, 0).sum(axis=0).max() <= 32_767
    assert 255 * np.minimum(pairs, 0).sum(axis=0).min() >= -32_768
    assert (np.abs(codes * scales[:, None] - weights) <= scales[:, None] * 0.501).all()
