"""llguidance's matcher, made to raise.

After an error, llguidance allows only the end of the text, which looks like success. So every step here
is checked.
"""

from functools import cache

import llguidance
import numpy as np
from numpy.typing import NDArray

from handrail.errors import ConstraintError, GenerationError, first_line

# Verbose errors would quote the answer, and an answer may quote the prompt. The larger step limit is
# for GBNF, where each character of each token is a step of the parser.
_LIMITS = llguidance.LLParserLimits(verbose_errors=False, step_max_items=5_000_000, max_items_in_row=20_000)


class _Checked:
    def __init__(self, lark: str, tokenizer: llguidance.LLTokenizer) -> None:
        self._tokenizer = tokenizer
        grammar = llguidance.LLMatcher.grammar_from_lark(lark)
        self._inner = llguidance.LLMatcher(tokenizer, grammar, log_level=0, limits=_LIMITS)
        if self._inner.is_error():
            raise ConstraintError(first_line(self._inner.get_error()))

    @property
    def complete(self) -> bool:
        """The text so far is a valid answer."""
        return self._inner.is_accepting()

    def _check(self) -> None:
        if self._inner.is_error():
            reason = first_line(self._inner.get_error())
            raise GenerationError(f"The constraint could not be followed further ({reason}). Simplify it.")


class Matcher(_Checked):
    """Where an answer's tokens stand in its grammar."""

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
        return np.unpackbits(bits, count=self._tokenizer.vocab_size, bitorder="little").view(bool)

    def forced(self) -> list[int]:
        """The tokens that must come next, less any last one that could merge with what follows."""
        tokens = self._inner.compute_ff_tokens()
        self._check()
        return tokens

    def advance(self, token: int) -> None:
        self._inner.consume_token(token)
        self._check()

    def go_back(self, count: int) -> None:
        self._inner.rollback(count)
        self._check()

    @property
    def finished(self) -> bool:
        """The text is a valid answer, and nothing may follow."""
        return self._inner.is_stopped() and self.complete


class ByteMatcher(_Checked):
    """The same grammar over single bytes. It needs no model."""

    def __init__(self, lark: str) -> None:
        super().__init__(lark, _byte_tokenizer())
        self._text = b""

    @property
    def length(self) -> int:
        return len(self._text)

    def go_to(self, text: bytes) -> bool:
        """Go to the end of `text`, or as far into it as is legal, and say whether that is all of it."""
        shared = min(len(text), len(self._text))
        while not text.startswith(self._text[:shared]):
            shared -= 1
        if shared < len(self._text):
            self._inner.rollback(len(self._text) - shared)
        taken = self._inner.try_consume_tokens(list(text[shared:]))
        self._text = text[: shared + taken]
        self._check()
        return len(self._text) == len(text)

    def allowed(self) -> bytes:
        """For each byte, nonzero if it may come next. Then one more entry, for the end of the text."""
        if self._inner.is_stopped():
            return bytes(256) + b"\1"
        mask = self._inner.compute_logit_bias()
        self._check()
        return mask[:255] + b"\0" + bytes([self.complete])

    def forced_bytes(self) -> bytes:
        return b"" if self._inner.is_stopped() else self._inner.compute_ff_bytes()

    def completed_by(self, rest: bytes) -> bool:
        return self._inner.validate_tokens([*rest, self._tokenizer.eos_token]) > len(rest)


@cache
def _byte_tokenizer() -> llguidance.LLTokenizer:
    return llguidance.LLTokenizer("byte")
