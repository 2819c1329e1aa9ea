"""A question that has been handed to the engine."""

import asyncio
import re
import threading
from collections.abc import Generator, Sequence
from typing import Any, Generic

import pydantic_core

from handrail.api.results import Decoder, result_of, scored_prompt
from handrail.constraints.compiler import Constraint
from handrail.engine import job as engine
from handrail.engine.runner import Runner
from handrail.text.tokenizer import Vocabulary
from handrail.types import Result, T_co, Token

_ESCAPE, _UNFINISHED_NUMBER = re.compile(r"\\."), re.compile(r"(?<=\d)(\.|[eE][-+]?)$")


class Job(Generic[T_co]):
    """A running question. Wait for it with `result()` or `await`."""

    def __init__(
        self,
        work: engine.Job,
        constraint: Constraint[T_co] | None,
        id: str | None,
        sample: int,
        vocabulary: Vocabulary,
        runner: Runner,
        owner: object,
    ) -> None:
        """The engine runs for as long as its `owner` is alive."""
        self._work, self._constraint, self._id, self._sample = work, constraint, id, sample
        self._vocabulary, self._runner, self._owner = vocabulary, runner, owner
        self._decoder, self._thought_decoder = Decoder(vocabulary), Decoder(vocabulary)
        self._decoding = threading.Lock()
        self._result: Result[T_co] | None = None

    def done(self) -> bool:
        return self._work.future.done()

    def cancel(self) -> None:
        """End the job before the next pass. Its result still has an exact ledger."""
        self._work.cancelled = True

    @property
    def partial(self) -> Any:
        """The JSON so far as plain data, or None before any. For other answers, the text so far."""
        return self._parse(self._tokens())

    def result(self) -> Result[T_co]:
        """Wait for the result. If the wait is interrupted, as by Ctrl-C, the job is cancelled."""
        if self._result is None:
            if not self.done():
                self._runner.check_process()
            try:
                outcome = self._work.future.result()
            except BaseException:
                self.cancel()
                raise
            # Parsing runs users' validators, so it happens here and not on the engine's thread.
            self._result = result_of(
                outcome,
                self._tokens(),
                self._constraint,
                id=self._id,
                sample=self._sample,
                thinking="".join(token.text for token in self._thinking()),
                prompt_logprobs=self._scored_prompt(),
            )
        return self._result

    def __await__(self) -> Generator[Any, None, Result[T_co]]:
        self._runner.check_process()
        try:
            yield from asyncio.wrap_future(self._work.future).__await__()
        except BaseException:
            self.cancel()
            raise
        return self.result()

    def _tokens(self) -> Sequence[Token]:
        """The final tokens so far. The list only grows."""
        with self._decoding:
            known, answer = len(self._decoder.tokens), self._work.answer
            if self.done():
                self._decoder.add(self._work.future.result().steps[known:], last=True)
            else:
                self._decoder.add(answer.steps(known, answer.committed), last=False)
            return self._decoder.tokens

    def _thinking(self) -> Sequence[Token]:
        """The same for the thought. It is whole before the answer has any."""
        decoder, work = self._thought_decoder, self._work
        with self._decoding:
            if self.done():
                decoder.add(work.future.result().thought[len(decoder.tokens) :], last=True)
            elif work.thought:
                over, thought = work.part is work.answer, work.thought.answer
                decoder.add(thought.steps(len(decoder.tokens), thought.committed), last=over)
            return decoder.tokens

    def _scored_prompt(self) -> tuple[Token, ...] | None:
        """It is whole once there is a token or a result."""
        return scored_prompt(self._work, self._vocabulary)

    def _parse(self, tokens: Sequence[Token]) -> Any:
        text = "".join(token.text for token in tokens)
        if self._constraint is None or not self._constraint._compiled.is_json:
            return text
        if not _ESCAPE.sub("", text).count('"') % 2:
            text = _UNFINISHED_NUMBER.sub("", text)
        try:
            return pydantic_core.from_json(text, allow_partial="trailing-strings")
        except ValueError:
            return None
