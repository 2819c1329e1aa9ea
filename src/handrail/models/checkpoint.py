"""Safetensors files, checked against the architecture and read one tensor at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from handrail.errors import ModelError, first_line
from handrail.models.architecture import Architecture
from handrail.types import Floats

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"


class Checkpoint:
    def __init__(self, files: Sequence[Path], architecture: Architecture) -> None:
        expected = _shapes(architecture)
        self._files: dict[str, Path] = {}
        for file in files:
            with _opened(file) as tensors:
                for name in tensors.keys():  # noqa: SIM118
                    if not name.endswith("rotary_emb.inv_freq"):
                        _check(file, name, tensors.get_slice(name), expected)
                        self._files[name] = file
        self.head_name = HEAD if HEAD in self._files or not architecture.tied_head else EMBEDDING
        for name in expected:
            if name not in self._files and (name != HEAD or name == self.head_name):
                raise ModelError(f"The weights lack {name}, which config.json implies. Get the model again.")

    def read(self, name: str, rows: slice = slice(None)) -> Floats:
        import ml_dtypes  # noqa: F401  (teaches NumPy the type bfloat16, and is slow to load)

        # Opened anew each time: a mapping that stayed open would grow to the size of the model.
        with _opened(self._files[name]) as tensors:
            values: Floats = tensors.get_slice(name)[rows].astype(np.float32)
        if not np.isfinite(values).all():
            raise ModelError(f"{name} in {self._files[name]} holds NaN or infinity. Get the model again.")
        return values


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        with safe_open(file, framework="numpy") as tensors:
            yield tensors
    except (SafetensorError, OSError) as error:
        raise ModelError(
            f"{file} is truncated or damaged ({first_line(error)}). Delete it and get it again."
        ) from None


def _check(file: Path, name: str, tensor: Any, expected: dict[str, tuple[int, ...]]) -> None:
    if name not in expected:
        fault = "has no place in the architecture that config.json describes"
    elif tuple(tensor.get_shape()) != expected[name]:
        fault = f"has the shape {tuple(tensor.get_shape())}, but config.json implies {expected[name]}"
    elif tensor.get_dtype() not in ("BF16", "F16", "F32"):
        fault = f"is of type {tensor.get_dtype()}, not bfloat16, float16 or float32"
    else:
        return
    raise ModelError(f"{name} in {file} {fault}. Use the model's original, unquantised files.")


def _shapes(model: Architecture) -> dict[str, tuple[int, ...]]:
    queries, keys = model.heads * model.head_size, model.kv_heads * model.head_size
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm": (model.hidden,),
        "post_attention_layernorm": (model.hidden,),
        "self_attn.q_proj": (queries, model.hidden),
        "self_attn.k_proj": (keys, model.hidden),
        "self_attn.v_proj": (keys, model.hidden),
        "self_attn.o_proj": (model.hidden, queries),
        "mlp.gate_proj": (model.intermediate, model.hidden),
        "mlp.up_proj": (model.intermediate, model.hidden),
        "mlp.down_proj": (model.hidden, model.intermediate),
    }
    if model.qk_norm:
        layer |= {"self_attn.q_norm": (model.head_size,), "self_attn.k_norm": (model.head_size,)}
    table = (model.vocabulary, model.hidden)
    shapes: dict[str, tuple[int, ...]] = {EMBEDDING: table, HEAD: table, "model.norm.weight": (model.hidden,)}
    for index in range(model.layers):
        for name, shape in layer.items():
            shapes[f"model.layers.{index}.{name}.weight"] = shape
            if name.rpartition(".")[2] in model.biased:
                shapes[f"model.layers.{index}.{name}.bias"] = shape[:1]
    return shapes
