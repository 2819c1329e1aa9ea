"""`grounded`: a child writes and rates an answer, and the parent copies it with null for doubtful values.

Writing null at once would be quicker, but a small model that has written one null goes on with more.
"""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from handrail.constraints.compiler import compiled_of
from handrail.engine.request import Children, Request
from handrail.strategies.base import BaseStrategy, Child, add_usage, copy_tokens, guide_of
from handrail.text.written import Written

_FOR_THE_CHILD: dict[str, Any] = {
    **dict.fromkeys(["logprobs", "prompt_logprobs", "think"]),
    **{"parallel_fields": False, "confidence": True},
}


class Abstention(BaseStrategy):
    _child: Child | None = None

    def attach(self, request: Request) -> bool:
        state, budget = self.state, request.answer.budget
        if (
            state.grounded
            and not state.delegates
            and state.constraint
            and compiled_of(state.constraint).may_hold_null
        ):
            least = min(budget, state.params.min_tokens)
            params = replace(state.params, **_FOR_THE_CHILD, max_tokens=budget, min_tokens=least)
            self._child, state.delegates = state.new_child(state.constraint, params, Abstention), True
        return self._child is not None

    def is_due(self, request: Request) -> bool:
        return self._child is not None and not request.answer.ending

    def run(self, request: Request) -> Children:
        assert self._child is not None
        (child, found), self._child, guide = self._child, None, guide_of(request)
        child.input_ids = request.input_ids.copy()  # With the thought, if there was one.
        yield [child]
        output, written, begun = child.future.result(), child.answer.written, guide.written.ids
        add_usage(request, output)
        doubts = {at: doubt for at, doubt in found.doubts.items() if guide.lister.takes_null(doubt[0].start)}
        spans, spell = [field.value_span(written) for field, _ in doubts.values()], self.state.tokenizer.spell
        tokens = list(_with_nulls(written, spans, spell, guide.healed_id))
        if len(tokens) > request.answer.budget or [token for token, _ in tokens[: len(begun)]] != begun:
            doubts, tokens = {}, list(zip(written.ids, written.forced, strict=True))
        copy_tokens(request, tokens[len(begun) :])
        guide.shortened |= dict.fromkeys(output.shortened)
        guide.hit_budget |= output.finish_reason == "length"
        if guide.written.ids == [token for token, _ in tokens]:
            if output.complete and not output.stop_string:
                guide.end()
            self.state.confidence = (found.confidence or {}) | {at: each for at, (_, each) in doubts.items()}
        elif doubts:  # A rule between fields refused a null, and the model goes on from there.
            nulls = {at for at, field in guide.fields().items() if field.spelling(guide.written) == b"null"}
            doubts = {at: doubt for at, doubt in doubts.items() if at in nulls}
        self.state.nulled = {
            at: (json.loads(field.spelling(written)), rating) for at, (field, rating) in doubts.items()
        }


def _with_nulls(
    written: Written, spans: Sequence[range], spell: Callable[[bytes], list[int]], healed_id: int | None
) -> Iterator[tuple[int, bool]]:
    """(token, whether it is forced). Only the tokens that touch a span are spelled anew."""
    offsets, replaced = written.offsets, {at: b"null" * (at == span.start) for span in spans for at in span}

    def touched(index: int) -> bool:
        return any(at in replaced for at in range(offsets[index], offsets[index + 1]))

    for changed, group in itertools.groupby(range(len(written)), touched):
        run = list(group)
        if changed:
            places = range(offsets[run[0]], offsets[run[-1] + 1])
            data = b"".join(replaced.get(at, bytes([written.text[at]])) for at in places)
            prompt_end = [healed_id] if healed_id is not None and run[0] == 0 else []
            yield from ((token, True) for token in prompt_end + spell(data))
        else:
            yield from ((written.ids[n], written.forced[n]) for n in run)
