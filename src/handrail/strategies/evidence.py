"""How far a value rests on the text that the question is about.

The model reads the question twice, with the text and without. What it would write either way comes from the
question's own wording or from habit. The constants were chosen on the tuning calls of docs/accuracy.md.
"""

import math
import re
from dataclasses import dataclass

import numpy as np

from handrail.sampling.logprobs import FLOOR, log_sum
from handrail.types import Doubles

#: Nats by which the text must raise a string's probability, or an option's odds, for a support of 0.5.
_STRING_NATS, _OPTION_NATS = 4.0, 3.0
#: The penalty for a string that is not in the text, and the bonus if an option or its field is.
_UNQUOTED_NATS, _MENTIONED_NATS = 3.0, 6.0
_SOFTNESS = 1.5
_STEM = 4
_WORD = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+")


@dataclass(frozen=True, slots=True)
class Evidence:
    #: Case-folded.
    text: str
    #: The prompt without the text.
    bare_prompt: list[int]

    def string_support(self, value: str, raised_by: float) -> float:
        return _sigmoid(raised_by - _STRING_NATS - _UNQUOTED_NATS * (not self._has(value.strip())))

    def option_support(self, value: object, pointer: str, raised_by: float) -> float:
        name = next((part for part in reversed(pointer.split("/")) if not part.isdigit()), "")
        stems = [word[:_STEM] for word in _WORD.findall(name) if len(word) >= _STEM]
        quoted = not isinstance(value, bool) and self._has(str(value))
        mentioned = quoted or any(self._has(stem, whole=False) for stem in stems)
        return _sigmoid(raised_by - _OPTION_NATS + _MENTIONED_NATS * mentioned)

    def _has(self, words: str, *, whole: bool = True) -> bool:
        """Only Latin letters and digits need a word boundary, as some scripts have no spaces."""
        folded = re.escape(words.casefold())
        # The literal comes first, so that the search can skip ahead.
        pattern = f"{folded}(?<![a-z0-9]{folded})" + "(?![a-z0-9])" * whole
        return bool(words) and words.casefold() in self.text and re.search(pattern, self.text) is not None


def contrasted(own: Doubles, bare: Doubles) -> Doubles:
    """Log-probabilities, each with the text's part in it counted twice (Shi et al., arXiv 2305.14739)."""
    return 2 * own - np.maximum(bare, FLOOR)


def odds_raised_by(own: Doubles, bare: Doubles, index: int) -> float:
    """By how many nats the text raises an option's odds against the others, or its probability if alone."""
    if len(own) == 1:
        return float(own[0] - max(FLOOR, bare[0]))
    with_text, without = (
        max(FLOOR, each[index]) - max(FLOOR, log_sum(np.delete(each, index))) for each in (own, bare)
    )
    return float(with_text - without)


def _sigmoid(nats: float) -> float:
    return 0.5 + math.tanh(nats / _SOFTNESS / 2) / 2
