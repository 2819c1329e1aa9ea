"""`confidence`: a probability for each value of a finished answer."""

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from handrail.engine.job import Job
from handrail.engine.picking import weigh_bare
from handrail.engine.probes import Errand, Probe
from handrail.engine.scales import Scales
from handrail.engine.weighing import NEGLIGIBLE, Weighing
from handrail.guide.guide import Guide
from handrail.guide.layout import Field
from handrail.sampling.logprobs import model_score
from handrail.types import Confidence, Floats

#: Of the strings that the text does not support, about half are missed and not unsaid.
_UNSAID_SHARE = 0.5


@dataclass(slots=True)
class _Value:
    pointer: str
    field: Field
    scales: Scales | None = None


def rate(job: Job, guide: Guide) -> Errand:
    """Sets `job.ratings`, and `job.doubts` for the values that would better be null."""
    values = [_Value(*item) for item in guide.fields().items() if item[0] or not item[1].has_members]
    bare_logprobs = list[float]()
    errands = [_weigh(job, guide, value) for value in values]
    if job.basis and any(_string(job, value) is not None for value in values):
        errands.append(_read_bare(job, bare_logprobs))
    for waves in itertools.zip_longest(*errands, fillvalue=()):
        yield list(itertools.chain(*waves))
    job.ratings, shortened = {}, [*guide.shortened, *[""] * bool(job.answer.cut or not guide.finished)]
    for value in values:
        rating, as_null = (
            _listed(job, value, value.scales) if value.scales else _free(job, value, bare_logprobs)
        )
        if value.field.spelling(job.answer.written) == b"null":
            rating = job.null_ratings.get(value.pointer, rating)
        if any(f"{each}/".startswith(f"{value.pointer}/") for each in shortened):
            rating, as_null = Confidence(0, rating.options), None
        job.ratings[value.pointer] = rating
        if as_null is not None:
            job.doubts[value.pointer] = value.field, as_null


def _weigh(job: Job, guide: Guide, value: _Value) -> Errand:
    answer, field, index = job.answer, value.field, value.field.tokens.start
    options = guide.lister.options(field.start, field.lead)
    options = [each for each in options if index + len(each.tokens) <= answer.budget]
    if not options or (guide.heals and not index):
        return
    value.scales = scales = Scales(options, np.zeros(len(options)))
    picked = filter(None, map(answer.weighed.get, field.tokens))
    known = next((each for each in picked if each.values == scales.values), None)
    needs_bare = job.basis is not None and None in scales.values and len(options) > 1
    if known and (known.bare is not None or not needs_bare):  # Both sides must start at the same token.
        scales.own, scales.bare = known.own, known.bare
    elif len(options) > 1:
        weighing = Weighing(job, index, options, NEGLIGIBLE)
        yield from weighing.waves()
        scales.own = weighing.logprobs
        if needs_bare:
            yield from weigh_bare(job, index, scales)


def _read_bare(job: Job, logprobs: list[float]) -> Errand:
    ids = job.answer.written.ids

    def take(count: int, logits: Floats) -> None:
        logprobs.append(model_score(logits, ids[count], 0).logprob)

    job.answer.written.discarded_tokens += len(ids) - 1
    yield [Probe(job, ids[:-1], 0, take, bare=True)]


def _listed(job: Job, value: _Value, scales: Scales) -> tuple[Confidence, Confidence | None]:
    shares = scales.shares(job.basis, value.pointer, grounded=job.grounded).tolist()
    options, span = _by_value(scales.values, shares), value.field.tokens
    text = b"".join(step.data for step in job.answer.steps(span.start, span.stop))
    fitting = [option for option in scales.options if text.startswith(option.data)]
    written = [_exactly(max(fitting, key=lambda option: len(option.data)).value)] if fitting else []
    chance = sum(
        share for each, share in zip(scales.values, shares, strict=True) if _exactly(each) in written
    )
    null_wins = scales.values[shares.index(max(shares))] is None and written != [_exactly(None)]
    return Confidence(chance, options), Confidence(max(shares), options) if null_wins else None


def _free(job: Job, value: _Value, bare_logprobs: list[float]) -> tuple[Confidence, Confidence | None]:
    span = value.field.tokens
    steps = zip(span, job.answer.steps(span.start, span.stop), strict=True)
    drawn = {n: step.reading for n, step in steps if step.reading and not step.forced}
    chance, support = math.exp(sum(each.log_share for each in drawn.values())), 1.0
    if job.basis and drawn and (string := _string(job, value)) is not None:
        raised_by = sum(each.log_mass + each.log_share - bare_logprobs[n] for n, each in drawn.items())
        support = job.basis.string_support(string, raised_by)
    return Confidence(chance * support), Confidence(_UNSAID_SHARE * (1 - support)) if support < 0.5 else None


def _string(job: Job, value: _Value) -> str | None:
    spelled = value.field.spelling(job.answer.written)
    try:
        return str(json.loads(spelled)) if spelled.startswith(b'"') else None
    except ValueError:  # Not JSON after all.
        return None


def _by_value(values: list[object], shares: Sequence[float]) -> dict[object, float]:
    """As keys, true and 1 are the same. If both are there, all keys are JSON texts."""
    keys = values if len(set(values)) == len(set(map(_exactly, values))) else list(map(json.dumps, values))
    totals = dict[object, float]()
    for key, share in zip(keys, shares, strict=True):
        totals[key] = totals.get(key, 0) + share
    return dict(sorted(totals.items(), key=lambda pair: -pair[1]))


def _exactly(value: object) -> tuple[bool, object]:
    return isinstance(value, bool), value
