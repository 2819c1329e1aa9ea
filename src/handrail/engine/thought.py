"""Thinking: a phase of free text before the answer, within the same request."""

from dataclasses import dataclass

from handrail.engine.answer import Answer
from handrail.sampling.sampler import Sampler
from handrail.text.chat import CLOSE_THOUGHT
from handrail.text.stops import Stops
from handrail.text.tokenizer import Tokenizer
from handrail.text.written import Written

#: What leads from the thought to the answer, for a model that has no markup for thoughts.
_BRIDGE = b"\nAnswer:\n"


@dataclass(slots=True)
class Thought:
    answer: Answer
    tokenizer: Tokenizer
    #: Whether the model has markup for thoughts, such as </think>.
    marked: bool
    #: Whether the answer may use the tokens that the thought leaves of its budget.
    leaves_budget: bool = False

    @classmethod
    def before(cls, answering: Sampler, budget: int, tokenizer: Tokenizer, *, marked: bool) -> "Thought":
        vocabulary = tokenizer.vocabulary
        closers = [vocabulary.markup[CLOSE_THOUGHT]] if marked and CLOSE_THOUGHT in vocabulary.markup else []
        sampler = answering.for_thinking(vocabulary.stop_ids.union(closers))
        stops = Stops([CLOSE_THOUGHT]) if marked else None
        return cls(Answer(sampler, budget, stops, Written()), tokenizer, marked)

    def handover(self) -> tuple[int, list[int]]:
        """How many of its tokens the model goes on from, and the tokens that lead on to the answer."""
        written, cut = self.answer.written, self.answer.cut
        if cut is None:
            bridge = closing(self.tokenizer, marked=self.marked, fresh_line=written.text.endswith(b"\n"))
            return len(written) - written.stopped, bridge
        past = len(written.text) - cut[0] - len(CLOSE_THOUGHT)
        return len(written), self.tokenizer.spell(b"\n\n"[past:])


def closing(tokenizer: Tokenizer, *, marked: bool, fresh_line: bool = False) -> list[int]:
    if not marked:
        return tokenizer.spell(b"\n" * (not fresh_line) + _BRIDGE)
    marker = tokenizer.vocabulary.markup.get(CLOSE_THOUGHT)
    middle = tokenizer.spell(CLOSE_THOUGHT.encode()) if marker is None else [marker]
    return [*([] if fresh_line else tokenizer.spell(b"\n")), *middle, *tokenizer.spell(b"\n\n")]
