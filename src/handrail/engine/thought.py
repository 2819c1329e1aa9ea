"""What a reasoning model writes before its answer."""

from dataclasses import dataclass, replace

from handrail.engine.answer import Answer
from handrail.options import Settings
from handrail.sampling.bias import Bias
from handrail.sampling.sampler import Sampler
from handrail.text.chat import CLOSE_THOUGHT
from handrail.text.stops import Stops
from handrail.text.tokenizer import Tokenizer


@dataclass(slots=True)
class Thought:
    answer: Answer
    sampler: Sampler
    tokenizer: Tokenizer
    #: Whether the answer may use the tokens that the thought leaves of its budget.
    leaves_budget: bool = False

    @classmethod
    def of(
        cls, settings: Settings, budget: int, prompt: list[int], bias: Bias, sample: int, tokenizer: Tokenizer
    ) -> "Thought":
        vocabulary = tokenizer.vocabulary
        closers = [vocabulary.markup[CLOSE_THOUGHT]] if CLOSE_THOUGHT in vocabulary.markup else []
        free = replace(settings, min_tokens=0, logits_processor=None)
        sampler = Sampler(free, prompt, bias, vocabulary.stop_ids.union(closers), -1 - sample)
        return cls(Answer(free, budget, None, Stops([CLOSE_THOUGHT])), sampler, tokenizer)

    def handover(self) -> tuple[int, list[int]]:
        """How many of its tokens the model goes on from, and the tokens that lead on to the answer."""
        written, cut = self.answer.written, self.answer.cut
        if cut is None:
            return len(written) - written.stopped, closing(
                self.tokenizer, fresh_line=written.text.endswith(b"\n")
            )
        past = len(written.text) - cut[0] - len(CLOSE_THOUGHT)
        return len(written), self.tokenizer.spell(b"\n\n"[past:])


def closing(tokenizer: Tokenizer, *, fresh_line: bool = False) -> list[int]:
    marker = tokenizer.vocabulary.markup.get(CLOSE_THOUGHT)
    middle = tokenizer.spell(CLOSE_THOUGHT.encode()) if marker is None else [marker]
    return [*([] if fresh_line else tokenizer.spell(b"\n")), *middle, *tokenizer.spell(b"\n\n")]
