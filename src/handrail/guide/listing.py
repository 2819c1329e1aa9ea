"""The options of an enum or a choice, spelled in tokens, so that each can be scored as a whole."""

import itertools
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from handrail.constraints.position import Lock, Position
from handrail.guide.lexicon import Lexicon

#: With more options than this, tokens are drawn one by one until few enough are left.
MAX_OPTIONS = 512


@dataclass(frozen=True, slots=True)
class Option:
    """One option of an enum or a choice. It is written as `tokens`, and then any one id of `ends`."""

    value: Any
    #: Its bytes, from the start of its first token.
    data: bytes
    tokens: tuple[int, ...]
    ends: NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class OptionLister:
    lexicon: Lexicon
    lock: Lock
    stop_ids: frozenset[int]

    def must_choose(self, position: Position) -> bool:
        """Whether one of several listed values comes next. After "[", the list might end instead."""
        with self.lock:
            if (listing := position.listing(MAX_OPTIONS)) is None or len(listing.texts) < 2:
                return False
            return not listing.is_json or bool(listing.begun) or position.step(ord("]")) is None

    def takes_null(self, position: Position) -> bool:
        with self.lock:
            return any(_leads_on(position.feed(text)) for text in (b" null", b"null"))

    def null_ids(self, position: Position) -> list[int]:
        """The tokens that would start a null here. Inside a string, that word is only text."""
        with self.lock:
            for text in (b" null", b"null"):
                if (after := position.feed(text)) is not None and after.feed(b"s") is None:
                    return [n for n in self.lexicon.ids_agreeing_with(text) if self.lexicon.pieces[n].strip()]
        return []

    def options(self, position: Position, lead: bytes = b"") -> list[Option]:
        """The valid options, if a listed value is next. `lead` is the text since the last token began."""
        with self.lock:
            if (listing := position.listing(MAX_OPTIONS)) is None:
                return []
            texts = [text for text in listing.texts if _leads_on(position.feed(listing.rest_of(text)))]
        lexicon, options = self.lexicon, []
        # "1" is whole only if the value ends there, and then "10" must be held to the same.
        must_end = any(longer.startswith(text) for text, longer in itertools.pairwise(texts))
        closers = [lexicon.ids_starting_with(byte) for byte in (b",", b"]", b"}") if listing.is_json]
        afterwards = np.concatenate([np.array(sorted(self.stop_ids), np.intp), *closers])
        for text in texts:
            tokens = lexicon.natural_spelling(data := lead + listing.rest_of(text))
            if data and not tokens:
                continue
            value = json.loads(text) if listing.is_json else text.decode()
            if listing.is_json and isinstance(value, str):  # The closing quote merges with what follows.
                ends = lexicon.ids_starting_with(lexicon.pieces[tokens.pop()])
            else:
                ends = afterwards if must_end or not tokens else np.array([tokens.pop()], np.intp)
            options.append(Option(value, data, tuple(tokens), ends))
        return options


def _leads_on(position: Position | None) -> bool:
    return position is not None and position.ending() is not None
