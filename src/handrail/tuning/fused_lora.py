"""A LoRA layer's forward and backward pass as one operation.

PEFT makes the low-rank update a tensor of the output's size, scales it, and adds it. Here the product
accumulates straight into the output, which spares several passes over memory in each direction.
"""

from functools import partial
from typing import Any

import torch
from peft.tuners import lora


def fuse(model: Any) -> None:
    """Layers with more than plain LoRA, such as DoRA or dropout, keep PEFT's own code."""
    for layer in model.modules():
        if type(layer) is lora.Linear and type(layer.base_layer) is torch.nn.Linear:
            (name,) = layer.active_adapters
            has_dropout = not isinstance(layer.lora_dropout[name], torch.nn.Identity)
            if not (has_dropout or layer.lora_variant or layer.lora_B[name].bias is not None):
                layer.forward = partial(_forward, layer, name)


def _forward(layer: Any, name: str, inputs: Any) -> Any:
    base = layer.base_layer
    down = (layer.lora_A[name].weight * layer.scaling[name]).to(inputs.dtype)
    up = layer.lora_B[name].weight.to(inputs.dtype)
    outputs = _Product.apply(inputs.flatten(0, -2), base.weight, base.bias, down, up)
    return outputs.unflatten(0, inputs.shape[:-1])


class _Product(torch.autograd.Function):  # type: ignore[misc]
    """Shapes: inputs [tokens, in], the frozen weight [out, in], down [rank, in], up [out, rank]."""

    @staticmethod
    def forward(context: Any, inputs: Any, weight: Any, bias: Any, down: Any, up: Any) -> Any:
        low_rank = inputs @ down.T
        context.save_for_backward(inputs, weight, down, up, low_rank)
        return torch.nn.functional.linear(inputs, weight, bias).addmm_(low_rank, up.T)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        (of_outputs,), (inputs, weight, down, up, low_rank) = gradients, context.saved_tensors
        of_low_rank = of_outputs @ up
        of_inputs = (of_outputs @ weight).addmm_(of_low_rank, down) if context.needs_input_grad[0] else None
        return of_inputs, None, None, of_low_rank.T @ inputs, (low_rank.T @ of_outputs).T
