"""The engine's client: the one way from the library, the server and the commands into the engine."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from handrail.api.ask import Ask, params_of, prompt_ids
from handrail.api.handle import RequestHandle
from handrail.api.input_processor import InputProcessor
from handrail.api.results import refusal
from handrail.backends.protocol import Backend
from handrail.constraints.compiler import compile
from handrail.engine.leases import Lease
from handrail.engine.scheduler import SchedulerStats
from handrail.engine.thread import EngineThread
from handrail.errors import ClosedError, GenerationError, HandrailError, InputError, OptionError
from handrail.strategies.evidence import Evidence
from handrail.text.prompts import Prompter
from handrail.types import Result

#: More answers in one call are refused, because all their prompts are held at once.
MAX_QUESTIONS = 10_000

#: An answer that is ready to start, or the result of one that was refused.
Prepared = RequestHandle | Result[Any]


@dataclass
class SharedText:
    """A text that questions are about. Without a lease, it stays cached until its room is needed."""

    text: str
    system: str | None
    lease: Lease | None = None

    @cached_property
    def folded(self) -> str:
        return self.text.casefold()


class EngineClient:
    """`prepare` tokenises and compiles on the caller's thread. `start` hands the requests to the engine's."""

    def __init__(self, backend: Backend, prompter: Prompter, draft: Backend | None) -> None:
        self.prompter, self.vocabulary, self.limits = prompter, backend.tokenizer.vocabulary, backend.limits
        self.inputs = InputProcessor(
            backend.tokenizer, self.limits, supports_thinking=prompter.supports_thinking
        )
        self.thread = EngineThread(backend, draft)

    @property
    def stats(self) -> SchedulerStats:
        return self.thread.stats

    @property
    def closed(self) -> bool:
        return self.thread.closed

    def prepare(
        self, ask: Ask[Any], about: SharedText | None = None, created_at: float | None = None
    ) -> list[RequestHandle]:
        """A handle for each sample."""
        self.thread.check_open()
        created_at, params, evidence = created_at or time.perf_counter(), params_of(ask), None
        ids = prompt_ids(self.prompter, ask, *((about.system, about.text) if about else ()))
        self.inputs.check_length(ids)  # Before compiling, which may be slow.
        constraint = None if ask.constraint is None else compile(ask.constraint)
        if about and (params.grounded or params.confidence):
            system = self.prompter.system_for_text(about.system)
            evidence = Evidence(about.folded, prompt_ids(self.prompter, ask, system))
        elif params.grounded and not params.careful:
            raise OptionError("grounded needs a text that the question is about: use a context, or /v1/ask.")
        requests = self.inputs.process(ids, constraint, params, created_at, evidence)
        for request in requests:
            request.lease = about.lease if about else None
        return [RequestHandle(each, constraint, ask.id, n, self) for n, each in enumerate(requests)]

    def prepare_all(self, asks: Sequence[Ask[Any]], about: SharedText | None) -> list[Prepared]:
        """A question that cannot be asked fails alone."""
        self.thread.check_open()
        if (count := sum(params_of(ask).n for ask in asks)) > MAX_QUESTIONS:
            raise InputError(f"There are {count} questions, and the limit for one call is {MAX_QUESTIONS}.")
        created_at, prepared = time.perf_counter(), list[Prepared]()
        for ask in asks:
            try:
                prepared += self.prepare(ask, about, created_at)
                continue
            except ClosedError:
                raise
            except HandrailError as error:
                failure = error
            except Exception as error:
                failure = GenerationError(f"Preparing the question failed with {type(error).__name__}.")
                failure.__cause__ = error
            prepared += [refusal(ask.id, failure, sample) for sample in range(params_of(ask).n)]
        return prepared

    def start(self, prepared: Sequence[Prepared]) -> list[RequestHandle]:
        handles = [each for each in prepared if isinstance(each, RequestHandle)]
        self.thread.submit([each.request for each in handles])
        return handles

    def run(self, prepared: Sequence[Prepared]) -> list[Result[Any]]:
        handles = self.start(prepared)
        try:
            return [each.result() if isinstance(each, RequestHandle) else each for each in prepared]
        finally:
            cancel_all(handles)

    async def run_async(self, prepared: Sequence[Prepared]) -> list[Result[Any]]:
        handles = self.start(prepared)
        try:
            return [await each if isinstance(each, RequestHandle) else each for each in prepared]
        finally:
            cancel_all(handles)


def cancel_all(handles: Sequence[RequestHandle]) -> None:
    for handle in handles:
        handle.cancel()
