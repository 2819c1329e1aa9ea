"""Advance: from a row of logits to the job's next tokens."""

import math
import operator
import time
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from handrail.backends.protocol import Floats
from handrail.constraints.guide import Guide, Verdict
from handrail.engine.job import Job
from handrail.errors import GenerationError
from handrail.sampling.draw import draw, uniform
from handrail.text.tokenizer import Vocabulary

#: After so many refused draws for one token, or so long, the engine writes it itself. Other jobs wait.
MAX_DRAWS, MAX_DRAW_SECONDS = 48, 1.0
_THOROUGH_AFTER = 3


class BadLogitsError(GenerationError):
    """The model's numbers are broken, so nothing cached can be trusted."""


def advance(job: Job, logits: Sequence[Floats], draft: list[int], vocabulary: Vocabulary) -> int:
    """Draw for as long as the answer follows the draft. Returns how much of the job's path is still right.

    `logits[n]` is the model's view after n tokens of the draft.
    """
    start, added = len(job.tokens), list[int]()
    job.unchanged = len(job.path)
    while job.ending is None and job.unchanged == len(job.path) and added == draft[: len(added)]:
        _draw_one(job, logits[len(added)], vocabulary)
        added = job.tokens[start:]
    agreed = sum(1 for _ in takewhile(bool, map(operator.eq, added, draft)))
    right = min(job.unchanged, start + agreed, len(job.tokens) - (job.ending is None))
    job.drafter.settle(len(draft), max(0, right - start), right)
    job.reached = right
    return right


def begin(job: Job, vocabulary: Vocabulary) -> None:
    """Add what the constraint dictates. It rides along with the next pass, or ends the job without one."""
    known = job.output_tokens
    if guide := job.guide:
        guide.take_forced()
        known = job.follow_guide()
    _check_end(job, known, vocabulary)


def _draw_one(job: Job, logits: Floats, vocabulary: Vocabulary) -> None:
    best = int(logits.argmax())  # The first NaN, if there is one.
    if not math.isfinite(logits[best]):
        raise BadLogitsError(
            "The model gave NaN or infinite logits. Try kv_cache='f32', or get the model's files again."
        )
    temperature = job.settings.temperature
    token = draw(logits, temperature, uniform(job.seed, job.output_tokens)) if temperature else best
    if job.guide:
        _draw_guided(job, job.guide, logits, token)
        begin(job, vocabulary)
    else:
        job.tokens.append(token)
        job.forced.append(False)
        _check_end(job, job.output_tokens - 1, vocabulary)


def _draw_guided(job: Job, guide: Guide, logits: Floats, token: int) -> None:
    """The first draw was made without a mask, as most are legal. Drawing again among the rest is exact."""
    verdict = guide.offer(token) if (offered := guide.allows(token)) else Verdict.ILLEGAL
    if verdict is Verdict.ILLEGAL:
        mask = guide.mask() & (logits > -np.inf)
        deadline = time.perf_counter() + MAX_DRAW_SECONDS
        for retry in range(1, MAX_DRAWS):
            if offered:
                guide.narrow(mask, token, thoroughly=retry == _THOROUGH_AFTER)
            if not len(legal := np.flatnonzero(mask)) or (offered and time.perf_counter() > deadline):
                break
            chance = uniform(job.seed, job.output_tokens, retry)
            token, offered = int(legal[draw(logits[legal], job.settings.temperature, chance)]), True
            if (verdict := guide.offer(token)) is not Verdict.ILLEGAL:
                break
    if verdict is not Verdict.TAKEN:
        guide.overrule(token, verdict)


def _check_end(job: Job, known_tokens: int, vocabulary: Vocabulary) -> None:
    if job.stops:
        pieces = list(map(vocabulary.answer_bytes, job.tokens[job.prompt_length :]))
        job.text_bytes = job.stops.find(b"".join(pieces), sum(map(len, pieces[:known_tokens])))
    guide = job.guide
    if (
        job.text_bytes is not None
        or (job.output_tokens and job.tokens[-1] in vocabulary.stop_ids)
        or (guide and guide.finished)
    ):
        job.ending = "length" if guide and guide.pressed else "stop"
    elif job.output_tokens == job.budget:
        job.ending = "length"
