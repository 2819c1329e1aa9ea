"""One question on its way through the engine."""

import math
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from handrail.constraints.guide import Guide
from handrail.engine.cache import Node
from handrail.engine.drafts import Drafter
from handrail.errors import HandrailError
from handrail.text.stops import Stops
from handrail.types import FinishReason, Settings, Usage


@dataclass(frozen=True, slots=True)
class Outcome:
    token_ids: Sequence[int]
    forced: Sequence[bool]
    usage: Usage
    finish_reason: FinishReason
    #: Whether the text satisfies the constraint.
    complete: bool = True
    failure: HandrailError | None = None
    shortened: Sequence[str] = ()
    #: Where a stop string cuts the text.
    text_bytes: int | None = None


class Job:
    """After it is submitted, only the engine's thread touches a job, except `cancelled` and `future`."""

    def __init__(
        self,
        prompt: Sequence[int],
        settings: Settings,
        budget: int,
        guide: Guide | None = None,
        stops: Stops | None = None,
        created_at: float | None = None,
    ) -> None:
        self.settings = settings
        self.guide = guide
        self.stops = stops
        self.seed = secrets.randbits(64) if settings.seed is None else settings.seed
        self.prompt_length = len(prompt)
        self.budget = budget
        self.future: Future[Outcome] = Future()
        self.future.set_running_or_notify_cancel()  # Cancelling goes through `cancelled`, to get a ledger.
        self.cancelled = False

        #: The prompt, then the answer so far.
        self.tokens = list(prompt)
        self.forced: list[bool] = []
        #: The cached nodes of the first tokens. Those beyond it have yet to go through the model.
        self.path: list[Node] = []
        self.drafter = Drafter()
        #: Lowered whenever tokens are taken back, to the number that stayed.
        self.unchanged = 0
        self.text_bytes: int | None = None
        #: Set once the answer is whole.
        self.ending: FinishReason | None = None

        #: (submission, place within it): the lower, the older.
        self.order = (0, 0)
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
        self.deadline = self.created_at + (settings.timeout or math.inf)

    @property
    def output_tokens(self) -> int:
        return len(self.forced)

    @property
    def unread(self) -> int:
        return len(self.tokens) - len(self.path)

    @property
    def reading(self) -> bool:
        return len(self.path) < self.prompt_length

    def follow_guide(self) -> int:
        """Copy the guide's answer. Returns how many of its tokens were here already."""
        assert self.guide is not None
        kept = self.guide.low_water
        if kept < self.output_tokens:
            self.unchanged = min(self.unchanged, self.prompt_length + kept)
        self.tokens[self.prompt_length + kept :] = self.guide.tokens[kept:]
        self.forced[kept:] = self.guide.forced[kept:]
        self.guide.low_water = len(self.guide.tokens)
        return kept

    def record_pass(self, computed: range, started_at: float, ended_at: float) -> None:
        """Enter a pass in the ledger. It computed the tokens at the positions `computed`."""
        prompt = range(computed.start, min(computed.stop, self.prompt_length))
        again = len(range(prompt.start, min(prompt.stop, self.reached)))
        self.recomputed_tokens += again
        self.computed_prompt_tokens += len(prompt) - again
        self.reached = max(self.reached, computed.stop)
        self.forward_passes += 1
        if self.started_at is None:
            self.started_at = started_at
        if self.read_at is None and self.reached >= self.prompt_length:
            self.read_at = ended_at

    def outcome(self, reason: FinishReason, failure: HandrailError | None = None) -> Outcome:
        now, guide = time.perf_counter(), self.guide
        started_at, read_at = self.started_at or now, self.read_at or now
        # A job that ended before its prompt was read has no answer, not even a forced start.
        written = self.output_tokens if self.read_at else 0
        prompt_tokens = min(self.reached, self.prompt_length)
        usage = Usage(
            prompt_tokens=prompt_tokens,
            cached_tokens=prompt_tokens - self.computed_prompt_tokens,
            output_tokens=written,
            forced_tokens=sum(self.forced[:written]),
            accepted_draft_tokens=self.drafter.accepted,
            rejected_draft_tokens=self.drafter.rejected,
            discarded_tokens=guide.discarded_tokens if guide else 0,
            recomputed_tokens=self.recomputed_tokens,
            forward_passes=self.forward_passes,
            queue_seconds=started_at - self.created_at,
            prefill_seconds=read_at - started_at,
            generate_seconds=now - read_at,
        )
        stopped = self.text_bytes is not None
        complete = failure is None and (stopped or guide is None or guide.complete)
        shortened = list(guide.shortened) if guide else []
        if guide and complete and (stopped or not guide.finished):  # Valid, but it might have gone on.
            shortened = list(dict.fromkeys([*shortened, ""]))
        answer = self.tokens[self.prompt_length :][:written]
        return Outcome(
            answer, self.forced[:written], usage, reason, complete, failure, shortened, self.text_bytes
        )
