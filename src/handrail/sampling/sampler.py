"""The sampler: bias, penalties and the user's logits processor; then the mask, truncation and a draw."""

import copy
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from handrail.errors import GenerationError, first_line
from handrail.options import SamplingParams
from handrail.sampling import truncation
from handrail.sampling.bias import Bias
from handrail.sampling.draw import draw, key_for, weigh
from handrail.sampling.logprobs import Score, certain_score, drawn_score
from handrail.sampling.truncation import Indices, Weights
from handrail.types import Floats

#: The tokens that may be drawn; None for all.
Mask: TypeAlias = NDArray[np.bool_] | None


class Sampler:
    def __init__(
        self,
        params: SamplingParams,
        prompt: Sequence[int],
        bias: Bias,
        stop_ids: frozenset[int],
        sample: int = 0,
    ) -> None:
        self.params, self._bias, self._sample = params, bias, sample
        self.stop_ids = stop_ids
        self.temperature = params.temperature
        self.greedy = params.temperature == 0 or params.top_k == 1
        unseeded = 0 if self.greedy else secrets.randbits(64)
        self._seed = unseeded if params.seed is None else params.seed
        self._prompt_ids = np.unique(np.array(prompt if params.repetition_penalty != 1 else [], np.intp))
        self._penalises = bool(
            params.repetition_penalty != 1 or params.frequency_penalty or params.presence_penalty
        )
        self.has_processor = params.logits_processor is not None
        steps: list[tuple[Callable[[Weights, Any], Indices], float, float]] = [
            (truncation.top_k, params.top_k, 0),
            (truncation.top_p, params.top_p, 1),
            (truncation.min_p, params.min_p, 0),
            (truncation.typical_p, params.typical_p, 1),
        ]
        self._truncations = [(step, value) for step, value, off in steps if value != off]

    @property
    def truncates(self) -> bool:
        """Without truncation, an unmasked draw that is legal has the same distribution as a masked one."""
        return bool(self._truncations) and not self.greedy

    def never_greedy(self) -> "Sampler":
        """The same, but at temperature 1 in place of 0."""
        other = copy.copy(self)
        other.temperature, other.greedy = self.temperature or 1, False
        return other

    def for_thinking(self, stop_ids: frozenset[int]) -> "Sampler":
        """The same with other random numbers, and without the options that only concern an answer."""
        free = replace(self.params, min_tokens=0, logits_processor=None, confidence=False)
        return Sampler(free, self._prompt_ids.tolist(), self._bias, stop_ids, -1 - self._sample)

    def uniform(self, position: int, retry: int) -> float:
        return (key_for(self._seed, position, retry, self._sample) >> 11) / 2**53

    def adjust(self, logits: Floats, answer: Sequence[int]) -> Floats:
        """The logits to draw from. The model's own are left as they are."""
        params = self.params
        too_soon = len(answer) < params.min_tokens
        if not (self._bias or self._penalises or too_soon or self.has_processor):
            return logits
        logits = logits.copy()
        if self._penalises:
            self._penalise(logits, answer)
        self._bias.apply(logits, answer)
        if too_soon:
            logits[list(self.stop_ids)] = -np.inf
        return _processed(params.logits_processor, logits, answer) if params.logits_processor else logits

    def draw(self, logits: Floats, mask: Mask, position: int, retry: int = 0) -> int:
        """Some token in the mask must have a finite logit."""
        if self.greedy:
            return int((logits if mask is None else np.where(mask, logits, -np.inf)).argmax())
        return draw(*self.candidates(logits, mask), key_for(self._seed, position, retry, self._sample))

    def draw_draft(self, logits: Floats, answer: Sequence[int]) -> int:
        """The token that these logits would give, for a draft. The user's logits processor is not called."""
        if self._bias or self._penalises:
            self._penalise(logits := logits.copy(), answer)
            self._bias.apply(logits, answer)
        return self.draw(logits, None, len(answer))

    def candidates(self, logits: Floats, mask: Mask) -> tuple[Indices, Weights]:
        """The distribution that a draw above temperature 0 is made from."""
        ids = np.arange(len(logits)) if mask is None else np.flatnonzero(mask)
        weights = weigh(logits if mask is None else logits[ids], self.temperature)
        for step, value in self._truncations:
            kept = np.sort(step(weights, value))  # So that the lower id wins any later tie.
            ids, weights = ids[kept], weights[kept]
        return ids, weights

    def score(self, logits: Floats, mask: Mask, token: int) -> Score:
        alternatives = self.params.logprobs or 0
        if self.greedy:
            return certain_score(token, alternatives)
        return drawn_score(*self.candidates(logits, mask), token, alternatives)

    def _penalise(self, logits: Floats, answer: Sequence[int]) -> None:
        params = self.params
        used, counts = np.unique(np.array(answer, np.intp), return_counts=True)
        if (factor := params.repetition_penalty) != 1:
            seen = np.union1d(self._prompt_ids, used)
            logits[seen] *= np.where(logits[seen] > 0, 1 / factor, factor)
        logits[used] -= counts * params.frequency_penalty + params.presence_penalty


def _processed(processor: Callable[..., Any], logits: Floats, answer: Sequence[int]) -> Floats:
    try:
        returned = processor(list(answer), logits)
        changed = logits if returned is None else np.asarray(returned, np.float32)
    except BaseException as error:  # Even SystemExit may end only this job.
        reason = f"{type(error).__name__}: {first_line(error)}"
        raise GenerationError(f"The logits processor raised {reason}") from error
    if changed.shape != logits.shape or not changed.max() < np.inf:
        raise GenerationError(
            f"The logits processor must give {len(logits)} numbers, none of them NaN or plus infinity."
        )
    return changed
