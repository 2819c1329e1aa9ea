"""`particles`: sequential Monte Carlo, for the model's distribution given that the answer is valid.

Each particle draws among the legal tokens, and its weight takes the chance that the model gave to those: to
all of them at a draw, and to the one token where the text is dictated. Particles that agree are one strand.

Particles are compared only when all have just been pushed by the constraint, or have ended. Comparing them
at each token would set one that has paid for a key against one that is putting it off, and favour rambling.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from handrail.engine.answer import Answer
from handrail.engine.choice import MAX_DRAWS, choose
from handrail.engine.job import Job
from handrail.engine.probes import Errand, Probe
from handrail.guide.rules import Verdict
from handrail.sampling.draw import share_out
from handrail.sampling.logprobs import FLOOR, log_softmax, log_sum
from handrail.text.tokenizer import Vocabulary
from handrail.types import Floats

#: A step that keeps less of a particle's weight counts as a push.
_PUSH = math.log(0.5)


@dataclass(slots=True)
class _Strand:
    answer: Answer
    particles: int
    #: How many of the job's own tokens it still has.
    kept: int
    #: Logarithms: each particle's weight, what that was when it was last looked at, and the text's chance.
    weight: float = 0.0
    earlier_weight: float = 0.0
    logprob: float = 0.0
    #: The tokens that those numbers cover. The end of the answer counts as one more.
    covered: int = 0
    pushed: bool = False
    #: What became of it in the last wave.
    heirs: list["_Strand"] = field(default_factory=list)

    @property
    def last_row(self) -> int:
        """After how many tokens the last logits are needed."""
        answer, guide = self.answer, self.answer.guide
        ends_unasked = guide is not None and guide.finished and not (answer.written.stopped or answer.cut)
        return len(answer) - (answer.ending is not None and not ends_unasked)

    @property
    def done(self) -> bool:
        return self.covered > self.last_row


class Swarm:
    def __init__(self, job: Job, vocabulary: Vocabulary) -> None:
        self._job, self._vocabulary, self._sampler = job, vocabulary, job.sampler.warmed()
        self._size, self._waves, self._written_tokens = job.settings.particles, 0, len(job.answer)

    def waves(self) -> Errand:
        job = self._job
        strands = [_Strand(job.answer.fork(), self._size, len(job.answer))]
        while True:
            if len(strands) == 1:  # What all particles share cannot tell them apart.
                strands[0].covered = len(strands[0].answer) + (strands[0].answer.ending is not None)
            if all(strand.done for strand in strands):
                break
            if not (going := [strand for strand in strands if not (strand.done or strand.pushed)]):
                strands = self._compared(strands)
                continue
            self._waves += 1
            yield [
                Probe(job, each.answer.written.ids[: each.last_row], each.covered, partial(self._take, each))
                for each in going
            ]
            strands = [heir for strand in strands for heir in strand.heirs or [strand]]
        winner = self._winner(strands)
        written = winner.answer.written
        written.discarded_tokens = job.answer.written.discarded_tokens + self._written_tokens - len(written)
        written.count_as_new(winner.kept)
        job.part = job.answer = winner.answer

    def _take(self, strand: _Strand, count: int, model_logits: Floats) -> None:
        answer = strand.answer
        logits = self._sampler.adjust(model_logits, answer.written.ids[:count])
        logprobs = log_softmax(logits, self._sampler.temperature)
        strand.covered = count + 1
        if count == len(answer) and not answer.ending:
            strand.heirs = self._drawn(strand, model_logits, logits, logprobs)
            return
        given = answer.written.ids[count : count + 1] or list(self._sampler.stop_ids)
        chance = max(FLOOR, log_sum(logprobs[given]))
        strand.weight, strand.logprob = strand.weight + chance, strand.logprob + chance

    def _drawn(
        self, strand: _Strand, model_logits: Floats, logits: Floats, logprobs: np.ndarray
    ) -> list[_Strand]:
        guide = strand.answer.guide
        assert guide is not None
        mask = guide.mask() & guide.snapshot().legal(logprobs)
        offset = self._sampler.uniform(self._waves, hash(tuple(strand.answer.written.ids)))
        for _ in range(MAX_DRAWS):
            if not mask.any():
                break
            ids, weights = self._sampler.candidates(logits, mask)
            counts = share_out(weights, strand.particles, offset)
            drawn = dict(zip(ids[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True))
            if refused := list(filter(guide.refuses, drawn)):
                for token in refused:
                    guide.narrow(mask, token, wanted=False)
                continue
            strand.weight += max(FLOOR, log_sum(logprobs[mask]))
            heirs = list[_Strand]()
            for token, particles in drawn.items():
                answer = strand.answer if len(heirs) + 1 == len(drawn) else strand.answer.fork()
                heirs.append(self._heir(strand, answer, particles, token, model_logits))
                heirs[-1].logprob += logprobs[token]
            return heirs
        strand.weight, strand.logprob = strand.weight + FLOOR, strand.logprob + FLOOR
        return [self._heir(strand, strand.answer, strand.particles, None, model_logits)]

    def _heir(
        self, strand: _Strand, answer: Answer, particles: int, token: int | None, logits: Floats
    ) -> _Strand:
        guide, written = answer.guide, answer.written
        assert guide is not None
        length, before = len(answer), len(answer) + written.discarded_tokens
        if token is None or (verdict := guide.try_consume(token)) is Verdict.ILLEGAL:
            choose(answer, self._sampler, logits, self._vocabulary)
        elif verdict in (Verdict.TOO_LONG, Verdict.LOOP):
            guide.overrule(token, verdict)
        guide.consume_forced()
        kept = answer.review()
        self._written_tokens += len(answer) + written.discarded_tokens - before
        return replace(
            strand,
            answer=answer,
            particles=particles,
            kept=min(strand.kept, kept),
            covered=kept + (kept == length < len(answer) and not written.forced[length]),
            pushed=strand.weight - strand.earlier_weight < _PUSH,
            earlier_weight=strand.weight,
            heirs=[],
        )

    def _compared(self, strands: list[_Strand]) -> list[_Strand]:
        """Resample, if the weights are so uneven that the particles are worth less than half their number."""
        particles, weights = self._weighed(strands)
        if (particles @ weights) ** 2 >= self._size / 2 * (particles @ weights**2):
            return [replace(strand, pushed=False) for strand in strands]
        counts = share_out(particles * weights, self._size, self._sampler.uniform(self._waves, -1))
        return [
            replace(strand, particles=count, weight=0, earlier_weight=0, pushed=False)
            for strand, count in zip(strands, counts.tolist(), strict=True)
            if count
        ]

    def _winner(self, strands: list[_Strand]) -> _Strand:
        if self._job.sampler.greedy:
            return max(strands, key=lambda strand: strand.logprob)
        particles, weights = self._weighed(strands)
        return strands[
            int(share_out(particles * weights, 1, self._sampler.uniform(self._waves, -2)).argmax())
        ]

    @staticmethod
    def _weighed(strands: list[_Strand]) -> tuple[np.ndarray, np.ndarray]:
        weights = np.array([strand.weight for strand in strands])
        return np.array([strand.particles for strand in strands]), np.exp(weights - weights.max())
