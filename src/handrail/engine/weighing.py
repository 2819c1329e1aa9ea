"""The model's chance for the whole text of each option. Options that start alike share those tokens."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from handrail.engine.job import Job
from handrail.engine.probes import Errand, Probe
from handrail.guide.listing import Option
from handrail.sampling.logprobs import log_softmax, log_sum
from handrail.types import Floats

#: An option whose start is already this much less likely than another's whole is not read to its end.
NEGLIGIBLE = math.log(1e-4)
#: Options that are read side by side. With more than `_FEW`, one goes ahead, to show which are worth it.
_WAVE, _FEW = 16, 6


class Weighing:
    def __init__(
        self, job: Job, index: int, options: Sequence[Option], margin: float, *, bare: bool = False
    ) -> None:
        """The options follow `index` tokens of the answer. With `bare`, the prompt lacks its text."""
        self._job, self._before, self._options = job, job.answer.written.ids[:index], options
        self._margin, self._bare = margin, bare
        self._sums = np.zeros(len(options))
        #: What the job's bias and penalties add to each.
        self.adjustments = np.zeros(len(options))
        self.adjusts = False
        self._rows_left = np.array([len(option.tokens) + 1 for option in options])
        #: For each start that has yet to be read, the options that have it.
        self._unread = defaultdict[tuple[int, ...], list[int]](list)
        for n, option in enumerate(options):
            for length in range(len(option.tokens) + 1):
                self._unread[option.tokens[:length]].append(n)

    @property
    def logprobs(self) -> NDArray[np.float64]:
        return np.where(self._rows_left == 0, self._sums, -np.inf)

    def waves(self) -> Errand:
        size = _WAVE if len(self._options) <= _FEW or self._bare else 1
        while hopeful := self._hopeful():
            claimed, probes = set[tuple[int, ...]](), []
            for tokens in (self._options[n].tokens for n in hopeful[:size]):
                starts = [tokens[:length] for length in range(len(tokens) + 1)]
                if fresh := [each for each in starts if each in self._unread and each not in claimed]:
                    claimed.update(fresh)
                    ids, first = [*self._before, *tokens], len(self._before) + len(fresh[0])
                    probes.append(Probe(self._job, ids, first, partial(self._take, tokens), bare=self._bare))
            self._job.answer.written.discarded_tokens += len(claimed - {()})
            yield probes
            size = _WAVE

    def _hopeful(self) -> list[int]:
        """The sum so far can only fall, so it bounds the whole."""
        bounds, best = self._sums + self.adjustments, (self.logprobs + self.adjustments).max()
        unfinished = np.flatnonzero((self._rows_left > 0) & (bounds > best + self._margin))
        return sorted(unfinished.tolist(), key=lambda n: -bounds[n])

    def _take(self, tokens: tuple[int, ...], count: int, logits: Floats) -> None:
        start, logprobs = tokens[: count - len(self._before)], log_softmax(logits)
        changed = self._job.sampler.adjust(logits, [*self._before, *start]) if self.adjusts else logits
        adjusted = None if changed is logits else self._adjusted(logprobs, logits, changed)
        for n in self._unread.pop(start):
            option = self._options[n]
            following = list(option.tokens[len(start) : len(start) + 1]) or option.ends
            self._sums[n] += (step := log_sum(logprobs[following]))
            self._rows_left[n] -= 1
            if adjusted is not None and step > -np.inf:
                self.adjustments[n] += log_sum(adjusted[following]) - step

    def _adjusted(
        self, logprobs: NDArray[np.float64], logits: Floats, changed: Floats
    ) -> NDArray[np.float64]:
        """Not normalised again, or a bias on one token would count against each later one."""
        with np.errstate(invalid="ignore"):
            added = np.where(np.isfinite(logits), changed - logits, 0)
        if len(finite := added[np.isfinite(added)]):
            added = added - np.median(finite)  # A hook may shift them all.
        if added.max() > 0:  # Then a sum can rise again, and no option is hopeless.
            self._margin = -np.inf
        adjusted: NDArray[np.float64] = logprobs + added
        return adjusted
