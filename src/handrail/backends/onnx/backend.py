"""The ONNX Runtime backend, and its loader, which converts a checkpoint once and caches the result."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

from handrail.backends import resources
from handrail.backends.config import LoadConfig
from handrail.backends.onnx.convert import convert
from handrail.backends.onnx.kv import KVFormat
from handrail.backends.onnx.memory import PASS_TOKENS, choose_kv
from handrail.backends.onnx.session import Session
from handrail.backends.protocol import ForwardBatch, Limits
from handrail.models.adapter import Adapter
from handrail.models.architecture import Architecture
from handrail.models.checkpoint import Checkpoint, matrix_shapes
from handrail.models.source import ModelSource, check_vocabulary_size
from handrail.models.store import Bundle, Store
from handrail.text.tokenizer import Tokenizer
from handrail.types import Floats, KVCache, Progress, Quantize

#: The modules whose code decides the graph.
_GRAPH_MODULES = [f"backends/onnx/{name}" for name in ("graph", "nodes", "rotation", "quantize", "kv")]
_GRAPH_MODULES += ["models/store"]


class OnnxBackend:
    def __init__(self, session: Session, tokenizer: Tokenizer, limits: Limits) -> None:
        self._session = session
        self.tokenizer = tokenizer
        self.limits = limits

    @property
    def held_tokens(self) -> int:
        return len(self._session.cells)

    def forward(self, batch: ForwardBatch) -> Floats:
        logits = self._session.run(batch)[0][: len(batch.logit_rows)]
        if batch.logit_ids is not None:
            return logits[:, list(batch.logit_ids)]
        return logits[:, : len(self.tokenizer.vocabulary.pieces)]  # The LM head may be padded.

    def drop(self, keys: Iterable[int]) -> None:
        self._session.cells.drop(keys)

    def close(self) -> None:
        vars(self).pop("_session", None)


class OnnxLoader:
    """Makes the cheap checks first, so that nothing large is fetched or built for a model that cannot run."""

    backend, device = "onnx", "cpu"

    def __init__(
        self,
        source: ModelSource,
        quantize: Quantize,
        threads: int,
        progress: Progress,
        adapter: Adapter | None = None,
    ) -> None:
        self._source, self._quantize, self._threads, self._progress = source, quantize, threads, progress
        self._store, self._adapter = Store(progress), adapter
        self._model = Architecture.from_config(source.config())
        self.tokenizer = source.tokenizer()
        check_vocabulary_size(self.tokenizer, self._model.vocabulary)
        if adapter:
            adapter.check_name(source)
            adapter.check_shapes(source, matrix_shapes(self._model))

    def fetch(self, kv_cache: KVCache) -> Path:
        return self.prepare(kv_cache)[0].folder

    def prepare(self, kv_cache: KVCache) -> tuple[Bundle, Bundle | None]:
        """The converted weights, and the scales that a quantised cache needs."""
        model, quantize, adapter = self._model, self._quantize, self._adapter
        shards = self._source.weight_files()
        checkpoint = Checkpoint(shards, model, adapter.lora if adapter else None)
        if adapter:
            adapter.check_weights(self._source)
            adapter.check_copies(
                self._source, lambda name, rows: checkpoint.read_base(f"{name}.weight", rows)
            )
        # The names of these fields are hashed too: renaming one rebuilds every user's weights.
        shape = {name: value for name, value in asdict(model).items() if name != "frequencies"}
        weights = self._store.bundle(
            [
                sorted(map(self._store.digest, shards)),
                shape,
                quantize,
                *([adapter.lora.digest] if adapter else []),
            ],
            lambda: convert(checkpoint, model, quantize, self._progress),
        )
        if kv_cache not in ("q8", "q4"):
            return weights, None
        from handrail.backends.onnx import calibration  # It imports `onnx`, which is slow to load.

        # The recipe omits the calibration text's ids: they change daily if the template prints the date.
        recipe = [weights.folder.name, [f"{frequency:.6g}" for frequency in model.frequencies]]
        return weights, self._store.bundle(
            recipe, lambda: calibration.calibrate(model, weights, self.tokenizer, self._threads)
        )

    def load(self, kv_cache: KVCache, context_tokens: int) -> OnnxBackend:
        model = self._model
        kv = choose_kv(model, self._quantize, kv_cache, context_tokens, resources.memory_limit_bytes())
        weights, scales = self.prepare(kv_cache)
        self._progress("Loading", 0, 1)
        graph = self._graph(weights, kv, scales)
        session = Session(graph, model, weights, kv, context_tokens, self._threads)
        self._progress("Loading", 1, 1)
        max_model_len = min(context_tokens, model.positions)
        limits = Limits(context_tokens, max_model_len, PASS_TOKENS, max_foreign_tokens=2048)
        return OnnxBackend(session, self.tokenizer, limits)

    def _graph(self, weights: Bundle, kv: KVFormat, scales: Bundle | None) -> bytes:
        """The serialised graph, cached under a hash of the code that builds it."""

        def build() -> bytes:
            from handrail.backends.onnx.graph import GraphBuilder

            return GraphBuilder(self._model, weights, kv, scales).build()

        code = b"".join((files("handrail") / f"{name}.py").read_bytes() for name in _GRAPH_MODULES)
        version = hashlib.sha256(code).hexdigest()
        return self._store.memo([weights.folder.name, kv.name, scales and scales.folder.name, version], build)


def loader(model: str, config: LoadConfig, progress: Progress, refresh: bool) -> OnnxLoader:
    source = ModelSource(model, config.revision, refresh=refresh)
    adapter = None if config.adapter is None else Adapter(config.adapter)
    return OnnxLoader(source, config.quantize or "int8", config.cpu_threads, progress, adapter)
