"""Checks that a model's logits stay right when requests are packed into one sequence."""

import inspect
from typing import Any

import numpy as np
import torch

from handrail.backends.protocol import NO_PARENT, UNSHAREABLE, Backend, ForwardBatch
from handrail.errors import ModelError, first_line

_FULL, _SLIDING = "full_attention", "sliding_attention"
# Settings that use a token's cache index, not its position. `check_packing` is too short to catch them.
_COUNTS_CELLS = ("attention_layers", "attn_temperature_tuning", "keep_window_size")
_TRIAL_TOKENS = 8
#: The KV cells that `check_packing` needs.
TRIAL_CELLS = 3 * _TRIAL_TOKENS


def windows(config: Any) -> dict[str, int | None]:
    """The sliding window of each layer type. None for full attention."""
    kinds, declared = getattr(config, "layer_types", None), inspect.signature(type(config)).parameters
    window = getattr(config, "sliding_window", None) or None
    # A config keeps any key that it is given, also one that its model never reads.
    slides = window and ("sliding_window" in declared or hasattr(type(config), "sliding_window"))
    kinds = set(map(str, kinds or [_SLIDING if slides else _FULL]))
    if setting := next((name for name in _COUNTS_CELLS if getattr(config, name, None)), None):
        raise ModelError(UNSHAREABLE.format(config.model_type, f"its {setting} counts cells, not positions"))
    if others := sorted(kinds - {_FULL, _SLIDING}):
        raise ModelError(UNSHAREABLE.format(config.model_type, f"it has layers of type {others[0]}"))
    return {kind: window if kind == _SLIDING else None for kind in kinds}


def max_positions(config: Any) -> int | None:
    """LongRoPE changes every position's encoding once one is past the original length."""
    rope = getattr(config, "rope_parameters", None) or {}
    original = rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None
    return original or getattr(config, "max_position_embeddings", None)


def check_kind(model: Any) -> None:
    kind = model.config.model_type
    if getattr(model, "_is_stateful", False):
        raise ModelError(UNSHAREABLE.format(kind, "it has recurrent layers"))
    if getattr(model.config, "is_encoder_decoder", False) or model.get_output_embeddings() is None:
        raise ModelError(
            f"This {kind} model is not a decoder with a head. Load it with AutoModelForCausalLM."
        )
    if model.config._attn_implementation not in (None, "sdpa", "eager"):
        raise ModelError("Handrail passes its own mask. Call model.set_attn_implementation('sdpa') first.")


def check_packing(model: Any, backend: Backend) -> None:
    """Prefill two interleaved sequences in two passes, and compare one's logits with an unpacked run's."""
    size = len(backend.tokenizer.vocabulary.pieces)
    ids, others = np.random.default_rng(0).integers(size, size=(2, _TRIAL_TOKENS)).tolist()
    passes, kind = (ForwardBatch(), ForwardBatch()), model.config.model_type
    for n, (own, other) in enumerate(zip(ids, others, strict=True)):
        batch = passes[2 * n >= _TRIAL_TOKENS]
        batch.add(2 * n, 2 * n - 2 if n else NO_PARENT, other, n)
        batch.add(2 * n + 1, 2 * n - 1 if n else NO_PARENT, own, n, logits=True)
    try:
        packed = np.concatenate([backend.forward(batch) for batch in passes])
        with torch.inference_mode():
            alone = model(input_ids=torch.tensor([ids], device=model.device), use_cache=False).logits
    except Exception as error:
        raise ModelError(UNSHAREABLE.format(kind, f"a trial failed with {first_line(error)}")) from error
    expected = alone[0, :, :size].float().cpu().numpy()
    tolerance = 1e-3 if model.dtype == torch.float32 and model.device.type == "cpu" else 0.15
    if not np.abs(packed - expected).mean() <= tolerance * expected.std():
        raise ModelError(UNSHAREABLE.format(kind, "it does not follow position ids and a mask"))
