"""The model, defined once: a forward pass as a sequence of operations, which a backend supplies.

Operations name the checkpoint's own modules, and say nothing of how weights or the cache are stored. They
pass a few named values to each other, each with a row for every token. `reference.py` is their meaning.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, TypeAlias

from handrail.models.architecture import Architecture


class Value(Enum):
    #: The residual stream.
    STREAM = auto()
    #: Queries, keys and values, side by side.
    QKV = auto()
    ATTENDED = auto()
    #: The MLP's wide activations.
    INNER = auto()
    LOGITS = auto()


@dataclass(frozen=True, slots=True)
class Embed:
    """STREAM = the tokens' rows of a table."""

    module: str


@dataclass(frozen=True, slots=True)
class Linear:
    """The product of `source`, after an RMS norm if one is named, with each module's matrix and bias."""

    name: str
    source: Value
    modules: tuple[str, ...]
    target: Value
    #: What becomes of the products: set side by side, added to the target, or silu(first) * second.
    epilogue: Literal["store", "add", "gate"]
    norm: str | None = None


@dataclass(frozen=True, slots=True)
class Attention:
    """ATTENDED = attention over a token's ancestors, from QKV, with the rotary embedding."""

    name: str
    #: Which of the cache's layers holds its keys and values.
    cache_layer: int
    #: RMS norms over each head, before the rotary embedding.
    query_norm: str | None = None
    key_norm: str | None = None


@dataclass(frozen=True, slots=True)
class KeepLogitRows:
    """The cache is complete, so only the rows whose logits are wanted go on."""

    values: tuple[Value, Value]


Op: TypeAlias = Embed | Linear | Attention | KeepLogitRows


def operations(model: Architecture) -> Iterator[Op]:
    stream = Value.STREAM
    yield Embed("model.embed_tokens")
    for n in range(model.layers):
        layer = f"model.layers.{n}"
        q, k, v, out = (f"{layer}.self_attn.{name}_proj" for name in "qkvo")
        gate, up, down = (f"{layer}.mlp.{name}_proj" for name in ("gate", "up", "down"))
        head_norms = [f"{layer}.self_attn.{name}_norm" for name in "qk" if model.qk_norm]
        yield Linear(f"{n}.qkv", stream, (q, k, v), Value.QKV, "store", f"{layer}.input_layernorm")
        yield Attention(f"{n}.attention", n, *head_norms)
        if n == model.layers - 1:
            yield KeepLogitRows((stream, Value.ATTENDED))
        yield Linear(f"{n}.out", Value.ATTENDED, (out,), stream, "add")
        yield Linear(f"{n}.up", stream, (gate, up), Value.INNER, "gate", f"{layer}.post_attention_layernorm")
        yield Linear(f"{n}.down", Value.INNER, (down,), stream, "add")
    yield Linear("head", stream, ("lm_head",), Value.LOGITS, "store", "model.norm")


def width(model: Architecture, value: Value) -> int:
    return {
        Value.STREAM: model.hidden,
        Value.QKV: (model.heads + 2 * model.kv_heads) * model.head_size,
        Value.ATTENDED: model.heads * model.head_size,
        Value.INNER: model.intermediate,
        Value.LOGITS: model.vocabulary,
    }[value]
