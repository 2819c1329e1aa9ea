"""One answer while it is written: its tokens, their scores, its end, and how much of it is final."""

import copy
from dataclasses import dataclass

from handrail.engine.readings import Reading, read
from handrail.engine.scales import Scales
from handrail.guide.guide import Guide
from handrail.options import SamplingParams
from handrail.sampling.logprobs import Score, certain_score, model_score
from handrail.text.stops import Stops
from handrail.text.written import Written
from handrail.types import FinishReason, Floats


@dataclass(frozen=True, slots=True)
class Step:
    """A final token. `data` is cut where a stop string starts."""

    id: int
    data: bytes
    forced: bool
    score: Score | None
    reading: Reading | None = None


class Answer:
    """Another thread may read the steps below `committed`, which never change."""

    def __init__(
        self,
        settings: SamplingParams,
        budget: int,
        stops: Stops | None,
        written: Written,
        guide: Guide | None = None,
    ) -> None:
        self.budget, self.guide, self._stops = budget, guide, stops
        self.written = written
        self._alternatives = settings.logprobs
        self.scores_draws = settings.logprobs is not None and settings.logprobs_mode == "sampled"
        self._scores_rows = settings.logprobs is not None and not self.scores_draws
        self._scores: dict[int, Score] = {}
        #: Set to a list before the start, it gets the model's logits for each token.
        self.logits: list[Floats] | None = None
        self._readings: dict[int, Reading] | None = {} if settings.confidence else None
        #: By the places at which an option was picked.
        self.weighed: dict[int, Scales] = {}
        self._rows_seen = 0
        self.committed = 0
        #: Set once the answer is whole.
        self.ending: FinishReason | None = None
        #: Where a stop string cuts the text, and which.
        self.cut: tuple[int, str] | None = None

    def __len__(self) -> int:
        return len(self.written)

    @property
    def scored(self) -> int:
        """How many tokens need no more logits."""
        wants_rows = self._scores_rows or self.logits is not None or self._readings is not None
        return self._rows_seen if wants_rows else len(self)

    def fork(self) -> "Answer":
        """Forks share their scores, so only one of them may ever get more."""
        assert self.guide is not None
        other = copy.copy(self)
        other.written = self.written.fork()
        other.guide = self.guide.fork(other.written)
        return other

    def extend(self, tokens: int) -> None:
        self.budget += tokens
        if self.guide:
            self.guide.extend(tokens)

    def score_draw(self, score: Score) -> None:
        self._scores[len(self) - 1] = score

    def score_next(self, logits: Floats) -> None:
        """Give the first token that is not `scored` the logits that it followed."""
        index = self._rows_seen
        if self._scores_rows:
            self._scores[index] = model_score(logits, self.written.ids[index], self._alternatives or 0)
        if self.logits is not None:
            self.logits[index:] = [logits.copy()]
        if self._readings is not None:
            snapshot, written = self.guide.snapshots.pop(index) if self.guide else None, self.written
            self._readings[index] = read(logits, snapshot, written.ids[index], forced=written.forced[index])
        self._rows_seen += 1

    def review(self) -> int:
        """Look at what has changed, and at whether the answer ends. Returns how many tokens are as before."""
        written, guide = self.written, self.guide
        kept = written.take_unchanged()
        self._rows_seen = min(self._rows_seen, kept)
        while self.weighed and next(reversed(self.weighed)) > kept:
            self.weighed.popitem()
        if self._stops and not (self.cut and kept == len(written)):
            self.cut = self._stops.find(written.text, written.offsets[kept])
        if self.cut or written.stopped or (guide and guide.finished):
            self.ending = "length" if guide and guide.hit_budget else "stop"
        elif len(self) == self.budget:
            self.ending = "length"
        return kept

    def commit(self) -> bool:
        """Release the tokens that nothing can change any more. Returns whether there are any."""
        written = self.written
        final = min(self.scored, self.guide.committed if self.guide else len(self))
        if self.ending or final <= self.committed:  # The last tokens come with the outcome.
            return False
        if self._stops:
            span = written.offsets[self.committed], written.offsets[final]
            final = min(final, written.tokens_before(self._stops.undecided_from(written.text, *span)))
        before, self.committed = self.committed, final
        return final > before

    def steps(self, start: int, stop: int) -> list[Step]:
        written, steps = self.written, []
        for index in range(start, stop):
            token, forced, data = written.ids[index], written.forced[index], written.piece(index)
            if self.cut:
                data = data[: max(0, self.cut[0] - written.offsets[index])]
            dictated = self.scores_draws and (forced or index not in self._scores)
            score = certain_score(token, self._alternatives or 0) if dictated else self._scores.get(index)
            steps.append(Step(token, data, forced, score, self._readings[index] if self._readings else None))
        return steps
