"""From the engine's outcome to the user's result."""

import codecs
import sys
from typing import Any

from handrail.constraints.compiler import Constraint
from handrail.engine.job import Outcome
from handrail.errors import GenerationError, HandrailError
from handrail.text.tokenizer import Vocabulary
from handrail.types import Result, Token, Usage


def result_of(
    outcome: Outcome, id: str | None, constraint: Constraint[Any] | None, vocabulary: Vocabulary
) -> Result[Any]:
    tokens = _tokens(outcome, vocabulary)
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
        id=id,
        text=text,
        tokens=tokens,
        usage=outcome.usage,
        finish_reason=reason,
        shortened=list(outcome.shortened) if constraint else [],
        _value=None if failure else value,
        _failure=failure,
    )


def refusal(id: str | None, error: HandrailError) -> Result[Any]:
    """The result of a question that never reached the engine."""
    return Result(id=id, text="", tokens=(), usage=Usage(), finish_reason="error", _failure=error)


def _tokens(outcome: Outcome, vocabulary: Vocabulary) -> tuple[Token, ...]:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    tokens, room = [], sys.maxsize if outcome.text_bytes is None else outcome.text_bytes
    for count, (id_, forced) in enumerate(zip(outcome.token_ids, outcome.forced, strict=True), 1):
        data = vocabulary.answer_bytes(id_)[:room]
        room -= len(data)
        tokens.append(Token(id_, data, decoder.decode(data, final=count == len(outcome.forced)), forced))
    return tuple(tokens)
