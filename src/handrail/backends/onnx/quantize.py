"""Weight matrices, given as [outputs, inputs], in the forms that the kernels take."""

import numpy as np
from numpy.typing import NDArray

from handrail.types import Floats

INT4_BLOCK = 32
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


def to_int4(weights: Floats) -> tuple[NDArray[np.uint8], Floats]:
    """`MatMulNBits`' layout: [outputs, blocks, 16] bytes of two values offset by 8, and a scale a block."""
    padded = np.pad(weights, ((0, 0), (0, -weights.shape[1] % INT4_BLOCK)))
    blocks = padded.reshape(len(weights), -1, INT4_BLOCK)
    # The range is -8 to 7, so the scale takes the sign that sends the largest weight to -8.
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=2, keepdims=True), axis=2)
    levels = np.clip(np.rint(blocks / np.where(peaks == 0, 1, peaks / -8)), -8, 7)
    scales = (blocks * levels).sum(axis=2) / np.maximum((levels * levels).sum(axis=2), 1)  # Least squares.
    codes = (levels + 8).astype(np.uint8)
    return codes[..., 0::2] | codes[..., 1::2] << 4, scales.astype(np.float32)
