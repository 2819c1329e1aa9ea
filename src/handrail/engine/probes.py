"""Asking the model about tokens that are not the job's own, or not yet.

An *errand* is a generator of such jobs, a wave at a time. The job that sent it waits outside the scheduler.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from handrail.engine.answer import Answer
from handrail.engine.job import Job
from handrail.options import SamplingParams
from handrail.text.written import Written
from handrail.types import Floats

Errand: TypeAlias = Iterator[Sequence[Job]]

_NOTHING = SamplingParams()


class Probe(Job):
    """Reads `ids` as its owner's answer. `take(n, logits)` gets the logits after n, from n = `first` on."""

    def __init__(
        self,
        owner: Job,
        ids: Sequence[int],
        first: int,
        take: Callable[[int, Floats], None],
        *,
        bare: bool = False,
    ) -> None:
        """With `bare`, it reads the prompt without its text."""
        prompt = owner.basis.bare_prompt if bare and owner.basis else owner.tokens[: owner.prompt_length]
        super().__init__(prompt, _NOTHING, owner.sampler, Answer(_NOTHING, 0, None, Written()))
        self.tokens += owner.tokens[owner.prompt_length : owner.part_start]
        self._start, self._next, self._take, self._bare = len(self.tokens), first, take, bare
        self.tokens += ids
        self.part_start = len(self.tokens)

    @property
    def unscored(self) -> int | None:
        return position if (position := self._start + self._next) <= len(self.tokens) else None

    @property
    def wanted_rows(self) -> range:
        return range(self._start + self._next - 1, len(self.tokens))

    def record_pass(self, computed: range, started_at: float, ended_at: float) -> None:
        """To the owner, a bare prompt is part of its own, read again."""
        shift = self.owner.prompt_length - self.prompt_length if self._bare and self.owner else 0
        self.read_at = ended_at
        if self.owner:
            self.owner.record_pass(range(computed.start + shift, computed.stop + shift), started_at, ended_at)

    def score(self, position: int, logits: Floats) -> None:
        self._next += 1
        self._take(position - self._start, logits)
