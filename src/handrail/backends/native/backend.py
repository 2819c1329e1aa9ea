"""The native backend, and its loader."""

import logging
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from handrail.backends import resources
from handrail.backends.config import LoadConfig
from handrail.backends.converting import ConvertingLoader, sample_text
from handrail.backends.memory import first_that_fits
from handrail.backends.native.calibration import calibrate
from handrail.backends.native.convert import Converter
from handrail.backends.native.layout import PASS_TOKENS, worst_case_bytes
from handrail.backends.native.library import Kernels, choose_instruction_set
from handrail.backends.native.program import Arrays, KVStorage, Program
from handrail.backends.native.structs import MAX_HEAD
from handrail.backends.protocol import ForwardBatch, Limits
from handrail.errors import ModelError, UnsupportedModelError, first_line
from handrail.models.architecture import Architecture
from handrail.models.checkpoint import Checkpoint
from handrail.models.store import Bundle, Tensors
from handrail.text.tokenizer import Tokenizer
from handrail.types import Floats, KVCache, Progress


class NativeBackend:
    def __init__(
        self,
        model: Architecture,
        tensors: Arrays,
        cache: KVStorage,
        kernels: Kernels,
        tokenizer: Tokenizer,
        limits: Limits,
    ) -> None:
        self.tokenizer, self.limits = tokenizer, limits
        self._pages, self._kernels = cache.pages, kernels
        self._program_for = partial(Program, model, tensors, cache)
        self._program = self._program_for(limits.max_num_batched_tokens)

    @property
    def held_tokens(self) -> int:
        return len(self._pages)

    def forward(self, batch: ForwardBatch) -> Floats:
        try:
            cells = self._pages.place(batch)
            if (rows := max(len(batch), len(batch.logit_rows))) > self._program.max_rows:
                self._program = self._program_for(rows)
            logits = self._program.prepare(batch, cells)
            self._kernels.run(self._program)
            if batch.logit_ids is not None:
                return logits[:, list(batch.logit_ids)]
            return logits[:, : len(self.tokenizer.vocabulary.pieces)]  # The LM head is padded.
        except BaseException:
            self._pages.drop(batch.keys)
            raise

    def drop(self, keys: Iterable[int]) -> None:
        self._pages.drop(keys)

    def close(self) -> None:
        for name in ("_program", "_program_for", "_kernels"):
            vars(self).pop(name, None)


class NativeLoader(ConvertingLoader):
    backend, format_version = "native", 1

    def __init__(self, model: str, config: LoadConfig, progress: Progress, refresh: bool) -> None:
        self._instruction_set = choose_instruction_set()
        super().__init__(model, config, progress, refresh)
        if self._store.is_sealed_without(self._kind):
            raise UnsupportedModelError(
                "The build cache is read-only, and has no build for the native backend."
            )
        if (size := self._model.head_size) > MAX_HEAD:
            raise UnsupportedModelError(
                f"The native backend takes heads of up to {MAX_HEAD} channels, not {size}."
            )

    def fetch(self, kv_cache: KVCache) -> Path:
        return self._bundles(kv_cache)[0].folder

    def load(self, kv_cache: KVCache, context_tokens: int) -> NativeBackend:
        model, estimate = self._model, partial(worst_case_bytes, self._model)
        automatic: list[KVCache] = ["f32", "f16"] if self._quantize == "none" else ["f16"]
        choices = automatic if kv_cache == "auto" else [kv_cache]
        kv_cache = first_that_fits(
            estimate, self._quantize, choices, context_tokens, resources.memory_limit_bytes()
        )
        bundles = self._bundles(kv_cache)
        limits = Limits(
            context_tokens,
            min(context_tokens, model.positions),
            PASS_TOKENS,
            max_foreign_tokens=sys.maxsize,  # Nobody pays for another's cells.
            batch_invariant=kv_cache != "f32",  # Sums of floats depend on their order.
        )
        logging.getLogger("handrail").info("The kernels use %s.", self._instruction_set)
        self._progress("Loading", 0, 1)
        try:
            tensors = {name: array for bundle in bundles for name, array in bundle.mapped().items()}
            cache, kernels = (
                KVStorage(model, kv_cache, context_tokens),
                Kernels(self._instruction_set, self._threads),
            )
            backend = NativeBackend(model, tensors, cache, kernels, self.tokenizer, limits)
        except OSError as error:
            raise ModelError(f"The model cannot be mapped into memory: {first_line(error)}") from None
        self._progress("Loading", 1, 1)
        return backend

    def _bundles(self, kv_cache: KVCache) -> list[Bundle]:
        checkpoint, weights = self._converted(self._convert)
        if kv_cache not in ("q8", "q4"):
            return [weights]
        return [
            weights,
            self._calibrated(weights, lambda ids: calibrate(checkpoint, self._model, ids, self._progress)),
        ]

    def _convert(self, checkpoint: Checkpoint) -> Tensors:
        samples = []
        if self._quantize == "int4":
            texts = [sample_text("call.txt"), *sample_text("calibration.txt").split("\n====\n")]
            samples = list(map(self._sample_ids, texts))
        return Converter(checkpoint, self._model, self._quantize, samples).tensors(self._progress)


loader = NativeLoader
