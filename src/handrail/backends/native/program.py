"""The model's operations as the structs that the kernels run, bound to their weights, cache and buffers."""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from handrail.backends.memory import KV_BITS
from handrail.backends.native import structs
from handrail.backends.native.layout import hadamard_block, layer_page_bytes, padded_width, round_up
from handrail.backends.native.pages import Pages
from handrail.backends.protocol import ForwardBatch
from handrail.models.architecture import Architecture
from handrail.models.definition import Attention, KeepLogitRows, Linear, Op, Value, operations
from handrail.types import Floats, KVCache

Arrays = dict[str, NDArray[Any]]


def lazy_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Aligned memory that the system supplies when it is first written, in huge pages if it can."""
    memory = mmap.mmap(-1, int(np.prod(shape)) * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype).reshape(shape)


class KVStorage:
    def __init__(self, model: Architecture, kv_cache: KVCache, capacity: int) -> None:
        self.pages, self.bits = Pages(capacity), KV_BITS[kv_cache]
        #: A page has all layers together, so that memory is taken from one end.
        self.data = lazy_zeros((self.pages.count, model.layers, layer_page_bytes(model, kv_cache)), np.uint8)


class Program:
    def __init__(self, model: Architecture, tensors: Arrays, cache: KVStorage, max_rows: int) -> None:
        self.max_rows, self._model, self._tensors, self._cache = max_rows, model, tensors, cache
        self._frequencies = np.array(model.frequencies)
        self._values: dict[Value, Floats] = {
            value: lazy_zeros((max_rows, padded_width(model, value)), np.float32)
            for value in Value
            if value is not Value.LOGITS  # Those go to the caller, so each pass has its own.
        }
        blocks = cache.pages.capacity // structs.BLOCK + 1
        slots = round_up(cache.pages.capacity, 64) + 64 * blocks  # At worst, each token has a slot to itself.
        widest = max(value.shape[1] for value in self._values.values())
        self._buffers: Arrays = {
            "cells": np.zeros(max_rows, np.int32),
            "logit_rows": np.zeros(max_rows, np.int32),
            "rotary": np.zeros((max_rows, 2, model.head_size // 2), np.float32),
            "links": cache.pages.links,
            "codes": lazy_zeros((max_rows, widest), np.float32),
            "row_scales": np.zeros(max_rows, np.float32),
            "slot_of_page": np.full(cache.pages.count, -1, np.int32),
            "cursors": np.zeros(max_rows, np.int32),
            "blocks": np.zeros((blocks, 5), np.uint64),
            "pages": np.zeros(slots, np.int32),
            "wanted": np.zeros(max_rows * slots // 64, np.uint64),
            "masks": np.zeros(max_rows * slots, np.uint16),
        }
        addresses = {name: array.ctypes.data for name, array in self._buffers.items()}
        #: The pass that `prepare` last set up.
        self.current = structs.Pass(window=model.sliding_window or 0, **addresses)
        self._structs = [struct for op in operations(model) for struct in self._structs_of(op)]
        self.ops = np.array(
            [(structs.OP_KINDS.index(type(s)), ctypes.addressof(s)) for s in self._structs], np.uint64
        )

    def prepare(self, batch: ForwardBatch, cells: list[int]) -> Floats:
        """Set up a pass, and return the array that running it will fill with logits."""
        rows, wanted, buffers = len(batch), len(batch.logit_rows), self._buffers
        if (
            len(batch.tokens) != rows
            or not 0 <= min(batch.tokens) <= max(batch.tokens) < self._model.vocabulary
        ):
            raise ValueError("A pass needs one token of the vocabulary for each key.")
        if wanted and not 0 <= min(batch.logit_rows) <= max(batch.logit_rows) < rows:
            raise ValueError("A logit row is not in the pass.")
        stream, hidden = self._values[Value.STREAM][:rows], self._model.hidden
        # The padding is cleared too, or a NaN in one pass would stay there for the next.
        stream[:, :hidden], stream[:, hidden:] = self._embedded(batch.tokens), 0
        angles = np.multiply.outer(batch.positions, self._frequencies)
        buffers["rotary"][:rows, 0], buffers["rotary"][:rows, 1] = np.cos(angles), np.sin(angles)
        buffers["cells"][:rows], buffers["logit_rows"][:wanted] = cells, batch.logit_rows
        self.current.rows, self.current.logit_count = rows, wanted
        logits = np.empty((wanted, padded_width(self._model, Value.LOGITS)), np.float32)
        self._structs[-1].target = logits.ctypes.data
        return logits

    def _embedded(self, tokens: list[int]) -> NDArray[Any]:
        if "embedding" in self._tensors:
            return self._tensors["embedding"][tokens]
        strips, columns = np.divmod(tokens, structs.STRIP)
        codes = self._tensors["embedding.weights"][strips, :, columns].reshape(len(tokens), -1)
        rows: Floats = codes[:, : self._model.hidden] * self._tensors["embedding.scales"][tokens, None]
        return rows

    def _structs_of(self, op: Op) -> Iterator[ctypes.Structure]:
        if isinstance(op, KeepLogitRows):
            kept = [self._values[value] for value in op.values]
            yield structs.Select(*(each.ctypes.data for each in kept), *(each.shape[1] for each in kept))
        elif isinstance(op, Attention):
            yield self._attention(op)
        elif (
            isinstance(op, Linear) and f"{op.name}.norm.weights" in self._tensors
        ):  # A tied head: see convert.py.
            normed = self._buffers["normed"] = lazy_zeros(self._values[op.source].shape, np.float32)
            yield self._linear(replace(op, name=f"{op.name}.norm"), self._values[op.source], normed)
            yield self._linear(replace(op, name="embedding", norm=None), normed, None)
        elif isinstance(op, Linear):
            yield self._linear(op, self._values[op.source], self._values.get(op.target))

    def _linear(self, op: Linear, source: Floats, target: Floats | None) -> structs.Linear:
        model, weights = self._model, self._tensors[f"{op.name}.weights"]
        inputs, outputs = source.shape[1], len(weights) * structs.STRIP
        return structs.Linear(
            source=source.ctypes.data,
            target=None if target is None else target.ctypes.data,
            inputs=inputs,
            outputs=outputs,
            norm_width=model.hidden if op.norm else 0,
            norm_epsilon=model.norm_epsilon,
            hadamard_block=hadamard_block(model) if op.source is Value.INNER else 0,
            bits=8 * weights.nbytes // (inputs * outputs),
            epilogue=structs.EPILOGUES.index(op.epilogue),
            **self._addresses(op.name, "weights", "scales", "sums", "bias"),
        )

    def _attention(self, op: Attention) -> structs.Attention:
        model, source, target = self._model, self._values[Value.QKV], self._values[Value.ATTENDED]
        return structs.Attention(
            source=source.ctypes.data,
            target=target.ctypes.data,
            source_width=source.shape[1],
            target_width=target.shape[1],
            heads=model.heads,
            kv_heads=model.kv_heads,
            head_size=model.head_size,
            norm_epsilon=model.norm_epsilon,
            mean_count=len(self._tensors.get(f"{op.name}.key_means", ())),
            bits=self._cache.bits,
            cache=self._cache.data[0, op.cache_layer].ctypes.data,
            page_stride=self._cache.data.strides[0],
            **self._addresses(op.name, "query_norm", "key_norm", "key_means", "key_gain"),
        )

    def _addresses(self, op_name: str, *names: str) -> dict[str, int]:
        """Of those tensors that the operation has. The other pointers stay NULL."""
        found = {name: self._tensors.get(f"{op_name}.{name}") for name in names}
        return {name: tensor.ctypes.data for name, tensor in found.items() if tensor is not None}
