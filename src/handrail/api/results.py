"""From the engine's steps and outcome to the user's tokens and result."""

import codecs
from collections.abc import Sequence
from typing import Any

from handrail.constraints.compiler import Constraint
from handrail.engine.answer import Step
from handrail.engine.job import Job, Outcome
from handrail.errors import GenerationError, HandrailError
from handrail.text.tokenizer import Vocabulary
from handrail.types import Alternative, Result, Token, Usage


class Decoder:
    """Makes tokens of steps, as they come."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.tokens: list[Token] = []
        self._begun = b""

    def add(self, steps: Sequence[Step], *, last: bool) -> None:
        """A step that ends inside a character is left until it is known whether another follows."""
        for count, step in enumerate(steps, 1):
            data = self._begun + step.data
            text, used = codecs.utf_8_decode(data, "replace", last and count == len(steps))
            if used < len(data) and count == len(steps):
                return
            self._begun, score = data[used:], step.score
            top = tuple(self._alternative(*each) for each in score.top) if score else ()
            mass, wanted = (step.reading.mass, step.reading.wanted) if step.reading else (None, None)
            own = step.id, step.data, text, step.forced, score.logprob if score else None
            self.tokens.append(Token(*own, top, mass, self._alternative(*wanted) if wanted else None))

    def _alternative(self, id_: int, logprob: float) -> Alternative:
        data = self._vocabulary.answer_bytes(id_)
        return Alternative(id_, data, data.decode(errors="ignore"), logprob)


def result_of(
    outcome: Outcome, tokens: Sequence[Token], constraint: Constraint[Any] | None, **fields: Any
) -> Result[Any]:
    text = "".join(token.text for token in tokens)
    value: object = text
    reason, failure = outcome.finish_reason, outcome.failure
    if failure is None and constraint is not None:
        if not outcome.complete:
            failure = GenerationError(
                f"The answer is incomplete: it was cut at {len(tokens)} tokens. Raise max_tokens."
            )
        else:
            try:
                value = constraint._read(text)
            except GenerationError as error:
                reason, failure = "error", error
    return Result(
        text=text,
        tokens=tuple(tokens),
        usage=outcome.usage,
        finish_reason=reason,
        shortened=list(outcome.shortened) if constraint else [],
        stop_string=outcome.stop_string,
        unsupported=dict(outcome.unsupported),
        drift=outcome.drift,
        confidence=outcome.confidence,
        _value=None if failure else value,
        _failure=failure,
        **fields,
    )


def scored_prompt(job: Job, vocabulary: Vocabulary) -> tuple[Token, ...] | None:
    """The first token has no score, as nothing comes before it. Special tokens are spelled out."""
    if job.settings.prompt_logprobs is None:
        return None
    scored = zip(job.tokens[: job.prompt_length], [None, *job.prompt_scores], strict=False)
    decoder = Decoder(vocabulary)
    decoder.add([Step(id_, vocabulary.pieces[id_], False, score) for id_, score in scored], last=True)
    return tuple(decoder.tokens)


def refusal(id: str | None, error: HandrailError, sample: int = 0) -> Result[Any]:
    """The result of a question that never reached the engine."""
    return Result(
        id=id, sample=sample, text="", tokens=(), usage=Usage(), finish_reason="error", _failure=error
    )
