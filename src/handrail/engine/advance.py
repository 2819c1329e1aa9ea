"""Advance: from a row of logits to the job's next tokens."""

import math
import operator
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from handrail.backends.protocol import Floats
from handrail.engine.job import Job
from handrail.errors import GenerationError
from handrail.sampling.draw import draw, uniform
from handrail.text.tokenizer import Vocabulary


class BadLogitsError(GenerationError):
    """The model's numbers are broken, so nothing cached can be trusted."""


def advance(job: Job, logits: Sequence[Floats], draft: list[int], vocabulary: Vocabulary) -> int:
    """Draw for as long as the answer follows the draft, and return how many of the draft's tokens it kept.

    `logits[n]` is the model's view after n tokens of the draft.
    """
    start, added = len(job.tokens), list[int]()
    while job.ending is None and added == draft[: len(added)]:
        _draw_one(job, logits[len(added)], vocabulary)
        added = job.tokens[start:]
    kept = sum(1 for _ in takewhile(bool, map(operator.eq, added, draft)))
    job.drafter.accepted += kept
    job.drafter.rejected += len(draft) - kept
    job.reached = max(job.reached, start + kept)
    return kept


def _draw_one(job: Job, logits: Floats, vocabulary: Vocabulary) -> None:
    token = _choose(job, logits)
    job.append(token, forced=False)
    if token in vocabulary.stop_ids:
        job.ending = "stop"
        return
    if job.matcher:
        job.matcher.advance(token)
    append_forced(job)


def append_forced(job: Job) -> None:
    """Add what the grammar dictates. It rides along with the next pass, or ends the job without one."""
    matcher = job.matcher
    while matcher and not matcher.finished and (tokens := matcher.forced()[: job.budget - job.output_tokens]):
        for token in tokens:
            matcher.advance(token)
            job.append(token, forced=True)
    if matcher and matcher.finished:
        job.ending = "stop"
    elif job.output_tokens == job.budget:
        job.ending = "length"


def _choose(job: Job, logits: Floats) -> int:
    best = int(logits.argmax())  # The first NaN, if there is one.
    if not math.isfinite(logits[best]):
        raise BadLogitsError(
            "The model gave NaN or infinite logits. Try kv_cache='f32', or get the model's files again."
        )
    temperature, matcher = job.settings.temperature, job.matcher
    if temperature == 0 and (matcher is None or matcher.allows(best)):
        return best
    chance = uniform(job.seed, job.output_tokens)
    if matcher is None:
        return draw(logits, temperature, chance)
    legal = np.flatnonzero(matcher.mask() & (logits > -np.inf))
    if not len(legal):
        raise GenerationError("No token of this model can continue the answer. Loosen the constraint.")
    return int(legal[draw(logits[legal], temperature, chance)])
