"""`parallel_fields`: a child request answers each field of an object, and the parent copies their tokens.

It copies under its own guide, so the budget and every rule between fields still hold: where one refuses a
token, the model takes over.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from handrail.constraints.fields import field_constraints
from handrail.engine.request import Children, Request, RequestOutput
from handrail.errors import ConstraintError
from handrail.strategies.base import BaseStrategy, Child, add_usage, copy_tokens, guide_of

_FOR_ONE_FIELD: dict[str, Any] = {
    **dict.fromkeys(["logprobs", "prompt_logprobs", "prediction"]),
    **{"stop": (), "prefix": (), "parallel_fields": False, "confidence": False},
}


class ParallelFields(BaseStrategy):
    runs_first = True
    _children: Sequence[Child] = ()

    def attach(self, request: Request) -> bool:
        state = self.state
        if state.params.parallel_fields and state.constraint:
            params = replace(state.params, **_FOR_ONE_FIELD)
            with suppress(ConstraintError):  # A field that is optional may not fit the budget or the bans.
                self._children = [
                    state.new_child(each, params) for each in field_constraints(state.constraint)
                ]
        state.delegates |= bool(self._children)
        return bool(self._children)

    def is_due(self, request: Request) -> bool:
        return bool(self._children)

    def run(self, request: Request) -> Children:
        children, self._children, guide = self._children, (), guide_of(request)
        yield [child for child, _ in children]
        outputs = [child.future.result() for child, _ in children]
        for output in outputs:
            add_usage(request, output)
        if all(output.complete for output in outputs):
            copy_tokens(request, _joined(outputs, self.state.tokenizer.spell))
            guide.shortened |= {
                pointer: None for output in outputs for pointer in output.shortened if pointer
            }
            guide.hit_budget |= any(output.finish_reason == "length" for output in outputs)
            self.state.nulled = {
                pointer: each for _, state in children for pointer, each in state.nulled.items()
            }


def _joined(
    outputs: Sequence[RequestOutput], spell: Callable[[bytes], list[int]]
) -> Iterator[tuple[int, bool]]:
    """The children's tokens as one object. Only those that hold a child's braces are spelled anew."""
    glue, separator = b"{", b""
    for output in outputs:
        tokens = [token for token in output.tokens if token.data]
        if b"".join(token.data for token in tokens) == b"{}":
            continue
        first, *inner, last = tokens
        yield from ((token, True) for token in spell(glue + separator + first.data[1:]))
        yield from ((token.id, token.forced) for token in inner)
        glue, separator = last.data[:-1], b", "
    yield from ((token, True) for token in spell(glue + b"}"))
