"""Advance: from a job's rows of logits to its next tokens and their scores."""

import math
import operator
from collections.abc import Sequence
from itertools import takewhile

from handrail.engine.choice import choose
from handrail.engine.job import Job
from handrail.engine.scheduler import Branch
from handrail.errors import GenerationError
from handrail.text.tokenizer import Vocabulary
from handrail.types import Floats


class BadLogitsError(GenerationError):
    """The model's numbers are broken, so nothing cached can be trusted."""


def advance(
    job: Job, logits: Floats, rows: Sequence[int], branches: list[Branch], vocabulary: Vocabulary
) -> int:
    """Draw for as long as the answer follows a branch. Returns how much of the job's path is to stay.

    `rows` are for the end of the path. The branch that is followed moves from `branches` onto the path.
    """
    first_row, start, draft = len(job.path) - len(rows), len(job.tokens), list[int]()
    proposed, added = sum(len(branch.tokens) for branch in branches), list[int]()
    job.unchanged = len(job.path)
    while not job.part.ending and start <= job.unchanged == len(job.path) and added == draft[: len(added)]:
        if job.pauses:
            break
        choose(job.part, job.sampler, _sound(logits[rows[len(job.tokens) - 1 - first_row]]), vocabulary)
        begin(job)
        added = job.tokens[start:]
        followed = [each for each in branches if each.tokens[:1] == added[:1] and job.unchanged == start]
        if followed and not draft:
            branches.remove(branch := followed[0])
            job.path += branch.path[1:]
            draft, rows, job.unchanged = branch.tokens, [*rows, *branch.rows], len(job.path)
    agreed = sum(1 for _ in takewhile(bool, map(operator.eq, added, draft)))
    right = min(job.unchanged, start + agreed)
    while (position := job.unscored) is not None and first_row < position <= right:
        job.score(position, _sound(logits[rows[position - 1 - first_row]]))
    if job.part_is_done and job.part is not job.answer:
        job.end_thought()
        begin(job)
    right = min(right, job.unchanged if job.part_is_done else min(job.unchanged, job.wanted_rows.start))
    job.drafter.settle(proposed, max(0, right - start), right)
    return right


def begin(job: Job) -> None:
    """Add what the constraint dictates. It rides along with the next pass, or ends the job without one."""
    if job.part.guide:
        job.part.guide.consume_forced()
    job.follow_part()


def _sound(logits: Floats) -> Floats:
    if not math.isfinite(logits.max()):
        raise BadLogitsError(
            "The model gave NaN or infinite logits. Try kv_cache='f32', or get the model's files again."
        ) from FloatingPointError()
    return logits
