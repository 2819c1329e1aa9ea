"""From a checkpoint to the tensors that the graph reads, one matrix at a time.

Each norm's weight is folded into the matrices after it. The bare norm commutes with a rotation, so one
rotation is folded into everything that reads or writes the residual stream, and a second into each
head's values. Before quantisation, the model computes the same function as the original.
"""

from collections.abc import Iterable

import numpy as np

from handrail.backends import rotation
from handrail.backends.int8 import to_int8
from handrail.backends.onnx.quantize import to_int4
from handrail.models.architecture import Architecture
from handrail.models.checkpoint import EMBEDDING, HEAD, Checkpoint
from handrail.models.chunks import row_chunks
from handrail.models.store import Tensors
from handrail.types import Floats, Progress, Quantize


def convert(checkpoint: Checkpoint, model: Architecture, quantize: Quantize, progress: Progress) -> Tensors:
    steps = model.layers + 2
    progress("Building", 0, steps)
    table = np.empty((model.vocabulary, model.hidden), np.float32 if quantize == "none" else np.float16)
    for rows in row_chunks(model.vocabulary):
        table[rows] = rotation.rotate(checkpoint.read(EMBEDDING, rows))
    yield "embedding", table
    del table
    for index in range(model.layers):
        progress("Building", index + 1, steps)
        for name, tensor in _layer(checkpoint, model, index, quantize):
            yield f"{index}.{name}", tensor
    progress("Building", steps - 1, steps)
    norm = checkpoint.read("model.norm.weight")
    head_chunks = (checkpoint.read(HEAD, rows) for rows in row_chunks(model.vocabulary))
    head = (rotation.rotate(chunk * norm) for chunk in head_chunks)
    yield from _stored("head", head, "none" if quantize == "none" else "int8")
    progress("Building", steps, steps)


def _layer(checkpoint: Checkpoint, model: Architecture, index: int, quantize: Quantize) -> Tensors:
    def read(name: str) -> Floats:
        return checkpoint.read(f"model.layers.{index}.{name}")

    def folded(name: str, norm: str) -> Floats:
        return rotation.rotate(read(f"{name}.weight") * read(f"{norm}.weight"))

    def linear(name: str, weights: Floats) -> Tensors:
        return _stored(name, (weights[rows] for rows in row_chunks(len(weights))), quantize)

    q, k, v = (folded(f"self_attn.{name}_proj", "input_layernorm") for name in "qkv")
    yield from linear("qkv", np.concatenate([q, k, rotation.rotate(v.T, model.head_size).T]))
    if "q_proj" in model.biased:
        q, k, v = (read(f"self_attn.{name}_proj.bias") for name in "qkv")
        yield "qkv.bias", np.concatenate([q, k, rotation.rotate(v, model.head_size)])
    if model.qk_norm:
        yield from ((name, read(f"self_attn.{name}.weight")) for name in ("q_norm", "k_norm"))

    out = rotation.rotate(read("self_attn.o_proj.weight"), model.head_size)
    yield from linear("out", rotation.rotate(out.T).T)
    if "o_proj" in model.biased:
        yield "out.bias", rotation.rotate(read("self_attn.o_proj.bias"))

    for name in ("gate", "up"):
        yield from linear(name, folded(f"mlp.{name}_proj", "post_attention_layernorm"))
    down = read("mlp.down_proj.weight")
    if quantize != "none":
        left, right = rotation.kronecker_factors(model.intermediate)
        down = (left @ down.reshape(-1, len(left), len(right)) @ right).reshape(down.shape)
    yield from linear("down", rotation.rotate(down.T).T)
    if "down_proj" in model.biased:
        yield from ((f"{name}.bias", read(f"mlp.{name}_proj.bias")) for name in ("gate", "up"))
        yield "down.bias", rotation.rotate(read("mlp.down_proj.bias"))


def _stored(name: str, chunks: Iterable[Floats], quantize: Quantize) -> Tensors:
    if quantize == "none":
        yield f"{name}.f32", np.concatenate([chunk.T for chunk in chunks], axis=1)
        return
    codes, scales = zip(*map(to_int8 if quantize == "int8" else to_int4, chunks), strict=True)
    if quantize == "int8":
        yield f"{name}.int8", np.concatenate([np.ascontiguousarray(chunk.T) for chunk in codes], axis=1)
    else:
        yield f"{name}.int4", np.concatenate(codes)
    yield f"{name}.scales", np.concatenate(scales)
