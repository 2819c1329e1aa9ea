"""Choices that take more than one row of logits: among whole options, and with the text set against none."""

from itertools import takewhile

import numpy as np

from handrail.engine.choice import choose
from handrail.engine.evidence import contrasted
from handrail.engine.fields import write_down
from handrail.engine.job import Job
from handrail.engine.probes import Errand, Probe
from handrail.engine.scales import Scales
from handrail.engine.weighing import NEGLIGIBLE, Weighing
from handrail.guide.guide import Guide
from handrail.guide.listing import Option
from handrail.sampling.logprobs import log_softmax
from handrail.text.tokenizer import Vocabulary
from handrail.types import Floats


def pick_option(job: Job, guide: Guide) -> Errand:
    answer, sampler, index = job.answer, job.sampler, len(job.answer)
    guide.hold()
    if len(options := guide.options()) < 2:
        return
    only_the_best = sampler.greedy and not (job.settings.confidence or job.grounded)
    weighing = Weighing(job, index, options, 0 if only_the_best else NEGLIGIBLE)
    weighing.adjusts = True
    yield from weighing.waves()
    scales = Scales(options, weighing.logprobs)
    if job.grounded:
        yield from weigh_bare(job, index, scales)
    if not weighing.adjustments.any():
        answer.weighed[index] = scales
    scores = (scales.log_shares(grounded=job.grounded) + weighing.adjustments).astype(np.float32)
    if scores.max() > -np.inf:
        chosen = options[sampler.draw(scores, None, index)]
        answer.written.discarded_tokens -= len(chosen.tokens)
        _write(job, guide, chosen)


def weigh_bare(job: Job, index: int, scales: Scales) -> Errand:
    read = np.flatnonzero(scales.own > -np.inf)
    scales.bare = np.full(len(scales.own), -np.inf)
    if len(read):
        weighing = Weighing(job, index, [scales.options[n] for n in read.tolist()], -np.inf, bare=True)
        yield from weighing.waves()
        scales.bare[read] = weighing.logprobs


def pick_token(job: Job, guide: Guide, vocabulary: Vocabulary) -> Errand:
    """A token that the model all but rules out stays out, however much the text raises it."""
    ids, rows = job.answer.written.ids, dict[bool, Floats]()

    def probe(*, bare: bool) -> Probe:
        return Probe(job, ids, len(ids), lambda _, logits: rows.update({bare: logits.copy()}), bare=bare)

    yield [probe(bare=False), probe(bare=True)]
    own = log_softmax(rows[False])
    legal, nulls = np.where(guide.mask(), own, -np.inf), guide.null_ids()
    scores = np.where(own >= legal.max() + NEGLIGIBLE, contrasted(own, log_softmax(rows[True])), 2 * own)
    # A null is not drawn from the text, so setting the text against none says nothing about it.
    scores[nulls] = 2 * own[nulls]
    if guide.written.text[-1:] in b'"':  # At a value's start. The space before a word is no part of it.
        spaced = guide.lister.lexicon.ids_starting_with(b" ")
        scores[spaced] = 2 * own[spaced]
    if legal.argmax() in nulls:
        scores = own
    job.answer.written.discarded_tokens += 1
    choose(job.answer, job.sampler, scores.astype(np.float32), vocabulary)


def _write(job: Job, guide: Guide, option: Option) -> None:
    last = option.ends.tolist() if len(option.ends) == 1 else []
    tokens = takewhile(lambda _: not guide.finished, [*option.tokens, *last])
    if write_down(job, guide, ((token, False) for token in tokens)) and not last:
        guide.hold(option.ends)
