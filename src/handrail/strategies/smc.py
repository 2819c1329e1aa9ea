"""`particles`: sequential Monte Carlo, for the model's distribution given that the answer is valid.

Each particle draws among the legal tokens, and its weight takes the chance that the model gave to those: to
all of them at a draw, and to the one token where the text is forced. Equal particles form one group.

Particles are resampled only when each has just lost weight to the constraint, or has ended. Resampling at
every token would favour those that put off an unlikely forced token, such as the next key, and so ramble.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from handrail.engine.answer import Answer
from handrail.engine.logits_request import LogitsRequest
from handrail.engine.next_token import MAX_DRAWS, sample_next
from handrail.engine.request import Children, Request
from handrail.guide.rules import Verdict
from handrail.sampling.draw import systematic_resample
from handrail.sampling.logprobs import FLOOR, log_softmax, log_sum
from handrail.strategies.base import BaseStrategy
from handrail.types import Floats

#: A step that keeps less of a particle's weight counts as a push by the constraint.
_PUSH = math.log(0.5)


@dataclass(slots=True)
class _Group:
    answer: Answer
    particles: int
    #: How many of the tokens that the answer had at the start it still has.
    kept: int
    #: Logarithms: each particle's weight, that weight before the last draw, and the text's probability.
    weight: float = 0.0
    earlier_weight: float = 0.0
    logprob: float = 0.0
    #: The tokens that those numbers cover. The end of the answer counts as one more.
    covered: int = 0
    pushed: bool = False
    #: The groups that it split into at the last draw.
    successors: list["_Group"] = field(default_factory=list)

    @property
    def last_row(self) -> int:
        """The length of the answer's longest prefix whose next logits are needed."""
        answer, guide = self.answer, self.answer.guide
        ends_unasked = guide is not None and guide.finished and not (answer.written.stopped or answer.cut)
        return len(answer) - (answer.ending is not None and not ends_unasked)

    @property
    def done(self) -> bool:
        return self.covered > self.last_row


class SMC(BaseStrategy):
    def attach(self, request: Request) -> bool:
        return self.state.params.particles > 1

    def is_due(self, request: Request) -> bool:
        return not request.answer.ending

    def run(self, request: Request) -> Children:
        self._sampler, self._size = request.answer.sampler.never_greedy(), self.state.params.particles
        self._rounds, self._written_tokens = 0, len(request.answer)
        groups = [_Group(request.answer.fork(), self._size, len(request.answer))]
        while True:
            if len(groups) == 1:  # What all particles share cannot tell them apart.
                groups[0].covered = len(groups[0].answer) + (groups[0].answer.ending is not None)
            if all(group.done for group in groups):
                break
            if not (going := [group for group in groups if not (group.done or group.pushed)]):
                groups = self._resampled(groups)
                continue
            self._rounds += 1
            yield [
                LogitsRequest(
                    request, each.answer.written.ids[: each.last_row], each.covered, partial(self._take, each)
                )
                for each in going
            ]
            groups = [successor for group in groups for successor in group.successors or [group]]
        winner = self._winner(groups, greedy=request.answer.sampler.greedy)
        written = winner.answer.written
        written.discarded_tokens = (
            request.answer.written.discarded_tokens + self._written_tokens - len(written)
        )
        written.count_as_new(winner.kept)
        request.part = request.answer = winner.answer

    def _take(self, group: _Group, count: int, model_logits: Floats) -> None:
        answer = group.answer
        logits = self._sampler.adjust(model_logits, answer.written.ids[:count])
        logprobs = log_softmax(logits, self._sampler.temperature)
        group.covered = count + 1
        if count == len(answer) and not answer.ending:
            group.successors = self._sample(group, model_logits, logits, logprobs)
            return
        given = answer.written.ids[count : count + 1] or list(self._sampler.stop_ids)
        chance = max(FLOOR, log_sum(logprobs[given]))
        group.weight, group.logprob = group.weight + chance, group.logprob + chance

    def _sample(
        self, group: _Group, model_logits: Floats, logits: Floats, logprobs: np.ndarray
    ) -> list[_Group]:
        guide = group.answer.guide
        assert guide is not None
        mask = guide.mask() & guide.snapshot().legal(logprobs)
        offset = self._sampler.uniform(self._rounds, hash(tuple(group.answer.written.ids)))
        for _ in range(MAX_DRAWS):
            if not mask.any():
                break
            ids, weights = self._sampler.candidates(logits, mask)
            counts = systematic_resample(weights, group.particles, offset)
            drawn = dict(zip(ids[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True))
            if refused := list(filter(guide.refuses, drawn)):
                for token in refused:
                    guide.narrow(mask, token, wanted=False)
                continue
            group.weight += max(FLOOR, log_sum(logprobs[mask]))
            successors = list[_Group]()
            for token, particles in drawn.items():
                answer = group.answer if len(successors) + 1 == len(drawn) else group.answer.fork()
                successors.append(self._successor(group, answer, particles, token, model_logits))
                successors[-1].logprob += logprobs[token]
            return successors
        group.weight, group.logprob = group.weight + FLOOR, group.logprob + FLOOR
        return [self._successor(group, group.answer, group.particles, None, model_logits)]

    def _successor(
        self, group: _Group, answer: Answer, particles: int, token: int | None, logits: Floats
    ) -> _Group:
        guide, written = answer.guide, answer.written
        assert guide is not None
        length, before = len(answer), len(answer) + written.discarded_tokens
        if token is None or (verdict := guide.try_consume(token)) is Verdict.ILLEGAL:
            sample_next(answer, logits, self.state.tokenizer.vocabulary, self._sampler)
        elif verdict in (Verdict.TOO_LONG, Verdict.LOOP):
            guide.overrule(token, verdict)
        kept = answer.fast_forward()
        self._written_tokens += len(answer) + written.discarded_tokens - before
        return replace(
            group,
            answer=answer,
            particles=particles,
            kept=min(group.kept, kept),
            covered=kept + (kept == length < len(answer) and not written.forced[length]),
            pushed=group.weight - group.earlier_weight < _PUSH,
            earlier_weight=group.weight,
            successors=[],
        )

    def _resampled(self, groups: list[_Group]) -> list[_Group]:
        """Resample, if the effective sample size has fallen below half the number of particles."""
        particles, weights = self._weights(groups)
        if (particles @ weights) ** 2 >= self._size / 2 * (particles @ weights**2):
            return [replace(group, pushed=False) for group in groups]
        counts = systematic_resample(particles * weights, self._size, self._sampler.uniform(self._rounds, -1))
        return [
            replace(group, particles=count, weight=0, earlier_weight=0, pushed=False)
            for group, count in zip(groups, counts.tolist(), strict=True)
            if count
        ]

    def _winner(self, groups: list[_Group], *, greedy: bool) -> _Group:
        if greedy:
            return max(groups, key=lambda group: group.logprob)
        particles, weights = self._weights(groups)
        offset = self._sampler.uniform(self._rounds, -2)
        return groups[int(systematic_resample(particles * weights, 1, offset).argmax())]

    @staticmethod
    def _weights(groups: list[_Group]) -> tuple[np.ndarray, np.ndarray]:
        weights = np.array([group.weight for group in groups])
        return np.array([group.particles for group in groups]), np.exp(weights - weights.max())
