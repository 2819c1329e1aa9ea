"""The transformer as an ONNX graph. All requests are packed into one sequence of tokens."""

import numpy as np

from handrail.backends import rotation
from handrail.backends.onnx.kv import KVFormat
from handrail.backends.onnx.nodes import MICROSOFT, Nodes, element_type
from handrail.backends.onnx.quantize import INT4_BLOCK
from handrail.models.architecture import Architecture
from handrail.models.store import Bundle

#: A value, and the scale for each token that it has yet to be multiplied by, if any.
_Scaled = tuple[str, str | None]


class GraphBuilder:
    """With `probe`, each layer's queries, keys and values are outputs too, before the rotary embedding."""

    def __init__(
        self,
        model: Architecture,
        weights: Bundle,
        kv: KVFormat,
        calibration: Bundle | None,
        probe: bool = False,
    ) -> None:
        self._model, self._kv, self._calibration, self._probe = model, kv, calibration, probe
        self._g = Nodes(weights)
        self._as_bytes: dict[str, tuple[str, str]] = {}

    def build(self) -> bytes:
        g, model = self._g, self._model
        stream = g.input("embeddings", np.float32, [1, "tokens", model.hidden])
        for name in ("cos", "sin"):
            g.input(name, np.float32, [1, "tokens", model.head_size // 2])
        g.input("mask", np.float16 if self._kv.name == "f16" else np.float32, [1, 1, "tokens", "window"])
        g.input("last_cell", np.int32, [1])
        g.input("window", np.int32, [1])
        rows = g.input("logit_rows", np.int64, ["rows"])

        self._zero_points = self._row_zero_points(stream)
        for layer in range(model.layers):
            attended = self._attention(layer, self._norm(stream))
            if layer == model.layers - 1:  # All KV is written, so only the logit rows go on.
                stream, attended = (g.op("Gather", value, rows, axis=1) for value in (stream, attended))
                self._zero_points = self._row_zero_points(stream)
            stream = self._added(stream, self._product(f"{layer}.out", attended))
            stream = self._added(stream, self._mlp(layer, self._norm(stream)))
        g.multi("Identity", [self._linear("head", self._norm(stream))], [g.output("logits", np.float32)])
        return g.serialise()

    def _attention(self, layer: int, x: str) -> str:
        g, model = self._g, self._model
        sizes = np.array([model.heads, model.kv_heads, model.kv_heads]) * model.head_size
        packed = self._linear(f"{layer}.qkv", x)
        q, k, v = g.multi("Split", [packed, g.constant(sizes, np.int64)], [g.fresh(n) for n in "qkv"], axis=2)
        if model.qk_norm:
            q, k = self._head_norm(q, f"{layer}.q_norm"), self._head_norm(k, f"{layer}.k_norm")
        if self._probe:
            for name, value in zip("qkv", (q, k, v), strict=True):
                g.multi("Identity", [value], [g.output(f"{layer}.{name}", np.float32)])
        q = g.op("RotaryEmbedding", q, "cos", "sin", num_heads=model.heads)
        k = g.op("RotaryEmbedding", k, "cos", "sin", num_heads=model.kv_heads)

        if self._kv.name == "f16":
            q, k, v = (g.op("Cast", value, to=element_type(np.float16)) for value in (q, k, v))
            return g.op("Cast", self._attend(layer, [q, k, v], []), to=element_type(np.float32))
        if self._calibration is None:
            return self._attend(layer, [q, k, v], [])

        def fitted(name: str) -> np.ndarray:
            assert self._calibration is not None
            return self._calibration.array(f"{layer}.{name}")

        q = self._rotate_heads(g.op("Mul", q, g.constant(fitted("q_gain"))))
        k = g.op("Sub", k, g.constant(fitted("k_mean")))
        k = self._rotate_heads(g.op("Mul", k, g.constant(fitted("k_gain"))))
        scales = [g.constant(fitted(f"{name}_scale{self._kv.bits}")) for name in "kv"]
        return self._attend(layer, [q, k, v], scales)

    def _attend(self, layer: int, qkv: list[str], scales: list[str]) -> str:
        g, model, kv = self._g, self._model, self._kv
        shape: list[int | str] = [1, model.kv_heads, "cells", model.head_size // (2 if kv.bits == 4 else 1)]
        past = [g.input(f"past{n}", kv.dtype, shape) for n in (2 * layer, 2 * layer + 1)]
        present = [g.output(f"present{n}", kv.dtype) for n in (2 * layer, 2 * layer + 1)]
        inputs = [*qkv, *past, "last_cell", "window", "", "", "", "mask"]
        attributes: dict[str, int | str] = {"num_heads": model.heads, "kv_num_heads": model.kv_heads}
        if scales:
            inputs += ["", *scales]
            attributes |= {"k_quant_type": "PER_CHANNEL", "v_quant_type": "PER_CHANNEL"}
            attributes["kv_cache_bit_width"] = kv.bits
        outputs = [g.fresh("attended"), *present]
        return g.multi("GroupQueryAttention", inputs, outputs, domain=MICROSOFT, **attributes)[0]

    def _mlp(self, layer: int, x: str) -> _Scaled:
        g, width = self._g, self._model.intermediate
        gate = g.op("QuickGelu", self._linear(f"{layer}.gate", x), alpha=1.0, domain=MICROSOFT)  # SiLU
        up, scale = self._product(f"{layer}.up", x)  # The rest is linear, so the scale is applied last.
        inner = g.op("Mul", gate, up)
        if not g.has_weight(f"{layer}.down.f32"):
            left, right = rotation.kronecker_factors(width)
            inner = g.op("MatMul", g.reshape(inner, -1, len(left), len(right)), g.constant(right))
            inner = g.reshape(g.op("MatMul", g.constant(left), inner), 1, -1, width)
        return self._product(f"{layer}.down", inner, width, scale)

    def _added(self, stream: str, term: _Scaled) -> str:
        g = self._g
        y, scale = term
        return g.op("GatedAdd", stream, y, scale, domain=MICROSOFT) if scale else g.op("Add", stream, y)

    def _linear(self, name: str, x: str) -> str:
        y, scale = self._product(name, x)
        return self._g.op("Mul", y, scale) if scale else y

    def _product(self, name: str, x: str, inputs: int = 0, scale: str | None = None) -> _Scaled:
        """`scale` is a factor for each token that has not been applied to `x` yet."""
        g = self._g
        if g.has_weight(f"{name}.int8"):
            codes, step = self._quantised(x)
            weight, unit_scale = g.weight(f"{name}.int8"), g.constant(1)
            scales, zero_point = g.weight(f"{name}.scales"), g.constant(128, np.uint8)
            y = g.op("MatMulIntegerToFloat", codes, weight, unit_scale, scales, zero_point, domain=MICROSOFT)
            scale = g.op("Mul", step, scale) if scale else step
        elif g.has_weight(f"{name}.int4"):
            model = self._model
            inputs = inputs or (model.heads * model.head_size if name.endswith(".out") else model.hidden)
            sizes = {"K": inputs, "N": g.shape(f"{name}.int4")[0], "bits": 4, "block_size": INT4_BLOCK}
            blocks = g.weight(f"{name}.int4"), g.weight(f"{name}.scales")
            y = g.op("MatMulNBits", x, *blocks, accuracy_level=4, domain=MICROSOFT, **sizes)
        else:
            y = g.op("MatMul", x, g.weight(f"{name}.f32"))
        if not g.has_weight(f"{name}.bias"):
            return y, scale
        return g.op("Add", g.op("Mul", y, scale) if scale else y, g.weight(f"{name}.bias")), None

    def _quantised(self, x: str) -> tuple[str, str]:
        """Per-token uint8 codes and steps, so that a token's result does not depend on its batch.

        A row of zeros gets arbitrary bytes, which its step of zero then cancels.
        """
        if x not in self._as_bytes:
            g = self._g
            peak = g.op("ReduceMax", g.op("Abs", x), g.constant([-1], np.int64))
            step = g.op("Mul", peak, g.constant(1 / 127))
            codes = g.op("QuantizeLinear", x, g.reshape(step, -1), self._zero_points, axis=1)
            self._as_bytes[x] = codes, step
        return self._as_bytes[x]

    def _row_zero_points(self, x: str) -> str:
        g = self._g
        return g.op("Expand", g.constant(128, np.uint8), g.op("Shape", x, start=1, end=2))

    def _norm(self, x: str, weight: str | None = None) -> str:
        g, model = self._g, self._model
        weight = weight or g.constant(np.ones(model.hidden))
        return g.op("SimplifiedLayerNormalization", x, weight, epsilon=model.norm_epsilon, axis=-1)

    def _head_norm(self, x: str, name: str) -> str:
        g = self._g
        normed = self._norm(g.reshape(x, 1, 0, -1, self._model.head_size), g.weight(name))
        return g.reshape(normed, 1, 0, -1)

    def _rotate_heads(self, x: str) -> str:
        g, size = self._g, self._model.head_size
        rotated = g.op("MatMul", g.reshape(x, 1, 0, -1, size), g.constant(rotation.matrix(size)))
        return g.reshape(rotated, 1, 0, -1)
