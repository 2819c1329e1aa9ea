"""Rounding weights to int8, for ONNX Runtime's kernels and for ours."""

import numpy as np
from numpy.typing import NDArray

from handrail.types import Floats

_TINY = np.float32(1e-30)


def to_int8(weights: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Int8 as [outputs, inputs], with a scale for each output.

    Without VNNI, x86 multiplies two neighbouring weights by activations of up to 255 and adds them in
    16 bits, which saturates silently. The scale therefore also keeps the sum of each such pair within
    128. Results are then exact on every CPU, with the fastest kernel that it has.
    """
    even = weights.shape[1] // 2 * 2
    pairs = weights[:, 0:even:2] + weights[:, 1:even:2]
    largest = np.maximum(np.abs(weights).max(axis=1), np.abs(pairs).max(axis=1, initial=0))
    scales = np.maximum(largest / np.float32(127), _TINY)  # Rounding adds at most 1 to a pair.
    return np.rint(weights / scales[:, None]).astype(np.int8), scales
