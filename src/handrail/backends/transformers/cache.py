"""A KV cache of fixed cells, in the shape that a `transformers` model expects."""

from collections import deque
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicLayer

from handrail.backends.cells import Layout
from handrail.types import KVCache

_FLOATS = {"f32": torch.float32, "f16": torch.float16}
_BLOCK = 32


class _Floats:
    """Keys or values of one layer, as [1, heads, cells, head size]."""

    def __init__(self, like: Any, cells: int, kind: KVCache) -> None:
        shape = (*like.shape[:2], cells, like.shape[3])
        self.arrays = [like.new_empty(shape, dtype=_FLOATS.get(kind, like.dtype))]

    def append(self, states: Any, start: int) -> Any:
        """Write at `start`, and return all cells up to the last one written."""
        end = start + states.shape[2]
        for array, part in zip(self.arrays, self._pack(states), strict=True):
            array[:, :, start:end] = part
        return self._unpack(*(array[:, :, :end] for array in self.arrays)).to(states.dtype)

    def _pack(self, states: Any) -> list[Any]:
        return [states]

    def _unpack(self, *parts: Any) -> Any:
        return parts[0]


class _Quantised(_Floats):
    """Min-max quantisation of each block of values, to 8 bits or 4."""

    def __init__(self, like: Any, cells: int, kind: KVCache) -> None:
        self._top = 15 if kind == "q4" else 255
        self._block = _BLOCK if like.shape[3] % _BLOCK == 0 else like.shape[3]
        self.arrays = [part.new_empty(*part.shape[:2], cells, *part.shape[3:]) for part in self._pack(like)]

    def _pack(self, states: Any) -> list[Any]:
        blocks = states.float().unflatten(3, (-1, self._block))
        least = blocks.amin(4, keepdim=True).half()
        step = ((blocks.amax(4, keepdim=True) - least) / self._top).half().clamp(min=1e-4)
        codes = ((blocks - least) / step).round().clamp(0, self._top).to(torch.uint8)
        if self._top == 15:
            low, high = codes.chunk(2, 4)
            codes = low | high << 4
        return [codes, least, step]

    def _unpack(self, *parts: Any) -> Any:
        codes, least, step = parts
        if self._top == 15:
            codes = torch.cat([codes & 15, codes >> 4], 4)
        return torch.addcmul(least.float(), codes.float(), step.float()).flatten(3)


class CellCache(Cache):  # type: ignore[misc]
    """A pass's tokens are appended at `start`. Which cells each of them sees is left to the mask."""

    def __init__(self, layers: int, cells: int, kind: KVCache) -> None:
        super().__init__(layers=[DynamicLayer() for _ in range(layers)])
        self._cells, self._kind, self._start = cells, kind, 0
        self._stores: dict[int, list[_Floats]] = {}
        #: If a move runs out of memory, the rest are made before the next pass.
        self._moves = deque[tuple[Any, Any, Any]]()

    def arrange(self, layout: Layout) -> None:
        self._start = layout.visible.shape[1] - layout.visible.shape[0]
        if len(layout.sources):
            sources, targets = torch.from_numpy(layout.sources), torch.from_numpy(layout.targets)
            stores = (store for pair in self._stores.values() for store in pair)
            self._moves += ((array, sources, targets) for store in stores for array in store.arrays)
        while self._moves:
            array, sources, targets = self._moves[0]
            array.index_copy_(2, targets.to(array.device), array.index_select(2, sources.to(array.device)))
            self._moves.popleft()

    def update(self, keys: Any, values: Any, layer_idx: int, *_: Any, **__: Any) -> tuple[Any, Any]:
        if layer_idx not in self._stores:
            store = _Quantised if self._kind in ("q8", "q4") else _Floats
            self._stores[layer_idx] = [store(each, self._cells, self._kind) for each in (keys, values)]
        held_keys, held_values = self._stores[layer_idx]
        return held_keys.append(keys, self._start), held_values.append(values, self._start)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self._start
