"""Merging a LoRA adapter into a model of `transformers`, of any architecture."""

from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from handrail.models.adapter import Adapter
from handrail.models.source import ModelSource


def merge(adapter: Adapter, source: ModelSource, model: Any) -> None:
    """Changes `model`, which was just read from `source` and is still on the CPU."""
    kinds = torch.nn.Linear | torch.nn.Embedding | Conv1D
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, kinds)}
    weights = {name: _oriented(layer, layer.weight.detach()) for name, layer in layers.items()}
    adapter.check_shapes(source, {name: tuple(weight.shape) for name, weight in weights.items()})
    adapter.check_copies(source, lambda name, rows: weights[name][rows].float().numpy())
    for name in adapter.lora.updates:
        base = weights.pop(name)
        merged = torch.from_numpy(adapter.lora.merged(name, base.float().numpy())).to(base.dtype)
        # A new parameter, so that a layer which was tied to this one keeps the base weight, as in PEFT.
        layers[name].weight = torch.nn.Parameter(_oriented(layers[name], merged).contiguous(), False)


def _oriented(layer: Any, weight: Any) -> Any:
    """GPT-2's Conv1D stores [in, out], which PEFT calls fan_in_fan_out."""
    return weight.T if isinstance(layer, Conv1D) else weight
