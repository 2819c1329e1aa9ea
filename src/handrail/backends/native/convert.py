"""From a checkpoint to the packed tensors that the kernels read, one operation at a time.

Each norm's weight is folded into the matrices after it, and each value is kept in a rotated basis, where no
channel stands out. Before quantisation, the model computes the same function as the original.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from handrail.backends import rotation
from handrail.backends.int8 import to_int8
from handrail.backends.native.layout import WEIGHT_BITS, hadamard_block, padded_width
from handrail.backends.native.quantize import LEVELS, FourBitRounder, hadamard, to_strips
from handrail.backends.native.structs import PANEL
from handrail.models.architecture import Architecture
from handrail.models.checkpoint import Checkpoint
from handrail.models.chunks import row_chunks
from handrail.models.definition import Attention, Embed, Linear, Value, operations, width
from handrail.models.reference import Reference
from handrail.models.store import Tensors
from handrail.types import Floats, Progress, Quantize


class Converter:
    def __init__(
        self,
        checkpoint: Checkpoint,
        model: Architecture,
        quantize: Quantize,
        samples: Sequence[Sequence[int]],
    ) -> None:
        """For `int4`, the `samples` are run through the model, to see which errors would matter."""
        self._checkpoint, self._model, self._bits = checkpoint, model, WEIGHT_BITS[quantize]
        self._reference = Reference(checkpoint, model, samples) if self._bits == 4 else None
        # Random signs before the Hadamard transform. Those of `up` pass through the gate unchanged.
        self._signs = rotation.random_signs(model.intermediate)

    def tensors(self, progress: Progress) -> Tensors:
        ops = list(operations(self._model))
        for done, op in enumerate(ops):
            progress("Building", done, len(ops))
            if isinstance(op, Embed):
                yield from self._embedding(op)
            elif isinstance(op, Linear):
                is_tied = self._bits == 4 and op.target is Value.LOGITS and self._head_is_embedding(op)
                yield from self._tied_head(op) if is_tied else self._linear(op)
            elif isinstance(op, Attention) and op.query_norm:
                yield f"{op.name}.query_norm", self._checkpoint.read(f"{op.query_norm}.weight")
                yield f"{op.name}.key_norm", self._checkpoint.read(f"{op.key_norm}.weight")
            if self._reference and op is not ops[-1]:
                self._reference.run(op)
        progress("Building", len(ops), len(ops))

    def _embedding(self, op: Embed) -> Tensors:
        if self._bits == 4:  # At 16 bits, the table would be a third of a small model.
            chunks = (self._in_source_basis(Value.STREAM, chunk) for chunk in self._table_chunks(op.module))
            yield from _packed("embedding", chunks, 8)
            return
        table = np.empty((self._model.vocabulary, self._model.hidden), "f4" if self._bits == 32 else "f2")
        for rows in row_chunks(len(table)):
            table[rows] = rotation.rotate(self._checkpoint.read(f"{op.module}.weight", rows))
        yield "embedding", table

    def _tied_head(self, op: Linear) -> Tensors:
        """The head is the embedding's own tensor. So its norm's weight becomes a small matrix before it."""
        basis = self._in_source_basis(Value.STREAM, np.eye(self._model.hidden, dtype=np.float32))
        yield from _packed(f"{op.name}.norm", [basis.T * self._read(op.norm, "weight") @ basis], 32)

    def _head_is_embedding(self, head: Linear) -> bool:
        embed = next(op for op in operations(self._model) if isinstance(op, Embed))
        return all(map(np.array_equal, self._table_chunks(embed.module), self._table_chunks(head.modules[0])))

    def _linear(self, op: Linear) -> Tensors:
        bits = max(self._bits, 8) if op.target is Value.LOGITS else self._bits
        factor = self._read(op.norm, "weight") if op.norm else np.ones(1, np.float32)
        if op.source is Value.INNER:  # Neither our Hadamard transform nor the kernels' is normalised.
            factor /= hadamard_block(self._model)
        chunks = (self._in_source_basis(op.source, chunk * factor) for chunk in self._weight_chunks(op))
        yield from _packed(
            op.name, chunks, bits, FourBitRounder(self._seen_inputs(op)) if bits == 4 else None
        )
        if f"{op.modules[0]}.bias" in self._checkpoint:
            biases = [self._read(module, "bias")[:, None] for module in op.modules]
            yield f"{op.name}.bias", self._in_target_basis(op, biases).ravel()

    def _table_chunks(self, module: str) -> Iterator[Floats]:
        """A matrix with a row for each token is too large to hold as floats."""
        for rows in row_chunks(self._model.vocabulary):
            chunk = self._checkpoint.read(f"{module}.weight", rows)
            yield np.pad(chunk, ((0, -len(chunk) % PANEL), (0, 0)))

    def _weight_chunks(self, op: Linear) -> Iterator[Floats]:
        """Whole panels of outputs."""
        if op.target is Value.LOGITS:
            return self._table_chunks(op.modules[0])
        matrix = self._in_target_basis(op, [self._read(module, "weight") for module in op.modules])
        return (matrix[rows] for rows in row_chunks(len(matrix)))

    def _in_target_basis(self, op: Linear, parts: list[Floats]) -> Floats:
        """The modules' matrices as one, with its outputs rotated, padded and ordered for the kernels."""
        missing = ((0, padded_width(self._model, op.target) - width(self._model, op.target)), (0, 0))
        if op.epilogue == "gate":
            parts[1] *= self._signs[:, None]
            halves = [np.pad(parts.pop(0), missing) for _ in range(2)]
            inputs = halves[0].shape[1]
            return np.stack([half.reshape(-1, PANEL // 2, inputs) for half in halves], axis=1).reshape(
                -1, inputs
            )
        # Attention only averages values, so their rotation carries through to ATTENDED.
        parts[-1] = rotation.rotate(parts[-1].T, self._model.head_size if op.target is Value.QKV else None).T
        return np.pad(np.concatenate(parts), missing)

    def _in_source_basis(self, source: Value, rows: Floats) -> Floats:
        """Serves for a matrix's rows and for activations alike."""
        missing = ((0, 0), (0, padded_width(self._model, source) - rows.shape[1]))
        if source is Value.INNER:
            return hadamard(np.pad(rows * self._signs, missing), hadamard_block(self._model))
        return np.pad(
            rotation.rotate(rows, self._model.head_size if source is Value.ATTENDED else None), missing
        )

    def _seen_inputs(self, op: Linear) -> Floats:
        assert self._reference is not None
        x = self._reference.values[op.source]
        return self._in_source_basis(op.source, self._reference.normalised(x) if op.norm else x)

    def _read(self, module: str | None, kind: str) -> Floats:
        return self._checkpoint.read(f"{module}.{kind}")


def _packed(name: str, chunks: Iterable[Floats], bits: int, rounder: FourBitRounder | None = None) -> Tensors:
    strips, scales, sums = [], [], []
    for chunk in chunks:
        if bits == 32:
            strips.append(to_strips(chunk, bits))
            continue
        codes, scale = rounder.round(chunk) if rounder else to_int8(chunk)
        strips.append(to_strips(codes, bits))
        scales.append(scale)
        sums.append((LEVELS[codes] if rounder else codes).sum(axis=1, dtype=np.int32))
    for kind, parts in (("weights", strips), ("scales", scales), ("sums", sums)):
        if parts:
            yield f"{name}.{kind}", np.concatenate(parts)
