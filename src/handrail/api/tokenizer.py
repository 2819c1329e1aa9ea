"""`model.tokenizer`."""

import operator
from collections.abc import Iterable

from handrail.errors import InputError
from handrail.sampling.bias import check_ids
from handrail.text.prompts import Prompter, require_text


class Tokenizer:
    """A model's tokens. No chat template and no start token is ever added."""

    def __init__(self, prompter: Prompter) -> None:
        self._prompter, self._vocabulary = prompter, prompter.tokenizer.vocabulary

    @property
    def vocabulary_size(self) -> int:
        return len(self._vocabulary.pieces)

    @property
    def stop_ids(self) -> frozenset[int]:
        """The tokens that end the model's turn."""
        return self._vocabulary.stop_ids

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        """The spelling of a special token stays text, unless `special` is set."""
        require_text(text, "The text", may_be_blank=True)
        return self._prompter.tokenizer.encode(self._prompter.split(text) if special else [text])

    def decode(self, ids: Iterable[int], *, special: bool = False) -> str:
        """Special tokens are left out, unless `special` is set. Bytes that are not UTF-8 become U+FFFD."""
        if not isinstance(ids, Iterable):
            raise InputError("decode takes a list of token ids.")
        return b"".join(self.token_bytes(id_, special=special) for id_ in ids).decode(errors="replace")

    def token_bytes(self, id: int, *, special: bool = False) -> bytes:
        """What a token adds to an answer. With `special`, a special token gives its spelling."""
        try:
            id = operator.index(id)
        except TypeError:
            raise InputError(f"A token id is a whole number, not {type(id).__name__}.") from None
        check_ids("The input", [id], self.vocabulary_size)
        return self._vocabulary.pieces[id] if special else self._vocabulary.answer_bytes(id)

    def count(self, text: str, *, special: bool = False) -> int:
        return len(self.encode(text, special=special))
