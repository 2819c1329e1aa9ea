"""The kernels' number formats in NumPy: 4-bit levels, their rotation, and strips of [outputs, inputs]."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from handrail.backends.native.structs import STRIP
from handrail.types import Floats

#: What each 4-bit code stands for. kernels/vector.h has the same, and says why.
LEVELS = np.array([3, 9, 15, 22, 29, 38, 48, 64, -3, -9, -15, -22, -29, -38, -48, -64], np.int8)
_LEVELS_DEVIATION = 23.4
#: The nearest level's code, for each half step from -64 to 64.
_NEAREST = np.abs((np.arange(-128, 128) + 0.5)[:, None] / 2 - LEVELS).argmin(axis=1).astype(np.uint8)
#: Inputs whose errors offset each other. Wider groups would need more memory, time and sample text.
_GROUP = 2560
#: Added to the diagonal of the inputs' second moments, as a share of its mean. The sample is short.
_DAMPING = 0.1
_COLUMNS_AT_ONCE = 64


class FourBitRounder:
    """GPTQ (arXiv 2210.17323): inputs are rounded in turn, and later ones make up for each one's error.

    Rotated weights are close to normal, so one scale serves a whole output.
    """

    def __init__(self, samples: Floats) -> None:
        """`samples` are rows that the layer has been seen to get."""
        self._groups = []
        for columns in np.array_split(np.arange(samples.shape[1]), -(-samples.shape[1] // _GROUP)):
            x = samples[:, columns]
            moments = (x.T @ x).astype(np.float64)
            moments += (_DAMPING * moments.diagonal().mean() + 1e-12) * np.eye(len(columns))
            # With moments = U @ U.T and U upper triangular, U[i, j] is what input j owes to input i's error.
            upper = np.linalg.cholesky(moments[::-1, ::-1])[::-1, ::-1]
            self._groups.append((columns, np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)))

    def round(self, weights: Floats) -> tuple[NDArray[np.uint8], Floats]:
        """Codes, and a scale for each output."""
        # Making up for errors widens the weights a little.
        scales = np.sqrt((weights * weights).mean(axis=1)) * np.float32(
            1.08 / _LEVELS_DEVIATION
        ) + np.float32(1e-30)
        scaled = np.ascontiguousarray((weights / scales[:, None]).T)
        codes = np.concatenate([_round_in_turn(scaled[columns], owed) for columns, owed in self._groups])
        return codes.T, scales


def _round_in_turn(weights: Floats, owed: Floats) -> NDArray[np.uint8]:
    """Here the weights are [inputs, outputs]."""
    codes, errors = np.empty(weights.shape, np.uint8), np.empty_like(weights)
    for start in range(0, len(weights), _COLUMNS_AT_ONCE):
        end = start + _COLUMNS_AT_ONCE
        targets = weights[start:end] + owed[start:end, :start] @ errors[:start]
        for n, target in enumerate(targets, start):
            target += owed[n, start:n] @ errors[start:n]
            codes[n] = _nearest_codes(target)
            errors[n] = weights[n] - LEVELS.take(codes[n])
    return codes


def nearest_levels(values: Floats) -> Floats:
    """Each row, moved to where 4 bits with one scale hold it exactly."""
    scales = np.sqrt((values * values).mean(axis=-1, keepdims=True)) / _LEVELS_DEVIATION + np.float32(1e-30)
    nearest: Floats = LEVELS[_nearest_codes(values / scales)] * scales
    return nearest


def _nearest_codes(scaled: Floats) -> NDArray[np.uint8]:
    codes: NDArray[np.uint8] = _NEAREST.take((2 * scaled + 128).astype(np.intp), mode="clip")
    return codes


def hadamard(rows: Floats, block: int) -> Floats:
    """As in kernels/vector.h. The matrix is the Kronecker product of two small ones."""
    right = _hadamard_matrix(inner := min(block, 64))
    left = _hadamard_matrix(block // inner)
    return (left @ (rows.reshape(-1, inner) @ right).reshape(-1, len(left), inner)).reshape(rows.shape)


@cache
def _hadamard_matrix(size: int) -> Floats:
    return np.array([[(-1) ** (i & j).bit_count() for j in range(size)] for i in range(size)], np.float32)


def to_strips(matrix: NDArray[Any], bits: int) -> NDArray[Any]:
    """The layout of kernels/tile.h: [strips, lines, outputs in a strip, inputs in a lane]."""
    lanes = matrix.reshape(len(matrix) // STRIP, STRIP, -1, 4 // matrix.itemsize).transpose(0, 2, 1, 3)
    return np.ascontiguousarray(lanes[:, 0::2] | lanes[:, 1::2] << 4 if bits == 4 else lanes)
