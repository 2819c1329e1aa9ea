"""Turning questions into jobs, on the caller's thread, and handing them in."""

import time
from collections.abc import Sequence
from typing import Any, Protocol

from handrail.api.ask import Ask
from handrail.api.jobs import Job
from handrail.api.results import refusal
from handrail.backends.protocol import Backend
from handrail.constraints.compiler import compile
from handrail.engine.evidence import Basis
from handrail.engine.intake import Intake
from handrail.engine.leases import Lease
from handrail.engine.runner import Runner
from handrail.errors import ClosedError, GenerationError, HandrailError, InputError, OptionError
from handrail.text.prompts import Prompter
from handrail.types import Result

#: More answers in one call are refused, because all their prompts are held at once.
MAX_QUESTIONS = 10_000

#: An answer that is ready to start, or the result of one that was refused.
Prepared = Job[Any] | Result[Any]


class Source(Protocol):
    """What questions are put to."""

    _lease: Lease | None

    def _render(self, ask: Ask[Any]) -> list[int]: ...

    def _basis(self, ask: Ask[Any]) -> Basis | None: ...


class Desk:
    def __init__(self, backend: Backend, prompter: Prompter, draft: Backend | None) -> None:
        self.prompter = prompter
        self.vocabulary = backend.tokenizer.vocabulary
        self.limits = backend.limits
        self.intake = Intake(backend.tokenizer, backend.limits, reasons=prompter.supports_thinking)
        self.runner = Runner(backend, draft)

    def prepare(
        self, ask: Ask[Any], source: Source | list[int], created_at: float | None = None
    ) -> list[Job[Any]]:
        """A job for each sample. `source` gives the prompt's ids, or is them."""
        self.runner.check_open()
        created_at = created_at or time.perf_counter()
        ids, lease = (source, None) if isinstance(source, list) else (source._render(ask), source._lease)
        self.intake.check_length(ids)  # Before compiling, which may be slow.
        constraint = None if ask.constraint is None else compile(ask.constraint)
        settings, basis = ask._settings, None
        if (settings.grounded or settings.confidence) and not isinstance(source, list):
            basis = source._basis(ask)
        if settings.grounded and basis is None and not settings.careful:
            raise OptionError("grounded needs a text that the question is about: use a context, or /v1/ask.")
        works = self.intake.jobs(ids, constraint, settings, created_at, basis)
        for work in works:
            work.lease = lease
        return [
            Job(work, constraint, ask.id, n, self.vocabulary, self.runner, self)
            for n, work in enumerate(works)
        ]

    def prepare_all(self, asks: Sequence[Ask[Any]], source: Source) -> list[Prepared]:
        """A question that cannot be asked fails alone."""
        self.runner.check_open()
        if (count := sum(ask._settings.n for ask in asks)) > MAX_QUESTIONS:
            raise InputError(f"There are {count} questions, and the limit for one call is {MAX_QUESTIONS}.")
        created_at = time.perf_counter()
        prepared: list[Prepared] = []
        for ask in asks:
            try:
                prepared += self.prepare(ask, source, created_at)
                continue
            except ClosedError:
                raise
            except HandrailError as error:
                failure = error
            except Exception as error:
                failure = GenerationError(f"Preparing the question failed with {type(error).__name__}.")
                failure.__cause__ = error
            prepared += [refusal(ask.id, failure, sample) for sample in range(ask._settings.n)]
        return prepared

    def start(self, prepared: Sequence[Prepared]) -> list[Job[Any]]:
        jobs = [each for each in prepared if isinstance(each, Job)]
        self.runner.submit([job._work for job in jobs])
        return jobs

    def run(self, prepared: Sequence[Prepared]) -> list[Result[Any]]:
        jobs = self.start(prepared)
        try:
            return [each.result() if isinstance(each, Job) else each for each in prepared]
        finally:
            for job in jobs:
                job.cancel()

    async def run_async(self, prepared: Sequence[Prepared]) -> list[Result[Any]]:
        jobs = self.start(prepared)
        try:
            return [await each if isinstance(each, Job) else each for each in prepared]
        finally:
            for job in jobs:
                job.cancel()
