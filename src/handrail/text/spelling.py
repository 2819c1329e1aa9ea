"""Byte-exact tokenisation, on top of a tokenizer that may add a space or normalise its text."""

from collections.abc import Callable
from functools import cached_property

from handrail.text.tokenizer import Vocabulary

#: A character that merges with nothing. Put first, it absorbs the space that SentencePiece adds.
ANCHOR = "\x02"
_LONGEST_GREEDY_BYTES = 16


class Speller:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def spell(self, data: bytes, encode: Callable[[str], list[int]]) -> list[int]:
        pieces, text = self._vocabulary.pieces, data.decode(errors="ignore")
        for anchor in ("", ANCHOR):
            ids = encode(anchor + text)[len(encode(anchor)) if anchor else 0 :]
            if self._vocabulary.special_ids.isdisjoint(ids) and b"".join(pieces[i] for i in ids) == data:
                return ids
        return self._greedily(data)  # Half a character, or text that the normaliser rewrites.

    def _greedily(self, data: bytes) -> list[int]:
        ids, start = [], 0
        while start < len(data):
            ends = range(min(len(data), start + _LONGEST_GREEDY_BYTES), start, -1)
            end = next((end for end in ends if data[start:end] in self._by_bytes), None)
            if end is None:
                break
            ids.append(self._by_bytes[data[start:end]])
            start = end
        return ids

    @cached_property
    def _by_bytes(self) -> dict[bytes, int]:
        special = self._vocabulary.special_ids
        return {piece: id_ for id_, piece in enumerate(self._vocabulary.pieces) if id_ not in special}
