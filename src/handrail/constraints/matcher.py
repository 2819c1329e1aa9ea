"""llguidance's matcher, made to raise.

After an error, llguidance allows only the end of the text, which looks like success. So every step here
is checked.
"""

from functools import cache

import llguidance
import numpy as np
from numpy.typing import NDArray

from handrail.errors import ConstraintError, GenerationError, first_line
from handrail.text.tokenizer import Tokenizer

# Verbose errors would quote the answer, and an answer may quote the prompt.
_LIMITS = llguidance.LLParserLimits(verbose_errors=False)


class Lexicon:
    """A tokenizer's vocabulary, indexed for masks."""

    def __init__(self, tokenizer: Tokenizer | None) -> None:
        if tokenizer is None:
            self.inner = llguidance.LLTokenizer("byte")
            return
        adapter = _Adapter(tokenizer)
        wrapper = llguidance.TokenizerWrapper(adapter)
        self.inner = llguidance.LLTokenizer(wrapper, eos_token=adapter.stop_ids)


@cache
def byte_lexicon() -> Lexicon:
    """Each byte is the token of its own value."""
    return Lexicon(None)


class _Adapter:
    """The attributes that `llguidance.TokenizerWrapper` reads."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        vocabulary = tokenizer.vocabulary
        self._tokenizer = tokenizer
        self.tokens = list(vocabulary.pieces)
        self.special_token_ids = sorted(vocabulary.special_ids)
        self.stop_ids = sorted(vocabulary.stop_ids)
        self.eos_token_id = self.stop_ids[0]

    def __call__(self, data: bytes) -> list[int]:
        return self._tokenizer.spell(data)


class Matcher:
    """Where one answer stands in its grammar."""

    def __init__(self, inner: llguidance.LLMatcher, size: int) -> None:
        self._inner, self._size = inner, size

    @classmethod
    def start(cls, grammar: str, lexicon: Lexicon) -> "Matcher":
        inner = llguidance.LLMatcher(lexicon.inner, grammar, log_level=0, limits=_LIMITS)
        if inner.is_error():
            raise ConstraintError(first_line(inner.get_error()))
        return cls(inner, lexicon.inner.vocab_size)

    def copy(self) -> "Matcher":
        return Matcher(self._inner.deep_copy(), self._size)

    def allows(self, token: int) -> bool:
        allowed = self._inner.validate_tokens([token]) == 1
        self._check()
        return allowed

    def legal_run(self, tokens: list[int]) -> int:
        """How many of these could follow in a row. An error is left for the next real step to raise."""
        return self._inner.validate_tokens(tokens)

    def mask(self) -> NDArray[np.bool_]:
        bits = np.frombuffer(self._inner.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=self._size, bitorder="little").view(bool)

    def forced(self) -> list[int]:
        """The tokens that must come next, less any last one that could merge with what follows."""
        tokens = self._inner.compute_ff_tokens()
        self._check()
        return tokens

    def advance(self, token: int) -> None:
        self._inner.consume_token(token)
        self._check()

    def try_advance(self, tokens: list[int]) -> int:
        """Take as many of the tokens as are legal, and say how many that was."""
        taken = self._inner.try_consume_tokens(tokens)
        self._check()
        return taken

    @property
    def complete(self) -> bool:
        """The text so far is a valid answer."""
        return self._inner.is_accepting()

    @property
    def finished(self) -> bool:
        """The text is a valid answer, and nothing may follow."""
        return self._inner.is_stopped() and self.complete

    def _check(self) -> None:
        if self._inner.is_error():
            reason = first_line(self._inner.get_error())
            raise GenerationError(f"The constraint could not be followed further ({reason}). Simplify it.")
