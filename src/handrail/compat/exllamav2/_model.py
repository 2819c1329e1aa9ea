"""Config, model and caches. They only collect the options of `handrail.load`."""

import os
from collections.abc import Callable
from typing import Any

from handrail.api.loading import load
from handrail.api.model import Model
from handrail.backends.source import ModelSource
from handrail.compat.exllamav2._support import refuse
from handrail.errors import ModelError, OptionError
from handrail.types import DEFAULT_CONTEXT_TOKENS, KVCache


class ExLlamaV2Config:
    def __init__(self, model_dir: str | os.PathLike[str] | None = None) -> None:
        self.model_dir = model_dir
        self.scale_pos_emb = self.scale_alpha_value = 1.0
        if model_dir is not None:
            self.prepare()

    def prepare(self, no_tensors: bool = False) -> None:
        if self.model_dir is None:
            raise ModelError("Set model_dir to the model's folder.")
        self._source = ModelSource(os.fspath(self.model_dir))
        self._values = values = self._source.config()
        quantized = values.get("quantization_config")
        method = str(quantized.get("quant_method", "")) if isinstance(quantized, dict) else ""
        if method or any(self._source.folder.glob("output*.safetensors")):
            raise ModelError(
                f"{self.model_dir} holds {method.upper() or 'EXL2'} weights, which Handrail cannot read. "
                "Use the model's original safetensors; Handrail quantises them itself."
            )
        self.max_seq_len: int = values.get("max_position_embeddings", DEFAULT_CONTEXT_TOKENS)
        self.vocab_size: int = values.get("vocab_size", 0)

    def arch_compat_overrides(self, quiet: bool = False, warn_only: bool = False) -> None:
        """It chooses among GPU kernels, which has no bearing here."""


class ExLlamaV2:
    def __init__(self, config: ExLlamaV2Config, lazy_load: bool = False) -> None:
        self.config = config
        self._loaded: tuple[ExLlamaV2Cache, Model] | None = None
        self._progress = False

    def load(
        self, gpu_split: object = None, lazy: bool = False, *, progress: bool = False, **more: Any
    ) -> None:
        """The weights are loaded with the generator, once the cache's size is known."""
        refuse("load", more)
        self._progress = progress

    def load_autosplit(
        self,
        cache: "ExLlamaV2Cache",
        reserve_vram: object = None,
        last_id_only: bool = False,
        callback: Callable[[int, int], None] | None = None,
        progress: bool = False,
        **more: Any,
    ) -> None:
        refuse("load_autosplit", more)
        self._progress = progress
        self._engine(cache)
        if callback:
            callback(1, 1)

    def unload(self) -> None:
        if self._loaded:
            self._loaded[1].close()
        self._loaded = None

    def _engine(self, cache: "ExLlamaV2Cache") -> Model:
        if self._loaded is None or self._loaded[0] is not cache:
            config = self.config
            refuse("the config", {name: getattr(config, name) != 1 for name in _ROPE_SCALES})
            self._loaded = (
                cache,
                load(
                    config._source.name,
                    context_tokens=cache.max_seq_len,
                    kv_cache=cache._kind,
                    progress=self._progress,
                ),
            )
        return self._loaded[1]


_ROPE_SCALES = ("scale_pos_emb", "scale_alpha_value")


class ExLlamaV2Cache:
    _kind: KVCache = "auto"

    def __init__(
        self,
        model: ExLlamaV2,
        batch_size: int = 1,
        max_seq_len: int = -1,
        copy_from: object = None,
        lazy: bool = False,
        **more: Any,
    ) -> None:
        if batch_size != 1:
            raise OptionError("The cache's batch_size must be 1: all jobs share its max_seq_len tokens.")
        refuse("the cache", {"copy_from": copy_from, **more})
        self.model, self.batch_size = model, batch_size
        self.max_seq_len = model.config.max_seq_len if max_seq_len == -1 else max_seq_len

    def reset(self) -> None:
        """As under ExLlamaV2's dynamic generator, cached prompts stay usable."""


class ExLlamaV2Cache_Q8(ExLlamaV2Cache):
    _kind = "q8"


class ExLlamaV2Cache_Q6(ExLlamaV2Cache):
    _kind = "q8"


class ExLlamaV2Cache_Q4(ExLlamaV2Cache):
    _kind = "q4"
