"""KV cache formats, and buffers in lazily committed memory."""

import mmap
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from handrail.backends.cells import Indices
from handrail.models.architecture import Architecture


@dataclass(frozen=True, slots=True)
class KVFormat:
    name: str
    dtype: np.dtype[Any]
    bits: int

    def bytes_per_token(self, model: Architecture) -> int:
        return 2 * model.layers * model.kv_heads * model.head_size * self.bits // 8


KV_FORMATS = {
    "f32": KVFormat("f32", np.dtype(np.float32), 32),
    "f16": KVFormat("f16", np.dtype(np.float16), 16),
    "q8": KVFormat("q8", np.dtype(np.int8), 8),
    "q4": KVFormat("q4", np.dtype(np.uint8), 4),
}


class KVBuffers:
    """Address space for the whole pool. The system supplies a page when it is first written."""

    def __init__(self, model: Architecture, kv: KVFormat, capacity: int) -> None:
        memory = mmap.mmap(-1, capacity * kv.bytes_per_token(model), access=mmap.ACCESS_COPY)
        with suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_NOHUGEPAGE)  # Or the first token would take 2 MB for every head.
        #: Keys and values of layer 0, then of layer 1, and so on: [1, kv heads, cells, channels] each.
        self.arrays: list[NDArray[Any]] = list(
            np.frombuffer(memory, kv.dtype).reshape(2 * model.layers, 1, model.kv_heads, capacity, -1)
        )

    def move(self, sources: Indices, targets: Indices) -> None:
        if len(sources):
            for array in self.arrays:
                array[0][:, targets] = array[0].take(sources, axis=1)
