"""Weight matrices, given as [outputs, inputs], in ONNX Runtime's 4-bit form."""

import numpy as np
from numpy.typing import NDArray

from handrail.types import Floats

INT4_BLOCK = 32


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
