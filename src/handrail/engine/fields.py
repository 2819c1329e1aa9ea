"""`parallel_fields`: a job's fields are answered by helpers, and it then writes down what they found.

It does so under its own guide, token by token. So the budget and every rule between fields still hold: where
one refuses a token, the model takes over.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from handrail.engine.job import Job, Outcome
from handrail.engine.probes import Errand
from handrail.guide.guide import Guide
from handrail.guide.rules import Verdict


def answer_apart(job: Job, spell: Callable[[bytes], list[int]]) -> Errand:
    helpers, job.helpers = job.helpers, []
    yield helpers
    outcomes = [helper.future.result() for helper in helpers]
    copy_ledgers(job, outcomes)
    guide, found = job.answer.guide, [outcome for outcome in outcomes if outcome.complete]
    if guide is None or len(found) < len(outcomes):
        return
    write_down(job, guide, _joined(found, spell))
    guide.shortened |= {pointer: None for outcome in found for pointer in outcome.shortened if pointer}
    job.null_ratings = {pointer: each for helper in helpers for pointer, each in helper.null_ratings.items()}
    job.unsupported = {pointer: value for each in found for pointer, value in each.unsupported.items()}
    guide.hit_budget |= any(outcome.finish_reason == "length" for outcome in found)


def copy_ledgers(job: Job, outcomes: Sequence[Outcome]) -> None:
    job.drafter.accepted += sum(each.usage.accepted_draft_tokens for each in outcomes)
    job.drafter.rejected += sum(each.usage.rejected_draft_tokens for each in outcomes)
    job.answer.written.discarded_tokens += sum(each.usage.discarded_tokens for each in outcomes)


def write_down(job: Job, guide: Guide, tokens: Iterable[tuple[int, bool]]) -> bool:
    """Each comes with whether it was forced. It stops at the first that is refused, and then gives False."""
    for token, forced in tokens:
        if len(guide.written) == job.answer.budget or not guide.allows(token):
            return False
        if (verdict := guide.try_consume(token, forced=forced)) is not Verdict.TAKEN:
            if verdict in (Verdict.TOO_LONG, Verdict.LOOP):
                guide.overrule(token, verdict)
            return False
    return True


def _joined(outcomes: Sequence[Outcome], spell: Callable[[bytes], list[int]]) -> Iterator[tuple[int, bool]]:
    """The helpers' own tokens, but for those that hold their braces."""
    glue, separator = b"{", b""
    for outcome in outcomes:
        steps = [step for step in outcome.steps if step.data]
        if b"".join(step.data for step in steps) == b"{}":
            continue
        first, *inner, last = steps
        yield from ((token, True) for token in spell(glue + separator + first.data[1:]))
        yield from ((step.id, step.forced) for step in inner)
        glue, separator = last.data[:-1], b", "
    yield from ((token, True) for token in spell(glue + b"}"))
