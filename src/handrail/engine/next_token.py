"""Sampling one token under a guide, by rejection: draw, ask the guide, narrow the mask, draw again."""

import time
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from handrail.engine.answer import Answer
from handrail.errors import GenerationError
from handrail.guide.guide import Guide
from handrail.guide.rules import Verdict
from handrail.options import MAX_ALTERNATIVES
from handrail.sampling.sampler import Mask, Sampler
from handrail.sampling.truncation import likeliest
from handrail.text.tokenizer import Vocabulary
from handrail.types import Floats

#: After so many refused draws for one token, or so long, the engine writes it itself. Other requests wait.
MAX_DRAWS, MAX_DRAW_SECONDS = 48, 1.0
#: After so many refusals, the mask is narrowed by trying every first byte.
_THOROUGH_AFTER = 3
_NOTHING_LEFT = "Every legal token is banned. Loosen logit_bias, min_tokens or the logits processor."


def sample_next(
    answer: Answer, model_logits: Floats, vocabulary: Vocabulary, sampler: Sampler | None = None
) -> None:
    """Add a token to the answer. Under a guide, tokens may be rolled back, or the ending written, instead."""
    written, guide, sampler = answer.written, answer.guide, sampler or answer.sampler
    logits = sampler.adjust(model_logits, written.ids)
    if logits is not model_logits and logits.max() == -np.inf:
        raise GenerationError(_NOTHING_LEFT)
    if guide:
        drawn, mask = _draw_guided(guide, sampler, logits, scored=answer.scores_draws)
    else:
        drawn, mask = True, None
        if (token := sampler.draw(logits, None, len(written))) in sampler.stop_ids:
            written.stop(token)
        else:
            written.add(token, vocabulary.answer_bytes(token))
    if drawn and answer.scores_draws:
        answer.score_draw(sampler.score(logits, mask, written.ids[-1]))


def _draw_guided(guide: Guide, sampler: Sampler, logits: Floats, *, scored: bool) -> tuple[bool, Mask]:
    """Returns whether a drawn token was taken and, if it is to be `scored`, the tokens that were legal.

    The first draw is made without a mask, as most are legal. Drawing again among the rest is exact, unless
    the sampler truncates.
    """
    position, first_retry = len(guide.written), guide.rewinds * MAX_DRAWS
    exact = (
        _exact_mask(guide, sampler, logits) if sampler.truncates or (scored and not sampler.greedy) else None
    )
    token, tried, verdict = int(logits.argmax()), False, Verdict.ILLEGAL
    if not sampler.truncates:
        token = token if sampler.greedy else sampler.draw(logits, None, position, first_retry)
        verdict = guide.try_consume(token) if (tried := guide.allows(token)) else Verdict.ILLEGAL
    if verdict is Verdict.ILLEGAL:
        mask = exact if sampler.truncates and exact is not None else _mask(guide, sampler, logits)
        deadline = time.perf_counter() + MAX_DRAW_SECONDS
        for retry in range(1, MAX_DRAWS):
            if tried:
                guide.narrow(mask, token, wanted=True, thoroughly=retry == _THOROUGH_AFTER)
            if not mask.any() or (tried and time.perf_counter() > deadline):
                break
            token, tried = sampler.draw(logits, mask, position, first_retry + retry), True
            if (verdict := guide.try_consume(token)) is not Verdict.ILLEGAL:
                break
    if verdict not in (Verdict.TAKEN, Verdict.REWOUND):
        guide.overrule(token, verdict)
    return verdict is Verdict.TAKEN, exact


def _mask(guide: Guide, sampler: Sampler, logits: Floats) -> NDArray[np.bool_]:
    legal = guide.mask()
    mask = legal & (logits > -np.inf)
    # The guide always leaves a token that no known ban rules out. A logits processor's bans are not known.
    if sampler.has_processor and legal.any() and not mask.any() and not guide.is_accepting:
        raise GenerationError(_NOTHING_LEFT)
    return mask


def _exact_mask(guide: Guide, sampler: Sampler, logits: Floats) -> NDArray[np.bool_]:
    """A mask may allow too much. Check its likeliest tokens in full, so that none crowds out a legal one."""
    mask, passed = _mask(guide, sampler, logits), set[int]()
    deadline = time.perf_counter() + MAX_DRAW_SECONDS / 2

    def in_time(_: int) -> bool:
        return time.perf_counter() < deadline

    for attempt in takewhile(in_time, range(MAX_DRAWS)):
        if not mask.any():
            break
        ids, weights = sampler.candidates(logits, mask)
        unchecked = [id_ for id_ in ids[likeliest(weights, MAX_ALTERNATIVES)].tolist() if id_ not in passed]
        refused = [id_ for id_ in takewhile(in_time, unchecked) if guide.refuses(id_)]
        if not refused:
            break
        passed.update(unchecked)
        for n, id_ in enumerate(takewhile(in_time, refused)):
            guide.narrow(mask, id_, wanted=attempt == 0, thoroughly=(attempt, n) == (_THOROUGH_AFTER, 0))
    return mask
