"""Orthogonal transforms that spread a few outlying channels over all of them.

After one, a single int8 scale serves a whole row (the idea of QuaRot, arXiv 2404.00456). We use the
Hartley transform after random signs: it exists for every size, and an FFT applies it in O(n log n).
"""

import hashlib
import math

import numpy as np

from handrail.types import Floats

_ELEMENTS_AT_ONCE = 1 << 20


def random_signs(size: int) -> Floats:
    """From a hash, because NumPy does not promise the same random numbers in every version."""
    bits = np.frombuffer(hashlib.shake_128(b"handrail").digest(size), np.uint8) % 2
    signs: Floats = bits * np.float32(2) - 1
    return signs


def rotate(values: Floats, size: int | None = None) -> Floats:
    """Rotate each run of `size` channels along the last axis; by default, the whole axis."""
    size = size or values.shape[-1]
    signs = random_signs(size)
    rows = values.reshape(-1, size)
    rotated = np.empty(rows.shape, np.float32)
    half, step = size // 2 + 1, max(1, _ELEMENTS_AT_ONCE // size)
    for start in range(0, len(rows), step):
        spectrum = np.fft.rfft(rows[start : start + step] * signs, norm="ortho")
        rotated[start : start + step, :half] = spectrum.real - spectrum.imag
        rotated[start : start + step, half:] = (spectrum.real + spectrum.imag)[:, size - half : 0 : -1]
    return rotated.reshape(values.shape)


def matrix(size: int) -> Floats:
    """The matrix R with `x @ R == rotate(x)`."""
    return rotate(np.eye(size, dtype=np.float32))


def kronecker_factors(size: int) -> tuple[Floats, Floats]:
    """Small A and B that rotate a row, folded into a near-square X, as `A @ X @ B`.

    This is for the down projection's input. Nothing linear comes before it, so its rotation has to
    be computed in every pass, and two small products cost a few percent of the projection.
    """
    divisors = [n for n in range(1, size + 1) if size % n == 0]
    vector_wide = [n for n in divisors if n % 16 == 0] or divisors
    columns = min(vector_wide, key=lambda n: abs(math.log(n * n / size)))
    return np.ascontiguousarray(matrix(size // columns).T), matrix(columns)
