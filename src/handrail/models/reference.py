"""The model's operations in NumPy, on whole sequences in float32, with no cache.

Quantisers use it to see what passes through a model, and tests to check the kernels. It reads each
matrix when it is needed, so it takes little memory.
"""

from collections.abc import Sequence

import numpy as np

from handrail.models.architecture import Architecture
from handrail.models.checkpoint import Checkpoint
from handrail.models.definition import Attention, Embed, Linear, Op, Value
from handrail.types import Floats


class Reference:
    def __init__(
        self, checkpoint: Checkpoint, model: Architecture, sequences: Sequence[Sequence[int]]
    ) -> None:
        self._checkpoint, self._model = checkpoint, model
        self._ids = np.concatenate(sequences)
        self.positions = np.concatenate([np.arange(len(ids)) for ids in sequences])
        #: Each has the sequences' rows, one after another.
        self.values: dict[Value, Floats] = {}

    def run(self, op: Op) -> None:
        if isinstance(op, Embed):
            rows = {id_: self._weight(op.module, slice(id_, id_ + 1)) for id_ in set(self._ids.tolist())}
            self.values[Value.STREAM] = np.concatenate([rows[id_] for id_ in self._ids])
        elif isinstance(op, Linear):
            self.values[op.target] = self._linear(op)
        elif isinstance(op, Attention):
            starts = np.flatnonzero(self.positions == 0)[1:]
            sequences = zip(*(np.split(x, starts) for x in self.heads(op, self.positions)), strict=True)
            self.values[Value.ATTENDED] = np.concatenate([self._attend(*qkv) for qkv in sequences])

    def normalised(self, x: Floats) -> Floats:
        """An RMS norm without its weight."""
        scaled: Floats = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + self._model.norm_epsilon)
        return scaled

    def heads(self, op: Attention, positions: np.ndarray) -> tuple[Floats, Floats, Floats]:
        """Queries, keys and values as if at these positions: [rows, kv heads, heads for each, channels]."""
        model, qkv = self._model, self.values[Value.QKV]
        parts = np.split(qkv, np.cumsum([model.heads, model.kv_heads]) * model.head_size, axis=1)
        q, k, v = (x.reshape(len(x), model.kv_heads, -1, model.head_size) for x in parts)
        angles = np.outer(positions, model.frequencies)[:, None, None]
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)

        def embedded(x: Floats, norm: str | None) -> Floats:
            a, b = np.split(self.normalised(x) * self._weight(norm) if norm else x, 2, axis=3)
            return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=3)

        return embedded(q, op.query_norm), embedded(k, op.key_norm), v

    def _attend(self, q: Floats, k: Floats, v: Floats) -> Floats:
        model, distance = self._model, np.subtract.outer(np.arange(len(q)), np.arange(len(q)))
        scores = q.transpose(1, 2, 0, 3) @ k.transpose(1, 2, 3, 0) * model.head_size**-0.5
        scores += np.where(
            (distance < 0) | (distance >= (model.sliding_window or len(q))), -np.float32("inf"), 0
        )
        weights = np.exp(scores - scores.max(axis=3, keepdims=True))
        attended: Floats = weights @ v.transpose(1, 2, 0, 3) / weights.sum(axis=3, keepdims=True)
        return attended.transpose(2, 0, 1, 3).reshape(len(q), -1)

    def _linear(self, op: Linear) -> Floats:
        x = self.values[op.source]
        if op.norm:
            x = self.normalised(x) * self._weight(op.norm)
        products = [x @ self._weight(module).T for module in op.modules]
        for module, product in zip(op.modules, products, strict=True):
            if f"{module}.bias" in self._checkpoint:
                product += self._checkpoint.read(f"{module}.bias")
        if op.epilogue == "gate":
            gate, up = products
            products = [gate * (1 + np.tanh(gate / 2)) / 2 * up]  # SiLU, in a form that cannot overflow.
        joined = np.concatenate(products, axis=1)
        return self.values[op.target] + joined if op.epilogue == "add" else joined

    def _weight(self, module: str, rows: slice = slice(None)) -> Floats:
        return self._checkpoint.read(f"{module}.weight", rows)
