"""`grounded`: a rough answer is written and rated, and then copied with null for what is unsupported.

Writing null at once would be quicker, but a small model that has written one null goes on with more.
"""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence

from handrail.engine.fields import copy_ledgers, write_down
from handrail.engine.job import Job
from handrail.engine.probes import Errand
from handrail.guide.guide import Guide
from handrail.text.written import Written


def revise(job: Job, guide: Guide, rough: Job, spell: Callable[[bytes], list[int]]) -> Errand:
    job.rough = None
    rough.tokens, rough.part_start = job.tokens[: job.part_start], job.part_start
    yield [rough]
    outcome, written = rough.future.result(), rough.answer.written
    copy_ledgers(job, [outcome])
    doubts = {
        pointer: doubt for pointer, doubt in rough.doubts.items() if guide.lister.takes_null(doubt[0].start)
    }
    tokens = list(_with_nulls(written, [field.value_span(written) for field, _ in doubts.values()], spell))
    begun = guide.written.ids
    if len(tokens) > job.answer.budget or [token for token, _ in tokens[: len(begun)]] != begun:
        doubts, tokens = {}, list(_with_nulls(written, [], spell))
    write_down(job, guide, tokens[len(begun) :])
    guide.shortened |= dict.fromkeys(outcome.shortened)
    guide.hit_budget |= outcome.finish_reason == "length"
    if guide.written.ids == [token for token, _ in tokens]:
        if outcome.complete and not outcome.stop_string:
            guide.end()
        job.ratings = (rough.ratings or {}) | {pointer: rating for pointer, (_, rating) in doubts.items()}
    elif doubts:  # A rule between fields refused a null, and the model goes on from there.
        fields = guide.fields()
        doubts = {
            p: doubt
            for p, doubt in doubts.items()
            if p in fields and fields[p].spelling(guide.written) == b"null"
        }
    job.null_ratings = {pointer: rating for pointer, (_, rating) in doubts.items()}
    job.unsupported = {pointer: json.loads(field.spelling(written)) for pointer, (field, _) in doubts.items()}


def _with_nulls(
    written: Written, spans: Sequence[range], spell: Callable[[bytes], list[int]]
) -> Iterator[tuple[int, bool]]:
    """(token, whether it is forced). Only the tokens that touch a span are spelled anew."""
    offsets, replaced = written.offsets, {at: b"null" * (at == span.start) for span in spans for at in span}

    def touched(index: int) -> bool:
        return any(at in replaced for at in range(offsets[index], offsets[index + 1]))

    for changed, group in itertools.groupby(range(len(written)), touched):
        run = list(group)
        if changed:
            places = range(offsets[run[0]], offsets[run[-1] + 1])
            data = b"".join(replaced.get(at, bytes([written.text[at]])) for at in places)
            yield from ((token, True) for token in spell(data))
        else:
            yield from ((written.ids[n], written.forced[n]) for n in run)
