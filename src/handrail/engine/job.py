"""One question on its way through the engine."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from handrail.engine.answer import Answer, Step
from handrail.engine.cache import Node
from handrail.engine.drafts import Drafter
from handrail.engine.evidence import Basis
from handrail.engine.leases import Lease
from handrail.engine.thought import Thought
from handrail.errors import HandrailError
from handrail.guide.layout import Field
from handrail.options import SamplingParams
from handrail.sampling.logprobs import Score, model_score
from handrail.sampling.sampler import Sampler
from handrail.types import Confidence, FinishReason, Floats, Usage

#: `grounded` steers so many draws after dictated text. Later in a value, it would keep a quote from ending.
_CONTRASTED_TOKENS = 2


@dataclass(frozen=True, slots=True)
class Outcome:
    steps: Sequence[Step]
    usage: Usage
    finish_reason: FinishReason
    #: Whether the text satisfies the constraint.
    complete: bool = True
    failure: HandrailError | None = None
    shortened: Sequence[str] = ()
    stop_string: str | None = None
    thought: Sequence[Step] = ()
    unsupported: Mapping[str, object] = field(default_factory=dict)
    drift: float | None = None
    confidence: Mapping[str, Confidence] | None = None

    @property
    def token_ids(self) -> list[int]:
        return [step.id for step in self.steps]


class Job:
    """Once it is submitted, other threads may use only `cancelled`, `future` and committed tokens."""

    def __init__(
        self,
        prompt: Sequence[int],
        settings: SamplingParams,
        sampler: Sampler,
        answer: Answer,
        thought: Thought | None = None,
        created_at: float | None = None,
    ) -> None:
        self.settings, self.answer, self.thought, self._answer_sampler = settings, answer, thought, sampler
        self.prompt_length = len(prompt)
        #: What is being written now, by which sampler, and where in `tokens` it starts.
        self.part, self.sampler = (thought.answer, thought.sampler) if thought else (answer, sampler)
        self.part_start = len(prompt)
        self.future: Future[Outcome] = Future()
        self.future.set_running_or_notify_cancel()  # Cancelling goes through `cancelled`, to get a ledger.
        self.cancelled = False
        #: Called on the engine's thread when more tokens are committed. It must not block.
        self.on_tokens: Callable[[], None] = lambda: None

        #: The prompt, then the answer so far.
        self.tokens = list(prompt)
        #: One for each token of the prompt after the first, if they are asked for.
        self.prompt_scores: list[Score] = []
        #: The cached nodes of the first tokens. Those beyond it have yet to go through the model.
        self.path: list[Node] = []
        self.lease: Lease | None = None
        self.drafter = Drafter()
        #: Lowered whenever tokens are taken back, to the number that stayed.
        self.unchanged = 0

        #: Jobs that answer its fields first.
        self.helpers: list[Job] = []
        #: The errand that it is on, and the jobs of that errand's present wave.
        self.errand: Iterator[Sequence[Job]] | None = None
        self.wave: Sequence[Job] = ()
        #: The job whose errand this one is part of. That job's ledger counts its passes too.
        self.owner: Job | None = None
        self.ratings: dict[str, Confidence] | None = None

        #: Set if the question is about a text, and that matters.
        self.basis: Basis | None = None
        #: The job that writes a first version of its answer.
        self.rough: Job | None = None
        #: The values that would better be null, with the confidence in that; and those that were made null.
        self.doubts: dict[str, tuple[Field, Confidence]] = {}
        self.unsupported: dict[str, object] = {}
        self.null_ratings: dict[str, Confidence] = {}

        #: (submission, place within it, places within waves): the lower, the older.
        self.order: tuple[int, ...] = (0, 0)
        self.last_pass = -1
        #: Until then, it takes no part in passes that other jobs can use.
        self.rests_until = 0.0

        #: The most tokens that `path` has covered. Computing one of those again counts as recomputed.
        self.reached = 0
        self.computed_prompt_tokens = 0
        self.recomputed_tokens = 0
        self.forward_passes = 0
        self.created_at = time.perf_counter() if created_at is None else created_at
        self.started_at: float | None = None
        self.read_at: float | None = None
        self._last_pass_at: float | None = None
        self.deadline = self.created_at + (settings.timeout or math.inf)

    @property
    def root(self) -> "Job":
        return self.owner.root if self.owner else self

    @property
    def pauses(self) -> bool:
        """Whether an errand, and not a draw, gives its next token."""
        guide, settings = self.part.guide, self.settings
        if guide is None or self.part.ending:
            return False
        if self.rough or settings.particles > 1:
            return True
        last = guide.written.forced[-_CONTRASTED_TOKENS:]
        if self.grounded and (any(last) or len(last) < _CONTRASTED_TOKENS):
            return True
        return (settings.whole_options or self.grounded) and guide.at_options

    @property
    def grounded(self) -> bool:
        return self.settings.grounded and self.basis is not None

    @property
    def output_tokens(self) -> int:
        return len(self.tokens) - self.prompt_length

    @property
    def unread(self) -> int:
        return len(self.tokens) - len(self.path)

    @property
    def reading(self) -> bool:
        return len(self.path) < self.prompt_length

    @property
    def unscored(self) -> int | None:
        """The position of the first token that still needs the logits before it."""
        if self.settings.prompt_logprobs is not None and len(self.prompt_scores) + 1 < self.prompt_length:
            return len(self.prompt_scores) + 1
        left = len(self.part) - self.part.scored
        return len(self.tokens) - left if left else None

    @property
    def wanted_rows(self) -> range:
        """The positions whose logits are needed next. They are computed even if they are cached."""
        unscored, last = self.unscored, len(self.tokens) - 1
        if self.part.ending:  # An answer that is forced from start to end needs only its prompt read.
            last = max(self.prompt_length - 1, 0 if self.part.scored == len(self.part) else last - 1)
        return range(last if unscored is None else unscored - 1, last + 1)

    @property
    def part_is_done(self) -> bool:
        return self.part.ending is not None and self.read_at is not None and self.unscored is None

    def score(self, position: int, logits: Floats) -> None:
        """Take the logits before the token that is `unscored`."""
        if position < self.prompt_length:
            alternatives = self.settings.prompt_logprobs or 0
            self.prompt_scores.append(model_score(logits, self.tokens[position], alternatives))
        else:
            self.part.score_next(logits)

    def follow_part(self) -> None:
        """Bring `tokens` up to date."""
        kept = self.part.review()
        self._keep(self.part_start + kept)
        self.tokens += self.part.written.ids[kept:]

    def end_thought(self) -> None:
        assert self.thought is not None
        kept, bridge = self.thought.handover()
        self._keep(self.part_start + kept)
        self.tokens += bridge
        if self.thought.leaves_budget:
            self.answer.extend(self.part.budget - len(self.part))
        self.part.committed = len(self.part)
        self.part, self.sampler, self.part_start = self.answer, self._answer_sampler, len(self.tokens)

    def _keep(self, count: int) -> None:
        if count < len(self.tokens):
            self.unchanged = min(self.unchanged, count)
            del self.tokens[count:]

    def record_pass(self, computed: range, started_at: float, ended_at: float) -> None:
        """Enter a pass in the ledger. It computed the tokens at the positions `computed`."""
        prompt = range(computed.start, min(computed.stop, self.prompt_length))
        again = len(range(prompt.start, min(prompt.stop, self.reached)))
        self.recomputed_tokens += again
        self.computed_prompt_tokens += len(prompt) - again
        self.reached = max(self.reached, computed.stop)
        self.forward_passes += started_at != self._last_pass_at
        self._last_pass_at = started_at
        if self.started_at is None:
            self.started_at = started_at
        if self.read_at is None and self.reached >= self.prompt_length:
            self.read_at = ended_at
        if self.owner:
            self.owner.record_pass(computed, started_at, ended_at)

    def outcome(self, reason: FinishReason, failure: HandrailError | None = None) -> Outcome:
        now, answer, guide = time.perf_counter(), self.answer, self.answer.guide
        started_at, read_at = self.started_at or now, self.read_at or now
        # A job that ended before its prompt was read has no answer, not even a forced start.
        steps = answer.steps(0, answer.scored if self.read_at else 0)
        thought = self.thought.answer.steps(0, self.thought.answer.scored) if self.thought else []
        prompt_tokens = min(self.reached, self.prompt_length)
        usage = Usage(
            prompt_tokens=prompt_tokens,
            cached_tokens=prompt_tokens - self.computed_prompt_tokens,
            output_tokens=len(steps),
            forced_tokens=sum(step.forced for step in steps),
            accepted_draft_tokens=self.drafter.accepted,
            rejected_draft_tokens=self.drafter.rejected,
            discarded_tokens=answer.written.discarded_tokens,
            recomputed_tokens=self.recomputed_tokens,
            thinking_tokens=len(thought),
            forward_passes=self.forward_passes,
            queue_seconds=started_at - self.created_at,
            prefill_seconds=read_at - started_at,
            generate_seconds=now - read_at,
        )
        complete = failure is None and (answer.cut is not None or guide is None or guide.is_accepting)
        shortened = list(guide.shortened) if guide else []
        if guide and complete and (answer.cut or not guide.finished):  # Valid, but it might have gone on.
            shortened = list(dict.fromkeys([*shortened, ""]))
        stop_string = answer.cut and answer.cut[1]
        outcome = Outcome(
            steps, usage, reason, complete, failure, shortened, stop_string, thought, self.unsupported
        )
        if not self.settings.confidence:
            return outcome
        readings = [step.reading for step in steps if step.reading]
        free = {"": Confidence(math.exp(sum(each.log_share for each in readings)))}
        ratings = self.ratings or (free if complete and guide is None else {})
        return replace(outcome, drift=0.0 - sum(each.log_mass for each in readings), confidence=ratings)
