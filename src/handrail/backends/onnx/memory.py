"""A worst-case memory estimate, and the choice of a KV format that fits."""

from handrail.backends.onnx.kv import KV_FORMATS, KVFormat
from handrail.errors import ModelError
from handrail.models.architecture import Architecture
from handrail.types import KVCache, Quantize

#: Tokens in a batch. With more, matrix products get no faster, and attention wastes more on masked cells.
PASS_TOKENS = 192

_BYTES_PER_WEIGHT: dict[Quantize, float] = {"none": 4, "int8": 1, "int4": 0.625}
_INTERPRETER_BYTES = 300 << 20


def worst_case_bytes(model: Architecture, quantize: Quantize, kv: KVFormat, context_tokens: int) -> int:
    """With the KV cache full, and a full batch attending to all of it."""
    table = model.vocabulary * model.hidden
    weights = model.layers * model.layer_parameters * _BYTES_PER_WEIGHT[quantize]
    weights += table * (8 if quantize == "none" else 3)  # The head and the embedding.
    activations = 4 * PASS_TOKENS * (model.vocabulary + 8 * model.intermediate)
    per_cell = kv.bytes_per_token(model) + 10 * PASS_TOKENS  # The mask, as it is built.
    if kv.name == "f16":  # This kernel holds every head's scores at once, and widens keys as it goes.
        per_cell += 4 * model.heads * (PASS_TOKENS + 2 * model.head_size)
    return int(_INTERPRETER_BYTES + 1.05 * weights + activations + per_cell * context_tokens)


def choose_kv(
    model: Architecture, quantize: Quantize, kv_cache: KVCache, context_tokens: int, limit_bytes: int
) -> KVFormat:
    """`auto` is f32, or f16 where only that fits. Coarser caches must be asked for."""
    for name in ("f32", "f16") if kv_cache == "auto" else (kv_cache,):
        needed = worst_case_bytes(model, quantize, KV_FORMATS[name], context_tokens)
        if needed <= limit_bytes:
            return KV_FORMATS[name]
    remedies = _remedies(model, quantize, KV_FORMATS[name], context_tokens, limit_bytes)
    raise ModelError(
        f"With context_tokens={context_tokens}, kv_cache={name} and quantize={quantize}, this model can need "
        f"{needed >> 20} MiB of memory, and the limit here is {limit_bytes >> 20} MiB. "
        + (f"What fits: {'; or '.join(remedies)}." if remedies else "No setting fits: use a smaller model.")
    )


def _remedies(model: Architecture, quantize: Quantize, kv: KVFormat, tokens: int, limit: int) -> list[str]:
    schemes = list(_BYTES_PER_WEIGHT)
    for scheme in schemes[schemes.index(quantize) :]:
        remedies = []
        for candidate in (each for each in KV_FORMATS.values() if each.bits <= kv.bits):
            fixed = worst_case_bytes(model, scheme, candidate, 0)
            per_token = worst_case_bytes(model, scheme, candidate, 1) - fixed + 1
            fitting = min(tokens, (limit - fixed) // per_token // 256 * 256)
            if fitting > 0:
                remedies.append(f"context_tokens={fitting} kv_cache={candidate.name} quantize={scheme}")
            if fitting == tokens:
                break
        if remedies:
            return remedies
    return []
