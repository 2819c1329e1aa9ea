"""Sequence packing: all requests share one sequence, kept apart by position ids and an attention mask."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from handrail.backends.cells import Cells, Layout
from handrail.backends.protocol import ForwardBatch, Limits
from handrail.backends.transformers.cache import CellCache
from handrail.backends.transformers.compatibility import windows
from handrail.text.tokenizer import Tokenizer
from handrail.types import Floats, KVCache


class TransformersBackend:
    def __init__(self, model: Any, tokenizer: Tokenizer, limits: Limits, kv_cache: KVCache) -> None:
        self.model, self.tokenizer, self.limits = model, tokenizer, limits
        config = model.config.get_text_config()
        self._windows = windows(config)
        self._cells = Cells(limits.cache_tokens)
        self._cache = CellCache(config.num_hidden_layers, limits.cache_tokens, kv_cache)
        arguments = inspect.signature(model.forward).parameters
        self._picks_rows = "logits_to_keep" in arguments
        self._cache_name = "cache" if "cache" in arguments else "past_key_values"  # Its older name.

    @property
    def held_tokens(self) -> int:
        return len(self._cells)

    def forward(self, batch: ForwardBatch) -> Floats:
        layout = self._cells.place(batch)
        try:
            with torch.inference_mode():
                self._cache.arrange(layout)
                logits = self._logits(batch, layout)
        except BaseException:
            self._cells.drop(batch.keys)
            self._cells.force_compaction()
            raise
        if not np.isfinite(logits[:, :1]).all():
            self._cells.force_compaction()
        return logits

    def drop(self, keys: Iterable[int]) -> None:
        self._cells.drop(keys)

    def close(self) -> None:
        for name in ("_model", "_cache"):
            vars(self).pop(name, None)
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()

    def _logits(self, batch: ForwardBatch, layout: Layout) -> Floats:
        device = self.model.device
        masks = {kind: self._mask(layout, window) for kind, window in self._windows.items()}
        rows = torch.tensor(batch.logit_rows, dtype=torch.long, device=device)
        logits = self.model(
            input_ids=torch.tensor([batch.tokens], device=device),
            position_ids=torch.tensor([batch.positions], device=device),
            attention_mask=masks if len(masks) > 1 else next(iter(masks.values())),
            use_cache=True,
            **{self._cache_name: self._cache},
            **({"logits_to_keep": rows} if self._picks_rows else {}),
        ).logits[0]
        logits = logits if self._picks_rows else logits[rows]
        # A head may be padded beyond the vocabulary.
        ids = slice(len(self.tokenizer.vocabulary.pieces)) if batch.logit_ids is None else [*batch.logit_ids]
        chosen: Floats = logits[:, ids].float().cpu().numpy()
        return chosen

    def _mask(self, layout: Layout, window: int | None) -> Any:
        dtype, device = self.model.dtype, self.model.device
        hidden = torch.from_numpy(~layout.within(window)).to(device)
        mask = torch.zeros(hidden.shape, dtype=dtype, device=device)
        return mask.masked_fill_(hidden, torch.finfo(dtype).min)[None, None]
