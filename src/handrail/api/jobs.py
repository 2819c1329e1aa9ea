"""Questions that have been handed to the engine."""

import asyncio
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, Generic

from handrail.api.ask import Ask
from handrail.api.results import refusal, result_of
from handrail.backends.protocol import Backend
from handrail.constraints.compiler import Constraint, compile
from handrail.constraints.lexicon import Lexicon
from handrail.constraints.start import guide_for, stops_for
from handrail.engine import job as engine
from handrail.engine.runner import Runner
from handrail.errors import (
    BudgetError,
    ClosedError,
    ContextLengthError,
    GenerationError,
    HandrailError,
    InputError,
)
from handrail.text.prompts import Prompter
from handrail.types import Result, T_co

#: More questions in one call are refused, because all their prompts are held at once.
MAX_QUESTIONS = 10_000


class Job(Generic[T_co]):
    """A running question. Wait for it with `result()` or `await`."""

    def __init__(
        self, desk: "Desk", id: str | None, work: engine.Job, constraint: Constraint[T_co] | None
    ) -> None:
        self._desk, self._id, self._work, self._constraint = desk, id, work, constraint
        self._result: Result[T_co] | None = None

    def done(self) -> bool:
        return self._work.future.done()

    def cancel(self) -> None:
        """End the job before the next pass. Its result still has an exact ledger."""
        self._work.cancelled = True

    def result(self) -> Result[T_co]:
        """Wait for the result. If the wait is interrupted, as by Ctrl-C, the job is cancelled."""
        if self._result is None:
            if not self.done():
                self._desk.runner.check_process()
            try:
                outcome = self._work.future.result()
            except BaseException:
                self.cancel()
                raise
            # Parsing runs users' validators, so it happens here and not on the engine's thread.
            self._result = result_of(outcome, self._id, self._constraint, self._desk.vocabulary)
        return self._result

    def __await__(self) -> Generator[Any, None, Result[T_co]]:
        self._desk.runner.check_process()
        try:
            yield from asyncio.wrap_future(self._work.future).__await__()
        except BaseException:
            self.cancel()
            raise
        return self.result()


#: A question that is ready to start, or the result of one that was refused.
Prepared = Job[Any] | Result[Any]
Render = Callable[[Ask[Any]], list[int]]


class Desk:
    """Turns questions into the engine's jobs, on the caller's thread, and hands them in."""

    def __init__(self, backend: Backend, prompter: Prompter) -> None:
        self.prompter = prompter
        self.vocabulary = backend.tokenizer.vocabulary
        self.limits = backend.limits
        self._lexicon = Lexicon(backend.tokenizer)
        self.runner = Runner(backend)

    def prepare(self, ask: Ask[Any], render: Render, created_at: float | None = None) -> Job[Any]:
        self.runner.check_open()
        created_at = created_at or time.perf_counter()
        ids, limit = render(ask), self.limits.sequence_tokens
        if len(ids) >= limit:
            remedy = (
                ", or load the model with more context_tokens" if limit == self.limits.cache_tokens else ""
            )
            raise ContextLengthError(
                f"The prompt has {len(ids)} tokens, and the context holds {limit} for prompt and answer "
                f"together. Shorten the text{remedy}."
            )
        constraint = None if ask.constraint is None else compile(ask.constraint)
        settings = ask._settings
        budget = min(settings.max_tokens, limit - len(ids))
        try:
            guide = guide_for(constraint, settings, budget, self._lexicon)
        except BudgetError as error:
            if error.needed_tokens <= limit - len(ids):
                raise
            raise BudgetError(
                f"The shortest valid answer needs {error.needed_tokens} tokens, but the prompt has "
                f"{len(ids)} and the context holds {limit}. Shorten the text, or loosen the constraint.",
                error.needed_tokens,
            ) from None
        work = engine.Job(ids, settings, budget, guide, stops_for(constraint, settings), created_at)
        return Job(self, ask.id, work, constraint)

    def prepare_all(self, asks: Sequence[Ask[Any]], render: Render) -> list[Prepared]:
        """A question that cannot be asked fails alone."""
        self.runner.check_open()
        if len(asks) > MAX_QUESTIONS:
            raise InputError(
                f"There are {len(asks)} questions, and the limit for one call is {MAX_QUESTIONS}."
            )
        created_at = time.perf_counter()
        prepared: list[Prepared] = []
        for ask in asks:
            try:
                prepared.append(self.prepare(ask, render, created_at))
            except ClosedError:
                raise
            except HandrailError as error:
                prepared.append(refusal(ask.id, error))
            except Exception as error:
                failure = GenerationError(f"Preparing the question failed with {type(error).__name__}.")
                failure.__cause__ = error
                prepared.append(refusal(ask.id, failure))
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
