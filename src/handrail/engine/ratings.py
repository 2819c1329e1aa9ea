"""`confidence`: a probability for each value of a finished answer."""

import itertools
import json
import math

from handrail.constraints.guide import Guide
from handrail.constraints.layout import Field
from handrail.engine.answer import Answer, Shares
from handrail.engine.job import Job
from handrail.engine.probes import Errand
from handrail.engine.weighing import Weighing
from handrail.types import Confidence


def rate(job: Job, guide: Guide) -> Errand:
    answer, fields = job.answer, guide.fields()
    shares, weighings = dict[str, Shares](), dict[str, Weighing]()
    for pointer, field in fields.items():
        index = field.tokens.start
        options = guide.lister.options(field.start, field.lead)
        options = [each for each in options if index + len(each.tokens) <= answer.budget]
        picked = (answer.weighed.get(n, ()) for n in field.tokens)
        if known := next((each for each in picked if _values(each) == [o.value for o in options]), None):
            shares[pointer] = list(zip(options, (share for _, share in known), strict=True))
        elif len(options) == 1:
            shares[pointer] = [(options[0], 1.0)]
        elif options and (index or not guide.heals):
            weighings[pointer] = Weighing(job, index, options)
    for waves in itertools.zip_longest(*(each.waves() for each in weighings.values()), fillvalue=()):
        yield list(itertools.chain(*waves))
    answer.written.discarded_tokens += sum(each.read_tokens for each in weighings.values())
    shares |= {pointer: each.shares() for pointer, each in weighings.items()}
    job.ratings = {}
    for pointer, field in fields.items():
        if pointer or not field.has_members:
            own = shares.get(pointer, ())
            filled_in = any(f"{each}/".startswith(f"{pointer}/") for each in guide.shortened)
            job.ratings[pointer] = Confidence(0 if filled_in else _chance(answer, field, own), _by_value(own))


def _chance(answer: Answer, field: Field, shares: Shares) -> float:
    steps = answer.steps(field.tokens.start, field.tokens.stop)
    text = b"".join(step.data for step in steps)
    if fitting := [option for option, _ in shares if text.startswith(option.data)]:
        written = _exactly(max(fitting, key=lambda option: len(option.data)).value)
        return sum(share for option, share in shares if _exactly(option.value) == written)
    return math.exp(sum(step.reading.log_share for step in steps if step.reading))


def _by_value(shares: Shares) -> dict[object, float] | None:
    """As keys, true and 1 are the same. If both are there, all keys are JSON texts."""
    values, totals = _values(shares), dict[object, float]()
    keys = values if len(set(values)) == len(set(map(_exactly, values))) else list(map(json.dumps, values))
    for key, (_, share) in zip(keys, shares, strict=True):
        totals[key] = totals.get(key, 0) + share
    return dict(sorted(totals.items(), key=lambda pair: -pair[1])) or None


def _values(shares: Shares) -> list[object]:
    return [option.value for option, _ in shares]


def _exactly(value: object) -> tuple[bool, object]:
    return isinstance(value, bool), value
