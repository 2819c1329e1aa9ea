"""ExLlamaV2's job, as an `Ask`."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from handrail.api.ask import Ask
from handrail.compat.exllamav2._filters import combined
from handrail.compat.exllamav2._sampler import Settings
from handrail.compat.exllamav2._support import refuse
from handrail.compat.exllamav2._tokenizer import ExLlamaV2Tokenizer
from handrail.errors import InputError, OptionError


class ExLlamaV2DynamicJob:
    """`max_skips` and `filter_prefer_eos` are ignored: a finished constraint always ends its job."""

    def __init__(
        self,
        input_ids: Any,
        max_new_tokens: int,
        min_new_tokens: int = 0,
        max_skips: int | None = 4,
        gen_settings: Settings | None = None,
        seed: int | None = None,
        stop_conditions: Collection[int | str | None] | None = None,
        decode_special_tokens: bool = False,
        return_top_tokens: int = 0,
        return_logits: bool = False,
        return_probs: bool = False,
        filters: Sequence[object] | None = None,
        filter_prefer_eos: bool = False,
        token_healing: bool = False,
        identifier: object = None,
        banned_strings: Sequence[str] | None = None,
        **more: Any,
    ) -> None:
        refuse("a job", more)
        several = isinstance(input_ids, list | tuple) and len(input_ids) > 1 and np.ndim(input_ids[0]) > 0
        if several or (ids := np.asarray(input_ids)).size != np.atleast_1d(ids).shape[-1]:
            raise InputError(
                "A job takes one sequence of input_ids. Classifier-free guidance is not supported."
            )
        self._prompt: list[int] = ids.ravel().tolist()
        self._constraint, self._prefixes = combined(filters or [])
        if not isinstance(stop_conditions, list | tuple | set | frozenset | None):
            raise OptionError("stop_conditions must be a list of token ids and strings.")
        # `single_id` gives None for a token that the model lacks, and so can never write.
        self._stops = [stop for stop in stop_conditions or () if stop is not None]
        self.max_new_tokens, self.min_new_tokens = max_new_tokens, min_new_tokens
        self.gen_settings, self.seed = gen_settings or Settings(), seed
        self.decode_special_tokens, self.token_healing = decode_special_tokens, token_healing
        self.return_top_tokens, self.return_logits = return_top_tokens, return_logits
        self.return_probs, self.identifier, self.banned_strings = return_probs, identifier, banned_strings
        self.serial_number: int | None = None
        self.is_finished = False

    def _ask(self, tokenizer: ExLlamaV2Tokenizer, *, heals: bool) -> Ask[Any]:
        spelled = tokenizer._vocabulary.markup if self.decode_special_tokens else {}
        stops = [spelled.get(stop, stop) if isinstance(stop, str) else stop for stop in self._stops]
        options = self.gen_settings._options(self._prompt, tokenizer.get_vocab_size())
        options |= {
            "max_tokens": self.max_new_tokens + heals,  # The healed token is not a new one.
            "min_tokens": self.min_new_tokens and min(self.min_new_tokens, self.max_new_tokens) + heals,
            "seed": self.seed,
            "stop": [stop for stop in stops if isinstance(stop, str)],
            "stop_ids": [stop for stop in stops if not isinstance(stop, str)],
            "ignore_eos": True,
            "prefix": self._prefixes,
            "token_healing": heals,
            "banned_strings": self.banned_strings,
            "logprobs": self.return_top_tokens if self.return_probs or self.return_top_tokens else None,
            "logprobs_mode": "sampled",
        }
        return Ask(self._prompt, self._constraint, **options)
