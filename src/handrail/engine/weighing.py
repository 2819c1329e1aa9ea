"""The model's chance for the whole text of each option. Options that start alike share those tokens."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from handrail.backends.protocol import Floats
from handrail.constraints.guide import Guide, Verdict
from handrail.constraints.listing import Option
from handrail.engine.answer import Shares
from handrail.engine.job import Job
from handrail.engine.probes import Errand, Probe
from handrail.sampling.logprobs import log_softmax, log_sum
from handrail.sampling.sampler import Sampler

#: An option whose start is already this much less likely than another's whole is not read to its end.
NEGLIGIBLE = 1e-4
#: Options that are read side by side. With more than `_FEW`, one goes ahead, to show which are worth it.
_WAVE, _FEW = 16, 6


class Weighing:
    def __init__(
        self,
        job: Job,
        index: int,
        options: Sequence[Option],
        sampler: Sampler | None = None,
        negligible: float = NEGLIGIBLE,
    ) -> None:
        """The options follow `index` tokens of the answer. A `sampler` applies its bias and penalties."""
        self._job, self._before, self._options = job, job.answer.written.ids[:index], options
        self._sampler, self._margin = sampler, math.log(negligible)
        self._sums = np.zeros(len(options))
        self._rows_left = np.array([len(option.tokens) + 1 for option in options])
        #: For each start that has yet to be read, the options that have it.
        self._unread = defaultdict[tuple[int, ...], list[int]](list)
        for n, option in enumerate(options):
            for length in range(len(option.tokens) + 1):
                self._unread[option.tokens[:length]].append(n)
        self.read_tokens = -1
        #: Whether the sampler changed any logits.
        self.adjusted = False

    @property
    def logprobs(self) -> np.ndarray:
        return np.where(self._rows_left == 0, self._sums, -np.inf)

    def shares(self) -> Shares:
        logprobs = self.logprobs
        shares = np.exp(logprobs - log_sum(logprobs)) if logprobs.max() > -np.inf else []
        return [(option, float(share)) for option, share in zip(self._options, shares, strict=False)]

    def waves(self) -> Errand:
        size = _WAVE if len(self._options) <= _FEW else 1
        while hopeful := self._hopeful():
            claimed, probes = set[tuple[int, ...]](), []
            for tokens in (self._options[n].tokens for n in hopeful[:size]):
                starts = [tokens[:length] for length in range(len(tokens) + 1)]
                if fresh := [each for each in starts if each in self._unread and each not in claimed]:
                    claimed.update(fresh)
                    first = len(self._before) + len(fresh[0])
                    probes.append(
                        Probe(self._job, [*self._before, *tokens], first, partial(self._take, tokens))
                    )
            yield probes
            size = _WAVE

    def _hopeful(self) -> list[int]:
        """The sum so far can only fall, so it bounds the whole."""
        unfinished = np.flatnonzero((self._rows_left > 0) & (self._sums > self.logprobs.max() + self._margin))
        return sorted(unfinished.tolist(), key=lambda n: -self._sums[n])

    def _take(self, tokens: tuple[int, ...], count: int, logits: Floats) -> None:
        start = tokens[: count - len(self._before)]
        changed = self._sampler.adjust(logits, [*self._before, *start]) if self._sampler else logits
        logprobs = log_softmax(changed)
        self.adjusted |= changed is not logits
        self.read_tokens += 1
        for n in self._unread.pop(start):
            option = self._options[n]
            following = option.tokens[len(start) :]
            self._sums[n] += logprobs[following[0]] if following else log_sum(logprobs[option.ends])
            self._rows_left[n] -= 1


def pick(job: Job, guide: Guide) -> Errand:
    """`whole_options`: draw among the options, and write the one that wins."""
    answer, sampler, index = job.answer, job.sampler, len(job.answer)
    guide.hold()
    if len(options := guide.options()) < 2:
        return
    only_the_best = sampler.greedy and not job.settings.confidence
    weighing = Weighing(job, index, options, sampler, 1 if only_the_best else NEGLIGIBLE)
    yield from weighing.waves()
    answer.written.discarded_tokens += weighing.read_tokens
    if not weighing.adjusted:
        answer.weighed[index] = weighing.shares()
    if (logprobs := weighing.logprobs.astype(np.float32)).max() > -np.inf:
        chosen = options[sampler.draw(logprobs, None, index)]
        answer.written.discarded_tokens -= len(chosen.tokens)
        _write(chosen, guide, answer.budget)


def _write(option: Option, guide: Guide, budget: int) -> None:
    last = option.ends.tolist() if len(option.ends) == 1 else []
    for token in [*option.tokens, *last]:
        if guide.finished or len(guide.written) == budget or not guide.allows(token):
            return
        if (verdict := guide.offer(token)) is not Verdict.TAKEN:
            if verdict in (Verdict.TOO_LONG, Verdict.LOOP):
                guide.overrule(token, verdict)
            return
    if not last:
        guide.hold(option.ends)
