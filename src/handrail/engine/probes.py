"""Asking the model about tokens that are not the job's own, or not yet.

An *errand* is a generator of such jobs, a wave at a time. The job that sent it waits outside the scheduler.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from handrail.backends.protocol import Floats
from handrail.engine.answer import Answer
from handrail.engine.job import Job
from handrail.options import Settings

Errand: TypeAlias = Iterator[Sequence[Job]]

_NOTHING = Settings()


class Probe(Job):
    """Reads `ids` as its owner's answer. `take(n, logits)` gets the logits after n, from n = `first` on."""

    def __init__(
        self, owner: Job, ids: Sequence[int], first: int, take: Callable[[int, Floats], None]
    ) -> None:
        super().__init__(
            owner.tokens[: owner.part_start], _NOTHING, owner.sampler, Answer(_NOTHING, 0, None, None)
        )
        self.prompt_length = owner.prompt_length
        self._start, self._next, self._take = owner.part_start, first, take
        self.tokens += ids
        self.part_start = len(self.tokens)

    @property
    def unscored(self) -> int | None:
        return position if (position := self._start + self._next) <= len(self.tokens) else None

    @property
    def wanted_rows(self) -> range:
        return range(self._start + self._next - 1, len(self.tokens))

    def score(self, position: int, logits: Floats) -> None:
        self._next += 1
        self._take(position - self._start, logits)
