"""The padded sizes that the kernels work with, and the memory that they add up to."""

from handrail.backends.memory import INTERPRETER_BYTES, KV_BITS
from handrail.backends.native.pages import page_count
from handrail.backends.native.structs import PAGE, PANEL, STRIP
from handrail.models.architecture import Architecture
from handrail.models.definition import Value, width
from handrail.types import KVCache, Quantize

#: Tokens in a pass. With more, products get no faster, and answers wait longer for their next token.
PASS_TOKENS = 192
WEIGHT_BITS: dict[Quantize, int] = {"none": 32, "int8": 8, "int4": 4}
_SMALLEST_HADAMARD, _LARGEST_HADAMARD = 128, 4096


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def padded_width(model: Architecture, value: Value) -> int:
    return round_up(width(model, value), _SMALLEST_HADAMARD if value is Value.INNER else PANEL)


def hadamard_block(model: Architecture) -> int:
    """Nothing linear comes before the down projection, so the kernels rotate its input, in blocks of this."""
    padded = padded_width(model, Value.INNER)
    return min(padded & -padded, _LARGEST_HADAMARD)


def layer_page_bytes(model: Architecture, kv_cache: KVCache) -> int:
    """For one layer of a page. Each key and each value has a scale of four bytes."""
    return model.kv_heads * 2 * PAGE * (4 + round_up(model.head_size, STRIP) * KV_BITS[kv_cache] // 8)


def worst_case_bytes(model: Architecture, quantize: Quantize, kv_cache: KVCache, context_tokens: int) -> int:
    """With the KV cache full, and logits for a full pass."""
    weights = model.layers * model.layer_parameters * WEIGHT_BITS[quantize] // 8
    weights += (
        model.vocabulary * model.hidden * {"none": 8, "int8": 3, "int4": 2}[quantize]
    )  # The head and the embedding.
    activations = 4 * PASS_TOKENS * 2 * sum(padded_width(model, value) for value in Value)
    page = model.layers * layer_page_bytes(model, kv_cache) + 8 * PASS_TOKENS  # With its masks.
    return INTERPRETER_BYTES + weights + activations + page * page_count(context_tokens)
