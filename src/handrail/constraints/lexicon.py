"""A tokenizer's vocabulary, indexed for masks and for spelling bytes in few tokens."""

from functools import cached_property, lru_cache

import llguidance
import numpy as np
from numpy.typing import NDArray

from handrail.constraints.texts import starting_with
from handrail.text.tokenizer import Tokenizer

#: The cost of bytes that the vocabulary cannot write.
UNSPELLABLE = 1 << 30
# Beyond this many bytes, only the tokenizer's own spelling is tried.
_MAX_OPTIMISED_BYTES = 2000


class Lexicon:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        vocabulary = tokenizer.vocabulary
        self.stop_ids = vocabulary.stop_ids
        #: The bytes that each token adds to an answer.
        self.pieces = list(map(vocabulary.answer_bytes, range(len(vocabulary.pieces))))
        singles = {piece[0] for piece in self.pieces if len(piece) == 1}
        self._missing = bytes(byte for byte in range(256) if byte not in singles)
        adapter = _Adapter(tokenizer)
        self.inner = llguidance.LLTokenizer(llguidance.TokenizerWrapper(adapter), eos_token=adapter.stop_ids)
        self.spell = lru_cache(maxsize=4096)(self._spell)

    def __call__(self, data: bytes) -> int:
        """As a measure: tokens first, then bytes."""
        tokens = self.spell(data)
        return UNSPELLABLE if tokens is None else 1000 * len(tokens) + min(len(data), 999)

    def usual_spelling(self, data: bytes) -> list[int]:
        return self._tokenizer.spell(data)

    def surely_fits(self, data: bytes, tokens: int) -> bool:
        return len(data) <= tokens and len(data.translate(None, self._missing)) == len(data)

    def ids_starting_with(self, start: bytes) -> NDArray[np.intp]:
        pieces, ids = self._sorted
        span = starting_with(pieces, start)
        return ids[span.start : span.stop]

    def ids_agreeing_with(self, text: bytes) -> list[int]:
        """The tokens that `text` starts with, and those that start with it."""
        inside = (self._by_bytes.get(text[:end]) for end in range(1, min(len(text), self._longest + 1)))
        return [*(id_ for id_ in inside if id_ is not None), *self.ids_starting_with(text).tolist()]

    def _spell(self, data: bytes) -> list[int] | None:
        """The tokenizer's own spelling, which the model knows best, unless another has fewer tokens."""
        usual = self._tokenizer.spell(data)
        whole = sum(len(self.pieces[id_]) for id_ in usual) == len(data)
        fewest = self._fewest(data) if len(data) <= _MAX_OPTIMISED_BYTES and self._longest > 1 else None
        return usual if whole and (fewest is None or len(usual) <= len(fewest)) else fewest

    def _fewest(self, data: bytes) -> list[int] | None:
        # best[n]: (the tokens that data[n:] takes, the first of them, where that one ends)
        best = [(UNSPELLABLE, 0, 0)] * len(data) + [(0, 0, 0)]
        for start in reversed(range(len(data))):
            for end in range(
                start + 1, min(len(data), start + self._reach.get(data[start : start + 2], 1)) + 1
            ):
                if best[end][0] < best[start][0] and (id_ := self._by_bytes.get(data[start:end])) is not None:
                    best[start] = best[end][0] + 1, id_, end
        if best[0][0] >= UNSPELLABLE:
            return None
        tokens, at = [], 0
        while at < len(data):
            _, id_, at = best[at]
            tokens.append(id_)
        return tokens

    @cached_property
    def _by_bytes(self) -> dict[bytes, int]:
        return {piece: id_ for id_, piece in enumerate(self.pieces) if piece}

    @cached_property
    def _reach(self) -> dict[bytes, int]:
        """The longest token for each two first bytes."""
        return {piece[:2]: len(piece) for piece in sorted(self.pieces, key=len)}

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self.pieces))

    @cached_property
    def _sorted(self) -> tuple[list[bytes], NDArray[np.intp]]:
        ids = sorted(range(len(self.pieces)), key=self.pieces.__getitem__)
        return [self.pieces[id_] for id_ in ids], np.array(ids, np.intp)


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
